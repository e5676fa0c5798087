"""An export is valid ONNX, and right after ONNX Runtime's default optimizations, or is refused.

Each test puts many cases into one model, as its outputs.
"""

import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
from command_line import qat, refusal
from graph_runner import Model
from random_graphs import FLOATS, INTEGERS, Dice, has_kernel

fake_quant = tf.quantization.fake_quant_with_min_max_vars
per_channel = tf.quantization.fake_quant_with_min_max_vars_per_channel


def export_words(model, folder):
    outputs = [f"--output={name}" for name in model.outputs]
    return ["export", model.save(folder), "-o", folder / "model.onnx", *outputs]


def export(model, folder):
    """A session with default optimizations, which it also writes to `optimized.onnx`."""
    done = qat(*export_words(model, folder))
    assert (done.returncode, done.stderr) == (0, "")
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.optimized_model_filepath = str(folder / "optimized.onnx")
    return onnxruntime.InferenceSession(folder / "model.onnx", options)


def run(model, folder):
    session = export(model, folder)
    return session.run(model.outputs, {x.name: model.feeds[x.name] for x in session.get_inputs()})


def check(body, folder, tolerance=1e-5):
    model = Model().build(body)
    model.check(run(model, folder), model.run_tensorflow(), tolerance)


def count_nodes(folder, op_type):
    return sum(node.op_type == op_type for node in onnx.load(folder / "optimized.onnx").graph.node)


def get_portable(tensor):
    return tf.cast(tensor, tf.float32) if tensor.dtype == tf.bfloat16 else tensor


def apply_where_defined(functions, *operands):
    """The results of those functions that TensorFlow can run on the operands' dtype."""

    def is_defined(function):
        with tf.Graph().as_default() as graph:
            try:
                function(*(tf.compat.v1.placeholder(x.dtype, x.shape) for x in operands))
            except TypeError:
                return False
        typed = [op for op in graph.get_operations() if "T" in op.node_def.attr]
        return all(has_kernel(op.type, op.node_def.attr["T"].type) for op in typed)

    return [get_portable(f(*operands)) for f in functions if is_defined(f)]


def feed_numbers(model, dtype, seed, adjust=np.asarray):
    if dtype == tf.bfloat16:
        return tf.cast(feed_numbers(model, tf.float32, seed, adjust), dtype)
    return model.feed(adjust(Dice(seed).numbers(dtype, 2, 3, 5, 4)))


EXACT = [
    *(tf.add, tf.subtract, tf.multiply, tf.maximum, tf.minimum),
    *(tf.less, tf.less_equal, tf.greater, tf.greater_equal, tf.equal, tf.not_equal),
    lambda x, y: tf.where(x[:, :1] == x, x, y),
    lambda x, y: tf.abs(x),
    lambda x, y: -x,
    lambda x, y: tf.sign(x),
    lambda x, y: tf.pad(x, [[0, 0], [1, 0], [0, 2], [1, 1]], constant_values=3),
    lambda x, y: tf.broadcast_to(x[:, :1], tf.shape(y)),
    lambda x, y: tf.gather(tf.concat([x, y], 3), [6, 0], axis=3),
    lambda x, y: tf.transpose(x)[::-1],
    lambda x, y: tf.reshape(x, [-1, 20]),
]
EXTREMES = [
    lambda x, y: tf.reduce_max(x, [1, 3]),
    lambda x, y: tf.reduce_min(x, 0),
    lambda x, y: tf.argmax(x, 2),
    lambda x, y: tf.argmin(x, 3),
]
SUMS = [
    lambda x, y: tf.reduce_sum(x, [0, 2]),
    lambda x, y: tf.reduce_mean(x, [0, 3]),
    lambda x, y: tf.reduce_prod(y, [1, 3]),
    lambda x, y: tf.matmul(x, y, transpose_b=True),
]


@pytest.mark.parametrize("name", INTEGERS)
def test_integers_wrap_as_in_tensorflow(name, tmp_path):
    dtype = tf.as_dtype(name)
    functions = [*EXACT, *SUMS, tf.math.floordiv, tf.math.floormod, tf.truncatediv, tf.truncatemod]
    functions += [lambda x, y: tf.truncatediv(tf.constant(1, dtype), y) * x]
    functions += EXTREMES * (dtype != tf.uint64)
    functions += [lambda x, y: tf.nn.max_pool2d(x, 2, 1, "SAME")] * (dtype.size < 8)

    def body(m):
        x = feed_numbers(m, dtype, 0)
        y = feed_numbers(m, dtype, 1, lambda y: np.where(y == -1, 3, y | 1))
        round_trips = [tf.cast(tf.cast(x, other), dtype) for other in ["bool", *INTEGERS]]
        return apply_where_defined(functions, x, y) + [tf.identity(z) for z in round_trips]

    model = Model().build(body)
    actual, expected = run(model, tmp_path), model.run_tensorflow()
    for output, got, want in zip(model.outputs, actual, expected, strict=True):
        np.testing.assert_array_equal(got, want, output, strict=True)


