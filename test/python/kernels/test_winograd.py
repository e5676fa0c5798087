"""3x3 convolutions with fewer products give the sums of the plain ones."""

import re

import numpy as np
import pytest
from function_builder import Function, Levels
from test_layers import add_layer, draw_input, draw_levels

BYTES = Levels(-128, 127)


def add_convolution(f, x, weights, padding=None):
    batch, *image, channels = x.shape
    if padding:
        image = [image[axis] + sum(padding[2 * axis : 2 * axis + 2]) - 2 for axis in (0, 1)]
    window = {"strides": [1, 1], "dilations": [1, 1], "padding": padding}
    return "conv2d", x, weights, [batch, *image, weights.shape[3]], 9 * channels, window


def list_sides(harness, f):
    """The side of each kernel's squares with AVX2, by the bits that it shifts out; else 0."""
    loops = harness.transform(f, "--qat-lower-to-affine=target=x86_64-linux-gnu cpu=haswell")
    kernels = re.findall(r"func.func private @main.conv2d.*?\n  }", loops, re.S)
    return [4 if "954437177" in kernel else 2 * ("shrsi" in kernel) for kernel in kernels]


def test_random_shapes(harness, cpu, seed):
    f = Function(seed)
    for spread in (128, 20, 20):
        channels, columns = 2 * f.between(12, 50), f.between(24, 70)
        shape = [f.between(1, 2), f.between(11, 30), f.between(11, 30), channels]
        data = f.rng.integers(-spread, spread, [3, 3, channels, columns])
        data[0, 0, 0] = -128
        padding = f.pick(None, [0] * 4, [f.between(0, 2) for _ in range(4)])
        x = draw_input(f, shape, draw_levels(f, 8))
        *layer, window = add_convolution(f, x, f.constant(data.shape, BYTES, data), padding)
        add_layer(f, *layer, **window)
    harness.check(f, cpu)
    assert all(list_sides(harness, f))


@pytest.mark.parametrize("image", [(1, 1), (0, 5), (3, 9), (61, 40)])
def test_open_sides(harness, seed, image):
    f = Function(seed)
    x = f.argument([2, *image, 64], Levels(0, 255, 9), dynamic=[0, 1, 2])
    *layer, window = add_convolution(f, x, f.constant([3, 3, 64, 40], BYTES))
    add_layer(f, *layer, **window)
    harness.check(f, "avx2")
    assert list_sides(harness, f) == [4]


def test_several_blocks_and_runs(harness, seed):
    f = Function(seed)
    data = f.rng.integers(-9, 10, [3, 3, 256, 40])
    data[0, 0, 0] = 127
    x = f.argument([1, 25, 22, 256], Levels(0, 255, 7))
    *layer, window = add_convolution(f, x, f.constant(data.shape, BYTES, data))
    add_layer(f, *layer, **window)
    harness.check(f, "avx2")
    assert list_sides(harness, f) == [4]


@pytest.mark.parametrize("channels, side", [(114, 4), (116, 2)])
def test_numbers_at_their_limits(harness, seed, channels, side):
    """Squares of 4 hold sums below 2^25, and 255 * 128 * 9 * 114 is just that."""
    f = Function(seed)
    weights = f.rng.choice([-128, 127], [3, 3, 1, 32]).repeat(channels, 2)
    weights[..., 0], weights[..., 1] = -128, 127
    pixels = f.rng.choice(np.uint8([0, 255]), [1, 24, 24, 1]).repeat(channels, 3)
    pixels[0, :6] = 255
    # The pattern that the transform of a patch grows most.
    pixels[0, 12:18, 12:18] = 255 * (np.outer(*2 * [[1, 0, -1, 0, 1, 0]]) > 0)[..., None]
    x = f.argument(pixels.shape, Levels(0, 255), data=pixels)
    name, *operands, shape, _, window = add_convolution(
        f, x, f.constant(weights.shape, BYTES, weights), [0] * 4
    )
    f.output(f.op(name, operands, shape, "i32", **window))
    harness.check(f, "avx2")
    assert list_sides(harness, f) == [side]
