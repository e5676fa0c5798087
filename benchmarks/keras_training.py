"""The cost of a training step of `qat_mlir.keras.quantize_model`, over that of the float model.

The two models take turns, and each keeps its least CPU time. With --journey, two of them instead go
from `fit` to compiled code and LiteRT on Debian's dataset-fashion-mnist.
"""

import argparse
import functools
import tempfile
import time
from pathlib import Path
from typing import Any

import keras
import numpy as np
import qat_mlir.keras
import tensorflow as tf
from accuracy import load
from ai_edge_litert.interpreter import Interpreter
from keras import layers
from ops import describe_machine, print_head, print_row, race

LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
SHAPE = (28, 28, 1)


def make_dense() -> Any:
    hidden = [layers.Dense(256, "relu"), layers.Dense(128, "relu")]
    return keras.Sequential([keras.Input(SHAPE), layers.Flatten(), *hidden, layers.Dense(10)])


def make_nested() -> Any:
    def block(channels: int) -> Any:
        norm = layers.BatchNormalization(momentum=0.9)
        return keras.Sequential([layers.Conv2D(channels, 3, 2, "same"), norm, layers.ReLU()])

    images = keras.Input(SHAPE)
    return keras.Model(images, layers.Dense(10)(layers.Flatten()(block(32)(block(16)(images)))))


class Gated(keras.Model):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.stem = layers.Conv2D(16, 3, 2, activation="relu")
        self.value = layers.Conv2D(16, 3, padding="same")
        self.gate = layers.Conv2D(16, 1, activation="sigmoid")
        self.head = keras.Sequential([layers.MaxPooling2D(), layers.Flatten(), layers.Dense(10)])

    def call(self, images: Any) -> Any:
        x = self.stem(images)
        return self.head(self.value(x) * self.gate(x) + x)


def make_mobile() -> Any:
    options = {"weights": None, "classes": 10, "classifier_activation": None}
    return keras.applications.MobileNetV2((64, 64, 3), alpha=0.5, **options)


MODELS = {"dense": make_dense, "nested": make_nested, "gated": Gated, "MobileNetV2": make_mobile}


def time_steps(name: str, rounds: int) -> list[str]:
    model = MODELS[name]()
    shape = (32, 64, 64, 3) if name == "MobileNetV2" else (64, *SHAPE)
    x = np.random.default_rng(0).uniform(0, 1, shape).astype(np.float32)
    model(x)
    steps = []
    for network in (model, qat_mlir.keras.quantize_model(model)):
        network.compile("adam", LOSS)
        # Without the work of `fit` around it, which would hide the difference.
        batch = tf.constant(x), tf.range(len(x)) % 10
        steps.append(functools.partial(tf.function(network.train_step), batch))
        steps[-1]()
    exact, rounded = race(steps, rounds, clock=time.process_time, turn_seconds=0.05)
    return [f"{exact * 1e3:.3g} ms", f"{rounded * 1e3:.3g} ms", f"{rounded / exact:.2f}"]


def travel(name: str, data: Path, count: int) -> list[str]:
    (x, y), (images, labels) = load(data, "train"), load(data, "t10k")
    model = MODELS[name]()
    model.compile("adam", LOSS)
    model.fit(x[:count], y[:count], batch_size=64, verbose=0)
    model = qat_mlir.keras.quantize_model(model)
    model.compile("adam", LOSS)
    stop = keras.callbacks.EarlyStopping(restore_best_weights=True)
    model.fit(x[:count], y[:count], 64, 2, validation_split=0.1, callbacks=[stop], verbose=0)
    with tempfile.TemporaryDirectory() as folder:
        model.save(f"{folder}/model.keras")
        model = keras.saving.load_model(f"{folder}/model.keras")
        qat_mlir.export(model, f"{folder}/model.tflite")
        run = Interpreter(f"{folder}/model.tflite").get_signature_runner()
    classes = model.predict(images, 500, verbose=0).argmax(1)
    [compiled] = qat_mlir.compile(model)(images)
    [exported] = run(**dict.fromkeys(run.get_input_details(), images)).values()
    others = (labels, compiled.argmax(1), exported.argmax(1))
    return [f"{np.mean(classes == other):.2%}" for other in others]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--journey", action="store_true")
    parser.add_argument("--images", type=int, default=12800, help="to train on, in the journey")
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    options = parser.parse_args()
    keras.utils.set_random_seed(0)
    print(describe_machine())
    if options.journey:
        columns = ["Accuracy of `predict`", "Same class, compiled", "Same class, LiteRT"]
        print_head("On the 10,000 test images", "", *columns)
        for name in ("nested", "gated"):
            print_row(name, *travel(name, options.data, options.images))
        return
    print_head("A training step", "", "Float", "Quantized", "Ratio")
    for name in options.models:
        print_row(name, *time_steps(name, options.rounds))


if __name__ == "__main__":
    main()