@pytest.mark.parametrize("name, tolerance", zip(FLOATS, [2e-3, 2e-2, 1e-5, 1e-12], strict=True))
def test_floats_of_every_width(name, tolerance, tmp_path):
    dtype = tf.as_dtype(name)
    unary = [tf.floor, tf.math.ceil, tf.round, tf.sqrt, tf.math.rsqrt, tf.exp, tf.math.log]
    unary += [tf.tanh, tf.sigmoid, tf.sin, tf.cos, tf.nn.relu6, lambda y: y * tf.sigmoid(y)]
    unary += [lambda y: tf.nn.max_pool2d(y, 2, 1, "SAME")]
    if dtype != tf.float64:
        unary += [tf.math.erf, lambda y: tf.nn.avg_pool2d(y, 2, 1, "SAME")]
        unary += [lambda y: tf.nn.conv2d(y, tf.ones([1, 2, 4, 3], dtype), 1, "SAME")]
    binary = [*EXACT, *EXTREMES, tf.divide, lambda x, y: y**x]
    binary += [
        lambda x, y: tf.matmul(x, y, transpose_b=True) * 0.1,
        lambda x, y: tf.reduce_sum(y, 3),
    ]

    def body(m):
        x, y = feed_numbers(m, dtype, 0), feed_numbers(m, dtype, 1, lambda y: abs(y) + 0.25)
        return apply_where_defined(binary, x, y) + apply_where_defined(unary, y)

    check(body, tmp_path, tolerance)


def test_casts_that_lose_something_stay(tmp_path):
    def body(m):
        x, large = m.floats(3, 40) * 9, m.feed(np.int32([2**24 + 1, -(2**30) - 3]))
        lossy = ["float16", "bfloat16", "int32", "int8", "bool"]
        there_and_back = [tf.cast(tf.cast(x, dtype), tf.float32) for dtype in lossy]
        return [
            *there_and_back,
            tf.cast(tf.cast(large, tf.float32), tf.int32),
            tf.truncatediv(x, 2),
        ]

    check(body, tmp_path, tolerance=0)


def test_booleans(tmp_path):
    def body(m):
        a, b, c = (m.floats(3, 8) > 0 for _ in range(3))
        moved = [tf.pad(a, [[0, 1], [2, 0]]), tf.tile(a, [2, 1]), tf.concat([a, b], 0)]
        reduced = [tf.reduce_all(a, 0), tf.reduce_any(b, 1), tf.argmax(c, 1)]
        return [tf.where(a, b, c), tf.equal(a, b), a & ~b | c, *moved, *reduced]

    check(body, tmp_path)


def test_reductions_of_nothing(tmp_path):
    def body(m):
        x, codes = m.floats(0, 3), m.feed(np.zeros((0, 3), np.int8))
        functions = [tf.reduce_sum, tf.reduce_mean, tf.reduce_max, tf.reduce_min]
        reduced = [function(y, 0) for function in functions for y in (x, codes)]
        return [*reduced, tf.reduce_all(x > 0, 0), tf.reduce_any(x > 0, 0), x @ m.weights(3, 2)]

    check(body, tmp_path)


@pytest.mark.parametrize("height, width", [(8, 9), (7, 12)])
@pytest.mark.parametrize("codes", [False, True])
def test_same_padding_on_images_of_any_size(height, width, codes, tmp_path):
    def body(m):
        x = m.floats(2, height, width, 2, open_axes=(0, 1, 2)) - 1
        x = fake_quant(x, -4.0, 2.0) if codes else x
        for taps, stride in [(1, 4), (2, 4), (3, 5), (3, 2), (2, 1), (4, 4)]:
            yield tf.nn.conv2d(x, m.weights(taps, taps, 2, 3), stride, "SAME")
            yield tf.nn.max_pool2d(x, taps, stride, "SAME")
            if taps == 1 or stride <= taps:
                yield tf.nn.avg_pool2d(x, taps, stride, "SAME")
        for stride in (1, 2):
            yield tf.nn.conv2d(x, m.weights(3, 2, 2, 3), stride, "SAME", dilations=3)

    check(body, tmp_path)


def test_zeros_before_a_pool_count(tmp_path):
    def body(m):
        x = m.floats(2, 5, 5, 3) - 3
        for y in (x, fake_quant(x, -6.0, 1.0), fake_quant(-x, 0.0, 6.0)):
            for size in (1, 3):
                for pool in (tf.nn.max_pool2d, tf.nn.avg_pool2d):
                    yield pool(tf.pad(y, [[0, 0], [size, 1], [1, size], [0, 0]]), 2, 1, "SAME")

    check(body, tmp_path)


