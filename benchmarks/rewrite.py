"""Times `qat rewrite` against TensorFlow's two rewriters, and a training step with quantizers.

Every figure is CPU time. `qat` must be on PATH, and `qat_mlir` importable. The comparison with
tf.contrib.quantize needs --tf1-python, an interpreter that has TensorFlow 1.14.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

REPEATS = 3
CHAIN_NODES = 100_000

# TensorFlow's rewriters are timed around the one call, and qat from file to file.
CONTRIB = """
import sys, time
import tensorflow as tf
from tensorflow.contrib.slim import arg_scope, nets
with arg_scope(nets.resnet_v1.resnet_arg_scope()):
    logits, _ = nets.resnet_v1.resnet_v1_152(tf.placeholder("float32", [8, 224, 224, 3]), 1000)
tf.losses.sparse_softmax_cross_entropy(tf.placeholder("int32", [8]), tf.squeeze(logits))
open(sys.argv[1], "wb").write(tf.get_default_graph().as_graph_def().SerializeToString())
start = time.process_time()
tf.contrib.quantize.create_training_graph()
print(time.process_time() - start)
"""

CORE = """
import sys, time
import tensorflow.compat.v1 as tf
graph = tf.GraphDef.FromString(open(sys.argv[1], "rb").read())
start = time.process_time()
tf.train.do_quantize_training_on_graphdef(graph, 8)
print(time.process_time() - start)
"""

CHAIN = """
import sys
import tensorflow.compat.v1 as tf
for path, size in zip(sys.argv[1::2], sys.argv[2::2]):
    with tf.Graph().as_default() as start:
        tf.placeholder(tf.float32, [1, 4], "relu0")
        tf.constant(0.5, shape=[4, 4], name="weights")
    graph, dtype = start.as_graph_def(), {"T": tf.AttrValue(type=tf.float32.as_datatype_enum)}
    for i in range(1, int(size) // 2):
        graph.node.add(name=f"layer{i}", op="MatMul", input=[f"relu{i - 1}", "weights"], attr=dtype)
        graph.node.add(name=f"relu{i}", op="Relu", input=[f"layer{i}"], attr=dtype)
    open(path, "wb").write(graph.SerializeToString())
"""


def measure(*command: str | Path) -> tuple[float, float, str]:
    """Returns the command's CPU seconds, its peak memory in GB and its output."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        process = subprocess.Popen(command, stdout=out, stderr=err)
        _, status, usage = os.wait4(process.pid, 0)
        out.seek(0)
        err.seek(0)
        if status:
            raise RuntimeError(f"{command[0]} failed:\n{err.read()}")
        return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6, out.read()


def time_qat(model: Path, scheme: str) -> tuple[float, float]:
    command = ("qat", "rewrite", model, "-o", model.with_name("out.pb"), f"--scheme={scheme}")
    return min(measure(*command)[:2] for _ in range(REPEATS))


def compare_layers(folder: Path, python: str) -> None:
    theirs = float(measure(python, "-c", CONTRIB, folder / "resnet.pb")[2].split()[-1])
    ours, _ = time_qat(folder / "resnet.pb", "layers")
    print(f"layers, ResNet-152: {ours:.2f} s against {theirs:.1f} s, {theirs / ours:.0f}x faster")


def compare_inputs(folder: Path) -> None:
    short, long = folder / "short.pb", folder / "long.pb"
    measure(sys.executable, "-c", CHAIN, short, str(CHAIN_NODES // 10), long, str(CHAIN_NODES))
    _, their_memory, output = measure(sys.executable, "-c", CORE, long)
    theirs = float(output.split()[-1])
    ours, our_memory = time_qat(long, "inputs")
    print(
        f"inputs, {CHAIN_NODES:,} nodes: {ours:.2f} s and {our_memory:.2f} GB against "
        f"{theirs:.1f} s and {their_memory:.2f} GB, {theirs / ours:.1f}x faster"
    )
    print(f"inputs, ten times the nodes: {ours / time_qat(short, 'inputs')[0]:.1f}x the time")


def time_training_step(scheme: str | None) -> float:
    """The seconds of a step of six separable convolutions with batch norms, on 32 images."""
    import numpy as np
    import tensorflow.compat.v1 as tf
    from qat_mlir import contrib_quantize

    def finish(y: tf.Tensor) -> tf.Tensor:
        names = "gamma", "beta", "mean", "variance"
        gamma, beta, *moving = (tf.get_variable(n, initializer=tf.ones(32)) for n in names)
        y, *batch = tf.nn.fused_batch_norm(y, gamma, beta)
        for average, value in zip(moving, batch, strict=True):
            tf.add_to_collection("updates", average.assign_sub((average - value) * 0.01))
        return tf.nn.relu6(y)

    with tf.Graph().as_default():
        x = images = tf.placeholder(tf.float32, [32, 16, 16, 32])
        for i in range(6):
            with tf.variable_scope(f"depthwise{i}"):
                weights = tf.get_variable("weights", [3, 3, 32, 1])
                x = finish(tf.nn.depthwise_conv2d_native(x, weights, [1] * 4, "SAME"))
            with tf.variable_scope(f"pointwise{i}"):
                x = finish(tf.nn.conv2d(x, tf.get_variable("weights", [1, 1, 32, 32]), 1, "SAME"))
        loss = tf.nn.l2_loss(x)
        if scheme:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                contrib_quantize.experimental_create_training_graph(scheme=scheme)
        step = [
            tf.train.GradientDescentOptimizer(1e-7).minimize(loss),
            tf.get_collection("updates"),
        ]
        threads = tf.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
        feed = {images: np.random.default_rng(0).normal(size=images.shape).astype(np.float32)}
        with tf.Session(config=threads) as session:
            session.run(tf.global_variables_initializer())
            times = []
            for _ in range(12):
                start = time.process_time()
                session.run(step, feed)
                times.append(time.process_time() - start)
    return min(times)


def compare_steps() -> None:
    plain = time_training_step(None)
    for scheme in "layers", "full":
        seconds = time_training_step(scheme)
        print(
            f"training step, {scheme}: {seconds * 1e3:.0f} ms against {plain * 1e3:.0f} ms in "
            f"float, {seconds / plain:.2f}x the time"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tf1-python", metavar="PATH")
    parser.add_argument("--only", choices=["layers", "inputs", "step"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.only in (None, "layers") and arguments.tf1_python:
            compare_layers(Path(folder), arguments.tf1_python)
        elif arguments.only in (None, "layers"):
            print("layers: not measured without --tf1-python")
        if arguments.only in (None, "inputs"):
            compare_inputs(Path(folder))
    # Last, since a child process would inherit TensorFlow's memory as its peak.
    if arguments.only in (None, "step"):
        compare_steps()


if __name__ == "__main__":
    main()
