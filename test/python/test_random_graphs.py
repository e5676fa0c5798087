"""On seeded random graphs, compiled code, the interpreter and TensorFlow agree.

QAT_RANDOM_GRAPHS sets how many are tried.
"""

import os

import numpy as np
import pytest
import tensorflow as tf
from graph_runner import Model

STEPS = 30


class Generator:
    """Grows a graph of NHWC tensors. Every op is continuous, so rounding errors stay small."""

    def __init__(self, model):
        self.model = model
        self.random = model.random
        self.tensors = []

    def between(self, low, high):
        return int(self.random.integers(low, high + 1))

    def choose(self, options):
        return options[self.between(0, len(options) - 1)]

    def weights(self, *shape):
        return self.model.weights(*shape) / np.float32(np.sqrt(np.prod(shape[:-1])))

    def partner(self, x):
        """An earlier tensor or a constant that broadcasts with `x`."""
        fitting = [
            y
            for y in self.tensors
            if all(a == b or 1 in (a, b) for a, b in zip(x.shape[1:], y.shape[1:], strict=True))
        ]
        shape = [self.choose([1, size]) for size in x.shape[self.between(1, 4) :]]
        return self.choose([self.choose(fitting), self.model.weights(*shape)])

    def window(self, x):
        taps = [self.between(1, min(size, 4)) for size in x.shape[1:3]]
        stride = self.choose([1, 1, 2])
        return taps, [1, stride, stride, 1], self.choose(["SAME", "SAME", "VALID"])

    def activation(self, x):
        functions = [tf.nn.relu, tf.nn.relu6, tf.tanh, tf.sigmoid, tf.abs, tf.nn.elu, tf.math.erf]
        return self.choose([*functions, tf.nn.softmax, tf.nn.silu, tf.nn.leaky_relu])(x)

    def arithmetic(self, x):
        y = self.partner(x)
        function = self.choose([tf.add, tf.subtract, tf.maximum, tf.minimum, None])
        return function(x, y) if function else x * tf.tanh(y)

    def convolution(self, x):
        taps, strides, padding = self.window(x)
        weights = self.weights(*taps, x.shape[3], self.between(1, 35))
        return tf.nn.bias_add(
            tf.nn.conv2d(x, weights, strides, padding), self.model.weights(weights.shape[3])
        )

    def depthwise(self, x):
        taps, strides, padding = self.window(x)
        weights = self.model.weights(*taps, x.shape[3], self.choose([1, 1, 2])) / 3
        return tf.nn.depthwise_conv2d(x, weights, strides, padding)

    def dense(self, x):
        rows = tf.reshape(x, [-1, x.shape[3]]) @ self.weights(x.shape[3], self.between(1, 40))
        return tf.reshape(rows, [-1, *x.shape[1:3], rows.shape[1]])

    def pool(self, x):
        return self.choose([tf.nn.max_pool2d, tf.nn.avg_pool2d])(x, *self.window(x))

    def reduce(self, x):
        axes = self.choose([[1], [2], [3], [1, 2], [1, 3]])
        return self.choose([tf.reduce_mean, tf.reduce_max, tf.reduce_min])(x, axes, keepdims=True)

    def shuffle(self, x):
        order = [0, *(self.random.permutation(3) + 1)]
        sizes = [x.shape[axis] for axis in order[1:]]
        return self.choose([tf.transpose(x, order), tf.reshape(x, [-1, *sizes])])

    def crop(self, x):
        def cut(size):
            return slice(self.between(0, size - 1), None, self.choose([1, 1, 2, -1]))

        return x[:, cut(x.shape[1]), cut(x.shape[2]), cut(x.shape[3])]

    def pad(self, x):
        return tf.pad(x, [[0, 0], *self.random.integers(0, 3, (3, 2))], constant_values=0.5)

    def join(self, x):
        return tf.concat([x, self.activation(x)], self.between(1, 3))

    def gather(self, x):
        axis = self.between(1, 3)
        return tf.gather(x, self.random.integers(0, x.shape[axis], self.between(1, 9)), axis=axis)

    def resize(self, x):
        size = [self.between(1, 12), self.between(1, 12)]
        return tf.image.resize(x, size, self.choose(["bilinear", "nearest"]))

    def generate(self):
        shape = [self.between(1, 4), self.between(1, 12), self.between(1, 12), self.between(1, 20)]
        self.tensors.append(self.model.floats(*shape, open_axes=self.choose([(), (0,)])))
        common = [self.activation, self.arithmetic, self.convolution] * 3
        others = [self.depthwise, self.dense, self.pool, self.reduce, self.shuffle, self.crop]
        others += [self.pad, self.join, self.gather, self.resize]
        while len(self.tensors) <= STEPS:
            y = self.choose(common + others)(self.choose(self.tensors[-4:]))
            if y.shape[1:].num_elements() <= 8000:
                self.tensors.append(y)
        return [*self.tensors[-3:], self.choose(self.tensors[1:-3])]


@pytest.mark.parametrize("seed", range(int(os.environ.get("QAT_RANDOM_GRAPHS", "12"))))
def test_random_graph(seed, tmp_path):
    model = Model(seed).build(lambda m: Generator(m).generate())
    model.outputs = list(dict.fromkeys(model.outputs))
    path = model.save(tmp_path)
    interpreted = model.run_qat(path, "--interpret")
    model.check(interpreted, model.run_tensorflow(), tolerance=1e-4)
    model.check(model.run_qat(path, f"--threads={1 + seed % 3}"), interpreted, tolerance=1e-4)
