"""The kernels of transformers on random shapes, against the interpreter."""

import re

import numpy as np
import pytest
from function_builder import Function, Levels, Value
from test_integer_conversion import fake_quant
from test_layers import add_layer, draw_input, draw_levels


def reshape(f, x, shape):
    """Keeps an open first axis, which must then stay as long."""
    sizes = ""
    if x.dynamic:
        zero = f"%c{len(f.lines)}"
        f.lines += [
            f"{zero} = arith.constant 0 : index",
            f"{zero}_size = tensor.dim {x.name}, {zero} : {x.type}",
        ]
        sizes = f"[{zero}_size]"
    return f.convert("reshape", x, shape=shape, attributes=sizes)


def transpose(f, x, order):
    return f.op("transpose", [x], [x.shape[axis] for axis in order], permutation=order)


def reduce(f, kind, x, axes=(-1,)):
    """Keeps the reduced axes, with size 1."""
    axes = [axis % len(x.shape) for axis in axes]
    kept = [size for axis, size in enumerate(x.shape) if axis not in axes]
    reduced = f.op(f"reduce {kind}", [x], kept, axes=axes)
    return reshape(f, reduced, [1 if axis in axes else n for axis, n in enumerate(x.shape)])


def binary(f, kind, *operands):
    a, b = (x if isinstance(x, Value) else f.constant((), data=x) for x in operands)
    shape = np.broadcast_shapes(a.shape, b.shape)
    return f.op(f"binary {kind}", [a, b], shape, dynamic=a.dynamic | b.dynamic)


def measure(f, x, axes=(-1,)):
    return binary(f, "max", reduce(f, "max", f.op("unary abs", [x]), axes), 1e-30)


def scale_at_run_time(f, x, axes, bits=8):
    largest = measure(f, x, axes)
    levels = fake_quant(f, binary(f, "div", x, largest), -1.0, 1.0, bits, narrow=True)
    return binary(f, "mul", levels, largest)


def draw_weights(f, shape, bits=8):
    return fake_quant(f, f.constant(shape), -2.5, 2.5, bits, narrow=True)


def check_conversion(harness, f, layers):
    """Every layer works on levels, and gives what the simulation does."""
    converted = harness.transform(f, "--qat-convert-to-integer")
    sums = re.findall(r"qat\.(?:matmul|\w*conv2d) .*x(\w+)>$", converted, re.M)
    assert len(sums) == layers
    assert set(sums) <= {"i32", "i64"}
    expected = harness.interpret(f, "--arithmetic=float")
    harness.compile(f)
    for got, want in zip(harness.execute(f, expected, threads=2), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-5 * np.abs(want).max())


@pytest.mark.parametrize("dynamic", [(), (0,)], ids=["fixed", "open"])
def test_layers_with_run_time_scales(harness, seed, dynamic):
    f = Function(seed)
    batch = f.between(2, 4)
    for bits in (2, 8, 12, 16):
        tokens, depth = f.between(1, 20), f.between(2, 90)
        x = scale_at_run_time(f, f.argument([batch, tokens, depth], dynamic=dynamic), [2], bits)
        weights = draw_weights(f, [depth, f.between(1, 40)], f.pick(4, 8))
        f.output(f.op("matmul", [x, weights], [batch, tokens, weights.shape[1]]))

    # As an Einsum lays out its operand.
    x = scale_at_run_time(f, f.argument([batch, 3, 5, 4], dynamic=dynamic), [1, 3])
    x = reshape(f, transpose(f, x, [0, 2, 1, 3]), [batch, 5, 12])
    f.output(f.op("matmul", [x, draw_weights(f, [12, 7])], [batch, 5, 7]))

    image = scale_at_run_time(f, f.argument([batch, 6, 7, 5], dynamic=dynamic), [1, 2, 3])
    border = {"low": [0, 1, 1, 0], "high": [0, 1, 1, 0], "interior": [0] * 4}
    image = f.op("pad", [image, f.constant((), data=0)], [batch, 8, 9, 5], **border)
    window = {"strides": [1, 1], "dilations": [1, 1]}
    for name, last, channels in (("conv2d", 9, 9), ("depthwise_conv2d", 2, 10)):
        weights = draw_weights(f, [3, 3, 5, last])
        f.output(f.op(name, [image, weights], [batch, 8, 9, channels], **window))
    check_conversion(harness, f, 7)


