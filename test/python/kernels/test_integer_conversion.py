"""Integer code against the fake-quant function that it stands for, evaluated in float."""

import re

import numpy as np
import pytest
from function_builder import Function


def fake_quant(f, x, low, high, bits=8, narrow=False):
    limits = (
        f"static_min = dense<{low:e}> : tensor<f32>, static_max = dense<{high:e}> : tensor<f32>"
    )
    attributes = limits + ", narrow_range" * narrow
    text = f"qat.fake_quant vars {x.name} bits {bits} {{{attributes}}} : {x.type} -> {{type}}"
    return f.define(text, x.shape, "f32", x.dynamic)


def add_dense(f, x, bits=8, narrow=False):
    depth = x.shape[-1]
    weights = fake_quant(f, f.constant([depth, depth]), -2.0, 2.5, bits, narrow)
    return f.op("binary add", [f.op("matmul", [x, weights]), f.constant([depth])])


def run_both(harness, f, *ops, float_layers=0):
    """Compiled and simulated results. The products, and each of `ops`, must work on levels."""
    converted = harness.transform(f, "--qat-convert-to-integer")
    assert converted.count("qat.fake_quant") == float_layers
    assert len(re.findall(r"qat\.matmul .*xf32>$", converted, re.M)) == float_layers
    assert re.search(r"qat\.matmul .* -> tensor<[\dx]+i(32|64)>", converted)
    for op in ops:
        assert re.search(rf"qat\.{op}\b.*(i32|!q\w*)>$", converted, re.M), op
    expected = harness.interpret(f, "--arithmetic=float")
    harness.compile(f)
    return harness.execute(f, expected)[0], expected[0]


@pytest.mark.parametrize("bits", [2, 4, 8, 12, 16])
def test_layer_is_within_one_level(harness, seed, bits):
    f = Function(seed)
    x = fake_quant(f, f.argument([200, 37]), -2.0, 3.0, bits)
    f.output(fake_quant(f, add_dense(f, x, bits, f.pick(True, False)), -9.0, 12.0, bits))
    got, want = run_both(harness, f, "requantize")
    assert np.abs(np.rint((got - want) / (21 / (2**bits - 1)))).max() <= 1
    assert np.mean(got != want) < 0.02
    assert 2 < len(np.unique(got)) <= 2**bits


def test_large_coefficients_do_not_cancel(harness, seed):
    f = Function(seed)
    logits = add_dense(f, fake_quant(f, f.argument([50, 8]), -3.0, 3.0))
    kept = fake_quant(
        f, f.argument([50, 8], data=f.draw([50, 8], "i1").astype(np.float32)), 0.0, 1.0
    )
    dropped = f.op("binary sub", [f.constant((), data=1), kept], kept.shape)
    mask = f.op("binary mul", [dropped, f.constant((), data=-1e9)])
    f.output(fake_quant(f, f.op("binary add", [logits, mask]), -8.0, 7.9375))
    got, want = run_both(harness, f)
    assert np.abs(got - want).max() <= 1 / 16


@pytest.mark.parametrize("extent", [2, 12])
def test_average_on_a_shared_grid_rounds_ties_up(harness, seed, extent):
    f, grid = Function(seed), (-8.0, 7.9375)
    x = fake_quant(f, f.argument([1, 40, 40, 4]), *grid)
    window = {"extent": [extent] * 2, "strides": [1, 1], "padding": [0] * 4}
    pooled = f.op("pool2d average", [x], [1, 41 - extent, 41 - extent, 4], **window)
    y = fake_quant(f, pooled, *grid)
    f.output(y)
    f.output(add_dense(f, y))
    np.testing.assert_array_equal(*run_both(harness, f, "depthwise_conv2d", "requantize"))


def test_extreme_of_no_elements(harness, seed):
    f = Function(seed)
    y = fake_quant(f, add_dense(f, fake_quant(f, f.argument([3, 4]), -3.0, 3.0)), 0.0, 4.0)
    none = f.op("slice", [y], [3, 0], begin=[0, 0], sizes=[3, 0], strides=[1, 1])
    f.output(fake_quant(f, f.op("reduce max", [none], [3], axes=[1]), -4.0, 4.0))
    np.testing.assert_array_equal(*run_both(harness, f))


def test_measured_weights_beyond_their_levels(harness):
    f = Function(0)
    x = fake_quant(f, f.argument([3, 2]), -3.0, 3.0)
    # The largest weight sets the step, so only the first layer's levels fit 16 bits.
    layers = []
    for largest in (0.1, 1e-9):
        w = f.constant([2, 2], data=[[-1, largest], [-0.5, -2]])
        text = f"qat.fake_quant qdq {w.name} bits 8 : {w.type} -> {{type}}"
        layers.append(f.op("matmul", [x, f.define(text, w.shape, "f32")]))
    f.output(f.op("binary add", layers))
    np.testing.assert_allclose(*run_both(harness, f, float_layers=1), atol=1e-5)


def test_embedding_feeds_an_integer_layer(harness, seed):
    f = Function(seed)
    table = fake_quant(f, f.constant([20, 8]), -3.0, 3.0)
    words = f.argument([6], "i32", data=f.rng.integers(20, size=6, dtype=np.int32))
    f.output(add_dense(f, f.op("gather", [table, words], [6, 8], axis=0)))
    np.testing.assert_allclose(*run_both(harness, f, "gather"), atol=1e-5)


@pytest.mark.parametrize("attributes", ["", ", signed_input", ", signed_input, narrow_range"])
def test_quantize_and_dequantize_pairs(harness, seed, attributes):
    def pair(x, limit):
        low, high = (f"dense<{bound:e}> : tensor<f32>" for bound in (-limit, limit))
        text = f"qat.fake_quant qdq {x.name} bits 8 {{static_min = {low}, static_max = {high}"
        return f.define(text + f"{attributes}}} : {x.type} -> {{type}}", x.shape, "f32")

    f = Function(seed)
    product = f.op("matmul", [pair(f.argument([99, 21]), 3.0), pair(f.constant([21, 21]), 2.0)])
    f.output(pair(product, 12.7))
    got, want = run_both(harness, f, "requantize")
    assert np.abs(got - want).max() < 0.11 and np.mean(got != want) < 0.01
