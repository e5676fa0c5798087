"""Files as users save and name them, and the limits of the process that reads them."""

import os
import subprocess
import warnings

import numpy as np
import pytest
import qat_mlir
import tensorflow as tf
from command_line import qat, refusal, run, save
from google.protobuf import text_format
from qat_mlir._tools import run_tool
from tensorflow.compat import v1
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from test_round_trip import fill_every_field

X = np.random.default_rng(0).normal(size=(64, 3)).astype(np.float32)
WEIGHTS = np.float32([[1, 0, 2], [0, -1, 1], [3, 1, 0]])


def write_graph(path, body=lambda x: tf.matmul(x, WEIGHTS, name="hidden") + x, name="x"):
    with tf.Graph().as_default() as graph:
        tf.identity(body(v1.placeholder(tf.float32, [None, 3], name)), "y")
    path.write_bytes(graph.as_graph_def().SerializeToString())
    return path


@pytest.fixture
def model(tmp_path):
    return write_graph(tmp_path / "model.pb")


def in_shell(script, *words, **options):
    command = ["bash", "-c", script, "bash", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, **options)


# Text.


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_every_text_goes_by_its_mark(tmp_path, model, encoding):
    stats, widths, mlir = (tmp_path / name for name in ("s.json", "w.json", "m.mlir"))
    assert (
        qat("quantize", model, "--input", save(tmp_path, X), "--save-stats", stats).returncode == 0
    )
    widths.write_text('{"version": 1, "layers": [{"pattern": "hidden", "width": "w6"}]}')
    run_tool("qat-translate", "--import-graphdef", model, "-o", mlir)

    def read_all():
        flags = ["--stats", stats, "--widths", widths, "--edge-bits=2", "-o", "-"]
        return run_tool("qat", "quantize", mlir, *flags).stdout, run_tool("qat-opt", mlir).stdout

    plain = read_all()
    for path in (stats, widths, mlir):
        path.write_text(path.read_text(), encoding, newline="\r\n")
    assert read_all() == plain


def test_text_without_a_mark_is_not_guessed_at(tmp_path):
    (tmp_path / "model.pbtxt").write_text('node { name: "x" op: "NoOp" }', "utf-16-le")
    assert "byte-order mark" in refusal("inspect", tmp_path / "model.pbtxt")


def test_nesting_has_limits(tmp_path, model):
    deep, text, bytecode = tmp_path / "deep.json", tmp_path / "deep.mlir", tmp_path / "deep.mlirbc"
    deep.write_text("[" * 100_000)
    for flag in ("--stats", "--widths"):
        flags = ["--input", save(tmp_path, X), "-o", tmp_path / "out.pb", flag, deep]
        assert "limit of 100 levels" in refusal("quantize", model, *flags)
    attribute = f"module attributes {{a.b = {'[' * 300}{']' * 300}}} {{}}"
    for source in ("module {" * 300 + "}" * 300, attribute):
        text.write_text(source)
        assert "limit of 256 levels" in refusal("inspect", text)
        subprocess.run(["mlir-opt-22", text, "--emit-bytecode", "-o", bytecode], check=True)
        assert "limit of 256 levels" in refusal("inspect", bytecode)


# Protos.


def rewrite_text(folder, text):
    (folder / "in.meta").write_text(text)
    return qat("rewrite", folder / "in.meta", "-o", folder / "out.meta")


def test_a_text_meta_graph_keeps_every_field(tmp_path, model):
    meta = v1.MetaGraphDef()
    fill_every_field(meta, depth=5)
    # A message holds one kind of a `oneof`, so each kind gets a message.
    objects, values = meta.object_graph_def, meta.signature_def["a"].inputs
    structures = objects.concrete_functions["a"].output_signature.list_value.values
    for make in (objects.nodes.add, structures.add, lambda: values[str(len(values))]):
        for field in make().DESCRIPTOR.oneofs[0].fields:
            if field.message_type:
                getattr(message := make(), field.name).SetInParent()
                fill_every_field(getattr(message, field.name), depth=2)
            else:
                setattr(make(), field.name, field.default_value)
    meta.signature_def["b"].SetInParent()
    meta.graph_def.ParseFromString(model.read_bytes())
    done = rewrite_text(tmp_path, text_format.MessageToString(meta))
    assert done.returncode == 0, done.stderr
    result = v1.MetaGraphDef.FromString((tmp_path / "out.meta").read_bytes())
    assert len(result.graph_def.node) > len(meta.graph_def.node)
    del result.collection_def["variables"]
    result.graph_def.CopyFrom(meta.graph_def)
    assert result == meta


