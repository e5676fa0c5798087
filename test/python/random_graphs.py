"""Grows seeded random graphs from one input, for test_random_graphs.py."""

import functools

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import kernels

MOST_ELEMENTS = 1500
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float16", "bfloat16", "float32", "float64"]


class Dice:
    def __init__(self, *seed):
        self.random = np.random.default_rng(seed)

    def between(self, low, high):
        return int(self.random.integers(low, high + 1))

    def choose(self, options):
        return options[self.between(0, len(options) - 1)]

    def one_in(self, count):
        return self.between(1, count) == 1

    def normal(self, *shape):
        return self.random.normal(size=shape).astype(np.float32)

    def numbers(self, dtype, *shape):
        """Small floats, or integers of which half are small and half are of any size."""
        if dtype.is_floating:
            return self.random.uniform(-2, 2, shape).astype(dtype.as_numpy_dtype)
        wide = self.random.integers(dtype.min, dtype.max, shape, dtype.name, endpoint=True)
        small = self.random.integers(max(dtype.min, -9), 10, shape, dtype.name)
        return np.where(self.random.random(shape) < 0.5, wide, small)


@functools.cache
def has_kernel(op_type, dtype):
    return any(
        kernel.device_type == "CPU"
        and not kernel.label
        and all(dtype in c.allowed_values.list.type for c in kernel.constraint if c.name == "T")
        for kernel in kernels.get_registered_kernels_for_op(op_type).kernel
    )


