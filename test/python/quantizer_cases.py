"""Single quantization nodes on inputs at their rounding boundaries, answered by TensorFlow."""

import dataclasses
import functools
import itertools

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
CODES = {f"q{name}": np.dtype(name) for name in ("int8", "uint8", "int16", "uint16", "int32")}


@dataclasses.dataclass
class Case:
    op: str
    attrs: dict
    operands: dict
    # The operands that are fed; the others are constants.
    fed: list
    # Whether the placeholders leave their sizes open.
    is_open: bool
    expected: list = dataclasses.field(default_factory=list)


def session(graph_def):
    config = v1.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
    return v1.Session(graph=graph, config=config)


@functools.cache
def tensorflow_fuses():
    """Whether this build of TensorFlow rounds multiply-adds once."""
    value = tf.raw_ops.FakeQuantWithMinMaxArgs(inputs=0.1875, min=-0.0625, max=0.3125, num_bits=4)
    return bool(value < 0.19)


def assert_same_bits(actual, expected, label=""):
    """All NaNs count as one value."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), label
    np.testing.assert_array_equal(actual, expected, str(label))
    if expected.dtype.kind == "f":
        numbers = ~np.isnan(expected)
        np.testing.assert_array_equal(
            np.signbit(actual)[numbers], np.signbit(expected)[numbers], f"signs of {label}"
        )


def _combinations(**choices):
    for values in itertools.product(*choices.values()):
        yield {key: value for key, value in zip(choices, values, strict=True) if value is not None}


def _settings(family):
    """Pairs of an op and its attributes; a missing attribute tests the default."""
    flag, axes = (None, True), (None, 0, 1, 2)
    if family in ("FakeQuant", "Gradient"):
        for kind in ("Args", "Vars", "VarsPerChannel"):
            op = f"FakeQuantWithMinMax{kind}" + family.removeprefix("FakeQuant")
            for attrs in _combinations(num_bits=(None, 2, 5, 16), narrow_range=flag):
                yield op, attrs
    elif family == "QuantizeAndDequantize":
        signs = {"signed_input": (None, False), "range_given": (False, True)}
        yield from ((family, attrs) for attrs in _combinations(**signs))
        for attrs in _combinations(**signs, round_mode=(None, "HALF_UP"), num_bits=(3, 25)):
            yield family + "V2", attrs
        for attrs in _combinations(**signs, narrow_range=flag, axis=(None, 1)):
            yield family + "V3", attrs
        for attrs in _combinations(axis=(0, 2), T=("float32", "float64"), narrow_range=flag):
            yield family + "V4", attrs
    else:
        ties = (None, "HALF_TO_EVEN") if family == "QuantizeV2" else (None,)
        for index, attrs in enumerate(
            [
                *_combinations(T=CODES, mode=["SCALED"], narrow_range=flag, round_mode=ties),
                *_combinations(T=CODES, mode=(None, "MIN_COMBINED", "MIN_FIRST")),
            ]
        ):
            axis = None if attrs.get("mode") == "MIN_FIRST" else axes[index % 7 % 4]
            yield family, attrs if axis is None else {**attrs, "axis": axis}


def _draw_range(rng, op):
    below, above = 10 ** rng.uniform(-2, 2, 2)
    ranges = [(-below, above)] * 4 + [(-127.5, 127.5), (-8, 7), (0, above), (below, below + above)]
    if "Vars" in op:
        ranges += [(0, 0), (above, -below)]
    return ranges[rng.integers(len(ranges))]


def _draw_case(rng, op, attrs):
    attrs = dict(attrs)
    shape = [int(rng.choice(sizes)) for sizes in ((2, 3), (2, 5, 7), (3, 17, 67))]
    axis = 2 if "PerChannel" in op else attrs.get("axis")
    if axis != 0 and rng.random() < 0.06:
        shape[0] = 0
    real = np.dtype(attrs.get("T") if attrs.get("T") == "float64" else "float32")
    ranges = np.array([_draw_range(rng, op) for _ in range(1 if axis is None else shape[axis])])
    low, high = ranges.T.astype(real).reshape(2, *([] if axis is None else [-1]))

    if op == "Dequantize":
        limits = np.iinfo(CODES[attrs["T"]])
        # TensorFlow flips the sign of the topmost 32-bit codes.
        x = rng.integers(limits.min, min(limits.max, 2**31 - 256), shape, limits.dtype, True)
    else:
        reach = np.abs(ranges).max(axis=1).reshape([-1 if i == axis else 1 for i in range(3)])
        x = (rng.uniform(-1.2, 1.2, shape) * (reach + (reach == 0))).astype(real)
    operands = {"x": x}
    if op.endswith("Gradient"):
        # Sums of sixteenths are exact in any order.
        operands = {"g": np.float32(rng.integers(-32, 33, shape) / 16), "x": x}
    if "Args" in op:
        attrs.update(min=float(low), max=float(high))
    elif op == "QuantizeAndDequantize":
        attrs.update(input_min=float(low), input_max=float(high))
    else:
        operands.update(min=np.array(low), max=np.array(high))
    if op.endswith("V3"):
        operands["bits"] = np.array(rng.choice([2, 8, 24, 61]), np.int32)
    if op.startswith("QuantizeAnd"):
        attrs["T"] = real.name
    if op == "QuantizeV2" and rng.random() < 0.3:
        attrs["ensure_minimum_range"] = 3.0
    fed = [name for name in operands if name in ("x", "g")]
    return Case(op, attrs, operands, [*operands] if rng.random() < 0.5 else fed, rng.random() < 0.5)


def _attr_value(key, value):
    if key in ("T", "dtype"):
        return v1.AttrValue(type=tf.as_dtype(value).as_datatype_enum)
    if isinstance(value, str):
        return v1.AttrValue(s=value.encode())
    return v1.AttrValue(**{{bool: "b", int: "i", float: "f"}[type(value)]: value})


def make_graph(cases):
    """Case i is the node `n<i>`, and its operand x the node `n<i>_x`."""
    graph = v1.GraphDef()
    # The last version that has the first QuantizeAndDequantize.
    graph.versions.producer = 21
    for index, case in enumerate(cases):
        for name, value in case.operands.items():
            dtype = case.attrs["T"] if (case.op, name) == ("Dequantize", "x") else value.dtype
            node = graph.node.add(name=f"n{index}_{name}", attr={"dtype": _attr_value("T", dtype)})
            node.op = "Placeholder" if name in case.fed else "Const"
            if name in case.fed:
                shape = [None] * value.ndim if case.is_open else value.shape
                node.attr["shape"].shape.CopyFrom(tf.TensorShape(shape).as_proto())
            else:
                node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value))
        graph.node.add(
            name=f"n{index}",
            op=case.op,
            input=[f"n{index}_{name}" for name in case.operands],
            attr={key: _attr_value(key, value) for key, value in case.attrs.items()},
        )
    return graph


def feeds(cases):
    return {
        f"n{index}_{name}:0": case.operands[name]
        for index, case in enumerate(cases)
        for name in case.fed
    }


def evaluate(graph_session, cases):
    nodes = (graph_session.graph.get_operation_by_name(f"n{i}") for i in range(len(cases)))
    results = graph_session.run([node.outputs for node in nodes], feeds(cases))
    return [[np.asarray(result) for result in outputs] for outputs in results]


def _move_to_boundaries(rng, graph_session, cases):
    """Bisects between two inputs until they are neighbours whose results differ."""
    moving = [
        (index, case)
        for index, case in enumerate(cases)
        if case.op != "Dequantize" and case.attrs.get("range_given", "And" not in case.op)
    ]
    start = evaluate(graph_session, cases)
    ends = {index: (case.operands["x"], case.operands["x"][::-1]) for index, case in moving}
    drawn = {index: case.operands["x"] for index, case in moving}
    for _ in range(30):
        for index, case in moving:
            case.operands["x"] = sum(ends[index]) / 2
        results = evaluate(graph_session, cases)
        for index, case in moving:
            same, middle = results[index][0] == start[index][0], case.operands["x"]
            ends[index] = np.where(same, [middle, ends[index][1]], [ends[index][0], middle])

    for index, case in moving:
        x = np.choose(
            rng.choice(3, drawn[index].shape, p=[0.4, 0.4, 0.2]), [*ends[index], drawn[index]]
        )
        # QuantizeV2 converts NaN in a way that C++ leaves undefined.
        for special in [0, -0.0, np.inf, -np.inf, 3e38] + [np.nan] * (case.op != "QuantizeV2"):
            x[rng.random(x.shape) < 0.01] = special
        case.operands["x"] = x


@functools.cache
def make_cases(family, seed=0):
    rng = np.random.default_rng(seed)
    cases = [_draw_case(rng, op, attrs) for op, attrs in _settings(family)]
    with session(make_graph(cases)) as graph_session:
        _move_to_boundaries(rng, graph_session, cases)
        for case, results in zip(cases, evaluate(graph_session, cases), strict=True):
            case.expected = results
    return cases