def test_text_that_would_lose_a_field_is_refused(tmp_path, model):
    meta = v1.MetaGraphDef()
    meta.graph_def.ParseFromString(model.read_bytes())
    text = text_format.MessageToString(meta)
    assert 'no field named "inptu"' in rewrite_text(tmp_path, text.replace("input", "inptu")).stderr
    meta.meta_info_def.any_info.Pack(v1.ConfigProto(allow_soft_placement=True))
    done = rewrite_text(tmp_path, text_format.MessageToString(meta))
    assert done.returncode == 1 and "holds a tensorflow.ConfigProto" in done.stderr
    assert not (tmp_path / "out.meta").exists()
    # Running needs none of it.
    result = run(tmp_path, tmp_path / "in.meta", "--input", save(tmp_path, X))
    np.testing.assert_allclose(result, X @ WEIGHTS + X, atol=1e-5)


@pytest.mark.parametrize("name", ["TFL3_input", "a" * 251 + "ustar", "a" * 5000])
def test_a_graph_that_resembles_another_file(tmp_path, name):
    model = write_graph(tmp_path / "model.pb", tf.negative, name)
    assert np.array_equal(run(tmp_path, model, "--input", save(tmp_path, X)), -X)


def test_dtypes_of_later_tensorflows():
    text = 'node { name: "x" op: "A" attr { key: "T" value { list { type: [%s] } } } }'
    names = b"DT_INT2, DT_UINT2, DT_FLOAT4_E2M1FN, DT_INT2_REF"
    module = run_tool("qat-translate", "--import-graphdef", stdin=text.encode() % names).stdout
    graph = v1.GraphDef.FromString(
        run_tool("qat-translate", "--export-graphdef", stdin=module).stdout
    )
    assert graph.node[0].attr["T"].list.type == [31, 32, 33, 131]


def test_a_saved_model_in_text(tmp_path):
    module = tf.Module()
    module.weights = tf.Variable(WEIGHTS)
    module.f = tf.function(lambda x: x @ module.weights, input_signature=[tf.TensorSpec([None, 3])])
    tf.saved_model.save(module, str(tmp_path / "saved"))
    binary = tmp_path / "saved/saved_model.pb"
    text = text_format.MessageToString(SavedModel.FromString(binary.read_bytes()))
    binary.with_suffix(".pbtxt").write_text(text)
    binary.unlink()
    result = run(tmp_path, binary.parent, "--input", save(tmp_path, X))
    np.testing.assert_allclose(result, X @ WEIGHTS, atol=1e-5)


# Signatures.


def test_each_output_key_has_an_array(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 3], "x")
        product = x @ WEIGHTS
        outputs = {"a": tf.nn.relu(product), "b": product, "c": product}
        v1.saved_model.simple_save(session, str(tmp_path / "saved"), {"x": x}, outputs)
        expected = session.run(list(outputs.values()), {x: X})
    run_tool("qat", "freeze", tmp_path / "saved", "-o", tmp_path / "frozen.pb")
    for model in ("saved", "frozen.pb"):
        np.testing.assert_allclose(qat_mlir.compile(tmp_path / model)(X), expected, atol=1e-5)
    quantized = qat_mlir.quantize(tmp_path / "saved", X)
    quantized.save(tmp_path / "quantized.pb")
    for model in (quantized, tmp_path / "quantized.pb"):
        np.testing.assert_allclose(qat_mlir.compile(model)(X), expected, atol=0.15)

    # Once another tool has built on the graph, its outputs are what nothing uses.
    graph = v1.GraphDef.FromString((tmp_path / "frozen.pb").read_bytes())
    graph.node.add(name="negated", op="Neg", input=["Relu"]).attr["T"].type = 1
    np.testing.assert_allclose(qat_mlir.compile(graph)(X), [-expected[0]], atol=1e-5)


# Labels.


@pytest.mark.parametrize("name", ["y", "hidden", "labels"])
def test_labels_in_an_archive_are_refused(tmp_path, model, name):
    archive, output = tmp_path / "data.npz", tmp_path / "out.pb"
    np.savez(archive, **{"x": X, name: X})
    for words in (["quantize", model, "-o", output], ["run", model]):
        done = qat(*words, "--input", archive)
        assert done.returncode == 1 and f"'{name}" in done.stderr
        assert "--input NAME=FILE.npz" in done.stderr
    assert qat("quantize", model, "-o", output, f"--input=x={archive}").returncode == 0


