"""Writes one sample of each format into a new folder, with the release on PATH and PYTHONPATH.

A release that changes a format adds a folder; the samples of earlier ones never change.
"""

import ctypes
import gzip
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import qat_mlir
import tensorflow as tf
from tensorflow.compat import v1

WIDE = np.sin(np.arange(64 * 132, dtype=np.float32) ** 2).reshape(64, 132)
X = WIDE[:, :4]


def spread(*shape: int) -> Any:
    return np.cos(np.arange(np.prod(shape), dtype=np.float32) ** 2).reshape(shape)


def make_trainable() -> Any:
    weights = tf.Variable(spread(4, 2), name="weights")
    return qat_mlir.trainable(lambda x: tf.nn.relu(x @ weights), X, 8, 8)


def save_float_model(folder: Path) -> None:
    """The first weights are large enough to be a resource in MLIR."""
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 132], "x")
        first = v1.get_variable("first", initializer=spread(132, 8), use_resource=False)
        second = v1.get_variable("second", initializer=spread(8, 2), use_resource=False)
        y = tf.matmul(tf.nn.relu(tf.matmul(x, first, name="hidden")), second, name="y")
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(folder), {"features": x}, {"score": y})


def train_ranges(folder: Path, scratch: Path) -> None:
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [None, 4], "x")
        weights = v1.get_variable("weights", initializer=spread(4, 2), use_resource=False)
        tf.identity(x @ weights, "y")
        v1.train.Saver()
    (scratch / "float.pb").write_bytes(graph.as_graph_def().SerializeToString())
    flags = ["--output=y", "--quant-delay=1"]
    rewritten = call("qat", "rewrite", scratch / "float.pb", "-o", "-", *flags)
    (folder / "training.pb.gz").write_bytes(gzip.compress(rewritten, mtime=0))
    with tf.Graph().as_default() as graph, v1.Session() as session:
        tf.import_graph_def(v1.GraphDef.FromString(rewritten), name="")
        session.run(find_initializers(graph))
        for _ in range(3):
            session.run("y:0", {"x:0": X})
        session.run("save/control_dependency", {"save/Const:0": str(folder / "training")})


def find_initializers(graph: Any) -> list[Any]:
    assigns = [op for op in graph.get_operations() if op.type in ("Assign", "AssignVariableOp")]
    return [op for op in assigns if op.name == f"{op.inputs[0].op.name}/Assign"]


def call(*words: object) -> bytes:
    return subprocess.run(list(map(str, words)), check=True, stdout=subprocess.PIPE).stdout


def main(folder: Path, scratch: Path) -> None:
    folder.mkdir()
    saved, samples, model = scratch / "saved", scratch / "x.npy", folder / "quantized.pb"
    save_float_model(saved)
    np.save(samples, WIDE)
    call("qat", "freeze", saved, "-o", folder / "float.pb")
    quantize = ["qat", "quantize", folder / "float.pb", "--input", samples, "--correction=none"]
    call(*quantize, "-o", model, "--save-stats", folder / "statistics.json")
    widths = ["--edge-bits=2", "--target-size=800", "--save-widths", folder / "widths.json"]
    call(*quantize, "-o", scratch / "small.pb", *widths)
    (folder / "inspect.json").write_bytes(call("qat", "inspect", model, "--json"))

    portable = ["--target=x86_64-linux-gnu", "--cpu=x86-64", "--integer-io"]
    call("qat", "compile", model, "-o", scratch / "model.so", *portable)
    describe = ctypes.CDLL(str(scratch / "model.so")).model_describe
    describe.restype = ctypes.c_char_p
    (folder / "describe.json").write_bytes(describe() + b"\n")

    source = scratch / "model.mlir"
    call("qat-translate", "--import-graphdef", model, "-o", source)
    passes = []
    for form, step in (
        ("graph", "raise-quantizers"),
        ("function", "convert-to-func"),
        ("integer", "convert-to-integer"),
    ):
        passes += ["--qat-freeze", "--qat-fold-min-max"] * (form == "function") + [f"--qat-{step}"]
        call("qat-opt", source, *passes, "-o", folder / f"{form}.mlir")
        # Reading standard input keeps paths out of the locations.
        with (folder / f"{form}.mlir").open() as text:
            command = ["qat-opt", "--emit-bytecode", "-o", str(folder / f"{form}.mlirbc")]
            subprocess.run(command, stdin=text, check=True)

    train_ranges(folder, scratch)
    trainable = make_trainable()
    for _ in range(3):
        trainable(5 * X, training=True)
    tf.train.Checkpoint(trainable).write(str(folder / "trainable"))
    np.save(folder / "trainable-outputs.npy", trainable(5 * X[:8]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1]).absolute(), Path(temporary))
