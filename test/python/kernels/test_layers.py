"""Matrix products, convolutions and pools on random shapes, against the interpreter."""

import math
import subprocess

import numpy as np
import pytest
from function_builder import Function, Levels

# Sums of floats differ by their order.
SUM_TOLERANCE = 2e-5


def draw_levels(f, bits):
    lowest = f.pick(0, 0, 0, -(2 ** (bits - 1)))
    highest = lowest + 2**bits - 1
    return Levels(lowest, highest, f.pick(lowest, f.between(lowest, highest)))


def draw_operand_types(f):
    """The element types of a layer's input and weights."""
    kind = f.pick("float", "bytes", "bytes", "narrow", "narrow", "offset", "wide")
    if kind == "float":
        return "f32", "f32"
    if kind == "offset":
        return draw_levels(f, 8), Levels(0, 255, f.between(0, 255))
    bits = {"bytes": 8, "narrow": f.between(2, 7), "wide": f.pick(8, 12, 16)}[kind]
    inputs = draw_levels(f, f.pick(10, 16) if kind == "wide" else f.pick(8, 8, 4))
    return inputs, Levels(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def draw_input(f, shape, element, dynamic=()):
    """An argument, or a tensor in the arena, which kernels may read beyond."""
    x = f.argument(shape, element, dynamic)
    if dynamic or f.pick(True, False):
        return x
    reverse = {"begin": [0] * (len(shape) - 1) + [shape[-1] - 1], "sizes": shape}
    return f.op("slice", [x], **reverse, strides=[1] * (len(shape) - 1) + [-1])


def add_layer(f, name, x, weights, shape, depth, **attributes):
    """Adds the layer with one of the epilogues that fuse into it."""
    if x.element == "f32":
        y = f.op(name, [x, weights], shape, **attributes)
        if f.pick(True, False):
            y = f.op("binary add", [y, f.constant(shape[-1:])])
            y = f.op("binary max", [y, f.constant((), data=0)])
        return f.output(y, SUM_TOLERANCE)
    largest = x.element.magnitude * weights.element.magnitude
    accumulator = "i32" if largest * depth < 2**31 else "i64"
    y = f.op(name, [x, weights], shape, accumulator, **attributes)
    epilogue = f.pick("none", "requantize", "requantize", "residual")
    if epilogue != "none":
        y = f.requantize([(y, largest * depth**0.7)], draw_levels(f, f.pick(8, 8, 4, 12)))
    if epilogue == "residual":
        other = f.argument(shape, draw_levels(f, 8), y.dynamic)
        y = f.requantize([(y, y.element.magnitude), (other, 255)], draw_levels(f, 8))
    return f.output(y)


def draw_weights(f, shape, element):
    is_argument = element == "f32" and f.pick(True, False, False)
    return (f.argument if is_argument else f.constant)(shape, element)


def draw_window(f, dilates=True, most_taps=5, spare=(0, 9)):
    taps = f.pick([1, 1], [3, 3], [3, 3], [f.between(1, most_taps) for _ in "yx"])
    strides = f.pick([1, 1], [2, 2], [f.between(1, 3) for _ in "yx"])
    dilations = [f.pick(1, 1, 1, 2) if dilates else 1 for _ in "yx"]
    reach = [(k - 1) * d + 1 for k, d in zip(taps, dilations, strict=True)]
    image = [size + f.between(*spare) for size in reach]
    padding = f.pick(None, [0] * 4, [f.between(0, size - 1) for size in reach for _ in "ab"])
    output = [
        -(-image[axis] // strides[axis])
        if padding is None
        else (image[axis] + sum(padding[2 * axis : 2 * axis + 2]) - reach[axis]) // strides[axis]
        + 1
        for axis in (0, 1)
    ]
    window = {"strides": strides, "padding": padding} | (
        {"dilations": dilations} if dilates else {}
    )
    return image, taps, output, window


def add_matmul(f, dynamic=()):
    inputs, weights = draw_operand_types(f)
    m, k, n = f.pick(1, f.between(2, 70)), f.between(1, f.pick(9, 300)), f.between(1, 150)
    left, right = f.pick(([], []), ([], []), ([2], []), ([3], [3]), ([2, 1], [3]))
    if dynamic:
        left, right = [], []
    x = draw_input(f, [*left, m, k], inputs, dynamic)
    shape = [*np.broadcast_shapes(left, right), m, n]
    add_layer(f, "matmul", x, draw_weights(f, [*right, k, n], weights), shape, k)


def add_conv(f, batch=None, spare=(0, 9)):
    inputs, weights = draw_operand_types(f)
    image, taps, output, window = draw_window(f, spare=spare)
    groups, dynamic, batch = f.pick(1, 1, 1, 3), [0] if batch else [], batch or f.between(1, 2)
    filter_shape = [*taps, f.pick(1, 3, f.between(1, 70)), groups * f.between(1, 90 // groups)]
    x = draw_input(f, [batch, *image, groups * filter_shape[2]], inputs, dynamic)
    shape, depth = [batch, *output, filter_shape[3]], math.prod(filter_shape[:3])
    add_layer(f, "conv2d", x, draw_weights(f, filter_shape, weights), shape, depth, **window)


def add_depthwise(f, batch=None):
    inputs, weights = draw_operand_types(f)
    image, taps, output, window = draw_window(f, most_taps=f.pick(5, 10))
    channels, multiplier = f.pick(1, 32, f.between(1, 150)), f.pick(1, 1, 1, 2)
    dynamic, batch = [0] if batch else [], batch or f.between(1, 2)
    x = draw_input(f, [batch, *image, channels], inputs, dynamic)
    kernel = draw_weights(f, [*taps, channels, multiplier], weights)
    shape = [batch, *output, channels * multiplier]
    add_layer(f, "depthwise_conv2d", x, kernel, shape, math.prod(taps), **window)


def add_pool(f):
    image, taps, output, window = draw_window(f, dilates=False)
    kind, element = f.pick(("max", "f32"), ("max", draw_levels(f, 8)), ("average", "f32"))
    x = draw_input(f, [2, *image, f.between(1, 90)], element)
    y = f.op(f"pool2d {kind}", [x], [2, *output, x.shape[3]], extent=taps, **window)
    f.output(y, SUM_TOLERANCE * (kind == "average"))


@pytest.mark.parametrize("add", [add_matmul, add_conv, add_depthwise, add_pool])
def test_layer(harness, cpu, seed, add):
    f = Function(seed)
    for _ in range(4 if add is add_pool else 10):
        add(f)
    harness.check(f, cpu)


def test_direct_convolution(harness, cpu, seed):
    # Large images make it worth reading lines instead of patches.
    f = Function(seed)
    for _ in range(6):
        add_conv(f, spare=(12, 28))
    harness.check(f, cpu)


def test_small_images_skip_their_padding(harness, cpu, seed):
    f = Function(seed)
    for inputs, weights in 2 * [
        (Levels(0, 255), Levels(-127, 127)),
        (Levels(0, 255), Levels(-7, 7)),
        ("f32", "f32"),
    ]:
        stride, channels = f.between(1, 2), f.pick(64, 72)
        image = [f.between(4, 7) * stride - f.between(0, stride - 1) for _ in "yx"]
        x = f.argument([1, *image, channels], inputs)
        shape = [1, *(-(-size // stride) for size in image), f.between(40, 100)]
        kernel = f.constant([3, f.between(2, 3), channels, shape[3]], weights)
        window = {"strides": [stride] * 2, "dilations": [1, 1]}
        add_layer(f, "conv2d", x, kernel, shape, 9 * channels, **window)
    harness.check(f, cpu)


@pytest.mark.parametrize("add", [add_conv, add_depthwise])
@pytest.mark.parametrize("batch", [1, 7])
def test_loop_over_samples(harness, seed, add, batch):
    f = Function(seed)
    add(f, batch)
    harness.check(f)


def test_dynamic_rows(harness, seed):
    # Inputs that never meet have batches of their own, so no loop over samples applies.
    f = Function(seed)
    for _ in range(3):
        add_matmul(f, dynamic=[0])
        add_conv(f, f.between(1, 3))
        add_depthwise(f, f.between(1, 3))
    harness.check(f)


def test_scalar_loops(harness, seed):
    f = Function(seed)
    for add in 3 * [add_matmul, add_conv, add_depthwise, add_pool]:
        add(f)
    harness.check(f, "host", "--no-vectorize")


@pytest.mark.parametrize("bits", [2, 4, 5, 7, 8])
def test_worst_case_sums_do_not_saturate(harness, cpu, bits):
    f, depth = Function(0), 1100
    weights = Levels(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
    x = f.argument([7, depth], Levels(0, 255), data=np.full([7, depth], 255, np.uint8))
    columns = np.tile([weights.lowest, weights.highest], [depth, 9])
    f.output(f.op("matmul", [x, f.constant(columns.shape, weights, columns)], [7, 18], "i32"))
    expected = np.tile(255 * depth * columns[0], [7, 1]).astype(np.int32)
    harness.compile(f, cpu)
    np.testing.assert_array_equal(harness.execute(f, [expected], cpu)[0], expected)


def test_blocks_of_rows(harness, cpu, seed):
    f = Function(seed)
    for inputs, weights in [
        (Levels(0, 255, 3), Levels(-127, 127)),
        (Levels(0, 255), Levels(-7, 7)),
    ]:
        x = f.argument([1, 23, 19, 70], inputs)
        window = {"strides": [1, 1], "dilations": [1, 1]}
        add_layer(f, "conv2d", x, f.constant([3, 3, 70, 70], weights), x.shape, 630, **window)
    harness.check(f, cpu)


def read_sparsely(f, x, step):
    """Reads every `step`-th pixel or fewer, as one of the ops that can."""
    strides = [size * f.pick(1, 1, 2) for size in step]
    sides = [-(-size // stride) for size, stride in zip(x.shape[1:3], strides, strict=True)]
    shape = [x.shape[0], *sides, x.shape[3]]
    kind = f.pick("conv2d", "pool2d", "slice")
    if kind == "slice":
        spec = {"begin": [0] * 4, "sizes": [-1, *shape[1:]], "strides": [1, *strides, 1]}
        return f.output(f.op(kind, [x], shape, **spec))
    if kind == "pool2d":
        return f.output(f.op("pool2d max", [x], shape, extent=[1, 1], strides=strides))
    weights = f.constant([1, 1, shape[3], shape[3]], Levels(-127, 127))
    f.output(f.op(kind, [x, weights], shape, "i32", strides=strides, dilations=[1, 1]))


@pytest.mark.parametrize("dynamic", [[], [0]])
@pytest.mark.parametrize("case", range(4))
def test_pixels_that_nothing_reads(harness, seed, dynamic, case):
    f, levels = Function(seed), Levels(0, 255, 7)
    for _ in range(6):
        image, taps, output, window = draw_window(f)
        channels = f.between(1, 40)
        x, shape = f.argument([2, *image, channels], levels, dynamic), [2, *output, channels]
        name, last = f.pick(("conv2d", channels), ("depthwise_conv2d", 1))
        weights = f.constant([*taps, channels, last], Levels(-127, 127))
        y = f.op(name, [x, weights], shape, "i32", **window)
        y = f.requantize([(y, 30_000 * (math.prod(taps) * last) ** 0.7)], levels)
        other = f.pick(shape, shape[1:], shape[2:], [output[0], 1, 1])
        other = f.argument(other, levels, dynamic) if len(other) == 4 else f.constant(other, levels)
        if f.pick(True, False):
            y = f.requantize([(y, 255), (other, 255)], levels)
        else:
            terms = [f.convert("dequantize", term, "f32") for term in (y, other)]
            y = f.convert("quantize", f.op("binary sub", terms), levels)
        step = [f.between(1, 3) for _ in "yx"]
        for _ in range(f.between(1, 3)):
            read_sparsely(f, y, step)
    harness.check(f)


@pytest.mark.parametrize("readers", [1, 2])
def test_a_slice_joins_the_epilogues_of_layers(harness, seed, readers):
    f, levels = Function(seed), Levels(0, 255, 9)
    gates = f.argument([20, 80], levels)
    gate = f.op("slice", [gates], [20, 40], begin=[0, 40], sizes=[20, 40], strides=[1, 1])
    gate = f.convert("dequantize", gate, "f32")
    for _ in range(readers):
        y = f.op("matmul", [f.argument([20, 8]), f.constant([8, 40])], [20, 40])
        f.output(f.op("binary mul", [y, gate]), SUM_TOLERANCE)
    harness.check(f)


def test_run_fixes_a_batch_whose_samples_mix(tmp_path):
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    np.save(tmp_path / "x.npy", x)
    (tmp_path / "gram.pbtxt").write_text("""
        node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } }
               attr { key: "shape" value { shape { dim { size: -1 } dim { size: 4 } } } } }
        node { name: "y" op: "MatMul" input: "x" input: "x"
               attr { key: "T" value { type: DT_FLOAT } }
               attr { key: "transpose_a" value { b: true } } }""")
    command = ["qat", "run", "gram.pbtxt", "--input=x=x.npy", "--output=y=y.npy"]
    subprocess.run(command, cwd=tmp_path, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), x.T @ x)


def test_dynamic_axis_that_is_not_the_batch(harness, seed):
    f = Function(seed)
    y = f.op("matmul", [f.argument([4, 4], dynamic=[0]), f.constant([4, 4])])
    by_row = f.op("reduce max", [y], [4], axes=[1])
    f.output(f.op("binary sub", [y, by_row]), SUM_TOLERANCE)
    harness.check(f)


def test_size_of_an_intermediate_tensor(harness, seed):
    f = Function(seed)
    y = f.op("unary neg", [f.argument([6], dynamic=[0])])
    f.lines += [
        "%c0 = arith.constant 0 : index",
        "%c2 = arith.constant 2 : index",
        f"%size = tensor.dim {y.name}, %c0 : {y.type}",
        "%half = arith.divsi %size, %c2 : index",
    ]
    f.output(f.define(f"qat.reshape {y.name}[%half] : {y.type} to {{type}}", [3, 2], "f32", [0]))
    harness.check(f)
