"""Times the .tflite files of `qat export` against those of TensorFlow's converter, in LiteRT.

The weights are random. Both files take one float image, and run in turns on one thread.
"""

import argparse
import collections
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import keras
import model_peers as peers
import numpy as np
import qat_mlir
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from keras import layers
from ops import describe_machine, print_head, print_row, race
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

sys.path.append(str(Path(__file__).parents[1] / "test" / "python"))
from litert import list_inner_types, list_undelegated  # noqa: E402

NETWORKS = ["MobileNetV2", "MobileNetV3Small", "EfficientNetB0", "ResNet50", "UNet"]


def make_unet(shape: tuple[int, ...]) -> Any:
    def block(x: Any, channels: int) -> Any:
        for _ in range(2):
            x = layers.Conv2D(channels, 3, padding="same", use_bias=False)(x)
            x = layers.ReLU()(layers.BatchNormalization()(x))
        return x

    x = image = keras.Input(shape)
    skips = []
    for channels in (16, 32, 64):
        skips.append(block(x, channels))
        x = layers.MaxPooling2D()(skips[-1])
    x = block(x, 128)
    rises = [
        layers.Conv2DTranspose(64, 3, 2, "same"),
        layers.UpSampling2D(interpolation="bilinear"),
        layers.UpSampling2D(),
    ]
    for rise, skip in zip(rises, reversed(skips), strict=True):
        x = block(layers.Concatenate()([rise(x), skip]), skip.shape[-1])
    return keras.Model(image, layers.Conv2D(4, 1)(x))


def prepare(name: str, samples: Any, folder: Path) -> None:
    """Writes the quantized graph, the converter's file and the float model's results."""
    keras.utils.set_random_seed(0)
    shape = samples.shape[1:]
    options = {"input_shape": shape, "weights": None, "classifier_activation": None}
    model = make_unet(shape) if name == "UNet" else getattr(keras.applications, name)(**options)
    for layer in model.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
    model(samples, training=True)
    function = tf.function(lambda images: model(images, training=False))
    concrete = function.get_concrete_function(tf.TensorSpec([1, *shape]))
    peers.write_tflite(
        convert_variables_to_constants_v2(concrete), samples, folder / "theirs.tflite"
    )
    np.save(folder / "float.npy", model(samples))
    options = {"activations": "static", "correction": "none", "method": "minmax"}
    qat_mlir.quantize(model, samples, min_snr=-np.inf, **options).save(folder / "int8.pb")


def measure(name: str, samples: Any, folder: Path, rounds: int) -> list[str]:
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "int8.pb").exists():
        prepare(name, samples, folder)
    files = [folder / "ours.tflite", folder / "theirs.tflite"]
    qat_mlir.export(folder / "int8.pb", files[0])
    runners = [peers.litert_runner(file, samples[:1]) for file in files]
    ours, theirs = race(runners, rounds, clock=time.thread_time, turn_seconds=0.05)
    row = [f"{ours * 1e3:.3g} ms", f"{theirs * 1e3:.3g} ms", f"{ours / theirs:.2f}"]
    row.append("yes" if "float32" in list_inner_types(files[0]) else "no")
    for file in files:
        counts = collections.Counter(list_undelegated(file))
        row.append(", ".join(f"{count} {op}" for op, count in counts.items()) or "none")
    expected, scores = np.load(folder / "float.npy")[:1], []
    for file in files:
        interpreter = Interpreter(str(file))
        interpreter.allocate_tensors()
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], samples[:1])
        interpreter.invoke()
        got = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
        scores.append(f"{10 * np.log10(np.var(expected) / np.mean((expected - got) ** 2)):.1f}")
    return [*row, " and ".join(scores)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("networks", nargs="*", default=NETWORKS)
    parser.add_argument("--keep", type=Path, help="a folder that keeps the converted networks")
    parser.add_argument("--side", type=int, default=224)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    shape = (4, options.side, options.side, 3)
    samples = np.random.default_rng(0).uniform(0, 255, shape).astype(np.float32)
    print(describe_machine())
    columns = ["qat's file", "The converter's", "Ratio", "Floats inside"]
    columns += ["Outside XNNPACK", "In the converter's", "dB against float"]
    print_head(f"{options.side}x{options.side} images", "", *columns)
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.networks:
            folder = (options.keep or Path(scratch)) / f"{name}-{options.side}"
            print_row(name, *measure(name, samples, folder, options.rounds))


if __name__ == "__main__":
    main()
