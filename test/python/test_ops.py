"""qat_mlir.ops against TensorFlow's functions, and what it does with awkward arrays."""

import concurrent.futures

import numpy as np
import pytest
from qat_mlir import ops
from quantizer_cases import CODES, assert_same_bits, tensorflow_fuses, tf

rng = np.random.default_rng(0)
X = rng.normal(size=(5, 7, 67)).astype(np.float32)


def draw_range(shape, axis):
    size = () if axis is None else shape[axis]
    return np.float32(-rng.uniform(0.5, 3, size)), np.float32(rng.uniform(0.5, 3, size))


@pytest.mark.parametrize("axis", [None, 0, 1, -1])
def test_quantize_and_back(axis):
    fused = tensorflow_fuses()
    low, high = draw_range(X.shape, axis)
    expected = tf.quantization.quantize(tf.constant(X), low, high, tf.qint8, axis=axis)
    results = ops.quantize(X, low, high, tf.qint8, axis=axis, fused_multiply_add=fused)
    for result, value in zip(results, expected, strict=True):
        assert_same_bits(result, value.numpy())
    floats = ops.dequantize(*results, axis=axis, fused_multiply_add=fused)
    assert_same_bits(floats, tf.quantization.dequantize(*expected, axis=axis).numpy())


@pytest.mark.parametrize(
    "shape", [(0, 3), (1, 1), (50, 1), (700, 3), (33, 16), (90, 64), (9, 1000), (2, 20000)]
)
@pytest.mark.parametrize("threads", [1, 3])
def test_one_kernel_serves_every_shape(shape, threads):
    x = rng.normal(size=shape).astype(np.float32)
    for axis in (0, 1):
        low, high = draw_range(shape, axis)
        if x.size:
            expected = tf.quantization.quantize(x, low, high, tf.qint8, "SCALED", axis=axis)
            codes = ops.quantize(x, low, high, "qint8", "SCALED", axis=axis, threads=threads)
            assert_same_bits(codes.output, expected.output.numpy())
        extremes = ops.min_max(x, axis, threads=threads)
        assert_same_bits(extremes[0], x.min(1 - axis, initial=np.inf))
        assert_same_bits(extremes[1], x.max(1 - axis, initial=-np.inf))


@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize(
    "shape, axis",
    [((2**23 + 77,), None), ((2**17 + 3, 67), 1), ((7, 2**21 + 5), 0), ((999, 9001), 0)],
)
def test_arrays_beyond_the_cache(shape, axis, offset):
    codes = rng.integers(-128, 128, shape, np.int8)
    low, high = draw_range(shape, axis)
    block = np.zeros(codes.size + 2, np.float32)
    out = block[offset : offset + codes.size].reshape(shape)
    ops.dequantize(codes, low, high, "SCALED", axis=axis, out=out, threads=2)
    scale = np.maximum(low / np.float32(-128), high / np.float32(127))
    assert np.array_equal(out, codes * (scale[:, None] if axis == 0 else scale))
    assert not block[:offset].any() and not block[offset + codes.size :].any()
    assert ops.min_max(out, threads=2) == (out.min(), out.max())


def test_fake_quant():
    fused = tensorflow_fuses()
    expected = tf.quantization.fake_quant_with_min_max_vars(X, -1.0, 2.0, 3, True)
    assert_same_bits(ops.fake_quant(X, -1, 2, 3, True, fused_multiply_add=fused), expected.numpy())
    low, high = draw_range(X.shape, -1)
    expected = tf.quantization.fake_quant_with_min_max_vars_per_channel(X, low, high)
    assert_same_bits(ops.fake_quant(X, low, high, fused_multiply_add=fused), expected.numpy())


@pytest.mark.parametrize("dtype, range_given", [(np.float32, True), (np.float64, False)])
def test_quantize_and_dequantize(dtype, range_given):
    arguments = X.astype(dtype), dtype(-1), dtype(2), True, 4, range_given
    expected = tf.quantization.quantize_and_dequantize_v2(*arguments)
    assert_same_bits(ops.quantize_and_dequantize(*arguments), expected.numpy())


