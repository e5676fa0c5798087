"""Ops at the ends of their ranges give TensorFlow's results, and fail where TensorFlow does."""

import numpy as np
import pytest
import tensorflow as tf
from command_line import qat, refusal, save
from graph_runner import Model
from random_graphs import INTEGERS

raw = tf.raw_ops
FUNCTIONS = "Acos Acosh Asin Asinh Atanh Cosh Erf Erfc Exp Expm1 Log Log1p Sinh Tanh"


def compare(body, folder, tolerance, floor=0.0):
    """The tolerance is a share of each value, however small, down to `floor`."""
    model = Model().build(body)
    expected = model.run_tensorflow()
    for flags in [["--interpret"], []]:
        actual = model.run_qat(model.save(folder), *flags)
        for name, got, want in zip(model.outputs, actual, expected, strict=True):
            if tolerance:
                np.testing.assert_allclose(got, want, tolerance, floor, err_msg=name, strict=True)
            else:
                np.testing.assert_array_equal(got, want, name, strict=True)


@pytest.mark.parametrize(
    "dtype, tolerance, edges",
    [
        ("float16", 2e-3, [11, 11.5, 12]),
        ("float32", 1e-5, [88.5, 89, 89.4, 90]),
        ("float64", 1e-12, [709.5, 710.4, 711]),
    ],
)
def test_functions_keep_their_relative_accuracy(dtype, tolerance, edges, tmp_path):
    limits = np.finfo(dtype)
    tiny = float(limits.tiny) * 64
    sizes = [0, *np.geomspace(tiny, float(limits.max) / 2, 60), *np.linspace(0.05, 9, 60), *edges]
    sizes += [1 - float(limits.eps) * 64, 0.99, 1, 1 + float(limits.eps), np.inf, np.nan]
    values = np.array([sizes, np.negative(sizes)], dtype)

    def body(m):
        x = m.feed(values)
        yield [getattr(raw, name)(x=x) for name in FUNCTIONS.split()]
        if dtype != "float16":
            # TensorFlow's own is exact only where `(x + 1) / 2` is.
            yield tf.math.erfinv(m.feed(np.array([0, -0.125, 0.5, 1 - 2**-20, -1, 2], dtype)))
        corners = m.feed(np.array([0, -0.0, 1e-3, -1, 1, 300, np.inf, -np.inf, np.nan], dtype), ())
        yield tf.atan2(corners[:, None], corners)

    compare(body, tmp_path, tolerance, floor=float(limits.tiny) * 4)


def test_means_of_integers_do_not_wrap(tmp_path):
    def body(m):
        for limits in map(np.iinfo, INTEGERS):
            rows = [[limits.max, limits.max, limits.max - 4], [limits.min, limits.min + 1, 0]]
            yield tf.reduce_mean(m.feed(np.array(rows, limits.dtype)), 1)

    compare(body, tmp_path, tolerance=0)


def test_no_intermediate_overflows(tmp_path):
    def body(m):
        for dtype in [np.float16, np.float32, np.float64]:
            large = float(np.finfo(dtype).max) * 0.9
            small = 8 / large
            yield tf.cumsum(m.feed(dtype([[-large, large, large, -large]])), 1)
            yield tf.math.cumprod(m.feed(dtype([[small, large / 9, large / 9, small]])), 1)
            for length in [31, 300]:
                factors = m.feed(dtype([[2, 0, *[1000] * length, np.inf, 1]]))
                yield tf.math.cumprod(factors, 1)
                yield tf.math.cumprod(factors[:, ::-1], 1, exclusive=True, reverse=True)
            yield tf.nn.l2_loss(m.feed(dtype([large**0.5] * 2)))

    compare(body, tmp_path, tolerance=2e-3)


def test_ranges_of_large_integers(tmp_path):
    def body(m):
        x, top = m.feed(np.int64([0])), 2**63 - 1
        for ends in [
            (2**60, 2**60 + 5, 1),
            (top, top - 7, -3),
            (0, 2**61 + 1, 2**60),
            (top, top, 1),
        ]:
            yield x + tf.range(*(tf.constant(end, tf.int64) for end in ends))

    compare(body, tmp_path, tolerance=0)


@pytest.mark.parametrize(
    "function, message",
    [
        (lambda x: 7 // (x - 1), "an integer is divided by zero"),
        (lambda x: tf.truncatemod(7, x - 1), "an integer is divided by zero"),
        (lambda x: 2 ** (x - 2), "an integer is raised to a negative power"),
        (lambda x: tf.scatter_nd(x[:, None], x, [2]), "an index is out of range"),
        (lambda x: tf.math.unsorted_segment_sum(x, x, 2), "an index is out of range"),
        (
            lambda x: raw.SparseSoftmaxCrossEntropyWithLogits(features=tf.eye(2), labels=x)[0],
            "a label is out of range",
        ),
    ],
)
def test_runs_fail_where_tensorflows_do(function, message, tmp_path):
    model = Model().build(lambda m: [function(m.feed(np.int32([1, 2]), ()))])
    with pytest.raises(tf.errors.OpError):
        model.run_tensorflow()
    flags = [f"--input={save(tmp_path, np.int32([1, 2]))}", "--interpret"]
    output = f"--output={model.outputs[0]}={tmp_path / 'y.npy'}"
    assert message in refusal("run", model.save(tmp_path), *flags, output)


@pytest.mark.parametrize("axis", [0, None])
def test_an_open_size_of_one_is_squeezed_or_harmless(axis, tmp_path):
    def body(m):
        y = tf.squeeze(m.floats(1, 1, 3))
        return [tf.nn.softmax(y + 1) if axis is None else tf.reduce_sum(y, axis)]

    model = Model().build(body)
    (expected,), (x,) = model.run_tensorflow(), model.feeds.values()
    flags = [f"--input={save(tmp_path, x)}", f"--output={tmp_path / 'y.npy'}", "--interpret"]
    if axis is not None:
        assert "would drop an open size of 1" in refusal("run", model.convert(tmp_path), *flags)
    assert qat("run", model.convert(tmp_path, static=axis is not None), *flags).returncode == 0
    np.testing.assert_allclose(np.load(tmp_path / "y.npy").ravel(), expected, 1e-5)
