"""Every quantization op of TensorFlow gives TensorFlow's bits, interpreted and compiled."""

import ctypes
import re

import numpy as np
import pytest
import qat_mlir
from qat_mlir._tools import run_tool
from quantizer_cases import (
    CODES,
    Case,
    assert_same_bits,
    evaluate,
    feeds,
    make_cases,
    make_graph,
    session,
    tensorflow_fuses,
    tf,
    v1,
)

FAMILIES = ["FakeQuant", "Gradient", "QuantizeAndDequantize", "QuantizeV2", "Dequantize"]
F = np.float32


def output_names(cases):
    count = {"QuantizeV2": 3, "FakeQuantWithMinMaxArgsGradient": 1}
    return [
        f"n{index}:{port}"
        for index, case in enumerate(cases)
        for port in range(count.get(case.op, 3 if case.op.endswith("Gradient") else 1))
    ]


def interpret(cases, folder, fused=False):
    (folder / "graph.pb").write_bytes(make_graph(cases).SerializeToString())
    flags = ["--interpret"] + ["--fused-multiply-add"] * fused
    for index, (name, value) in enumerate(feeds(cases).items()):
        np.save(folder / f"in{index}.npy", value)
        flags.append(f"--input={name}={folder}/in{index}.npy")
    names = output_names(cases)
    flags += [f"--output={name}={folder}/out{index}.npy" for index, name in enumerate(names)]
    run_tool("qat", "run", folder / "graph.pb", *flags)
    return [np.load(folder / f"out{index}.npy") for index in range(len(names))]


def run_compiled(cases, folder, fused=False):
    inputs = feeds(cases)
    model = qat_mlir.compile(
        make_graph(cases), list(inputs), output_names(cases), fused_multiply_add=fused
    )
    return model(inputs)


both_ways = pytest.mark.parametrize("run", [interpret, run_compiled])


def assert_results(results, cases):
    expected = [(value, case) for case in cases for value in case.expected]
    for result, (value, case) in zip(results, expected, strict=True):
        assert_same_bits(result, value, (case.op, case.attrs))


@both_ways
@pytest.mark.parametrize("family", FAMILIES)
def test_matches_tensorflow(run, family, tmp_path):
    cases = make_cases(family)
    assert_results(run(cases, tmp_path, tensorflow_fuses()), cases)


def test_the_other_rounding_of_multiply_add_agrees_with_the_interpreter(tmp_path):
    cases = [case for family in FAMILIES for case in make_cases(family)[::3]]
    fused = not tensorflow_fuses()
    expected = interpret(cases, tmp_path, fused)
    for result, value in zip(run_compiled(cases, tmp_path, fused), expected, strict=True):
        assert_same_bits(result, value)


def test_raising_then_spelling_keeps_the_results():
    cases = [case for family in FAMILIES for case in make_cases(family)]
    data = make_graph(cases).SerializeToString()
    data = run_tool("qat-translate", "--import-graphdef", stdin=data).stdout
    data = run_tool("qat-opt", "--qat-raise-quantizers", "--qat-expand-to-tf", stdin=data).stdout
    data = run_tool("qat-translate", "--export-graphdef", stdin=data).stdout
    with session(v1.GraphDef.FromString(data)) as respelled:
        assert_results(sum(evaluate(respelled, cases), []), cases)


def case(op, attrs, is_fed=False, **operands):
    arrays = {name: np.asarray(value) for name, value in operands.items()}
    return Case(op, attrs, arrays, list(arrays) if is_fed else ["x"], is_fed)


@both_ways
@pytest.mark.parametrize("fused, step", [(True, 7), (False, 8)])
def test_fusing_decides_a_tie(run, fused, step, tmp_path):
    attrs = {"min": -0.0625, "max": 0.3125, "num_bits": 4}
    [result] = run([case("FakeQuantWithMinMaxArgs", attrs, x=F([0.1875]))], tmp_path, fused)
    assert_same_bits(result, F([step]) * (F(0.375) / F(15)))


