"""Pointwise ops, data movement and reductions on random shapes, against the interpreter."""

import math

import numpy as np
import pytest
from function_builder import DTYPES, Function, Levels

# Polynomials stand in for the transcendental functions.
FUNCTION_TOLERANCE = 2e-6
SUM_TOLERANCE = 2e-5
ROUNDINGS = ["floor", "ceil", "trunc", "round_even", "round_away"]
SPECIAL = [0.0, -0.0, 0.5, -0.5, 1.5, 2.5, -2.5, 0.49999997, 1e9, np.inf, -np.inf, np.nan]


def draw_shape(f, least_rank=0):
    rank = f.between(least_rank, 4)
    return [f.between(1, 5) for _ in range(rank - 1)] + [f.between(1, 150)] * (rank > 0)


def special_floats(f, shape, scale=1):
    data = np.where(
        f.rng.random(shape) < 0.2, f.rng.choice(SPECIAL, shape), f.draw(shape, "f32") * scale
    )
    return f.argument(shape, data=data.astype(np.float32))


def test_quantize_and_dequantize(harness, cpu, seed):
    f = Function(seed)
    for levels in [
        Levels(0, 255, 77),
        Levels(-128, 127, -3),
        Levels(1, 15, 8),
        Levels(0, 65535, 999),
    ]:
        for formula, attributes in [
            ("", ""),
            ("", f.pick("{ties_up}", "{ties_up, fused}")),
            ("vars", "{ties_up}"),
            ("args", f.pick("{ties_up}", "{ties_up, fused, inverse = 8.000001 : f32}")),
        ]:
            shape = draw_shape(f)
            ties = f.argument(shape, data=(f.draw(shape, "i32") / 16).astype(np.float32))
            x = f.pick(ties, special_floats(f, shape, 9))
            f.output(f.convert(f"quantize {formula}", x, levels, attributes=attributes))
        f.output(f.convert("dequantize", f.argument(draw_shape(f), levels), "f32"))
        fused = f.convert("quantize", special_floats(f, draw_shape(f), 9), levels)
        f.output(f.convert("dequantize", fused, "f32"))
    harness.check(f, cpu)


@pytest.mark.parametrize("cpu", ["host", "avx2", "sse2", "neon", "m3", "m55", "wasm", "rv64gc"])
def test_functions(harness, cpu, seed):
    f = Function(seed)
    for kind in ["abs", "neg", "sign", "sqrt", *ROUNDINGS]:
        f.output(f.op(f"unary {kind}", [special_floats(f, [f.between(20, 40)], 3)]))
    for kind in ["rsqrt", "exp", "log", "tanh", "sigmoid", "erf", "sin", "cos"]:
        x = f.argument([f.between(1, 20)], f.pick("f32", "f32", "f64"))
        x = f.op("unary abs", [x]) if kind in ("rsqrt", "log") else x
        f.output(f.op(f"unary {kind}", [x]), FUNCTION_TOLERANCE)
    for kind in ["add", "sub", "mul", "div", "floor_div", "floor_mod", "min", "max"]:
        f.output(f.op(f"binary {kind}", [special_floats(f, [19]), special_floats(f, [19])]))
        element = f.pick("i8", "i32", "i64", "ui16")
        divisor = f.argument([9], element, data=np.arange(-4, 5).astype(DTYPES[element]))
        f.output(f.op(f"binary {kind}", [f.argument([9], element), divisor]))
    for kind in ["eq", "ne", "lt", "le", "gt", "ge"]:
        a, b = special_floats(f, [21]), special_floats(f, [21])
        holds = f.op(f"compare {kind}", [a, b], element="i1")
        f.output(f.op("select", [f.op("unary logical_not", [holds]), a, b], element="f32"))
        f.output(holds)
    f.output(f.op("fma", [f.argument([17]) for _ in "abc"]))
    harness.check(f, cpu)


@pytest.mark.parametrize("cpu", ["host", "sse2", "neon", "m3", "m55", "wasm", "rv64gc"])
def test_casts(harness, cpu, seed):
    f = Function(seed)
    for source in DTYPES:
        data = np.abs(f.draw([13], "f32") * 30).clip(0, 99).astype(DTYPES[source])
        x = f.argument([13], source, data=data)
        for target in f.rng.choice(list(DTYPES), 3):
            f.output(f.convert("cast", x, str(target)))
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    f.output(f.convert("cast", f.argument([2**16], "f16", data=halves), "f32"))
    ordered = np.sort(halves[np.isfinite(halves)]).astype(np.float32)
    ties = np.concatenate([(ordered[1:] + ordered[:-1]) / 2, np.float32([65519, 65520, *SPECIAL])])
    x = f.argument(ties.shape, data=ties)
    f.output(f.convert("cast", x, "f16"))
    f.output(f.convert("cast", f.convert("cast", x, "bf16"), "f32"))
    f.output(f.op("binary mul", [f.argument([40], "f16"), f.argument([40], "f16")]))
    harness.check(f, cpu)


