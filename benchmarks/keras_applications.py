"""Holds `qat run` to TensorFlow on six Keras models, from a frozen graph and a SavedModel.

The weights are random. The batch norms get the statistics of random images, without which the
signal dies out and any output would pass. Takes a few minutes; `qat` must be on PATH.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

MODELS = [
    "MobileNet",
    "MobileNetV2",
    "MobileNetV3Small",
    "ResNet50",
    "EfficientNetB0",
    "InceptionV3",
]
TOLERANCE = 1e-3


def write_model(name: str, folder: Path) -> None:
    import keras
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, name)(weights=None, classifier_activation=None)
    shape = [side or 224 for side in model.input_shape[1:]]
    images = np.random.default_rng(0).uniform(0, 255, (6, *shape)).astype(np.float32)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(images[2:], training=True)

    folder.mkdir(parents=True, exist_ok=True)
    model.export(str(folder / "saved_model"), verbose=False)
    function = tf.function(lambda x: model(x, training=False))
    frozen = convert_variables_to_constants_v2(
        function.get_concrete_function(tf.TensorSpec([None, *shape]))
    )
    (folder / "frozen.pb").write_bytes(frozen.graph.as_graph_def().SerializeToString())
    np.save(folder / "input.npy", images[:2])
    np.save(folder / "expected.npy", frozen(tf.constant(images[:2]))[0])


def measure_error(model: Path, options: Sequence[str]) -> float:
    """The largest error, as a share of the largest output."""
    expected = np.load(model.parent / "expected.npy")
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "output.npy")
        flags = [f"--input={model.parent / 'input.npy'}", f"--output={output}", *options]
        subprocess.run(["qat", "run", str(model), *flags], check=True)
        return float(np.abs(np.load(output) - expected).max() / np.abs(expected).max())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps the models between runs")
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--interpret", action="store_true")
    arguments = parser.parse_args()
    errors = []
    for name in arguments.models:
        folder = arguments.folder / name
        if not (folder / "expected.npy").exists():
            write_model(name, folder)
        for form in ["frozen.pb", "saved_model"]:
            errors.append(measure_error(folder / form, ["--interpret"] * arguments.interpret))
            print(f"{name:18}{form:13}{errors[-1]:.1e}", flush=True)
    return 0 if all(error <= TOLERANCE for error in errors) else 1


if __name__ == "__main__":
    sys.exit(main())