@pytest.mark.parametrize("bits", [4, 8, 16])
def test_ties_round_as_in_tensorflow(bits, tmp_path):
    def to_step(x, step, quantizer=fake_quant):
        return quantizer(x, -step * 2 ** (bits - 1), step * (2 ** (bits - 1) - 1), bits)

    def body(m):
        # The usual scaling of pixels puts each of them between two levels.
        pixels = m.feed(np.arange(256, dtype=np.float32) / np.float32(127.5) - 1)
        yield fake_quant(pixels, -1.0, 1.0, bits)
        yield tf.quantization.fake_quant_with_min_max_args(pixels, -1.0, 1.0, bits)
        x, y = (to_step(m.floats(2, 6, 6, 4), 0.25) for _ in range(2))
        yield to_step(x, 0.5, tf.quantization.fake_quant_with_min_max_args)
        yield to_step(x, np.float32([0.5, 1, 0.25, 0.5]), per_channel)
        yield to_step(x + y, 0.5)
        yield to_step(x * y, 0.125)
        yield to_step(tf.concat([x, y], 3), 0.5)
        yield to_step(tf.nn.avg_pool2d(x, 2, 2, "VALID"), 0.25)
        yield to_step(tf.nn.conv2d(x, to_step(m.weights(1, 1, 4, 3), 0.5), 1, "SAME"), 0.25)

    check(body, tmp_path, tolerance=0)


@pytest.mark.parametrize("bits", [4, 8, 16])
def test_both_of_two_quantizers_round(bits, tmp_path):
    between = [tf.identity, tf.nn.relu, tf.transpose, lambda x: x * 1 + 0, lambda x: x[:, 1:]]
    between += [lambda x: tf.reduce_max(x, 1), lambda x: tf.nn.max_pool2d(x, 2, 1, "VALID")]

    def body(m):
        for function in between:
            coarse = fake_quant(m.floats(2, 4, 4, 3), -9.0, 9.1, bits)
            yield fake_quant(function(coarse), -1.0, 1.3, bits)

    check(body, tmp_path, tolerance=0)


def quantize_weights(weights, low=-1.0):
    reach = np.float32(np.linspace(1, 1.2, weights.shape[-1]))
    return per_channel(weights, low * reach, reach, narrow_range=True)


def check_levels(body, folder, step):
    """Integer kernels may take the neighbouring level now and then."""
    model = Model().build(body)
    for name, got, want in zip(
        model.outputs, run(model, folder), model.run_tensorflow(), strict=True
    ):
        assert len(np.unique(want)) > 3, name
        assert np.abs(got - want).max() < 1.5 * step, name
        assert np.mean(np.abs(got - want) > step / 2) < 0.125, name


def test_products_of_large_codes_do_not_saturate(tmp_path):
    def body(m):
        def large(*shape):
            return np.float32(m.random.uniform(0.7, 1, shape) * m.random.choice([-1, 1], shape[-1]))

        x = fake_quant(m.feed(np.abs(large(4, 5, 5, 16))), 0.0, 1.0)
        layers = [
            tf.nn.conv2d(x, quantize_weights(large(1, 1, 16, 16)), 1, "SAME"),
            tf.nn.conv2d(x, quantize_weights(large(1, 3, 4, 8)), 1, "SAME"),
            tf.nn.depthwise_conv2d(x, fake_quant(large(3, 3, 16, 1), -1.0, 1.0), [1] * 4, "SAME"),
            tf.nn.depthwise_conv2d(x, fake_quant(large(3, 3, 16, 2), -1.0, 1.0), [1] * 4, "SAME"),
            x @ quantize_weights(large(16, 8)),
            tf.reshape(x, [-1, 16]) @ quantize_weights(large(16, 8)) + large(8),
            tf.matmul(x, x, transpose_b=True),
        ]
        return [fake_quant(y, -15.0, 15.6) for y in layers]

    check_levels(body, tmp_path, step=30.6 / 255)
    fused = [count_nodes(tmp_path, name) for name in ("QLinearConv", "QLinearMatMul", "QGemm")]
    assert fused[0] == 4 and sum(fused) == 7