def add_move(f, x):
    shape, rank = list(x.shape), len(x.shape)
    axis = f.between(0, rank - 1)
    kind = f.pick("transpose", "slice", "concat", "pad", "gather", "broadcast", "reshape", "add")
    if kind == "transpose":
        order = list(f.rng.permutation(rank))
        return f.op(kind, [x], [shape[i] for i in order], permutation=order)
    if kind == "slice":
        strides = [f.pick(1, 1, 2, -1) for _ in shape]
        begin = [f.between(0, size - 1) for size in shape]
        sizes = [len(range(n)[b::s]) for n, b, s in zip(shape, begin, strides, strict=True)]
        return f.op(kind, [x], sizes, begin=begin, sizes=sizes, strides=strides)
    if kind == "concat":
        other = f.argument([*shape[:axis], 3, *shape[axis + 1 :]], x.element)
        shape[axis] = 2 * shape[axis] + 3
        return f.op(kind, [x, other, x], shape, axis=axis)
    if kind == "pad":
        low, high, gaps = ([f.pick(0, 0, 1, 2) for _ in shape] for _ in range(3))
        sizes = [n + a + b + (n - 1) * g for n, a, b, g in zip(shape, low, high, gaps, strict=True)]
        return f.op(kind, [x, f.constant((), x.element)], sizes, low=low, high=high, interior=gaps)
    if kind == "gather":
        indices = f.argument([4], "i32", data=f.rng.integers(-1, shape[axis] + 1, 4, np.int32))
        return f.op(kind, [x, indices], [*shape[:axis], 4, *shape[axis + 1 :]], axis=axis)
    if kind == "broadcast":
        return f.convert(kind, x, shape=[2, *(3 if size == 1 else size for size in shape)])
    if kind == "reshape":
        return f.convert(kind, x, shape=[shape[-1], math.prod(shape[:-1])])
    other = f.argument([f.pick(1, size) for size in shape[axis:]], x.element)
    return f.op("binary add", [x, other])


@pytest.mark.parametrize("cpu", ["host", "avx2", "neon", "m3", "m55", "wasm", "rvv256"])
def test_movement(harness, cpu, seed):
    f = Function(seed)
    for _ in range(15):
        x = f.argument(draw_shape(f, 1), f.pick("f32", "f32", "i8", "i16", "f64"))
        for _ in range(3):
            x = add_move(f, x)
            if f.pick(True, False, False):
                f.output(x)
        f.output(x)
    f.output(f.arguments[0])
    f.output(f.constant([5]))
    harness.check(f, cpu)


@pytest.mark.parametrize("cpu", ["host", "avx2", "sse2", "neon", "m3", "m55", "wasm", "rvv256"])
def test_reductions(harness, cpu, seed):
    f = Function(seed)
    for _ in range(20):
        shape = draw_shape(f, 1)
        axes = [axis for axis in range(len(shape)) if f.pick(True, False)]
        kept = [size for axis, size in enumerate(shape) if axis not in axes]
        kind, element = f.pick(
            *((kind, "f32") for kind in ("sum", "mean", "min", "max")),
            *(
                ("sum", Levels(0, 255, 9)),
                ("max", Levels(0, 15, 2)),
                ("min", "i1"),
                ("prod", "i32"),
            ),
        )
        result = "i32" if (kind, type(element)) == ("sum", Levels) else element
        y = f.op(f"reduce {kind}", [f.argument(shape, element)], kept, result, axes=axes)
        if result == "f32" and f.pick(True, False):
            y = f.op("binary add", [y, f.argument(kept[-1:])])
        f.output(y, SUM_TOLERANCE * (result == "f32" and kind in ("sum", "mean")))

        axis = f.between(0, len(shape) - 1)
        x = f.argument(shape, f.pick("f32", "i8"))
        rest = shape[:axis] + shape[axis + 1 :]
        f.output(f.op(f"arg_reduce {f.pick('min', 'max')}", [x], rest, "i64", axis=axis))
    harness.check(f, cpu)


@pytest.mark.parametrize("length", [0, 1, 63, 70001])
def test_dynamic_sizes(harness, seed, length):
    f = Function(seed)
    x, y = (f.argument([3, length], dynamic=[0, 1]) for _ in "xy")
    total = f.op("binary mul", [x, y])
    f.output(f.convert("quantize", total, Levels(0, 255, 128)))
    turned = f.op("transpose", [total], [length, 3], permutation=[1, 0])
    f.output(f.op("concat", [turned, turned], [2 * length, 3], axis=0))
    f.output(f.op("reduce max", [total], [3], dynamic=[0], axes=[1]))
    f.output(f.op("reduce sum", [total], [length], dynamic=[0], axes=[0]), SUM_TOLERANCE)
    harness.check(f)


@pytest.mark.parametrize(
    "cpu", ["host", "avx512", "avx2", "ssse3", "sse2", "neon", "m3", "m55", "wasm"]
)
def test_functions_of_bytes_are_exact(harness, cpu, seed):
    f = Function(seed)
    for levels in (Levels(0, 255, 90, 0.0625), Levels(-128, 127, 0, 0.03125)):
        every = np.arange(levels.lowest, levels.highest + 1).astype(DTYPES[levels.storage])
        shape = [256 + f.between(1, 70)]
        x = f.convert("dequantize", f.argument(shape, levels, data=np.resize(every, shape)), "f32")
        gate = f.convert("quantize", f.op("unary sigmoid", [x]), Levels(0, 255, 0, 2**-8))
        swish = f.op("binary mul", [x, f.convert("dequantize", gate, "f32")])
        f.output(f.convert("quantize", swish, levels))
        leaky = f.op("binary max", [x, f.op("binary mul", [x, f.constant((), data=0.1)])])
        f.output(f.convert("quantize", leaky, levels))
        # A table may also feed arithmetic on two tensors.
        squashed = f.convert("quantize", f.op("unary tanh", [x]), Levels(0, 255, 128, 2**-7))
        f.output(f.requantize([(squashed, 255), (f.argument(shape, levels), 255)], levels))
    harness.check(f, cpu)
