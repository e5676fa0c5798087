"""Times a model that is compiled for any image size against one compiled for the size at hand.

Both come from one graph, with random weights, and take turns on one thread. Needs `qat` on PATH and
`qat_mlir` importable.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import keras
import numpy as np
import qat_mlir
import tensorflow as tf
from ops import describe_machine, print_head, print_row, race
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

NETWORKS = ["UNet", "MobileNetV2", "ResNet50"]
SIZES = [(224, 224), (120, 168)]


def make_unet() -> Any:
    layers, skips = keras.layers, []
    x = images = keras.Input((None, None, 3))
    for width in (16, 32, 64):
        skips.append(layers.Conv2D(width, 3, padding="same", activation="relu")(x))
        x = layers.MaxPool2D()(skips[-1])
    for width in (64, 32, 16):
        x = layers.Conv2DTranspose(width, 2, 2, activation="relu")(x)
        x = layers.Concatenate()([x, skips.pop()])
        x = layers.Conv2D(width, 3, padding="same", activation="relu")(x)
    return keras.Model(images, layers.Conv2D(3, 1)(x))


def write_graphs(name: str, exact: Path, quantized: Path) -> None:
    keras.utils.set_random_seed(0)
    if name == "UNet":
        model = make_unet()
    else:
        model = getattr(keras.applications, name)(weights=None, include_top=False, pooling="avg")
    # Batch norms that fit the samples keep every layer from fading.
    samples = np.random.default_rng(0).normal(size=(2, 64, 64, 3)).astype(np.float32)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(samples, training=True)
    function = tf.function(lambda images: model(images, training=False))
    traced = function.get_concrete_function(tf.TensorSpec((1, None, None, 3), name="images"))
    graph = convert_variables_to_constants_v2(traced).graph.as_graph_def()
    exact.write_bytes(graph.SerializeToString())
    qat_mlir.quantize(
        exact, samples, activations="static", method="minmax", correction="none", min_snr=-np.inf
    ).save(quantized)


def compare(title: str, graph: Path, rounds: int) -> None:
    general, cells = qat_mlir.compile(graph), []
    for size in SIZES:
        image = np.random.default_rng(0).normal(size=(1, *size, 3)).astype(np.float32)
        special = qat_mlir.compile(graph, {"images": image.shape})
        calls = [special.bind(image), general.bind(image)]
        fixed, opened = race(calls, rounds, clock=time.thread_time, turn_seconds=0.05)
        cells.append(f"{fixed * 1e3:.3g} ms, {opened / fixed:.2f}")
    print_row(title, *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("networks", nargs="*", default=NETWORKS)
    parser.add_argument("--keep", type=Path, help="a folder that keeps the graphs")
    parser.add_argument("--float", action="store_true", help="time the float graphs too")
    parser.add_argument("--rounds", type=int, default=20)
    options = parser.parse_args()
    print(describe_machine())
    print_head("The fixed size, and the open one over it", "", *(f"{h}x{w}" for h, w in SIZES))
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        for name in options.networks:
            exact, quantized = folder / f"{name}.pb", folder / f"{name}8.pb"
            if not quantized.exists():
                write_graphs(name, exact, quantized)
            compare(f"{name}, 8 bits", quantized, options.rounds)
            if options.float:
                compare(f"{name}, float", exact, options.rounds)


if __name__ == "__main__":
    main()
