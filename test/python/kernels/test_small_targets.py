"""Cortex-M, WebAssembly and RISC-V give the host's bytes, within the memory that they state."""

import math
import re
from dataclasses import dataclass

import numpy as np
import pytest
from function_builder import Function, Levels
from static_targets import call, read_constant
from test_layers import add_layer, draw_input, draw_levels, draw_window

CORTEX_M = ["m0", "m3", "m4", "m55"]
BYTES, NIBBLES = Levels(-127, 127), Levels(-7, 7)


@dataclass(frozen=True)
class ChannelLevels(Levels):
    """Levels with a zero point for each index of `axis`."""

    axis: int = 0
    zero_points: tuple = ()

    def __str__(self):
        grids = ", ".join(f"0.5:{zero_point}" for zero_point in self.zero_points)
        return f"!quant.uniform<u8<0:{self.highest}>:f32:{self.axis}, {{{grids}}}>"


def draw_weights(f, shape, kind):
    """Each kind has its own way into the codes of a tile."""
    highest = [255, 15][kind % 2]
    zero_points = tuple(f.rng.integers(0, highest + 1, shape[-1]))
    element = [
        [BYTES, NIBBLES][kind % 2],
        Levels(0, highest, f.between(0, highest)),
        ChannelLevels(0, highest, axis=len(shape) - 1, zero_points=zero_points),
    ][kind // 2]
    return f.constant(shape, element)


def draw_layers(seed, widths):
    f = Function(seed)
    for kind in range(6):
        rows, depth, columns = (
            f.pick(1, 1, 2, 7, 70),
            f.between(1, f.pick(20, 400)),
            f.between(1, 21),
        )
        x = draw_input(f, [rows, depth], draw_levels(f, f.pick(*widths)))
        add_layer(f, "matmul", x, draw_weights(f, [depth, columns], kind), [rows, columns], depth)

        image, taps, output, window = draw_window(f)
        groups, batch = f.pick(1, 1, 2), f.between(1, 2)
        shape = [*taps, f.pick(1, 3, 16, f.between(1, 40)), groups * f.between(1, 11)]
        x = draw_input(f, [batch, *image, groups * shape[2]], draw_levels(f, f.pick(*widths)))
        result = [batch, *output, shape[3]]
        add_layer(
            f, "conv2d", x, draw_weights(f, shape, kind), result, math.prod(shape[:3]), **window
        )
    for kind in range(4):
        image, taps, output, window = draw_window(f, most_taps=7)
        channels = f.between(1, 37)
        x = draw_input(f, [1, *image, channels], draw_levels(f, f.pick(*widths)))
        weights = draw_weights(f, [*taps, channels, 1], kind)
        add_layer(
            f, "depthwise_conv2d", x, weights, [1, *output, channels], math.prod(taps), **window
        )
    return f


def test_layers_of_bytes(harness, small_cpu, seed):
    harness.check(draw_layers(seed, [8, 8, 8, 4]), small_cpu)


@pytest.mark.parametrize("cpu", CORTEX_M)
def test_layers_of_words(harness, cpu, seed):
    harness.check(draw_layers(seed, [9, 12, 16, 16]), cpu)


@pytest.mark.parametrize("cpu", CORTEX_M)
def test_sums_beyond_32_bits(harness, cpu, seed):
    f = Function(seed)
    for weights in (BYTES, Levels(0, 255, 3), NIBBLES):
        depth = f.between(4700, 5000) if weights == NIBBLES else f.between(300, 700)
        levels = f.pick(Levels(0, 65535), Levels(-32768, 32767, -32768))
        data = f.draw([5, depth], levels)
        data[0], data[1] = levels.highest, levels.lowest
        matrix = f.draw([depth, 11], weights)
        matrix[:, 0], matrix[:, 1] = weights.highest, weights.lowest
        operands = [
            f.argument(data.shape, levels, data=data),
            f.constant(matrix.shape, weights, matrix),
        ]
        f.output(f.op("matmul", operands, [5, 11], "i64"))
    harness.check(f, cpu)


@pytest.mark.parametrize("cpu", ["m3", "m55", "wasm"])
def test_images_with_open_sides(harness, cpu, seed):
    f = Function(seed)
    for name, stride in [("conv2d", 1), ("conv2d", 2), ("depthwise_conv2d", 2)]:
        image = [f.between(1, 9), f.between(1, 9)]
        x = f.argument([1, *image, 6], draw_levels(f, 8), dynamic=[1, 2])
        weights = f.constant([3, 3, 6, 6 if name == "conv2d" else 1], BYTES)
        shape = [1, *(-(-side // stride) for side in image), 6]
        f.output(f.op(name, [x, weights], shape, "i32", strides=[stride] * 2, dilations=[1, 1]))
    harness.check(f, cpu)


def requantize(f, inputs, multipliers, offset, levels):
    factors = [f.constant(np.shape(value), data=value) for value in (*multipliers, offset)]
    names, types = (
        [", ".join(getattr(value, field) for value in group) for group in (inputs, factors[:-1])]
        for field in ("name", "type")
    )
    text = (
        f"qat.requantize ({names[0]}) times ({names[1]}) plus {factors[-1].name} "
        f"within [{levels.lowest}, {levels.highest}] "
        f": ({types[0]}), ({types[1]}), {factors[-1].type} -> {{type}}"
    )
    return f.define(text, inputs[0].shape, levels)


@pytest.mark.parametrize("cpu", ["m0", "m3", "m4", "m55", "wasm"])
def test_sums_next_to_every_tie(harness, cpu, seed):
    f, channels = Function(seed), 24
    for levels, powers in [(Levels(0, 255), (-16, -2)), (Levels(-128, 127), (-12, -8))]:
        multipliers = 2 ** f.rng.uniform(*powers, channels) * f.rng.choice([1, 1, -1], channels)
        offsets = f.rng.uniform(-300, 300, channels)
        # These make exact ties.
        multipliers[:2], offsets[:2] = [2**-8, 2**-9], [0, 0.5]
        ties = np.arange(levels.lowest - 1, levels.highest + 1)[:, None] + 0.5
        near = np.rint((ties - offsets) / multipliers) + np.arange(-2, 3)[:, None, None]
        far = np.tile([[-(2**31)], [2**31 - 1], [0]], channels)
        sums = np.concatenate([*near, far]).astype(np.int32)
        x = f.argument(sums.shape, "i32", data=sums)
        f.output(requantize(f, [x], [multipliers], offsets, levels))
    # Every pair of levels, as in a residual sum.
    pairs = np.indices([256, 256]).astype(np.uint8)
    terms = [f.argument([256, 256], Levels(0, 255), data=data) for data in pairs]
    for multipliers in (f.rng.uniform(0.2, 3, 2), [1.5, -0.7]):
        f.output(requantize(f, terms, multipliers, -f.between(0, 999) / 10, Levels(3, 250)))
    harness.check(f, cpu)
    if cpu in ("m0", "m3", "m4"):
        assert "qat.rare.requantize2" in call("nm", harness.folder / "model.o")


@pytest.mark.parametrize("cpu", ["m0", "m3"])
def test_quotients_next_to_every_tie(harness, cpu, seed):
    f, levels = Function(seed), Levels(0, 254, 127, float(np.float32(1 / 127)))
    odd = [0, 1e-40, 2e-38, 3e38, np.inf, np.nan]
    divisors = np.float32([*10 ** f.rng.uniform(-6, 6, 6), -3, *odd])[:, None]
    ties = (np.arange(-128, 128) + 0.5) / 127 * (1 + np.arange(-4, 5)[:, None] * 2.0**-23)
    with np.errstate(all="ignore"):
        data = np.hstack([ties.ravel() * divisors, np.tile(odd, [len(divisors), 1])])
        x = f.argument(data.shape, data=data.astype(np.float32))
    quotients = f.op("binary div", [x, f.argument(divisors.shape, data=divisors)])
    f.output(f.convert("quantize vars", quotients, levels, attributes="{ties_up}"))
    harness.check(f, cpu)


def test_floats_have_the_bits_of_the_host(harness, small_cpu, seed):
    """Sums keep their order, and denormals count as zero."""
    f = Function(seed)
    for length in (3, 12, f.between(65, 300)):
        x = f.op("binary mul", [f.argument([3, length]), f.constant((), data=30)])
        tops = f.convert("reshape", f.op("reduce max", [x], [3], axes=[1]), shape=[3, 1])
        powers = f.op("unary exp", [f.op("binary sub", [x, tops])])
        sums = f.convert("reshape", f.op("reduce sum", [powers], [3], axes=[1]), shape=[3, 1])
        f.output(f.op("binary div", [powers, sums]))
    f.output(f.op("reduce sum", [f.argument([2, 3, 150])], [3], axes=[0, 2]))
    for element, dtype in (("f32", np.float32), ("f64", np.float64)):
        tiny = np.finfo(dtype).tiny
        pairs = np.meshgrid(
            *2 * [np.array([tiny / 4, -tiny / 2, tiny, -1.5 * tiny, 0.3, 1e9], dtype)]
        )
        a, b = (f.argument([36], element, data=data.ravel()) for data in pairs)
        for name in ("binary add", "binary mul"):
            f.output(f.op(name, [a, b]))
        f.output(f.op("compare lt", [a, b], element="i1"))
        f.output(f.op("unary floor", [a]))
    like = [
        np.zeros(v.shape, {"f32": "f4", "f64": "f8", "i1": "?"}[v.element]) for v, _ in f.results
    ]
    harness.compile(f)
    expected = harness.execute(f, like)
    harness.compile(f, small_cpu)
    for index, (got, want) in enumerate(
        zip(harness.execute(f, like, small_cpu), expected, strict=True)
    ):
        assert got.tobytes() == want.tobytes(), index


@pytest.mark.parametrize("cpu", ["m3", "wasm", "sse2"])
def test_a_fused_multiply_add_rounds_once(harness, cpu):
    # Each product is next to half a last place of `c`, by less than a float64 sum shows.
    f = Function(0)
    a, b, c = np.float32(
        np.meshgrid([1 + 2**-23, -1 - 2**-23, np.inf], [1 - 2**-23, 1], [2**24 + 2, -(2**24) - 4])
    )
    f.output(f.op("fma", [f.argument(a.shape, data=data) for data in (a, b, c)]))
    assert (harness.interpret(f)[0] != (np.float64(a) * b + c).astype(np.float32)).any()
    harness.check(f, cpu)


@pytest.mark.parametrize("cpu", ["m55", "wasm"])
@pytest.mark.parametrize("length", [1, 23, 40, 117])
def test_partial_vectors_of_several_registers(harness, cpu, length):
    f = Function(0)
    x = f.argument([2, length], dynamic=[1], data=np.float32(f.draw([2, length], "i8")))
    f.output(f.op("reduce sum", [x], [2], dynamic=[], axes=[1]))
    f.output(f.op("matmul", [f.constant([1, 2], data=[[1, 2]]), x], [1, length], dynamic=[1]))
    harness.check(f, cpu)


def test_strided_rows_on_helium(harness):
    f, shape = Function(0), [174, 5]
    x = f.argument(shape, Levels(0, 255))
    f.output(f.op("slice", [x], begin=[0, 4], sizes=shape, strides=[1, -1]))
    harness.check(f, "m55")


@pytest.mark.parametrize("cpu", ["m4", "wasm"])
@pytest.mark.parametrize("by_sample", [False, True])
def test_open_sizes_have_32_bits(harness, cpu, seed, by_sample):
    f = Function(seed)
    x = f.argument([5, 9], Levels(0, 255, 7), dynamic=[0])
    sums = f.op("matmul", [x, f.constant([9, 6], BYTES)], [5, 6], "i32")
    f.output(sums if by_sample else f.op("reduce max", [sums], [6], dynamic=[], axes=[0]))
    harness.check(f, cpu)
    assert (read_constant(harness.folder / "model.h", "WORKSPACE_BYTES") is not None) == by_sample
    for size in (2**28, 2**31, 2**32 + 5, -(2**32) + 5):
        with pytest.raises(RuntimeError, match="sizes do not fit"):
            harness.execute(f, [], cpu, dims=[size])


def measure_flash(harness, layers, weights, cpu):
    """The code and the constants that `qat compile` prints for a chain of equal layers."""
    f, levels = Function(0), Levels(0, 255)
    x = f.argument([1, 8, 8, 64], levels)
    for _ in range(layers):
        for name, shape in (("depthwise_conv2d", [3, 3, 64, 1]), ("conv2d", [3, 3, 64, 64])):
            kernel = f.constant(shape, weights)
            sums = f.op(name, [x, kernel], element="i32", strides=[1, 1], dilations=[1, 1])
            x = requantize(f, [sums], [f.rng.uniform(1e-3, 2e-3, 64)], 9.0, levels)
    f.output(x)
    model = harness.folder / "model.o"
    printed = call("qat", "compile", harness.write(f), "-o", model, f"--target={cpu}")
    flash, code, constants, ram, workspace, stack = map(int, re.findall(r"\d+", printed))
    assert (flash, ram) == (code + constants, workspace + stack)
    assert [workspace, stack] == [
        read_constant(model.with_suffix(".h"), name) for name in ("WORKSPACE_BYTES", "STACK_BYTES")
    ]
    assert workspace < 3 * 8 * 8 * 64 and stack < 2048
    # Berkeley's format: all that is constant, then what is variable, then the zeros.
    text, data, zeros = map(int, call("size", model).splitlines()[1].split()[:3])
    assert flash == pytest.approx(text, rel=0.01) and data == zeros == 0
    assert not re.search("alloc|pthread|atomic", call("nm", "-u", model))
    return code, constants


@pytest.mark.parametrize("triple", ["thumbv7m-none-eabi", "thumbv8.1m.main-none-eabihf"])
def test_flash_and_ram(harness, triple):
    code, constants = measure_flash(harness, 2, BYTES, triple)
    more_code, _ = measure_flash(harness, 6, BYTES, triple)
    _, packed = measure_flash(harness, 2, NIBBLES, triple)
    assert more_code < 1.2 * code
    assert constants - packed == pytest.approx(2 * 9 * 65 * 64 / 2, abs=64)


@pytest.mark.parametrize("architecture", ["aarch64", "x86_64"])
def test_android_has_large_pages(harness, architecture):
    f, library = Function(0), harness.folder / "model.so"
    f.output(f.op("unary exp", [f.argument([9])]))
    call(
        "qat", "compile", harness.write(f), "-o", library, f"--target={architecture}-linux-android"
    )
    listing = call("readelf", "-ldW", library)
    assert set(re.findall(r"^ +LOAD .* (\w+)$", listing, re.M)) == {"0x4000"}
    assert re.findall(r"NEEDED.*\[(.*)\]", listing) == ["libm.so", "libc.so"]
