"""The quantizers and min_max on each kind of CPU and each loop shape, against the interpreter."""

from dataclasses import replace

import numpy as np
import pytest
from function_builder import Function, Value

CODES = {"qint8": "i8", "quint8": "ui8", "qint16": "i16", "quint16": "ui16", "qint32": "i32"}
MODES = ["min_combined", "min_first", "scaled"]
SPECIAL = [0.0, -0.0, 1e-40, 3e38, -3e38, np.inf, -np.inf, np.nan]


def add_data(f, shape, element="f32", is_dynamic=None):
    """Floats are multiples of a quarter, and so often ties, with some special values."""
    is_dynamic = f.pick(True, False) if is_dynamic is None else is_dynamic
    data = None
    if element == "f32":
        ties = f.rng.integers(-600, 600, shape) / 4
        data = np.float32(np.where(f.rng.random(shape) < 0.1, f.rng.choice(SPECIAL, shape), ties))
    return f.argument(shape, element, range(len(shape) * is_dynamic), data)


def add_range(f, x, axis):
    """The text of a range, and a value of the type of its ends."""
    shape = () if axis is None else (x.shape[axis],)
    ranges = np.float32([(-128, 127), (-100, 155), (0, 0), (-3.4e38, 3.4e38), (-7.3, 91.1)])
    chosen = ranges[f.rng.choice(len(ranges), shape, p=[0.3, 0.3, 0.05, 0.05, 0.3])]
    dynamic = [0] * (axis in x.dynamic)
    low, high = (f.argument(shape, "f32", dynamic, np.array(chosen[..., end])) for end in (0, 1))
    return f"range({low.name}, {high.name} : {low.type}, {high.type})", low


def spell_axis(axis, suffix=" : si64"):
    return "" if axis is None else f"{{axis = {axis}{suffix}}}"


def add_results(f, text, results):
    name = f"%v{len(f.lines)}"
    f.lines.append(f"{name}:{len(results)} = {text}")
    for index, result in enumerate(results):
        f.output(replace(result, name=f"{name}#{index}"))


def add_encode(f, x, axis, mode, code):
    bounds, bound = add_range(f, x, axis)
    codes = replace(x, element=CODES[code])
    ties = f.pick("half_even", "") if mode == "scaled" else ""
    text = f"qat.encode {mode} {x.name} {bounds} as !qat.{code} {ties} {spell_axis(axis)}"
    types = f"{x.type} -> {codes.type}, {bound.type}, {bound.type}"
    add_results(f, f"{text} : {types}", [codes, bound, bound])


def add_decode(f, shape, axis, mode, code):
    x = add_data(f, shape, CODES[code])
    floats = replace(x, element="f32")
    text = f"qat.decode {mode} {x.name} {add_range(f, x, axis)[0]} as !qat.{code}"
    add_results(f, f"{text} {spell_axis(axis)} : {x.type} -> {floats.type}", [floats])


def add_fake_quant(f, x, axis, formula):
    text = f"qat.fake_quant {formula} {x.name} {add_range(f, x, axis)[0]} bits 8 {spell_axis(axis)}"
    add_results(f, f"{text} : {x.type} -> {x.type}", [x])


def add_min_max(f, x, axis):
    shape = () if axis is None else (x.shape[axis],)
    bound = Value("", shape, x.element, frozenset([0] * (axis in x.dynamic)))
    text = f"qat.min_max {x.name} {spell_axis(axis, '')} : {x.type} -> {bound.type}"
    add_results(f, text, [bound, bound])


@pytest.mark.parametrize(
    "cpu", ["host", "avx512", "avx2", "sse2", "neon", "m3", "m55", "wasm", "rv64gc"]
)
def test_formulas(harness, cpu, seed):
    f = Function(seed)
    x = add_data(f, [f.between(200, 400)], is_dynamic=False)
    for code in CODES:
        for mode in MODES:
            add_encode(f, x, None, mode, code)
        add_decode(f, x.shape, None, f.pick(*MODES), code)
    add_fake_quant(f, x, None, "vars")
    add_fake_quant(f, x, None, "qdq")
    harness.check(f, cpu)


@pytest.mark.parametrize("cpu", ["host", "avx2", "neon"])
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_channels(harness, cpu, is_dynamic, seed):
    f = Function(seed)
    for shape in [
        (f.between(1500, 6000), f.between(2, 9)),
        (f.between(20, 40), f.between(60, 2100)),
        (f.between(1, 30), f.between(2, 200), f.between(2, 50)),
        (2, 2, f.between(8000, 18000)),
    ]:
        x = add_data(f, shape, is_dynamic=is_dynamic)
        f.pick(
            lambda x: add_encode(f, x, 1, "scaled", f.pick(*CODES)),
            lambda x: add_fake_quant(f, x, 1, "per_channel"),
        )(x)
        add_min_max(f, f.argument(shape, f.pick("f32", "f64"), x.dynamic), 1)
    add_min_max(f, x, None)
    harness.check(f, cpu)


@pytest.mark.parametrize("cpu", ["host", "neon", "m0"])
def test_threads_share_a_channel(harness, cpu, seed):
    f = Function(seed)
    count = f.between(1 << 19, 1 << 20)
    x = f.argument([count // 3, 3], dynamic=f.pick([], [0, 1]))
    add_min_max(f, x, None)
    add_min_max(f, x, 1)
    add_min_max(f, f.argument([2, count]), 0)
    harness.check(f, cpu)
