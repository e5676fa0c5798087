"""Trains a Keras 3 model at 4 bits in a loop of its own, and compiles it to integer code.

train_keras.py [EPOCHS]
"""

import sys
from pathlib import Path

import keras
import numpy as np
import qat_mlir
import tensorflow as tf


class Classifier(keras.Model):
    def __init__(self) -> None:
        super().__init__()
        self.convolutions = [keras.layers.Conv2D(n, 3, 2, use_bias=False) for n in (8, 16)]
        self.norms = [keras.layers.BatchNormalization(momentum=0.8) for _ in self.convolutions]
        self.flatten = keras.layers.Flatten()
        self.dropout = keras.layers.Dropout(0.2)
        self.dense = keras.layers.Dense(10)

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            x = keras.ops.relu(norm(convolution(x), training=training))
        return self.dense(self.dropout(self.flatten(x), training=training))


def main(epochs: int) -> tuple[float, float]:
    """The accuracy of the integer code, and its agreement with `training=False`."""
    folder = Path(__file__).parent
    images = np.load(folder / "test-pixels.npy").reshape(-1, 28, 28, 1) / np.float32(255)
    labels = np.load(folder / "test-labels.npy").astype(np.int32)
    keras.utils.set_random_seed(0)
    model = qat_mlir.trainable(Classifier(), images[:32], weight_bits=4, activation_bits=4)
    optimizer = keras.optimizers.Adam(5e-3)

    @tf.function
    def step(x: tf.Tensor, y: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(y, model(x, training=True))
            loss = tf.reduce_mean(losses)
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)

    for _ in range(epochs):
        for first in range(0, 800, 32):
            step(images[first : first + 32], labels[first : first + 32])

    [scores] = qat_mlir.compile(model.freeze())(images[800:])
    simulated = model(images[800:], training=False).numpy()
    classes = scores.argmax(1)
    return np.mean(classes == labels[800:]), np.mean(classes == simulated.argmax(1))


if __name__ == "__main__":
    accuracy, agreement = main(int(sys.argv[1]) if sys.argv[1:] else 5)
    print(f"integer code: {accuracy:.1%} right, and the simulation's class on {agreement:.1%}")
