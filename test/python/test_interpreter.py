"""The reference interpreter against NumPy and TensorFlow, op by op."""

import math

import numpy as np
import pytest
from qat_mlir import ToolError
from qat_mlir._tools import run_tool
from quantizer_cases import tf

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
FLOATS = ["float16", "float32", "float64"]
rng = np.random.default_rng(0)


def element_type(dtype):
    return {"b": "i1", "i": "i{}", "u": "ui{}", "f": "f{}"}[dtype.kind].format(dtype.itemsize * 8)


def tensor_type(array, element=None):
    sizes = "".join(f"{size}x" for size in array.shape)
    return f"tensor<{sizes}{element or element_type(array.dtype)}>"


def draw(dtype, *shape):
    if dtype in FLOATS:
        return (rng.normal(size=shape) * 3).astype(dtype)
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def array(*values):
    return f"array<i64: {', '.join(map(str, values))}>"


class Program:
    """A function of independent ops on constants, each with the result that it must give."""

    def __init__(self):
        self.lines, self.results = [], []

    def constant(self, value, element=None):
        name, data = f"%{len(self.lines)}", np.asarray(value)
        spelled = (
            str(data.tolist()).lower() if data.dtype == bool else f'"0x{data.tobytes().hex()}"'
        )
        stored = f"dense<{spelled if data.size else ''}> : {tensor_type(data)}"
        self.lines.append(f"{name} = qat.constant {stored} as {tensor_type(data, element)}")
        return name, tensor_type(data, element)

    def add(self, text, expected, element=None, tolerance=0):
        """`text` lacks the type of its result."""
        name, expected = f"%{len(self.lines)}", np.asarray(expected)
        self.lines.append(f"{name} = {text} {tensor_type(expected, element)}")
        self.results.append((name, tensor_type(expected, element), expected, tolerance, text))

    def op(self, op, operands, expected, attributes="", tolerance=0):
        """An operand is an array, or a pair of an array and its quantized type."""
        pairs = [self.constant(*(v if isinstance(v, tuple) else [v])) for v in operands]
        names, types = (", ".join(column) for column in zip(*pairs, strict=True))
        self.add(f"qat.{op} {names} {{{attributes}}} : ({types}) ->", expected, None, tolerance)

    def check(self, folder):
        names, types = (", ".join(result[i] for result in self.results) for i in (0, 1))
        body = "\n".join(self.lines)
        named = ", ".join(f'{r[1]} {{qat.name = "r{i}"}}' for i, r in enumerate(self.results))
        source = folder / "ops.mlir"
        source.write_text(f"func.func @ops() -> ({named}) {{\n{body}\nreturn {names} : {types}\n}}")
        outputs = [f"--output=r{i}={folder}/{i}.npy" for i in range(len(self.results))]
        run_tool("qat", "run", source, "--interpret", "--arithmetic=float", *outputs)
        for index, (_, _, expected, tolerance, text) in enumerate(self.results):
            actual = np.load(folder / f"{index}.npy")
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), text
            if tolerance:
                np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=text)
            else:
                np.testing.assert_array_equal(actual, expected, text)


@pytest.fixture
def program():
    with np.errstate(all="ignore"):
        yield Program()


def test_unary(program, tmp_path):
    exact = {"abs": np.abs, "neg": np.negative, "sign": np.sign}
    for dtype in INTEGERS + FLOATS:
        x = np.append(draw(dtype, 20), np.zeros(1, dtype))
        for kind, function in exact.items():
            program.op(f"unary {kind}", [x], function(x))
    rounded = {"floor": np.floor, "ceil": np.ceil, "trunc": np.trunc, "round_even": np.rint}
    rounded["round_away"] = lambda x: np.trunc(x + np.copysign(0.5, x))
    smooth = {"sqrt": np.sqrt, "exp": np.exp, "log": np.log, "tanh": np.tanh, "sin": np.sin}
    smooth |= {"cos": np.cos, "rsqrt": lambda x: x**-0.5, "erf": np.vectorize(math.erf)}
    smooth["sigmoid"] = lambda x: 1 / (1 + np.exp(-x))
    for dtype in FLOATS:
        x = np.append(draw(dtype, 20), np.array([0.5, 1.5, -2.5, 0.49999997, np.nan], np.float32))
        x = x.astype(dtype)
        for kind, function in (rounded | smooth).items():
            tolerance = 4 * np.finfo(dtype).eps if kind in smooth else 0
            program.op(f"unary {kind}", [x], function(np.float64(x)).astype(dtype), "", tolerance)
    program.op("unary logical_not", [np.array([True, False])], [False, True])
    program.check(tmp_path)