class Generator(Dice):
    """Moves the elements of NHWC tensors. `store` makes a tensor of an array of weights."""

    STEPS = 7

    def __init__(self, seed, store):
        super().__init__(seed)
        self.store = store
        self.tensors = []

    def grow(self, x):
        """The outputs: the last tensor, and sometimes an earlier one."""
        self.tensors = [x]
        while len(self.tensors) <= self.STEPS:
            y = self.step(self.choose([*self.tensors[-2:], self.tensors[-1]]))
            if y is not None and y.shape[1:].num_elements() <= MOST_ELEMENTS:
                self.tensors.append(y)
        return [self.tensors[-1], *[self.choose(self.tensors[1:-1])] * self.one_in(2)]

    def sibling(self, x):
        """An earlier tensor, perhaps `x`, that broadcasts with `x`."""

        def fits(y):
            sizes = zip(x.shape[1:], y.shape[1:], strict=True)
            return y.dtype == x.dtype and all(a == b or 1 in (a, b) for a, b in sizes)

        return self.choose([x, *filter(fits, self.tensors[::-1])][-3:])

    def narrower(self, x):
        """A shape that broadcasts to that of `x`."""
        return [self.choose([1, size]) for size in x.shape[self.between(1, 4) :]]

    def axes(self):
        return self.choose([[1], [2], [3], [1, 2], [1, 3], [1, 2, 3]])

    def shuffle(self, x):
        order = [0, *(self.random.permutation(3) + 1)]
        if self.one_in(2):
            return tf.transpose(x, order)
        return tf.reshape(x, [-1, *(x.shape[axis] for axis in order[1:])])

    def crop(self, x):
        def cut(size):
            return slice(self.between(0, size // 2), None, self.choose([1, 1, 2, -1]))

        return x[:, cut(x.shape[1]), cut(x.shape[2]), cut(x.shape[3])]

    def pad(self, x):
        amounts = np.array([[0, 0], *self.random.integers(0, 3, (3, 2))])
        amounts[3] *= self.one_in(2)
        if self.one_in(4):
            most = np.array([1, *x.shape[1:]])[:, None] - 1
            return tf.pad(x, np.minimum(amounts, most), self.choose(["REFLECT", "SYMMETRIC"]))
        return tf.pad(x, amounts, constant_values=self.choose([0, 0, 1]))

    def join(self, x):
        alike = [y for y in self.tensors if y.dtype == x.dtype and y.shape[1:] == x.shape[1:]]
        return tf.concat([x, self.choose([x, *alike][-3:])], self.between(1, 3))

    def pick(self, x):
        axis = self.between(1, 3)
        # TensorFlow cannot tile uint16.
        if self.one_in(3) and x.dtype != tf.uint16:
            return tf.tile(x, [1 + (other == axis) for other in range(4)])
        return tf.gather(x, self.random.integers(0, x.shape[axis], self.between(1, 7)), axis=axis)

    def movements(self):
        return [self.shuffle, self.crop, self.pad, self.join, self.pick]


class ExactGraph(Generator):
    """Any dtype, in ops that leave no freedom in rounding: results must be equal."""

    def step(self, x):
        """None if TensorFlow cannot run the step in this dtype."""
        graph = x.graph
        known = len(graph.get_operations())
        steps = [self.arithmetic] * 4 + [self.unary, self.select, self.cast, self.reduce] * 2
        steps += [self.position, *self.movements()]
        if x.dtype.is_integer:
            steps += [self.divide, self.divide, self.multiply_matrices, self.accumulate]
        try:
            y = self.choose(steps)(x)
        except TypeError:
            return None
        typed = [op for op in graph.get_operations()[known:] if "T" in op.node_def.attr]
        return y if all(has_kernel(op.type, op.node_def.attr["T"].type) for op in typed) else None

    def constant(self, x):
        return self.store(self.numbers(x.dtype, *self.narrower(x)))

    def operand(self, x):
        return self.sibling(x) if self.one_in(2) else self.constant(x)

    def arithmetic(self, x):
        function = self.choose([tf.add, tf.subtract, tf.multiply, tf.maximum, tf.minimum])
        # Repeated squares would overflow a float.
        is_square = function is tf.multiply and x.dtype.is_floating
        y = self.constant(x) if is_square else self.operand(x)
        return function(x, y) if self.one_in(2) else function(y, x)

    def unary(self, x):
        rounding = [tf.floor, tf.math.ceil, tf.round] * x.dtype.is_floating
        return self.choose([tf.abs, tf.negative, tf.sign, tf.nn.relu, *rounding])(x)

    def select(self, x):
        def compare():
            tests = [tf.less, tf.less_equal, tf.greater, tf.greater_equal, tf.equal, tf.not_equal]
            return self.choose(tests)(x, self.constant(x) if self.one_in(2) else x[:, :1])

        condition = self.choose(
            [
                compare,
                lambda: compare() & ~compare(),
                lambda: compare() | compare(),
                lambda: tf.where(compare(), compare(), compare()),
                lambda: self.choose([tf.reduce_any, tf.reduce_all])(compare(), self.axes(), True),
            ]
        )()
        return tf.where(condition, x, self.operand(x))

    def cast(self, x):
        target = tf.as_dtype(self.choose(INTEGERS + FLOATS))
        # What does not fit a float or comes from one must go by way of a type that it fits.
        if x.dtype.is_floating != target.is_floating:
            x = tf.cast(x, tf.int32 if x.dtype.is_floating else tf.int8)
        return tf.cast(x, target)

    def reduce(self, x):
        functions = [tf.reduce_max, tf.reduce_min] * (x.dtype != tf.uint64)
        functions += [tf.reduce_sum, tf.reduce_prod, tf.reduce_mean] * x.dtype.is_integer
        return self.choose(functions)(x, self.axes(), keepdims=True)

    def position(self, x):
        if x.dtype == tf.uint64:
            return None
        axis, dtype = self.between(1, 3), self.choose([tf.int32, tf.int64])
        return tf.expand_dims(self.choose([tf.argmax, tf.argmin])(x, axis, dtype), axis)

    def divide(self, x):
        divisors = self.numbers(x.dtype, *self.narrower(x))
        divisors = np.where((divisors == 0) | (divisors == -1), 3, divisors)
        functions = [tf.math.floordiv, tf.math.floormod, tf.truncatediv, tf.truncatemod]
        return self.choose(functions)(x, self.store(divisors))

    def multiply_matrices(self, x):
        return x @ self.store(self.numbers(x.dtype, x.shape[3], self.between(1, 9)))

    def accumulate(self, x):
        return tf.cumsum(x, self.between(1, 3), self.one_in(2), self.one_in(2))


class Network(Generator):
    """Layers in `float32`. Every op is continuous, so that rounding errors stay small."""

    def step(self, x):
        layers = [self.convolution, self.convolution, self.depthwise, self.dense]
        # Each network starts with a layer, so that there is something to quantize.
        if len(self.tensors) == 1:
            return self.choose(layers)(x)
        steps = [self.activation, self.arithmetic, self.pool] * 2 + layers + self.movements()
        return self.choose([*steps, self.transposed, self.attention, self.reduce, self.resize])(x)

    def weights(self, *shape, inputs=None, axes=1):
        """The last `axes` axes tell the output channels apart."""
        weights = self.normal(*shape) / np.float32(np.sqrt(inputs or np.prod(shape[:-axes])))
        return self.store(np.abs(weights) / 2 if self.one_in(8) else weights)

    def finish(self, y):
        channels = y.shape[-1]
        if not self.one_in(3):
            y = self.choose([tf.nn.bias_add, tf.add])(y, self.store(self.normal(channels) / 2))
        if self.one_in(5):
            moments = [*self.normal(3, channels) / 2, self.normal(channels) ** 2 + 0.5]
            y = tf.compat.v1.nn.fused_batch_norm(y, *map(self.store, moments), is_training=False)[0]
        return self.choose([tf.identity, tf.identity, tf.identity, tf.nn.relu, tf.nn.relu6])(y)

    def window(self, x, dilates=False):
        """Taps, strides, padding and dilations."""
        taps = [self.between(1, 4), self.between(1, 4)]
        strides = [self.choose([1, 1, 2, 3])] * 2
        rates = [self.between(1, 2) if dilates and strides == [1, 1] else 1 for _ in taps]
        sides = zip(taps, rates, x.shape[1:3], strict=True)
        fits = all((count - 1) * rate < size for count, rate, size in sides)
        return taps, [1, *strides, 1], "VALID" if fits and self.one_in(2) else "SAME", rates

    def convolution(self, x):
        taps, strides, padding, rates = self.window(x, dilates=True)
        groups = 2 if x.shape[3] % 2 == 0 and self.one_in(4) else 1
        weights = self.weights(*taps, x.shape[3] // groups, groups * self.between(1, 18))
        return self.finish(tf.nn.conv2d(x, weights, strides, padding, dilations=rates))

    def depthwise(self, x):
        taps, strides, padding, _ = self.window(x)
        weights = self.weights(*taps, x.shape[3], self.choose([1, 1, 2]), axes=2)
        return self.finish(tf.nn.depthwise_conv2d(x, weights, strides, padding))

    def transposed(self, x):
        taps, outputs = [self.between(1, 3), self.between(1, 3)], self.between(1, 6)
        weights = self.weights(*taps, outputs, x.shape[3], inputs=x.shape[3])
        sizes = [2 * x.shape[1], 2 * x.shape[2], outputs]
        y = tf.nn.conv2d_transpose(x, weights, [tf.shape(x)[0], *sizes], 2)
        return self.finish(tf.ensure_shape(y, [x.shape[0], *sizes]))

    def dense(self, x):
        outputs = self.between(1, 35)
        if self.one_in(2):
            return self.finish(x @ self.weights(x.shape[3], outputs))
        inputs = x.shape[1:].num_elements()
        y = tf.reshape(x, [-1, inputs]) @ self.weights(inputs, outputs)
        return tf.reshape(self.rounded(y + self.store(self.normal(outputs))), [-1, 1, 1, outputs])

    def attention(self, x):
        keys = self.rounded(tf.tanh(x))
        return self.rounded(tf.matmul(x, keys, transpose_b=True)) / x.shape[3]

    def activation(self, x):
        functions = [tf.nn.relu, tf.nn.relu6, tf.tanh, tf.sigmoid, tf.abs, tf.nn.elu, tf.math.erf]
        functions += [tf.nn.softmax, tf.nn.leaky_relu, tf.nn.gelu, tf.nn.softplus]
        functions += [lambda x: x * tf.sigmoid(x), lambda x: tf.clip_by_value(x, -0.5, 1.25)]
        return self.choose(functions)(x)

    def arithmetic(self, x):
        y = self.store(self.normal(*self.narrower(x))) if self.one_in(3) else self.sibling(x)
        function = self.choose([tf.add, tf.add, tf.subtract, tf.maximum, tf.minimum, None])
        return function(x, y) if function else x * self.rounded(tf.sigmoid(y))

    def pool(self, x):
        return self.choose([tf.nn.max_pool2d, tf.nn.avg_pool2d])(x, *self.window(x)[:3])

    def reduce(self, x):
        function = self.choose([tf.reduce_mean, tf.reduce_max, tf.reduce_min])
        return function(x, self.axes(), keepdims=True)

    def resize(self, x):
        size = [self.between(1, 9), self.between(1, 9)]
        return tf.image.resize(x, size, self.choose(["bilinear", "nearest"]))

    def rounded(self, x):
        return x


class QuantizedNetwork(Network):
    """A network with TensorFlow's quantizers, of `widths`, on most of its tensors."""

    def __init__(self, seed, store, widths):
        super().__init__(seed, store)
        self.widths = widths

    def grow(self, x):
        return super().grow(self.rounded(x))

    def step(self, x):
        y = super().step(x)
        return y if self.one_in(5) else self.rounded(y)

    def weights(self, *shape, inputs=None, axes=1):
        weights = super().weights(*shape, inputs=inputs, axes=axes)
        if self.one_in(10):
            return weights
        channels = int(np.prod(shape[-axes:])) if self.one_in(2) else None
        bound = 2 / np.sqrt(inputs or np.prod(shape[:-axes]))
        high = np.float32(bound * self.random.uniform(0.5, 1.5, channels))
        is_symmetric = not self.one_in(4)
        low = -high * np.float32(1 if is_symmetric else self.random.uniform(0.3, 1, channels))
        options = {"num_bits": self.choose(self.widths), "narrow_range": is_symmetric}
        if channels is None:
            return tf.quantization.fake_quant_with_min_max_vars(weights, low, high, **options)
        columns = tf.reshape(weights, [-1, channels]) if axes > 1 else weights
        per_channel = tf.quantization.fake_quant_with_min_max_vars_per_channel
        columns = per_channel(columns, low, high, **options)
        return tf.reshape(columns, shape) if axes > 1 else columns

    def rounded(self, x):
        bits, kind = self.choose(self.widths), self.between(1, 12)
        # Ranges in simple ratios make ties.
        high = self.choose([2.0, 4.0]) if self.one_in(3) else self.random.uniform(1, 5)
        low = -high * self.choose([0, 1, 1, self.random.uniform(0.2, 1)])
        if kind == 1:
            return tf.quantization.quantize_and_dequantize_v2(
                x, low, high, low < 0, bits, True, self.choose(["HALF_TO_EVEN", "HALF_UP"])
            )
        if kind == 2:
            spread = np.float32(self.random.uniform(0.5, 1.5, x.shape[-1]))
            per_channel = tf.quantization.fake_quant_with_min_max_vars_per_channel
            return per_channel(x, spread * np.float32(low), spread * np.float32(high), bits)
        if kind <= 5:
            return tf.quantization.fake_quant_with_min_max_args(x, low, high, bits, kind == 3)
        bounds = (self.store(np.float32(bound)) for bound in (low, high))
        return tf.quantization.fake_quant_with_min_max_vars(x, *bounds, bits)
