"""Writes small valid files for the fuzzers to start from: make_seeds.py FOLDER"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.compat import v1


def write_arrays(folder: Path) -> None:
    values = np.arange(6).reshape(2, 3)
    for index, dtype in enumerate(["<f4", ">i2", "?", "<f8"]):
        np.save(folder / f"{index}.npy", values.astype(dtype, order="CF"[index % 2]))
    np.savez(folder / "stored.npz", a=values, b=1.5)
    np.savez_compressed(folder / "deflated.npz", a=values)


def write_checkpoints(folder: Path) -> None:
    with tf.Graph().as_default(), v1.Session() as session, tempfile.TemporaryDirectory() as scratch:
        zeros = v1.zeros_initializer()
        v1.get_variable("step", [], tf.int64, zeros)
        for axis in (0, 1):
            parts = v1.fixed_size_partitioner(2, axis)
            v1.get_variable(f"w{axis}", [4, 3], initializer=zeros, partitioner=parts)
        session.run(v1.global_variables_initializer())
        prefix = v1.train.Saver().save(session, f"{scratch}/model")
        index = Path(f"{prefix}.index").read_bytes()
    (folder / "index").write_bytes(index)
    # The footer starts with the offset of the block that follows the only data block.
    low, high = index[-48:-46]
    (folder / "block").write_bytes(index[: (low & 127 | high << 7) - 4])


def write_models(folder: Path) -> None:
    weights = np.linspace(-1, 1, 16, dtype=np.float32).reshape(2, 2, 2, 2)
    ones = tf.ones(2)
    double = tf.function(lambda x: x + x)
    bodies = [
        lambda x: tf.nn.relu6(tf.nn.bias_add(tf.nn.conv2d(x, weights, 1, "SAME"), ones)),
        lambda x: tf.nn.depthwise_conv2d(x, weights, [1, 1, 1, 1], "VALID", dilations=[2, 2]),
        lambda x: tf.nn.conv2d_transpose(x, weights, [1, 8, 8, 2], 2),
        lambda x: v1.nn.fused_batch_norm(x, ones, ones, ones, ones, is_training=False)[0],
        lambda x: tf.nn.softmax(tf.reshape(x, [tf.shape(x)[0], -1]) @ tf.ones([32, 3])),
        lambda x: tf.quantization.fake_quant_with_min_max_vars(x, -1.0, 1.0, 4),
        lambda x: tf.quantization.quantize(x, -1.0, 1.0, tf.quint8)[0],
        lambda x: tf.concat(tf.split(tf.pad(x, [[0, 0], [1, 1], [0, 2], [0, 0]]), 2, 3), 1),
        lambda x: tf.reduce_mean(tf.nn.max_pool2d(x, 2, 2, "SAME"), [1, 2])[:, ::-1, None],
        lambda x: tf.gather(tf.tile(tf.transpose(x), [1, 2, 1, 1]), tf.range(2), axis=1),
        lambda x: tf.argmax(tf.image.resize(tf.where(x > 0, x, tf.fill([2], 1.0)), [3, 5]), 3),
        lambda x: tf.cond(
            tf.constant(True), lambda: double(x), lambda: tf.stack(tf.unstack(x, axis=1))
        ),
    ]
    for index, body in enumerate(bodies):
        function = tf.function(body, autograph=False)
        graph = function.get_concrete_function(tf.TensorSpec([None, 4, 4, 2])).graph.as_graph_def()
        (folder / f"{index}.pb").write_bytes(graph.SerializeToString())
        (folder / f"{index}.pbtxt").write_text(" ".join(str(graph).split()))


if __name__ == "__main__":
    writers = {"npy": write_arrays, "checkpoint": write_checkpoints, "model": write_models}
    for name, write in writers.items():
        target = Path(sys.argv[1], name)
        target.mkdir(parents=True, exist_ok=True)
        write(target)
