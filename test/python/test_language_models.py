"""Run-time scales, tables, tied heads and blocks, from `qat quantize` to each runtime."""

import json

import numpy as np
import onnx
import pytest
import tensorflow as tf
from command_line import qat, refusal, save
from litert import run_litert
from test_other_runtimes import run_onnx

WORDS, WIDTH, HIDDEN = 2000, 64, 200
WEIGHTS = WORDS * WIDTH + 2 * WIDTH * HIDDEN
IDS = np.random.default_rng(1).integers(WORDS, size=(1, 12), dtype=np.int32)
# The options, and the bytes that a weight may take with its share of the scales.
FORMS = {
    "8 bits": ([], 1.15),
    "12-bit inputs": (["--activation-bits=12"], 1.15),
    "blocks": (["--weight-bits=4", "--block-size=32", "--edge-bits=4"], 0.65),
    "odd blocks": (["--weight-bits=6", "--block-size=24", "--edge-bits=6"], 1.2),
}


def write_model(path):
    rng = np.random.default_rng(0)
    table, up, down = (
        rng.normal(size=shape).astype(np.float32) / 8
        for shape in ((WORDS, WIDTH), (WIDTH, HIDDEN), (HIDDEN, WIDTH))
    )
    with tf.Graph().as_default() as graph:
        ids = tf.compat.v1.placeholder(tf.int32, IDS.shape, "ids")
        table = tf.constant(table)
        x = tf.reshape(tf.gather(table, ids), [-1, WIDTH])
        x += tf.tanh(x @ up) @ down
        tf.identity(tf.matmul(x, table, transpose_b=True), "logits")
    path.write_bytes(graph.as_graph_def().SerializeToString())
    return path


@pytest.fixture(scope="module", params=FORMS)
def quantized(request, tmp_path_factory):
    """The name of the form, the model, and TensorFlow's logits."""
    folder = tmp_path_factory.mktemp("language")
    path, words = folder / "quantized.pb", ["--activations=dynamic", "--min-snr=-inf"]
    done = qat(
        "quantize", write_model(folder / "float.pb"), "-o", path, *words, *FORMS[request.param][0]
    )
    assert done.returncode == 0, done.stderr
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(path.read_bytes()), name="")
        return request.param, path, session.run("logits:0", {"ids:0": IDS})


def check_logits(got, expected):
    """Float rounding moves a rare input of a later layer by a level, and with it one token."""
    errors = np.abs(got - expected).max(1) / np.abs(expected).max()
    assert np.median(errors) < 1e-5
    assert errors.max() < 5e-3


def test_library_is_right_and_small(quantized, tmp_path):
    form, model, expected = quantized
    done = qat("run", model, "--input", save(tmp_path, IDS), "--output", tmp_path / "y.npy")
    assert (done.returncode, done.stderr) == (0, "")
    check_logits(np.load(tmp_path / "y.npy"), expected)
    assert qat("compile", model, "-o", tmp_path / "model.so").returncode == 0
    assert (tmp_path / "model.so").stat().st_size < FORMS[form][1] * WEIGHTS + 50_000


def test_onnx_is_right_and_small(quantized, tmp_path):
    form, model, expected = quantized
    got, ops = run_onnx(model, IDS, tmp_path)
    check_logits(got, expected)
    assert (tmp_path / "model.onnx").stat().st_size < FORMS[form][1] * WEIGHTS + 15_000
    assert ops["MatMulIntegerToFloat"] == (3 if form == "8 bits" else 0)
    types = {tensor.data_type for tensor in onnx.load(tmp_path / "model.onnx").graph.initializer}
    assert (onnx.TensorProto.INT4 in types) == (form == "blocks")


def test_inspect_names_the_forms(quantized):
    form, model, _ = quantized
    entries = json.loads(qat("inspect", model, "--json").stdout)["quantizers"]
    sizes = {"blocks": [32] * 3, "odd blocks": [24] * 3}.get(form, [])
    assert sum("run_time_scale" in entry for entry in entries) == 3
    assert sum("table" in entry for entry in entries) == 1
    assert [entry["block_size"] for entry in entries if "block_size" in entry] == sizes
    text = qat("inspect", model).stdout.decode()
    assert "-1 to 1 times a scale found at run time" in text
    assert ", a table" + (f", in blocks of {sizes[0]}" if sizes else "\n") in text


def test_litert_is_right_or_refuses_by_name(quantized, tmp_path):
    form, model, expected = quantized
    path = tmp_path / "model.tflite"
    if "blocks" not in form:
        assert qat("export", model, "-o", path).returncode == 0
        [logits] = run_litert(path, IDS).values()
        assert np.sum(np.square(logits - expected)) < 1e-3 * np.sum(np.square(expected))
    else:
        assert "node '" in refusal("export", model, "-o", path)


def test_integer_io_refuses_an_unrounded_output(quantized, tmp_path):
    model, staged = quantized[1], tmp_path / "function.mlir"
    assert qat("compile", model, "--stop-after=function", "-o", staged).returncode == 0
    for words in (
        ["compile", model, "-o", tmp_path / "model.so"],
        ["compile", staged, "-o", tmp_path / "model.so"],
        ["run", model, "--input", save(tmp_path, IDS)],
        ["run", model, "--input", save(tmp_path, IDS), "--interpret"],
    ):
        line = refusal(*words, "--integer-io")
        assert "output 'logits:0'" in line and "--activations=static" in line