def test_binary_and_compare(program, tmp_path):
    functions = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "floor_mod": np.mod}
    functions |= {"min": np.minimum, "max": np.maximum}
    predicates = {"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal}
    predicates |= {"gt": np.greater, "ge": np.greater_equal}
    for dtype in INTEGERS + FLOATS:
        x = draw(dtype, 6, 1)
        y = np.append(draw(dtype, 5), np.append(x[0], np.array([3, -1, 0]).astype(dtype)))
        for kind, function in functions.items():
            program.op(f"binary {kind}", [x, y], function(x, y))
        for kind, function in predicates.items():
            program.op(f"compare {kind}", [x, y], function(x, y))
        program.op("select", [x < y, x, y], np.minimum(x, y))
        if dtype in INTEGERS:
            program.op("binary floor_div", [x, y], x // y)
            program.op("binary div", [x, y], (x - np.fmod(x, y)) // y)
    x, y = np.float32([7, -7, np.nan, 1]), np.float32([2, 2, 1, np.nan])
    program.op("binary div", [x, y], x / y)
    program.op("binary floor_div", [x, y], x // y)
    program.op("binary pow", [x, y], x**y)
    program.op("binary min", [x, y], np.float32([2, -7, np.nan, 1]))
    p, q = np.array([[True], [False]]), np.array([True, False])
    program.op("binary logical_and", [p, q], p & q)
    program.op("binary logical_or", [p, q], p | q)
    near_one = np.float32(1 + 2**-23)
    program.op("fma", [near_one, near_one, -np.float32(1 + 2**-22)], np.float32(2**-46))
    program.check(tmp_path)


def test_cast(program, tmp_path):
    for source in [*INTEGERS, *FLOATS, "bool"]:
        x = draw("int8", 9) > 0 if source == "bool" else draw(source, 9)
        for target in [*INTEGERS, *FLOATS, "bool"]:
            fitting = np.abs(x) if source in FLOATS and target.startswith("u") else x
            name, type = program.constant(fitting)
            program.add(f"qat.cast {name} : {type} to", fitting.astype(target))
    program.check(tmp_path)


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "int64"])
def test_movement(program, dtype, tmp_path):
    x = draw(dtype, 2, 3, 4)
    program.op("transpose", [x], x.transpose(2, 0, 1), f"permutation = {array(2, 0, 1)}")
    window = f"begin = {array(0, 2, 1)}, sizes = {array(-1, 2, 2)}, strides = {array(1, -2, 2)}"
    program.op("slice", [x], x[:, ::-2, 1::2], window)
    parts = [x, x[:, :0], x[:, :1]]
    program.op("concat", parts, np.concatenate(parts, 1), "axis = 1")
    padded = np.full((3, 5, 6), 9, dtype)
    padded[1:, ::2, :4] = x
    amounts = f"low = {array(1, 0, 0)}, high = {array(0, 0, 2)}, interior = {array(0, 1, 0)}"
    program.op("pad", [x, np.array(9, dtype)], padded, amounts)
    indices = np.int32([[2, 0], [-1, 7]])
    program.op("gather", [x, indices], x.take(indices, 1, mode="clip"), "axis = 1")
    name, type = program.constant(x[:, :1])
    program.add(f"qat.broadcast {name} : {type} to", np.broadcast_to(x[:, :1], (2, 2, 3, 4)))
    program.add(f"qat.reshape {name} : {type} to", x[:, :1].reshape(4, 2))
    program.check(tmp_path)


def test_reductions(program, tmp_path):
    for dtype in ["int8", "uint64", "float32", "float64"]:
        x = draw(dtype, 3, 4, 2)
        for kind in ["sum", "prod", "min", "max"] + ["mean"] * (dtype in FLOATS):
            expected = getattr(x, kind)((0, 2)).astype(dtype)
            tolerance = 1e-6 * (dtype in FLOATS)
            program.op(f"reduce {kind}", [x], expected, f"axes = {array(0, 2)}", tolerance)
        program.op("arg_reduce min", [x], x.argmin(1), "axis = 1")
    first = f"axes = {array(0)}"
    program.op("reduce mean", [np.int32([-3, -4])], np.int32(-3), first)
    program.op("reduce max", [np.float32([np.nan, 1, np.nan])], np.float32(1), first)
    program.op("reduce min", [np.zeros(0, np.int16)], np.int16(32767), first)
    program.op("reduce min", [np.array([[True, True], [True, False]])], [True, False], first)
    program.op("arg_reduce max", [np.float32([1, 3, 3])], np.int64(1), "axis = 0")
    program.check(tmp_path)


def test_layers(program, tmp_path):
    image, plain = draw("float32", 2, 8, 7, 4), f"dilations = {array(1, 1)}"
    strided = f"strides = {array(2, 2)}"
    dense, grouped = draw("float32", 3, 2, 4, 3), draw("float32", 3, 3, 2, 6)
    expected = tf.nn.conv2d(image, dense, 2, "SAME")
    program.op("conv2d", [image, dense], expected, f"{strided}, {plain}", 1e-4)
    expected = tf.nn.depthwise_conv2d(image, dense, [1, 2, 2, 1], "SAME")
    program.op("depthwise_conv2d", [image, dense], expected, f"{strided}, {plain}", 1e-4)
    halves = [
        tf.nn.conv2d(part, weights, 1, [[0, 0], [1, 0], [2, 3], [0, 0]], dilations=[2, 1])
        for part, weights in zip(np.split(image, 2, 3), np.split(grouped, 2, 3), strict=True)
    ]
    dilated = f"strides = {array(1, 1)}, dilations = {array(2, 1)}, padding = {array(1, 0, 2, 3)}"
    program.op("conv2d", [image, grouped], np.concatenate(halves, 3), dilated, 1e-4)
    for kind, pool in [("max", tf.nn.max_pool2d), ("average", tf.nn.avg_pool2d)]:
        window = f"extent = {array(3, 2)}, {strided}"
        program.op(f"pool2d {kind}", [image], pool(image, [3, 2], 2, "SAME"), window, 1e-6)
    lhs, rhs = draw("int32", 2, 1, 3, 4), draw("int32", 5, 4, 2)
    program.op("matmul", [lhs, rhs], lhs @ rhs)
    program.check(tmp_path)


def test_quantized_ops(program, tmp_path):
    data = "!quant.uniform<u8:f32, 0.5:100>"
    x, w = draw("uint8", 1, 3, 3, 2), draw("int8", 2, 2, 2, 3)
    weights = "!quant.uniform<i8:f32:3, {0.5:1, 0.5:-2, 0.5:0}>"
    centred, filters = np.int32(x) - 100, w - np.int32([1, -2, 0])
    sums = np.int32(tf.nn.conv2d(np.float64(centred), np.float64(filters), 1, "SAME"))
    window = f"strides = {array(1, 1)}, dilations = {array(1, 1)}"
    program.op("conv2d", [(x, data), (w, weights)], sums, window)
    program.op("reduce sum", [(x, data)], np.int32(centred.sum((1, 2))), f"axes = {array(1, 2)}")
    wide = draw("int16", 4, 4), "!quant.uniform<i16:f32, 1.0>"
    program.op("matmul", [wide, wide], np.int64(wide[0]) @ np.int64(wide[0]))

    name, type = program.constant(x, data)
    program.add(f"qat.dequantize {name} : {type} to", np.float32(centred / 2))
    name, type = program.constant(np.float32([0.25, 0.75, -0.25, 99, -99, np.nan]))
    program.add(f"qat.quantize {name} : {type} to", np.uint8([100, 102, 100, 255, 0, 0]), data)
    ties_up = np.uint8([101, 102, 100, 255, 0, 0])
    program.add(f"qat.quantize {name} {{ties_up}} : {type} to", ties_up, data)
    (a, a_type), (m, m_type) = map(program.constant, [np.int32([4, 6, -90, 900]), np.float32(0.5)])
    program.add(
        f"qat.requantize ({a}) times ({m}) plus {m} within [1, 200] "
        f": ({a_type}), ({m_type}), {m_type} ->",
        np.uint8([2, 4, 1, 200]),
        data,
    )
    program.check(tmp_path)


@pytest.mark.parametrize(
    "body, message",
    [
        (
            "%r = qat.binary add %x, %y : (!t, !t) -> !t",
            r"cannot broadcast the shape \[1\] to \[3\]",
        ),
        ("%r = qat.reshape %x[%n] : !t to !t", r"cannot reshape 3 elements to \[1\]"),
        ("%m = arith.subi %zero, %n : index  %r = qat.broadcast %y[%m] : !t to !t", "cannot make"),
        ("%r = arith.negf %x : !t", "cannot be interpreted"),
        (
            "%r = qat.unary neg %x : (!t) -> !t"
            '%c = qat.compare gt %r, %x : (!t, !t) -> tensor<?xi1> qat.check %c, "not so" '
            ": tensor<?xi1>",
            "not so",
        ),
    ],
)
def test_reports_what_only_the_data_shows(body, message, tmp_path):
    (tmp_path / "f.mlir").write_text(
        "!t = tensor<?xf32>\n"
        'func.func @f(%x: !t {qat.name = "x"}, %y: !t {qat.name = "y"}) -> !t {\n'
        "%zero = arith.constant 0 : index\n%n = tensor.dim %y, %zero : !t\n"
        f"{body}\nreturn %r : !t}}"
    )
    np.savez(tmp_path / "in.npz", x=np.ones(3, np.float32), y=np.ones(1, np.float32))
    files = [f"--input={tmp_path}/in.npz", f"--output={tmp_path}/r.npy"]
    with pytest.raises(ToolError, match=f"error: .*{message}"):
        run_tool("qat", "run", tmp_path / "f.mlir", "--interpret", *files)
