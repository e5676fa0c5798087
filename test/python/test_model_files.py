"""Models open in the forms that TensorFlow writes, and other files are named for what they are."""

import gzip
import io
import json
import shutil
import tarfile
import zipfile

import numpy as np
import pytest
import tensorflow as tf
from command_line import EXAMPLES, qat, refusal, run, save
from google.protobuf import text_format
from tensorflow.compat import v1
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

X = np.arange(10, dtype=np.float32).reshape(2, 5)
TEXT = """# Négation
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "y" op: "Neg" input: "x" attr { key: "T" value { type: DT_FLOAT } } }
"""


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        b"\xfe\xff" + TEXT.encode("utf-16-be"),
        TEXT.replace("\n", "\r\n").encode(),
        text_format.Parse(TEXT, v1.GraphDef()).SerializeToString(),
    ],
    ids=["mark", "utf-16", "big-endian", "crlf", "binary"],
)
def test_encodings_and_paths(tmp_path, data):
    folder = tmp_path / "mes modèles 100%"
    folder.mkdir()
    (folder / "a 'b'.txt").write_bytes(data)
    assert np.array_equal(run(folder, folder / "a 'b'.txt", "--input", save(folder, X)), -X)
    assert np.array_equal(run(folder, "-", "--input", folder / "x.npy", stdin=data), -X)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A TensorFlow 1 model in two shards, with partitioned, renamed and resource variables."""
    folder = tmp_path_factory.mktemp("trained")
    config = v1.ConfigProto(device_count={"CPU": 2})
    with tf.Graph().as_default(), v1.Session(config=config) as session:
        v1.set_random_seed(0)
        x = v1.placeholder(tf.float32, [None, 5], "x")
        y = x
        for axis, shape in enumerate([[5, 150], [150, 200]]):
            with tf.device(f"/cpu:{axis}"):
                parts = v1.fixed_size_partitioner(3, axis)
                y @= v1.get_variable(f"w{axis}", shape, partitioner=parts, use_resource=axis == 1)
        with tf.device("/cpu:0"):
            bias = v1.get_variable("bias", [200], use_resource=False)
        y = tf.identity(y + bias, "y")
        session.run(v1.global_variables_initializer())
        named = {"renamed": bias} | {f"w{i}": v1.global_variables(f"w{i}") for i in (0, 1)}
        saver = v1.train.Saver(named, sharded=True)
        saver.save(session, str(folder / "model"))
        v1.train.write_graph(session.graph, str(folder), "graph.pbtxt")

        builder = v1.saved_model.Builder(str(folder / "saved"))
        predict = v1.saved_model.predict_signature_def
        builder.add_meta_graph_and_variables(session, ["train"], {"t": predict({"a": x}, {"b": x})})
        builder.add_meta_graph(["serve"], {"predict": predict({"in": x}, {"out": y})})
        other = v1.placeholder(tf.float32, [None, 5], "other")
        builder.add_meta_graph(["crossed"], {"c": predict({"x": other, "other": x}, {"b": x})})
        builder.save()
        expected = session.run(y, {x: X})
        v1.train.Saver([bias], write_version=1).save(session, str(folder / "old"))
    assert (folder / "model.data-00001-of-00002").exists()
    return folder, expected


@pytest.mark.parametrize(
    "model, checkpoint",
    [("model.meta", None), ("model", None), ("graph.pbtxt", "model"), ("old.meta", "model.index")],
)
def test_checkpoint(trained, tmp_path, model, checkpoint):
    folder, expected = trained
    flags = ["--checkpoint", folder / checkpoint] if checkpoint else []
    result = run(tmp_path, folder / model, f"--input=x={save(tmp_path, X)}", *flags, output="y")
    np.testing.assert_allclose(result, expected, atol=1e-5)


def test_tags_and_signature_keys(trained, tmp_path):
    folder, expected = trained
    x = save(tmp_path, X)
    result = run(tmp_path, folder / "saved", f"--input=in={x}", output="out")
    np.testing.assert_allclose(result, expected, atol=1e-5)
    assert np.array_equal(run(tmp_path, folder / "saved", "--tags=train", f"--input=a={x}"), X)
    assert np.array_equal(run(tmp_path, folder / "saved", "--tags=crossed", f"--input=x={x}"), X)
    assert "--tags may be 'train', 'serve'" in refusal("inspect", folder / "saved", "--tags=gpu")
    assert "the model has predict" in refusal("inspect", folder / "saved", "--signature=other")


def test_signature_keys_outlive_the_signature(trained, tmp_path):
    folder, expected = trained
    x, frozen, quantized = f"--input=in={save(tmp_path, X)}", tmp_path / "f.pb", tmp_path / "q.pb"
    assert qat("freeze", folder / "saved", "-o", frozen).returncode == 0
    np.testing.assert_allclose(run(tmp_path, frozen, x, output="out"), expected, atol=1e-5)
    assert qat("quantize", frozen, "-o", quantized, x).returncode == 0
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(v1.GraphDef.FromString(quantized.read_bytes()), name="")
        simulated = session.run("y:0", {"x:0": X})
    result = run(tmp_path, quantized, x, "--arithmetic=float", output="out")
    np.testing.assert_allclose(result, simulated, atol=1e-5)


def test_frozen_graph_runs_in_tensorflow(trained, tmp_path):
    folder, expected = trained
    assert (
        qat("freeze", folder / "model.meta", "--output=y", "-o", tmp_path / "f.pb").returncode == 0
    )
    graph = v1.GraphDef.FromString((tmp_path / "f.pb").read_bytes())
    assert not any("Var" in node.op for node in graph.node)
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(graph, name="")
        np.testing.assert_allclose(session.run("y:0", {"x:0": X}), expected, atol=1e-5)


def flip_first_byte(data):
    return bytes([data[0] ^ 1]) + data[1:]


@pytest.mark.parametrize(
    "name, damage, message",
    [
        ("model.data-00001-of-00002", flip_first_byte, "fails its checksum"),
        ("model.data-00001-of-00002", lambda data: data[:-1], "which is truncated"),
        ("model.data-00001-of-00002", None, "00001-of-00002: No such file"),
        ("model.data-00000-of-00002", lambda _: b"version https://git-lfs", "Git LFS"),
        ("model.index", flip_first_byte, "a block fails its checksum"),
        ("model.index", lambda data: data[:-1], "or a truncated one"),
        ("model.index", None, "checkpoint"),
    ],
)
def test_damaged_checkpoint(trained, tmp_path, name, damage, message):
    for path in trained[0].glob("model.*"):
        shutil.copy(path, tmp_path)
    if damage:
        (tmp_path / name).write_bytes(damage((tmp_path / name).read_bytes()))
    else:
        (tmp_path / name).unlink()
    out = tmp_path / "frozen.pb"
    assert message in refusal("freeze", tmp_path / "model.meta", "--output=y", "-o", out)
    assert not out.exists()


def test_v1_checkpoint(trained, tmp_path):
    model = trained[0] / "old.meta"
    assert "V1 checkpoint; convert it" in refusal("freeze", model, "-o", tmp_path / "f.pb")
    assert "V1 checkpoint" in json.loads(qat("inspect", model, "--json").stdout)["problem"]


def test_checkpoint_of_another_shape(trained, tmp_path):
    with tf.Graph().as_default() as graph:
        v1.get_variable("renamed", [7])
    (tmp_path / "g.pb").write_bytes(graph.as_graph_def().SerializeToString())
    line = refusal("run", tmp_path / "g.pb", "--checkpoint", trained[0] / "model")
    assert "node 'renamed': the checkpoint's 'renamed' is 'tensor<200xf32>'" in line


def test_tensorflow_2_saved_model(tmp_path):
    module = tf.Module()
    module.scale, module.shift = tf.Variable(X[0], name="same"), tf.Variable(X[1], name="same")
    spec = [tf.TensorSpec([None, 5])]
    signatures = {
        "serving_default": tf.function(lambda a: {"b": a * module.scale + module.shift}, spec),
        "shifted": tf.function(lambda c: {"d": c - module.shift}, spec),
    }
    model, x = tmp_path / "model", save(tmp_path, X)
    tf.saved_model.save(module, str(model), signatures)
    assert np.array_equal(run(tmp_path, model, "--input", x), X * X[0] + X[1])
    shifted = run(tmp_path, model, "--signature=shifted", f"--input=c={x}", output="d")
    assert np.array_equal(shifted, X - X[1])

    binary = model / "saved_model.pb"
    (model / "saved_model.pbtxt").write_text(str(SavedModel.FromString(binary.read_bytes())))
    binary.unlink()
    assert np.array_equal(run(tmp_path, model, f"--input=a={x}"), X * X[0] + X[1])


def make_zip(*names):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in names:
            archive.writestr(name, "{}")
    return buffer.getvalue()


def make_tar():
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("model.pb"))
    return buffer.getvalue()


def make_onnx():
    from onnx import helper

    return helper.make_model(helper.make_graph([], "graph", [], [])).SerializeToString()


WRONG_FILES = {
    "is empty": lambda: b"",
    "empty but for comments": lambda: b"# nothing\n",
    "Git LFS pointer": lambda: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n",
    "HTML page": lambda: b"\n\n<!DOCTYPE html><html></html>",
    "Keras HDF5": lambda: b"\x89HDF\r\n\x1a\n" + bytes(100),
    "Keras (.keras)": lambda: make_zip("metadata.json", "config.json", "model.weights.h5"),
    "TFLite model": lambda: b"\x1c\0\0\0TFL3" + bytes(100),
    "ONNX model": make_onnx,
    "NumPy data": (EXAMPLES / "test-labels.npy").read_bytes,
    "an archive": lambda: make_zip("model.pb"),
    "archive; unpack": make_tar,
    "unpack it": lambda: gzip.compress(b"model"),
    "truncated: at least": lambda: (EXAMPLES / "fashion-mobile.pb").read_bytes()[:100_001],
    "not a TensorFlow model": lambda: bytes(range(256)),
    "not a valid text GraphDef": lambda: b'{"format": "graph-model"}',
}


@pytest.mark.parametrize("message", WRONG_FILES)
def test_wrong_file(tmp_path, message):
    (tmp_path / "model.pb").write_bytes(WRONG_FILES[message]())
    line = refusal("inspect", tmp_path / "model.pb")
    assert message in line.split("model.pb: ")[1]


@pytest.mark.parametrize(
    "name, message",
    [
        ("model.data-00000-of-00002", "a checkpoint shard"),
        ("model.index", "a checkpoint or its index"),
        ("checkpoint", "a list of checkpoints"),
        ("", "has no saved_model.pb"),
    ],
)
def test_part_of_a_checkpoint_as_model(trained, name, message):
    assert message in refusal("inspect", trained[0] / name)


def test_limits_are_met_quickly(tmp_path):
    model = tmp_path / "model.pb"
    with model.open("wb") as file:
        file.truncate(5 << 30)
    assert "2 GiB" in refusal("inspect", model, limited=True)
    model.write_bytes(b"\x0a\x06\x0a\x01a\x12\x01b" + b"\x0a\x00" * 100_000_000)
    assert "the limit is 2000000" in refusal("inspect", model, limited=True)
    model.write_text('node { name: "a" op: "b" ' + "attr { value { func { " * 100_000)
    assert "too deep" in refusal("inspect", model, limited=True)
    model.write_bytes(b"\x0a\x06\x0a\x01a\x12\x01b\x12\x80\x84\xaf\x5f" + b"\x0a\x00" * 10**8)
    assert "the limit is 2000000" in refusal("inspect", model, limited=True)
    assert "is a device" in refusal("inspect", "/dev/zero", limited=True)


def test_lack_of_memory_is_an_error(tmp_path):
    model = tmp_path / "model.pb"
    # One node with 2**25 empty attributes.
    model.write_bytes(b"\x0a\x86\x80\x80\x20\x0a\x01a\x12\x01b" + b"\x2a\x00" * 2**25)
    assert "out of memory" in refusal("inspect", model, limited=True, memory=1 << 30)
