"""Scatters in place, loops and branches, against the interpreter."""

from dataclasses import replace

import numpy as np
from function_builder import Function


def scatter(f, target, indices, updates, axis):
    types = f"{target.type}, {indices.type}, {updates.type}"
    text = (
        f"qat.scatter {target.name}[{indices.name}] with {updates.name} {{axis = {axis}}} : {types}"
    )
    return f.define(text, target.shape, target.element, target.dynamic)


def test_scatter(harness, cpu, seed):
    f = Function(seed)
    for _ in range(6):
        shape = [f.between(1, 19) for _ in range(f.between(1, 3))]
        axis, element = f.between(0, len(shape) - 1), f.pick("f32", "i8", "i64", "i1", "f16")
        picks = [f.between(1, 5) for _ in range(f.between(0, 2))]
        # Indices repeat, and some lie outside.
        data = np.asarray(f.rng.integers(-1, shape[axis] + 1, picks), np.int64)
        target, indices = f.argument(shape, element), f.argument(picks, "i64", data=data)
        first, second = (
            f.argument(shape[:axis] + picks + shape[axis + 1 :], element) for _ in "ab"
        )
        once = scatter(f, target, indices, first, axis)
        f.output(scatter(f, once, indices, second, axis))
        if f.pick(False, True):
            f.output(once)
    harness.check(f, cpu)


def test_a_branch_in_a_loop(harness, cpu, seed):
    f = Function(seed)
    shape = [f.between(1, 300), f.between(1, 300)]
    x, y = (f.argument(shape, "i32") for _ in "xy")
    count = f.argument([], "i32", data=np.array(f.between(3, 6), np.int32))
    tensors = f"tensor<i1>, tensor<i32>, {x.type}, {x.type}"
    counters, both = "(tensor<i32>, tensor<i32>)", f"({x.type}, {x.type}) -> {x.type}"
    f.lines.append(f"""
      %yes = qat.constant dense<true> : tensor<i1>
      %one = qat.constant dense<1> : tensor<i32>
      %r:4 = scf.while (%p = %yes, %i = %one, %a = {x.name}, %b = {y.name})
          : ({tensors}) -> ({tensors}) {{
        %goes = tensor.extract %p[] : tensor<i1>
        scf.condition(%goes) %p, %i, %a, %b : {tensors}
      }} do {{
      ^bb0(%p: tensor<i1>, %i: tensor<i32>, %a: {x.type}, %b: {x.type}):
        %first = qat.compare eq %i, %one : {counters} -> tensor<i1>
        %is_first = tensor.extract %first[] : tensor<i1>
        %c = scf.if %is_first -> {x.type} {{
          scf.yield %a : {x.type}
        }} else {{
          %d = qat.binary sub %a, %b : {both}
          scf.yield %d : {x.type}
        }}
        %j = qat.binary add %i, %one : {counters} -> tensor<i32>
        %q = qat.compare lt %i, {count.name} : {counters} -> tensor<i1>
        scf.yield %q, %j, %b, %c : {tensors}
      }}""")
    carried = [replace(x, name=f"%r#{index}") for index in (2, 3)]
    for value in *carried, f.define(f"qat.binary add %r#2, {x.name} : {both}", shape, "i32"):
        f.output(value)
    harness.check(f, cpu)
