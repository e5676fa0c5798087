"""Where many values fall between two levels, integer code picks the level that TensorFlow does."""

import re

import numpy as np
import pytest
import tensorflow as tf
from graph_runner import Model, run_tool
from quantizer_cases import tensorflow_fuses

Q = tf.quantization
PIXELS = (np.random.default_rng(0).integers(256, size=(2, 12, 12, 4)) / 127.5 - 1).astype("f4")


def nudged(x, low, high):
    return Q.fake_quant_with_min_max_vars(x, low, high)


def scaled(x, limit, **options):
    return Q.quantize_and_dequantize_v2(x, -limit, limit, range_given=True, **options)


def on_grid(m, low=-1.3, high=2.9):
    return nudged(m.floats(2, 12, 12, 4), low, high)


def layer(x, weights):
    """Weights on a grid of 1/64."""
    return tf.nn.conv2d(x, scaled(tf.constant(weights), 127 / 64, narrow_range=True), 1, "VALID")


def halve_into_odd_zero_point(m):
    x = scaled(m.floats(2, 12, 12, 4), 127 / 32, narrow_range=True)
    halves = np.eye(4, dtype="f4").reshape(1, 1, 4, 4) / 2
    return scaled(layer(x, halves), 127 / 32, narrow_range=True)


def channels_on_unlike_lattices(m):
    steps = np.float32([1 / 2, 1 / 8, 1 / 64, 1 / 1024])
    weights = m.random.integers(-1, 2, (1, 1, 4, 4)).astype("f4") * steps
    weights = Q.fake_quant_with_min_max_vars_per_channel(weights, -128 * steps, 127 * steps)
    return nudged(tf.nn.conv2d(on_grid(m, -4, 127 / 32), weights, 1, "VALID"), -4, 127 / 32)


CASES = {
    "pixels": lambda m: nudged(m.feed(PIXELS), -1, 1),
    "pixels_args": lambda m: Q.fake_quant_with_min_max_args(m.feed(PIXELS), -1, 1),
    "pixels_scaled": lambda m: scaled(m.feed(PIXELS), 127 / 63.75, narrow_range=True),
    "pixels_scaled_up": lambda m: scaled(m.feed(PIXELS), 128 / 63.75, round_mode="HALF_UP"),
    "twice_the_range": lambda m: nudged(on_grid(m), -2.6, 5.8),
    "sum": lambda m: nudged(on_grid(m) + on_grid(m), -2.6, 5.8),
    "joined": lambda m: nudged(tf.concat([on_grid(m), on_grid(m, -2.6, 5.8)], 1), -2.6, 5.8),
    "pool": lambda m: nudged(tf.nn.avg_pool2d(on_grid(m), 2, 2, "VALID"), -1.3, 2.9),
    "padded_pool": lambda m: nudged(tf.nn.avg_pool2d(on_grid(m), 3, 1, "SAME"), -1.3, 2.9),
    "mean": lambda m: nudged(tf.reduce_mean(on_grid(m), 0, keepdims=True), -1.3, 2.9),
    "bound": lambda m: nudged(tf.minimum(on_grid(m, 0, 0.77), 0.35), 0, 0.7),
    "odd_zero_point": halve_into_odd_zero_point,
    "channels": channels_on_unlike_lattices,
}


@pytest.mark.parametrize("case", CASES)
def test_levels_are_tensorflows(case, tmp_path):
    def build(m):
        y = CASES[case](m)
        # Only what is connected to a layer turns into integers.
        return y, layer(y, m.weights(1, 1, 4, 4))

    model = Model().build(build)
    path = model.convert(tmp_path, static=True)
    converted = run_tool("qat-opt", path, "--qat-convert-to-integer").decode()
    assert "qat.fake_quant" not in converted and re.search("qat.conv2d .*xi32>", converted)

    flags = ["--fused-multiply-add"] * tensorflow_fuses()
    for index, (name, value) in enumerate(model.feeds.items()):
        np.save(tmp_path / f"x{index}.npy", value)
        flags.append(f"--input={name}={tmp_path}/x{index}.npy")
    flags += [f"--output={name}={tmp_path}/y{n}.npy" for n, name in enumerate(model.outputs)]
    expected = model.run_tensorflow()[0]
    for engine in ([], ["--interpret"]):
        run_tool("qat", "run", model.save(tmp_path), *flags, *engine)
        np.testing.assert_array_equal(np.load(tmp_path / "y0.npy"), expected)
