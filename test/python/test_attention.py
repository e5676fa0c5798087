"""Layers with run-time scales, from `qat quantize` to integer code, against TensorFlow."""

import re

import numpy as np
import pytest
import tensorflow as tf
from command_line import qat, save

TOKENS, WIDTH, HEADS = 18, 24, 4


def draw(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32) / 4


def attend_by_einsum(x):
    q, k, v = (tf.einsum("btc,chd->bthd", x, draw(WIDTH, HEADS, size)) for size in (8, 8, 10))
    weights = tf.nn.softmax(tf.einsum("bshd,bthd->bhts", k, q))
    mixed = tf.einsum("bhts,bshd->bthd", weights, v)
    return tf.einsum("bthd,hdc->btc", mixed, draw(HEADS, 10, WIDTH))


def attend_by_matmul(x):
    joined = tf.reshape(x, [-1, WIDTH]) @ draw(WIDTH, 3 * WIDTH)
    q, k, v = (
        tf.transpose(tf.reshape(part, [-1, TOKENS, HEADS, WIDTH // HEADS]), [0, 2, 1, 3])
        for part in tf.split(joined, 3, -1)
    )
    mask = np.triu(np.full([TOKENS, TOKENS], -1e4, np.float32), 1)
    return tf.nn.softmax(tf.matmul(q, k, transpose_b=True) + mask) @ v


def convolve(x):
    line = tf.tanh(tf.nn.conv1d(x, draw(3, WIDTH, 8), 1, "SAME"))
    image = tf.reshape(line, [-1, 3, TOKENS // 3, 8])
    image = tf.tanh(tf.nn.depthwise_conv2d(image, draw(3, 3, 8, 2), [1] * 4, "SAME"))
    return tf.nn.conv2d(image, draw(2, 2, 16, 5), 1, "VALID")


@pytest.mark.parametrize("batch", [2, None])
@pytest.mark.parametrize("build", [attend_by_einsum, attend_by_matmul, convolve])
def test_every_product_is_in_integers(tmp_path, build, batch):
    source, model, code = (tmp_path / name for name in ("float.pb", "quantized.pb", "code.mlir"))
    with tf.Graph().as_default() as graph:
        tf.identity(build(tf.compat.v1.placeholder(tf.float32, [batch, TOKENS, WIDTH], "x")), "y")
    source.write_bytes(graph.as_graph_def().SerializeToString())
    x = 4 * draw(batch or 3, TOKENS, WIDTH)
    for words in (
        ["quantize", source, "-o", model, "--activations=dynamic", "--min-snr=-inf"],
        ["compile", model, "--stop-after=integer", "-o", code],
        ["run", model, f"--input=x={save(tmp_path, x)}", f"--output=y={tmp_path}/y.npy"],
    ):
        done = qat(*words)
        assert done.returncode == 0, done.stderr
    assert set(
        re.findall(r"qat\.\w*(?:matmul|conv2d) .*-> tensor<.*?x(\w\d\d)>", code.read_text())
    ) == {"i32"}

    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(model.read_bytes()), name="")
        expected = session.run("y:0", {"x:0": x})
    # Float rounding moves a rare input of a later layer by a level.
    errors = np.abs(np.load(tmp_path / "y.npy") - expected) / np.abs(expected).max()
    assert np.median(errors) < 1e-6
    assert errors.max() < 1e-2