@pytest.mark.parametrize("name", ["y", "add"])
def test_labels_in_a_dictionary_are_refused(model, name):
    with pytest.raises(qat_mlir.QatError, match=f"'{name}:0' would replace .* labels"):
        qat_mlir.quantize(model, {"x": X, name: X})


def test_a_deliberate_cut_stays(tmp_path, model):
    np.savez(tmp_path / "inner.npz", add=X)
    assert np.array_equal(run(tmp_path, model, "--input", tmp_path / "inner.npz"), X)
    feeds = [f"--input={name}={save(tmp_path, X)}" for name in ("x", "hidden")]
    assert np.array_equal(run(tmp_path, model, *feeds), 2 * X)


# Paths.


@pytest.mark.parametrize(
    "name", ["lr=0.1", "100% {0} %s", "a,b;c:d 'e' \"f\"\\\n*?[", "\udcff模型"]
)
def test_any_character_in_a_path(tmp_path, monkeypatch, name):
    folder = tmp_path / name
    folder.mkdir()
    monkeypatch.chdir(tmp_path)
    for variable in ("TMPDIR", "QAT_CACHE_DIR"):
        monkeypatch.setenv(variable, str(folder))
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    model, x = write_graph(folder / f"{name}.pb", tf.negative), save(folder, X, f"{name}.npy")
    y = folder.relative_to(tmp_path) / f"{name}.out.npy"
    for flags in ([f"--input=x={x}", f"--output=y={y}"], ["--input", x, "--output", y]):
        done = qat("run", model, *flags)
        assert done.returncode == 0, done.stderr
        assert np.array_equal(np.load(y), -X)
        y.unlink()
    quantized = qat_mlir.quantize(write_graph(model), X)
    np.testing.assert_allclose(qat_mlir.compile(quantized)(X)[0], X @ WEIGHTS + X, atol=0.2)


def test_a_mistyped_output_is_no_path(tmp_path, model, monkeypatch):
    monkeypatch.chdir(tmp_path)
    line = refusal("run", model, "--input", save(tmp_path, X), "--output", "z=out.npy")
    assert "no tensor is named 'z'" in line


def test_saving_from_python_destroys_nothing(tmp_path):
    model = qat_mlir.QuantizedModel(b"bytes", {})
    private, link, pipe = tmp_path / ("p" * 255), tmp_path / "link", tmp_path / "pipe"
    private.touch(0o600)
    link.symlink_to(private)
    model.save(link)
    assert link.is_symlink() and private.read_bytes() == b"bytes"
    assert private.stat().st_mode & 0o777 == 0o600
    os.mkfifo(pipe)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    model.save(pipe)
    assert os.read(reader, 9) == b"bytes"
    os.close(reader)
    assert len(os.listdir(tmp_path)) == 3


# The process.


def test_a_small_stack(tmp_path, model):
    (tmp_path / "deep.mlir").write_text("module {" * 250 + "}" * 250)
    script = 'ulimit -s 128 && qat-opt "$1" >/dev/null && qat run "$2" --input "$3" --threads=2'
    done = in_shell(script, tmp_path / "deep.mlir", model, save(tmp_path, X))
    assert done.returncode == 0, done.stderr


def test_a_closed_stream_does_not_reach_an_output(tmp_path, model):
    words = ["quantize", model, "--input", save(tmp_path, (50 * X).astype(np.int32)), "-o"]
    assert in_shell('qat "$@" <&- >&- 2>&-', *words, tmp_path / "out.pb").returncode == 0
    assert (tmp_path / "out.pb").read_bytes() == qat(*words, "-").stdout


def test_a_full_standard_output_is_an_error(model):
    done = in_shell('qat inspect "$1" >/dev/full', model)
    assert done.returncode == 1 and done.stderr.startswith("error: standard output: cannot write")


# Warnings.


def test_python_repeats_the_compilers_warnings(tmp_path, monkeypatch):
    def normalize(x):
        images = tf.reshape(x, [-1, 1, 1, 3])
        return v1.nn.fused_batch_norm(images, tf.ones([3]), tf.zeros([3]))[0]

    monkeypatch.setenv("QAT_CACHE_DIR", str(tmp_path / "cache"))
    model = write_graph(tmp_path / "model.pb", normalize)
    assert "warning: " in qat("inspect", model).stderr
    # The second time the library comes from the cache.
    for _ in range(2):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            qat_mlir.compile(model)
        [warning] = caught
        assert warning.category is qat_mlir.QuantizationWarning and warning.filename == __file__
        assert "measures each batch" in str(warning.message)
