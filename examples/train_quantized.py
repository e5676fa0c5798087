"""Quantization-aware training, from a tf.compat.v1 model to native integer code.

For each width it trains a small Fashion-MNIST classifier, saves a checkpoint, runs `qat freeze`
and `qat compile` on that, and scores the integer code. The model is defined once.
"""

import argparse
import gzip
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf
from qat_mlir import contrib_quantize

HERE = Path(__file__).parent
DATASET = Path("/usr/share/datasets/fashion-mnist")
BATCH = 64

Samples = tuple[np.ndarray, np.ndarray]


def load_samples() -> tuple[Samples, Samples]:
    """Debian's dataset-fashion-mnist if installed, or else the 1,000 images in this folder."""

    def read(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((DATASET / name).read_bytes()), np.uint8)[header:]

    if DATASET.exists():
        parts = [
            (read(f"{part}-images-idx3-ubyte.gz", 16), read(f"{part}-labels-idx1-ubyte.gz", 8))
            for part in ("train", "t10k")
        ]
    else:
        pixels, labels = np.load(HERE / "test-pixels.npy"), np.load(HERE / "test-labels.npy")
        parts = [(pixels[:700], labels[:700]), (pixels[700:], labels[700:])]
    train, test = ((x.reshape(-1, 28, 28, 1) / np.float32(255), y) for x, y in parts)
    return train, test


def convolve(x: Any, name: str, channels: int, stride: int) -> Any:
    with tf.variable_scope(name):
        weights = tf.get_variable("weights", [3, 3, x.shape[3], channels])
        ones, zeros = np.ones(channels, np.float32), np.zeros(channels, np.float32)
        y, *batch_statistics = tf.nn.fused_batch_norm(
            tf.nn.conv2d(x, weights, stride, "SAME"),
            tf.get_variable("gamma", initializer=ones),
            tf.get_variable("beta", initializer=zeros),
        )
        for key, initial, value in zip(
            ("mean", "variance"), (zeros, ones), batch_statistics, strict=True
        ):
            moving = tf.get_variable(f"moving_{key}", initializer=initial, trainable=False)
            tf.add_to_collection(tf.GraphKeys.UPDATE_OPS, moving.assign_sub((moving - value) * 0.1))
        return tf.nn.relu6(y)


def build_model(images: Any) -> Any:
    x = convolve(convolve(images, "first", 16, 2), "second", 32, 2)
    x = tf.nn.dropout(tf.reshape(x, [-1, 7 * 7 * 32]), rate=0.1)
    with tf.variable_scope("head"):
        y = x @ tf.get_variable("weights", [7 * 7 * 32, 10])
        y = tf.nn.bias_add(y, tf.get_variable("biases", initializer=tf.zeros(10)))
    return tf.identity(y, "logits")


def train(samples: Samples, bits: int, steps: int, prefix: Path) -> None:
    with tf.Graph().as_default():
        tf.set_random_seed(0)
        images = tf.placeholder(tf.float32, [None, 28, 28, 1], "images")
        labels = tf.placeholder(tf.int32, [None], "labels")
        loss = tf.losses.sparse_softmax_cross_entropy(labels, build_model(images))

        # The one line that a float script lacks. It goes before the optimizer and the Saver.
        contrib_quantize.experimental_create_training_graph(
            weight_bits=bits,
            activation_bits=bits,
            quant_delay=steps // 4,
            freeze_bn_delay=steps * 3 // 4,
            scheme="full",
        )

        global_step = tf.train.get_or_create_global_step()
        optimizer = tf.train.AdamOptimizer(tf.train.cosine_decay(3e-3, global_step, steps))
        with tf.control_dependencies(tf.get_collection(tf.GraphKeys.UPDATE_OPS)):
            step = optimizer.minimize(loss, global_step)
        with tf.Session() as session:
            session.run(tf.global_variables_initializer())
            for batch in np.random.default_rng(0).integers(len(samples[0]), size=(steps, BATCH)):
                session.run(step, {images: samples[0][batch], labels: samples[1][batch]})
            tf.train.Saver().save(session, str(prefix))


def deploy(samples: Samples, prefix: Path) -> float:
    """Freezes and compiles the checkpoint, and returns the accuracy of the integer code."""
    frozen, images, logits = (f"{prefix}{end}" for end in (".pb", "-images.npy", "-logits.npy"))
    np.save(images, samples[0])
    for command in (
        ["freeze", f"{prefix}.meta", "--output", "logits", "-o", frozen],
        ["compile", frozen, "-o", f"{prefix}.so"],
        ["run", frozen, "--input", f"images={images}", "--output", f"logits={logits}"],
    ):
        print("qat", *command, flush=True)
        subprocess.run(["qat", *command], check=True)
    return float(np.mean(np.load(logits).argmax(1) == samples[1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where checkpoints and libraries go")
    parser.add_argument("--bits", type=int, nargs="+", default=[8, 4])
    parser.add_argument("--steps", type=int, default=1000)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    training, test = load_samples()
    for bits in arguments.bits:
        prefix = arguments.folder / f"fashion{bits}"
        train(training, bits, arguments.steps, prefix)
        print(f"{bits} bits: {deploy(test, prefix):.2%} of {len(test[1])} images", flush=True)


if __name__ == "__main__":
    main()
