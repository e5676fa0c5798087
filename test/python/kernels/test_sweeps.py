"""On a microcontroller, layers write over their inputs, and pass images in a few lines."""

import math

import pytest
from function_builder import Function, Levels
from static_targets import read_constant
from test_layers import draw_levels, draw_window
from test_small_targets import BYTES, CORTEX_M, NIBBLES


def add_sums(f, name, x, weights, shape, other=None, bits=8, **window):
    """Levels that follow `x` without saturating, so that any wrong value shows."""
    element = f.pick(BYTES, BYTES, NIBBLES)
    data = f.rng.integers(element.lowest, element.highest + 1, weights)
    sums = f.op(name, [x, f.constant(weights, element, data)], shape, "i32", **window)
    depth = math.prod(weights) // shape[-1]
    terms = [(sums, x.element.magnitude * element.magnitude * math.sqrt(depth) / 3)]
    if other:
        terms.append((other, other.element.magnitude))
    return f.requantize(terms, draw_levels(f, bits))


def add_window(f, x, channels=None, taps=(3, 3), stride=1, **options):
    """A convolution with SAME padding; a depthwise one without `channels`."""
    batch, *image, depth = x.shape
    shape = [batch, *(-(-side // stride) for side in image), channels or depth]
    name = "conv2d" if channels else "depthwise_conv2d"
    window = {"strides": [stride] * 2, "dilations": [1, 1]}
    return add_sums(f, name, x, [*taps, depth, channels or 1], shape, **window, **options)


def add_any_window(f, x, channels):
    """Of any stride, dilation and padding."""
    _, taps, _, window = draw_window(f)
    batch, *image, depth = x.shape
    reach = [(k - 1) * d + 1 for k, d in zip(taps, window["dilations"], strict=True)]
    # A convolution may be padded beyond its reach.
    padding = f.pick(None, [f.between(0, size) for size in reach for _ in "ab"])
    sides = [
        side - 1 if padding is None else side + sum(padding[2 * axis :][:2]) - reach[axis]
        for axis, side in enumerate(image)
    ]
    if min(sides) < 0:
        return add_window(f, x, channels)
    output = [side // stride + 1 for side, stride in zip(sides, window["strides"], strict=True)]
    groups = 2 if channels and channels % 2 == depth % 2 == 0 and f.pick(True, False) else 1
    return add_sums(
        f,
        "conv2d" if channels else "depthwise_conv2d",
        x,
        [*taps, depth // groups, channels or 1],
        [batch, *output, channels or depth],
        bits=f.pick(8, 8, 12),
        **window | {"padding": padding},
    )


def check(harness, f, y, cpu):
    """Gives the workspace. The last layer only keeps `y` in it."""
    f.output(add_window(f, y, 2, taps=(1, 1)))
    harness.check(f, cpu)
    return read_constant(harness.folder / "model.h", "WORKSPACE_BYTES")


@pytest.mark.parametrize("cpu", CORTEX_M)
@pytest.mark.parametrize("draw", range(3))
def test_chains_of_any_layers(harness, cpu, draw, seed):
    f = Function(seed)
    x = f.argument([f.pick(1, 1, 2), f.between(20, 40), f.between(20, 40), 3], Levels(0, 255, 9))
    x = add_window(f, x, f.between(4, 12))
    for _ in range(3):
        kind = f.pick("any", "any", "residual", "expanding", "rows")
        if kind == "any":
            x = add_any_window(f, add_any_window(f, x, None), f.between(2, 16))
        elif kind == "residual":
            inner = add_window(f, x, f.between(2, 12))
            x = add_window(f, inner, x.shape[-1], other=x, taps=f.pick((1, 1), (3, 3)))
        elif kind == "expanding":
            x = add_any_window(f, add_any_window(f, x, 3 * x.shape[-1]), None)
            x = add_window(f, x, f.between(4, 12), taps=(1, 1))
        else:
            *image, depth = x.shape
            rows, columns = math.prod(image), f.between(2, 16)
            matrix = f.convert("reshape", x, shape=[rows, depth])
            matrix = add_sums(f, "matmul", matrix, [depth, columns], [rows, columns])
            x = f.convert("reshape", matrix, shape=[*image, columns])
    check(harness, f, x, cpu)


@pytest.mark.parametrize("cpu", CORTEX_M)
def test_equal_tensors_take_the_room_of_one(harness, cpu, seed):
    f = Function(seed)
    x = add_window(f, f.argument([1, 41, 11, 3], Levels(0, 255)), 18)
    for _ in range(3):
        x = add_window(f, add_window(f, x), 18, taps=f.pick((1, 1), (3, 3)))
    assert check(harness, f, x, cpu) < 1.5 * math.prod(x.shape)


@pytest.mark.parametrize("cpu", CORTEX_M)
@pytest.mark.parametrize("stride", [1, 2])
def test_an_expanded_image_is_never_stored(harness, cpu, stride, seed):
    f = Function(seed)
    x = add_window(f, f.argument([1, f.between(44, 50), f.between(12, 19), 3], Levels(0, 255)), 8)
    expanded = add_window(f, x, 48, taps=f.pick((1, 1), (3, 3)), bits=12)
    y = add_window(f, expanded, stride=stride, taps=f.pick((3, 3), (5, 5)))
    assert check(harness, f, y, cpu) < 0.9 * 2 * math.prod(expanded.shape)


@pytest.mark.parametrize("cpu", ["m3", "m55"])
def test_an_input_that_is_read_again_stays_whole(harness, cpu, seed):
    f = Function(seed)
    x = add_window(f, f.argument([1, 30, 14, 3], Levels(0, 255)), 8)
    for _ in range(2):
        # By both kernels of a ring, and then in both ways by one kernel.
        x = add_window(f, add_window(f, x, 8, bits=12), other=x)
        x = add_window(f, x, 8, other=x)
    check(harness, f, x, cpu)


@pytest.mark.parametrize("is_state", [False, True])
def test_no_ring_lets_a_state_be_written_while_it_is_read(harness, is_state):
    f, shape = Function(0), [1, 24, 12, 16]
    x, last = f.argument([1, 24, 12, 3], Levels(0, 255)), f.argument(shape)
    window = {"strides": [1, 1], "dilations": [1, 1]}
    sums = f.op("conv2d", [x, f.constant([1, 1, 3, 16], BYTES)], shape, "i32", **window)
    image = f.op("binary add", [f.convert("cast", sums, "f32"), last])
    image = f.convert("quantize", image, Levels(0, 255))
    sums = f.op(
        "depthwise_conv2d", [image, f.constant([3, 3, 16, 1], BYTES)], shape, "i32", **window
    )
    f.output(x)
    f.output(f.convert("cast", sums, "f32"))
    state = f"attributes {{qat.state = [dense<0.0> : {last.type}]}} " * is_state
    harness.compile(str(f).replace("{\n", state + "{\n", 1), "m4")
    workspace = read_constant(harness.folder / "model.h", "WORKSPACE_BYTES")
    assert (workspace >= math.prod(shape)) == is_state