def test_layers_that_no_integer_kernel_computes(tmp_path):
    def body(m):
        x = fake_quant(m.floats(3, 4, 4, 6), -3.0, 3.1)
        rows, weights = tf.reshape(x, [-1, 6]), m.weights(6, 6) / 2
        lows = -np.float32(np.linspace(0.3, 1, 6))
        pruned = np.float32([1e-9, 1, 1, 1, 1, 1])
        faint = per_channel(weights * pruned, -pruned, pruned, narrow_range=True)
        deep = fake_quant(
            m.feed(np.float32(m.random.uniform([[0.9], [0.8]] * 3, 1, (6, 80000)))), 0.0, 1.0
        )
        heavy = fake_quant(np.float32(m.random.uniform(0.9, 1, (80000, 1)) * [1, 0.9]), 0.0, 1.0)
        layers = [
            tf.nn.conv2d(x, quantize_weights(weights[None, None], lows), 1, "SAME"),
            tf.matmul(rows, quantize_weights(weights), transpose_b=True),
            tf.matmul(quantize_weights(weights), rows, transpose_b=True),
            x @ quantize_weights(m.weights(4, 6, 5) / 2),
            rows @ faint + 2 * m.weights(6),
            tf.nn.conv2d(x, tf.reshape(faint, [1, 1, 6, 6]), 1, "SAME") + 2 * m.weights(6),
        ]
        yield from (fake_quant(y, -6.0, 6.3) for y in layers)
        # These sums overflow 32 bits.
        for y in (deep @ heavy, tf.matmul(deep, deep, transpose_b=True)):
            yield fake_quant(y, 0.0, 80000.0) * (12.3 / 80000)

    check_levels(body, tmp_path, step=12.3 / 255)


def test_a_bias_is_rounded_only_for_an_8_bit_result(tmp_path):
    def body(m):
        for finish in (tf.identity, lambda y: fake_quant(y, -9.0, 9.0, 16)):
            x = fake_quant(m.floats(5, 6), -30.0, 31.0)
            y = x @ quantize_weights(m.weights(6, 40)) + m.weights(40)
            yield finish(y)

    model = Model().build(body)
    for got, want in zip(run(model, tmp_path), model.run_tensorflow(), strict=True):
        assert np.mean(np.abs(got - want) > 1e-5) < 0.02


def test_checks_fail_the_run(tmp_path):
    def body(m):
        x = tf.debugging.check_numerics(m.floats(4), "")
        return [tf.gather(x, m.feed(np.int32([3, 0]))), tf.reduce_sum(x)]

    model = Model().build(body)
    session, (values, indices) = export(model, tmp_path), model.feeds
    model.check(session.run(model.outputs, model.feeds), model.run_tensorflow())
    for change, message in [
        ({indices: np.int32([-1, 0])}, "an index is out of range"),
        ({indices: np.int32([0, 4])}, "an index is out of range"),
        ({values: np.float32([1, np.nan, 1, 1])}, "the tensor holds NaN or infinity"),
    ]:
        with pytest.raises(Exception, match=message):
            session.run(model.outputs, model.feeds | change)


ONES = np.ones((1, 1, 2, 2))


@pytest.mark.parametrize(
    "dtype, function, message",
    [
        ("float64", lambda x: tf.nn.conv2d(x, ONES, 1, "SAME"), "a convolution in float64"),
        ("int32", lambda x: tf.nn.conv2d(x, ONES, 1, "SAME"), "a convolution in int32"),
        ("float64", lambda x: tf.nn.avg_pool2d(x, 2, 1, "SAME"), "an average pool in float64"),
        ("int64", lambda x: tf.nn.max_pool2d(x, 2, 1, "SAME"), "a max pool in int64"),
        ("float32", lambda x: tf.bitcast(x, tf.int32), "cannot express the bits of a float"),
        ("float64", tf.math.erf, "the function erf in float64"),
        ("uint64", tf.reduce_max, "a minimum or maximum along an axis in uint64"),
        ("uint64", lambda x: tf.argmax(x, 3), "the position of a minimum or maximum in uint64"),
        ("int32", tf.reduce_prod, "cannot express a product of integers along a dynamic axis"),
        ("float32", lambda x: tf.nn.avg_pool2d(x, 2, 3, "SAME"), "whose stride exceeds its window"),
    ],
)
def test_refusals(dtype, function, message, tmp_path):
    model = Model().build(lambda m: [function(m.feed(np.ones((1, 4, 4, 2), dtype), (0, 1)))])
    line = refusal(*export_words(model, tmp_path))
    assert "ONNX" in line and message in line and not (tmp_path / "model.onnx").exists()


def test_bits_and_signs(tmp_path):
    def body(m):
        x = m.feed(np.float32([[0, -0.0, 1, -2, np.inf, -np.inf]]))
        yield tf.bitcast(x, tf.int32) & tf.int32.min
        for dtype in (tf.int32, tf.uint8):
            a, b = (feed_numbers(m, dtype, seed) for seed in range(2))
            yield a & b, a | b, a ^ b, ~a, tf.bitwise.right_shift(a, b), tf.bitcast(a, tf.int8)

    check(body, tmp_path)