def test_products_of_activations_follow_the_simulation(harness, seed):
    f = Function(seed)

    def draw(shape, axis, at_run_time):
        x, bits = f.argument(shape), f.pick(4, 8, 8, 12, 16)
        if at_run_time:
            return scale_at_run_time(f, x, [axis], bits)
        return fake_quant(f, x, -2.0, 3.0, bits)

    for left, right in np.ndindex(2, 2):
        m, k, n = (f.between(2, 40) for _ in "mkn")
        rhs = draw([2, k, n], 1, right)
        if left == right:
            rhs = transpose(f, draw([2, n, k], 2, right), [0, 2, 1])
        f.output(f.op("matmul", [draw([2, m, k], 2, left), rhs], [2, m, n]))
    check_conversion(harness, f, 4)


def add_product_of_activations(f):
    m, k, n = f.pick(1, f.between(2, 70)), f.between(1, f.pick(9, 100)), f.between(1, 70)
    left, right = f.pick(([], []), ([2], []), ([3], [3]), ([2, 1], [3]))
    lhs, rhs = (draw_levels(f, f.pick(8, 8, 8, 4, 12, 16)) for _ in "lr")
    shape = [*right, k, n]
    order = [int(axis) for axis in f.rng.permutation(len(shape))]
    stored = draw_input(f, [shape[axis] for axis in order], rhs)
    weights = transpose(f, stored, [int(axis) for axis in np.argsort(order)])
    result = [*np.broadcast_shapes(left, right), m, n]
    add_layer(f, "matmul", draw_input(f, [*left, m, k], lhs), weights, result, k)


def test_products_of_activations(harness, seed, cpu):
    f = Function(seed)
    for _ in range(6):
        add_product_of_activations(f)
    harness.check(f, cpu)


def add_norm(f, x):
    mean = reduce(f, "mean", x)
    centred = binary(f, "sub", x, mean)
    variance = reduce(f, "mean", binary(f, "mul", centred, centred))
    inverse = f.op("unary rsqrt", [binary(f, "add", variance, 1e-5)])
    gain = binary(f, "mul", inverse, f.constant(x.shape[-1:]))
    return binary(f, "sub", binary(f, "mul", x, gain), binary(f, "mul", mean, gain))


def add_softmax(f, x):
    powers = f.op("unary exp", [binary(f, "sub", x, reduce(f, "max", x))])
    return binary(f, "div", powers, reduce(f, "sum", powers))


def draw_length(f):
    return f.pick(32, 64, f.between(8, 70), f.between(8, 400))


@pytest.mark.parametrize("dynamic", [(), (0,)], ids=["fixed", "open"])
def test_rows(harness, seed, cpu, dynamic):
    f = Function(seed)
    shape = [f.between(2, 3), f.between(1, 4), f.between(1, 30)]

    # A residual sum, which is needed again, and its norm.
    x = f.argument([*shape, draw_length(f)], dynamic=dynamic)
    x = binary(f, "add", x, f.constant(x.shape[-2:]))
    f.output(add_norm(f, x), 2e-5)
    f.output(x)

    # A mask for each head, or for each query.
    x = f.argument([*shape, draw_length(f)], dynamic=dynamic)
    mask = f.argument([*f.pick([shape[1], 1], [shape[2]]), x.shape[-1]])
    f.output(add_softmax(f, binary(f, "add", x, mask)), 2e-5)

    # Heads that lie side by side, and levels with their scales.
    x = transpose(f, f.argument([*shape, draw_length(f)], dynamic=dynamic), [0, 2, 1, 3])
    x = reshape(f, binary(f, "mul", x, 0.5), [shape[0], shape[1] * shape[2], x.shape[-1]])
    x = binary(f, "mul", x, f.constant(x.shape[-1:]))
    largest = measure(f, x)
    levels = f.pick(Levels(1, 255, 128, 1 / 128), Levels(1, 4095, 2048, 1 / 2048))
    f.output(f.convert("quantize", binary(f, "div", x, largest), levels))
    f.output(largest)

    fused = harness.transform(f, "--qat-legalize", "--qat-fuse")
    assert fused.count("qat.kernel") == fused.count("qat.kernel by_rows") == 3
    harness.check(f, cpu)


def test_columns_do_not_pass_for_rows(harness, seed):
    f = Function(seed)
    x = f.argument([16, 16])
    sums = f.op("reduce max", [x], [16], axes=[1])
    f.output(binary(f, "sub", x, sums))
    # A user outside the kernel, on which a later op depends.
    centred = binary(f, "sub", x, reduce(f, "min", x))
    f.output(binary(f, "add", centred, transpose(f, centred, [1, 0])))
    f.output(binary(f, "mul", centred, reduce(f, "max", centred)))
    harness.check(f)


