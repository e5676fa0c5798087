"""Products and lookups on packed matrices of levels, on random shapes."""

import re

import numpy as np
import pytest
from function_builder import Function, Levels
from test_integer_conversion import fake_quant
from test_layers import SUM_TOLERANCE, add_layer, draw_input, draw_levels
from test_transformers import reshape, scale_at_run_time, transpose


def draw_centred(f, bits):
    half = 2 ** (bits - 1)
    return Levels(f.pick(-half, 1 - half), half - 1)


def draw_data_type(f):
    bits = f.pick(8, 8, 8, 4, 12)
    half = 2 ** (bits - 1)
    return f.pick(draw_levels(f, bits), Levels(1, 2 * half - 1, half))


def draw_matrix(f, bits):
    """The levels, the scales and the block size."""
    size = f.pick(8, 16, 32, 64, f.between(1, 50))
    depth, columns = f.pick(size, 2 * size, f.between(size, 3 * size)), f.between(1, 140)
    levels = f.constant([depth, columns], draw_centred(f, bits))
    return levels, f.constant([-(-depth // size), columns]), size


def add_product(f, matrix, element):
    levels, scales, size = matrix
    rows = f.pick([1], [1], [2], [f.between(3, 30)], [f.between(1, 3), f.between(1, 9)])
    x = draw_input(f, [*rows, levels.shape[0]], element, f.pick((), (), (0,)))
    y = f.op("block_matmul", [x, levels, scales], [*rows, levels.shape[1]], "f32", block_size=size)
    if f.pick(True, False):
        y = f.op("binary add", [y, f.constant(y.shape[-1:])])
    f.output(y, SUM_TOLERANCE if element == "f32" else 0)


def add_lookup(f, matrix):
    levels, scales, size = matrix
    shape, element = f.pick([f.between(1, 9)], [2, f.between(1, 5)]), f.pick("i32", "i64")
    picks = f.rng.integers(-2, levels.shape[1] + 2, shape).astype(f"int{element[1:]}")
    indices = f.argument(shape, element, f.pick((), (0,)), picks)
    y = f.op("lookup", [indices, levels, scales], [*shape, levels.shape[0]], "f32", block_size=size)
    f.output(f.pick(y, f.op("binary mul", [y, f.constant(y.shape[-1:])])))


def draw_blocks(seed, widths):
    f = Function(seed)
    for bits in widths:
        matrix = draw_matrix(f, bits)
        add_product(f, matrix, draw_data_type(f))
        add_lookup(f, matrix)
    add_product(f, matrix, "f32")
    return f


def test_blocks(harness, seed, cpu):
    harness.check(draw_blocks(seed, [2, 3, 4, 5, 6, 7, 8, 11, 4]), cpu)


def test_blocks_in_scalar_code(harness, seed):
    harness.check(draw_blocks(seed, [3, 9]), "host", "--no-vectorize")


def test_few_rows_and_shared_weights(harness, seed, cpu):
    f = Function(seed)
    for bits, counts in (
        (8, [1]),
        (4, [f.between(1, 4)]),
        (f.between(2, 8), [2, f.between(5, 20)]),
    ):
        depth, columns = f.between(256, 300), f.between(256, 300)
        weights = f.constant([depth, columns], draw_centred(f, bits))
        for rows in counts:
            x = draw_input(f, [rows, depth], draw_data_type(f))
            add_layer(f, "matmul", x, weights, [rows, columns], depth)
    add_lookup(f, (weights, f.constant([1, columns]), depth))
    harness.check(f, cpu)


def test_more_rows_than_one_band(harness, seed):
    f = Function(seed)
    depth, rows = f.between(4000, 4100), f.between(70, 90)
    operands = [f.constant([depth, 9], draw_centred(f, 4)), f.constant([-(-depth // 128), 9])]
    for dynamic in ((), (0,)):
        x = f.argument([rows, depth], draw_levels(f, 8), dynamic)
        f.output(f.op("block_matmul", [x, *operands], [rows, 9], "f32", block_size=128))
    harness.check(f)


def round_columns(f, weights, bits):
    """Each column has its own range, and the first is all zeros."""
    weights[:, 0] = 0
    high = np.abs(weights).max(0)
    ends = [f.constant(high.shape, data=end) for end in (-high, high)]
    x = f.constant(weights.shape, data=weights)
    names = ", ".join(end.name for end in ends)
    text = (
        f"qat.fake_quant per_channel {x.name} range({names} : {ends[0].type}, {ends[1].type}) "
        f"bits {bits} {{axis = -1 : si64, narrow_range}} : {x.type} -> {{type}}"
    )
    return f.define(text, x.shape, "f32")


def round_blocks(f, depth, width, size, bits):
    """A matrix as `qat quantize --block-size` spells it."""
    count = -(-depth // size)
    w = round_columns(f, f.draw([size, count * width], "f32"), bits)
    w = transpose(f, reshape(f, w, [size, count, width]), [1, 0, 2])
    w = reshape(f, w, [count * size, width])
    return f.op("slice", [w], [depth, width], begin=[0, 0], sizes=[depth, width], strides=[1, 1])


def check_simulation(harness, f, float_weights=0):
    """Gives the converted function, which must agree with the simulation."""
    converted = harness.transform(f, "--qat-convert-to-integer")
    assert converted.count("qat.fake_quant") == float_weights
    expected = harness.interpret(f, "--arithmetic=float")
    harness.compile(f)
    for got, want in zip(harness.execute(f, expected, threads=2), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-5 * np.abs(want).max())
    return converted


def test_layers_with_blocks_follow_the_simulation(harness, seed):
    f = Function(seed)
    for bits in range(2, 8):
        size = f.between(8, 40)
        depth, width, rows = f.between(size + 1, 150), f.between(2, 50), f.between(1, 12)
        x = f.argument([rows, depth])
        x = scale_at_run_time(f, x, [1]) if bits % 2 else fake_quant(f, x, -1.0, 3.0)
        f.output(f.op("matmul", [x, round_blocks(f, depth, width, size, bits)], [rows, width]))
    for taps, stride, dilation in ((1, 1, 1), (1, 2, 1), (3, 2, 1), (2, 1, 2)):
        x = fake_quant(f, f.argument([2, 7, 6, 20], dynamic=f.pick((), (0,))), -2.0, 3.0)
        w = reshape(f, round_blocks(f, taps * taps * 20, 5, 16, 4), [taps, taps, 20, 5])
        shape = [2, -(-7 // stride), 6 // stride, 5]
        f.output(f.op("conv2d", [x, w], shape, strides=[stride] * 2, dilations=[dilation] * 2))
    products = re.findall(
        r"qat\.block_matmul .* : \(tensor<[?\dx]+(.)", check_simulation(harness, f)
    )
    assert products == ["!"] * 10


@pytest.mark.parametrize("bits, size", [(8, None), (4, None), (4, 32), (3, 32)])
@pytest.mark.parametrize("rounds_input", [True, False])
def test_a_tied_table_is_stored_once(harness, seed, bits, size, rounds_input):
    f = Function(seed)
    depth, words = 256, f.between(1000, 1024)
    if size:
        w = round_blocks(f, depth, words, size, bits)
    else:
        w = round_columns(f, f.draw([depth, words], "f32"), bits)
    ids = f.argument([7], "i32", data=np.int32([0, *f.rng.integers(words, size=6)]))
    x = f.op("gather", [transpose(f, w, [1, 0]), ids], [7, depth], axis=0)
    f.output(x)
    f.output(f.op("matmul", [scale_at_run_time(f, x, [1]) if rounds_input else x, w], [7, words]))
    assert "qat.lookup" in check_simulation(harness, f)
    stored = depth * 1024 * (bits / 8 + 4 / (size or depth))
    assert stored < (harness.folder / "model.so").stat().st_size < stored + 50_000


def test_float_layers_keep_levels_where_patches_are_small(harness, seed):
    f = Function(seed)
    for taps, depth, side in ((1, 256, 9), (3, 32, 5), (3, 32, 9)):
        w = round_columns(f, f.draw([taps * taps * depth, 64], "f32"), 8)
        operands = [f.argument([1, side, side, depth]), reshape(f, w, [taps, taps, depth, 64])]
        f.output(f.op("conv2d", operands, [1, side, side, 64], strides=[1, 1], dilations=[1, 1]))
    converted = check_simulation(harness, f, float_weights=1)
    assert converted.count("qat.block_matmul") == 2
    assert re.search(r"qat\.conv2d .*tensor<1x9x9x32xf32>", converted)


@pytest.mark.parametrize("dynamic", [(), (0,)], ids=["fixed", "open"])
def test_weights_on_the_left_stay_levels(harness, seed, dynamic):
    f = Function(seed)
    depth, height, width = f.between(128, 150), f.between(128, 150), f.between(1, 9)
    w = transpose(f, round_columns(f, f.draw([depth, height], "f32"), 4), [1, 0])
    x = f.argument([3, depth, width], dynamic=dynamic)
    f.output(f.op("matmul", [w, x], [3, height, width], dynamic=dynamic))
    assert "qat.block_matmul" in check_simulation(harness, f)