def test_bfloat16():
    codes = rng.integers(0, 256, 100, np.uint8)
    expected = tf.quantization.dequantize(tf.constant(codes, tf.quint8), -1, 2, dtype=tf.bfloat16)
    result = ops.dequantize(codes, -1, 2, dtype=tf.bfloat16, fused_multiply_add=tensorflow_fuses())
    assert result.dtype == expected.numpy().dtype
    assert result.tobytes() == expected.numpy().tobytes()


@pytest.mark.parametrize("code", CODES)
def test_codes_are_tensorflows_bytes(code):
    values = [21, 22, 23]
    proto = tf.make_tensor_proto([(value,) for value in values], tf.as_dtype(code))
    # Over this range a code is its own value.
    limits = np.iinfo(CODES[code])
    arguments = float(limits.min), float(limits.max)
    codes = ops.quantize(values, *arguments, code, "SCALED").output
    assert codes.tobytes() == proto.tensor_content
    assert ops.dequantize(tf.make_ndarray(proto), *arguments, "SCALED").ravel().tolist() == values


def test_awkward_arrays():
    expected = ops.fake_quant(X, -1, 1)
    frozen = X.copy()
    frozen.flags.writeable = False
    unaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(X.shape)
    for x in (frozen, unaligned, np.asfortranarray(X), X.astype(">f4"), X.tolist()):
        assert_same_bits(ops.fake_quant(x, -1, 1), expected)
    assert_same_bits(ops.fake_quant(X[0, 0, 0], -1, 1), expected[0, 0, 0])

    strided = np.zeros(X.shape, np.float32, order="F")
    assert ops.fake_quant(X, -1, 1, out=strided) is strided
    assert_same_bits(strided, expected)
    shared = np.append(X, np.float32(0))
    ops.fake_quant(shared[:-1], -1, 1, out=shared[1:])
    assert_same_bits(shared[1:], expected.ravel())


def test_calls_from_many_threads():
    x = rng.normal(size=100_000).astype(np.float32)
    bounds = np.linspace(1, 3, 32)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda bound: ops.fake_quant(x, -bound, bound), bounds))
    for result, bound in zip(results, bounds, strict=True):
        assert_same_bits(result, ops.fake_quant(x, -bound, bound))


def test_leaves_denormals_to_the_caller():
    ops.fake_quant(X, -1, 1)
    assert np.float32(1e-30) * np.float32(1e-10) > 0


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: ops.quantize(X, 0, 1, "qint7"), TypeError, "qint7"),
        (lambda: ops.quantize(X, 0, 1, tf.float32), TypeError, "float32"),
        (lambda: ops.quantize(X, 0, 1, "qint8", "BEST"), ValueError, "mode"),
        (lambda: ops.quantize(X, 0, 1, "qint8", round_mode="HALF_TO_EVEN"), ValueError, "round"),
        (lambda: ops.quantize(X, 1, 0, "qint8"), ValueError, "min <= max"),
        (lambda: ops.quantize(X, 0, 1, "qint8", axis=3), ValueError, "no axis 3"),
        (lambda: ops.quantize(X, [0], [1], "qint8", axis=0), ValueError, r"shape \(5,\)"),
        (lambda: ops.dequantize(X, 0, 1), TypeError, "float32"),
        (lambda: ops.dequantize([300], 0, 1, T="qint8"), TypeError, "cannot hold"),
        (lambda: ops.fake_quant(X, num_bits=17), ValueError, "num_bits"),
        (lambda: ops.fake_quant(X, threads=0), ValueError, "threads"),
        (lambda: ops.fake_quant(["a"]), TypeError, "must be float32"),
        (lambda: ops.fake_quant(X, out=X[0]), ValueError, "shape"),
        (lambda: ops.fake_quant(X, out=np.float64(X)), TypeError, "float64"),
        (lambda: ops.fake_quant(X, out=np.broadcast_to(X, X.shape)), ValueError, "read-only"),
    ],
)
def test_rejects(call, error, message):
    with pytest.raises(error, match=message):
        call()
