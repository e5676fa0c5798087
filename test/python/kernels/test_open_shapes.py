"""The kernels for open sizes, on random shapes, against the interpreter."""

import math

import numpy as np
from function_builder import Function, Levels
from test_layers import (
    SUM_TOLERANCE,
    add_layer,
    draw_levels,
    draw_operand_types,
    draw_weights,
    draw_window,
)

SIDES = (0, 1, 2)


def get_size(f, x, axis):
    name = f"%n{len(f.lines)}"
    f.lines.append(f"{name}_axis = arith.constant {axis} : index")
    f.lines.append(f"{name} = tensor.dim {x.name}, {name}_axis : {x.type}")
    return name


def add_window(f, name, spare):
    inputs, weights = draw_operand_types(f)
    image, taps, output, window = draw_window(f, dilates=name != "pool2d max", spare=spare)
    channels = f.pick(3, f.between(1, 40))
    x = f.argument([f.between(1, 2), *image, channels], inputs, SIDES)
    if name == "pool2d max":
        return f.output(f.op(name, [x], [x.shape[0], *output, channels], extent=taps, **window))
    kernel = draw_weights(
        f, [*taps, channels, f.between(1, 40) if name == "conv2d" else 1], weights
    )
    shape = [x.shape[0], *output, kernel.shape[3 if name == "conv2d" else 2]]
    depth = math.prod(kernel.shape[: 3 if name == "conv2d" else 2])
    return add_layer(f, name, x, kernel, shape, depth, **window)


def test_windows(harness, cpu, seed):
    f = Function(seed)
    for name in ("conv2d", "conv2d", "depthwise_conv2d", "pool2d max"):
        add_window(f, name, (0, 9))
    # A large image takes several regions.
    add_window(f, "conv2d", (35, 50))
    harness.check(f, cpu)


def add_product(f, element, is_transposed):
    m, k, n = (f.pick(f.between(0, 3), f.between(4, 40), f.between(190, 300)) for _ in "mkn")
    x = f.argument([2, m, k], element, (1, 2))
    y = f.argument([2, n, k] if is_transposed else [2, k, n], element, (1, 2))
    if is_transposed:
        y = f.op("transpose", [y], [2, k, n], permutation=[0, 2, 1])
    is_float = element == "f32"
    product = f.op("matmul", [x, y], [2, m, n], "f32" if is_float else "i64")
    f.output(product, SUM_TOLERANCE * is_float)


def test_products(harness, cpu, seed):
    f = Function(seed)
    for is_transposed in (False, True):
        add_product(f, "f32", is_transposed)
        add_product(f, draw_levels(f, f.pick(8, 8, 12, 16)), is_transposed)
    harness.check(f, cpu)


def test_large_weights_serve_few_rows_and_many(harness, cpu, seed):
    f = Function(seed)
    weights = f.constant([260, 270], Levels(-127, 127))
    for rows in (f.between(1, 4), f.between(5, 30)):
        x = f.argument([rows, 260], draw_levels(f, 8), [0])
        f.output(f.op("matmul", [x, weights], [rows, 270], "i32"))
    harness.check(f, cpu)


def test_counting_and_moving(harness, cpu, seed):
    f = Function(seed)
    length, margin, width = f.between(9, 99), f.between(1, 4), f.between(1, 70)
    x = f.argument([length, width], f.pick("f32", "i8", "i64"), [0])
    short = f.argument([margin], "i1", [0])
    size, few = get_size(f, x, 0), get_size(f, short, 0)
    f.output(f.define(f"qat.iota {size} : {{type}}", [length], "i32", [0]))
    f.output(f.op("find_true", [f.argument([length], "i1", [0])], element="i64"))
    f.output(f.define(f"qat.scan add {x.name} {{axis = 0}} : {{type}}", x.shape, x.element, [0]))
    for step in (1, -1):
        place = f"[{few}, {few}] {{axis = 0, step = {step} : si64}}"
        f.output(f.convert("dynamic_slice", x, shape=[margin, width], attributes=place))
    fill = f.constant((), x.element)
    text = f"qat.dynamic_pad {x.name}[{few}, {size}] with {fill.name} {{axis = 0}}"
    types = f": {x.type}, {fill.type} to {{type}}"
    f.output(f.define(f"{text} {types}", [2 * length + margin, width], x.element, [0]))
    for rows in (1, length):
        y = f.argument([rows, width], x.element, [0])
        y = f.convert("stretch", y, shape=x.shape, attributes=f"[{size}] {{axes = array<i64: 0>}}")
        f.output(f.op("binary add", [x, y]))
    harness.check(f, cpu)


def test_ranking(harness, cpu, seed):
    f = Function(seed)
    count = f.between(1, 120)
    values = np.round(4 * f.draw([3, count], "f32"))
    values[0, ::5] = np.nan
    x = f.argument(values.shape, dynamic=[1], data=values)
    f.output(f.op("top_k", [x], [3, f.between(1, count)], "i64", dynamic=()))

    boxes = f.argument([2, f.pick(1, 3), count, 4], dynamic=[2])
    scores = f.argument([2, 3, count], dynamic=[2])
    for sigma in ([], [0.5]):
        operands = [boxes, scores, f.constant((), "i64", f.between(0, count + 5))]
        operands += [f.constant((), data=number) for number in [0.2, 0.1, *sigma]]
        names, types = (", ".join(getattr(v, key) for v in operands) for key in ("name", "type"))
        picks, picked = (f.define("", scores.shape, kind, [2]) for kind in ("i64", "f32"))
        f.lines[-2:] = [
            "",
            f"{picks.name}, {picked.name} = qat.suppress {names} : ({types}) "
            f"-> ({picks.type}, {picked.type})",
        ]
        f.output(picks)
        f.output(picked, 1e-6)
    harness.check(f, cpu)