@pytest.mark.parametrize("dynamic", [(), (0,)], ids=["fixed", "open"])
def test_pairs_that_could_saturate(harness, seed, cpu, dynamic):
    f = Function(seed)
    for spread, share in ((40, 0), (40, 0.003), (22, 0.001), (9, 0.001)):
        m, k, n = f.between(16, 150), 4 * f.between(40, 120), f.between(100, 200)
        # Small weights, among which a few pairs are at the limit or beyond it.
        pairs = f.rng.integers(-spread, spread + 1, [k // 2, n, 2])
        for pair in ((127, -128), (64, 64), (-64, -64)):
            pairs[f.rng.random([k // 2, n]) < (share / 2 or 0.01)] = pair
        for pair in ((127, 127), (-128, -128), (2, 127), (-127, -2)):
            pairs[f.rng.random([k // 2, n]) < share / 2] = pair
        weights = f.constant([k, n], Levels(-128, 127), pairs.transpose(0, 2, 1).reshape(k, n))
        x = draw_input(f, [m, k], Levels(f.pick(0, 1), 255, f.between(1, 255)), dynamic)
        add_layer(f, "matmul", x, weights, [m, n], k)
        if spread < 40:
            # A table that shares the weights has them stored in its own way.
            scales = f.constant([1, n])
            indices = f.argument([5], "i32", data=f.rng.integers(0, n, 5, np.int32))
            f.output(f.op("lookup", [indices, weights, scales], [5, k], "f32", block_size=k))
    if dynamic:
        # Keeps the rows from becoming a loop over samples.
        f.output(f.op("reduce max", [x], [k], dynamic=(), axes=[0]))
    harness.check(f, cpu)
    loops = harness.transform(f, "--qat-lower-to-affine=target=x86_64-linux-gnu cpu=haswell")
    kernels = re.findall(r"func.func private @main.matmul.*?\n  }", loops, re.S)
    # With open rows, a product may have a second kernel, for few of them.
    assert sum("pmadd.ub.sw" in kernel for kernel in kernels) == 4


def test_levels_next_to_every_tie(harness, seed, cpu):
    f = Function(seed)
    for bits in (2, 4, 8, 8, 8, 8, 12):
        highest = 2**bits - 1
        scale = np.float32(f.pick(1 / 127, 1 / 255, 10 ** f.rng.uniform(-4, 2)))
        levels = Levels(0, highest, f.pick(0, f.between(0, highest)), float(scale))
        ties = ((np.arange(highest) - levels.zero_point + 0.5) * scale).astype(np.float32)
        near = (
            ties[:, None]
            + np.arange(-6, 7) * np.spacing(np.abs(ties) + scale * f.pick(0, 9))[:, None]
        )
        data = np.append(near, [np.inf, -np.inf, np.nan, 3e38]).astype(np.float32)
        x = f.argument(data.shape, data=data)
        f.output(f.convert("quantize vars", x, levels, attributes="{ties_up}"))
    harness.check(f, cpu)


def test_gelu_has_the_bits_of_scalar_code(harness, seed, cpu):
    f = Function(seed)
    x = binary(f, "mul", f.argument([f.between(1, 5), f.between(40, 400)]), 3)
    for kind in ("erf", "tanh"):
        f.output(binary(f, "mul", x, binary(f, "add", f.op(f"unary {kind}", [x]), 1)), 1e-6)
    harness.check(f, cpu)
    vectors = harness.execute(f, like := harness.interpret(f), cpu)
    harness.compile(f, cpu, "--no-vectorize")
    np.testing.assert_array_equal(vectors, harness.execute(f, like, cpu))


def test_attention(harness, seed, cpu):
    """The kernel between the products has no exponential, so that all results are exact."""
    f = Function(seed)
    for _ in range(2):
        stack = [f.between(1, 2), f.between(4, 7)]
        queries, keys, depth, width = f.between(1, 40), f.between(8, 70), *f.rng.integers(1, 40, 2)

        def draw_heads(tokens, size, order, stack=stack):
            shape = [stack[0], tokens, stack[1], int(size)]
            return transpose(f, f.argument(shape, draw_levels(f, 8)), order)

        q, k = draw_heads(queries, depth, [0, 2, 1, 3]), draw_heads(keys, depth, [0, 2, 3, 1])
        scores = f.convert("cast", f.op("matmul", [q, k], [*stack, queries, keys], "i32"), "f32")
        scores = binary(f, "add", scores, f.argument([queries, keys]))
        largest = measure(f, scores)
        weights = f.convert(
            "quantize", binary(f, "div", scores, largest), Levels(1, 255, 128, 1 / 128)
        )
        v = draw_heads(keys, width, [0, 2, 1, 3])
        mixed = f.op("matmul", [weights, v], [*stack, queries, int(width)], "i32")
        f.output(binary(f, "mul", f.convert("cast", mixed, "f32"), largest))
    assert harness.transform(f, "--qat-legalize", "--qat-fuse").count("joins_next") == 4
    harness.check(f, cpu)