@both_ways
def test_dequantize_follows_its_documented_formula(run, tmp_path):
    rows = [([-128, 0, 127], -1, 2), ([-2, 4, -17], -5, -3), ([0, -4, 42, -108], 5, 40)]
    cases = [
        case("Dequantize", {"T": "qint8"}, x=np.int8(codes), min=F(low), max=F(high))
        for codes, low, high in rows
    ]
    for result, (codes, low, high) in zip(run(cases, tmp_path), rows, strict=True):
        expected = (np.array(codes) + 128) * (high - low) / 255 + low
        np.testing.assert_allclose(result, expected, rtol=1e-6, atol=1e-6)


@both_ways
def test_where_tensorflow_has_no_single_answer(run, tmp_path):
    unit = {"min": F(-1), "max": F(1)}
    modes = ["MIN_COMBINED", "MIN_FIRST", "SCALED"]
    cases = [
        case("QuantizeV2", {"T": code, "mode": mode}, True, x=F([np.nan] * 70), **unit)
        for code in CODES
        for mode in modes
    ]
    measuring = "QuantizeAndDequantizeV2", {"T": "float32", "num_bits": 2}
    cases += [
        case(*measuring, x=F([np.nan, -2, 0.6, 1]), **unit),
        case(*measuring, x=F([1e-40, -2, 1]), **unit),
        case("Dequantize", {"T": "qint32", "mode": "SCALED"}, x=np.int32([2**31 - 1]), **unit),
    ]
    *encoded, skips_nan, flushes, keeps_sign = run(cases, tmp_path)
    assert not any(codes.any() for codes in encoded[::3])
    assert_same_bits(skips_nan, F([np.nan, -2, 1, 1]))
    assert_same_bits(flushes, F([0, -2, 1]))
    assert_same_bits(keeps_sign, F([1]))


X = np.ones((2, 3), F)
REVERSED = {"x": X, "min": F(1), "max": F(-1)}
THREE, TWO = ({"x": X, "min": -np.ones(n, F), "max": np.ones(n, F)} for n in (3, 2))
SCALAR = {"min": F(-1), "max": F(1)}
V3 = "QuantizeAndDequantizeV3", {"T": "float32"}


@both_ways
@pytest.mark.parametrize(
    "op, attrs, operands, message",
    [
        ("QuantizeV2", {"T": "qint8"}, REVERSED, "min <= max"),
        (*V3, {**REVERSED, "bits": np.int32(8)}, "min <= max"),
        (*V3, {"x": X, **SCALAR, "bits": np.int32(62)}, r"within \[1, 61\]"),
        (*V3, {"x": F(1), **SCALAR, "bits": np.int32(8)}, "takes no scalar"),
        ("FakeQuantWithMinMaxVarsPerChannel", {}, TWO, "range|sizes"),
        ("FakeQuantWithMinMaxArgsGradient", {}, {"g": X[:, :1], "x": X}, "gradient|sizes"),
        ("Dequantize", {"T": "qint8"}, {**TWO, "x": np.int8(X)}, "range|sizes"),
        ("QuantizeV2", {"T": "qint8", "axis": 1, "mode": "MIN_FIRST"}, THREE, "one range"),
    ],
)
def test_rejects_fed_values_that_tensorflow_rejects(run, op, attrs, operands, message, tmp_path):
    with pytest.raises(qat_mlir.QatError) as caught:
        run([case(op, attrs, True, **operands)], tmp_path)
    # The rest is the command, whose paths hold the name of this test.
    assert re.search(message, str(caught.value).partition("\ncommand:")[0])


@pytest.mark.parametrize("measures", [False, True])
def test_chains_write_no_temporary_tensor(measures, tmp_path):
    x = np.random.default_rng(0).normal(size=(300, 100)).astype(F)
    with tf.Graph().as_default() as graph:
        data = v1.placeholder(tf.float32, x.shape, "x")
        bounds = (tf.reduce_min(data), tf.reduce_max(data)) if measures else (-1.0, 5.0)
        tf.quantization.quantize(tf.nn.relu(data * 3), *bounds, tf.qint8, "SCALED", name="y")
    data = graph.as_graph_def().SerializeToString()
    with session(graph.as_graph_def()) as reference:
        assert_same_bits(
            qat_mlir.compile(data, outputs=["y"])(x)[0], reference.run("y:0", {"x:0": x})
        )

    run_tool("qat", "compile", "-", "--output=y", "-o", tmp_path / "m.so", stdin=data)
    workspace_size = ctypes.CDLL(tmp_path / "m.so").m_workspace_size
    assert 0 < workspace_size(None) < x.size
