"""Scheme `full` on masks, rarer layers and conditionals, and norms that train."""

import contrib_models as models
import numpy as np
import pytest
import qat_mlir
import tensorflow.compat.v1 as tf
from qat_mlir import contrib_quantize
from test_quantize import decibels
from training_support import new_graph, normal, qat, read_graph, session_of, started_session

pytestmark = pytest.mark.filterwarnings("ignore::qat_mlir.QuantizationWarning")

SAMPLES = normal(64, 4, 4, 6)
KEPT = np.float32([1, 1, 1, 1, 0, 0])


def run(graph_def, samples=SAMPLES):
    with session_of(graph_def) as session:
        return session.run("y:0", {"x:0": samples})


def quantize_between_layers(function):
    """Gives the quantized model, once its integer code has been held against the float graph."""
    with new_graph():
        x = tf.placeholder(tf.float32, [None, 4, 4, 6], "x")
        y = function(tf.nn.conv2d(x, normal(1, 1, 6, 6, seed=1) / 3, 1, "SAME"), x)
        tf.nn.conv2d(y, normal(1, 1, y.shape[-1], 3, seed=2), 1, "SAME", name="y")
        graph_def = tf.get_default_graph().as_graph_def()
    model = qat_mlir.quantize(graph_def, SAMPLES, ["y"])
    [integer] = qat_mlir.compile(model)(SAMPLES)
    assert decibels(run(graph_def), integer) > 30
    assert decibels(run(model.graph_def), integer) > 45
    return model


def pad_and_pool(h, value):
    padded = tf.raw_ops.PadV2(
        input=h, paddings=[[0, 0], [1, 1], [1, 1], [0, 0]], constant_values=value
    )
    return tf.nn.max_pool2d(padded, 3, 2, "VALID")


def hide(x):
    """Depends on the input, but not on its rounding."""
    return tf.cast(x * 0 + KEPT < 0.5, tf.float32)


MASKS = {
    "computed": lambda h, x: tf.nn.softmax(h + hide(x) * -10_000.0),
    "subtracted": lambda h, x: tf.nn.softmax(h - hide(x) * 1e9),
    "constant": lambda h, _: tf.nn.softmax(h + (1 - KEPT) * -1e9),
    "in_bias": lambda h, _: tf.nn.softmax(tf.nn.bias_add(h, (1 - KEPT) * -1e9)),
    "selected": lambda h, _: tf.nn.softmax(tf.where_v2(KEPT > 0, h, -1e9)),
    "maximum": lambda h, _: tf.reduce_max(h + (1 - KEPT) * -1e9, -1, keepdims=True),
    "padding": lambda h, _: pad_and_pool(h, -1e9),
}


@pytest.mark.parametrize("mask", MASKS)
def test_a_mask_does_not_swamp_a_range(mask):
    summary = quantize_between_layers(MASKS[mask]).summary
    assert any("as a mask's are" in entry["reason"] for entry in summary["float"])


def test_padding_with_zeros_keeps_the_levels():
    assert quantize_between_layers(lambda h, _: pad_and_pool(h, 0.0)).summary["float"] == []


@pytest.mark.parametrize(
    ("equation", "shape"),
    [
        ("bhwc,cd->bhwd", (6, 5)),
        ("...c,dc->...d", (5, 6)),
        ("bhwc,wcde->bhde", (4, 6, 2, 5)),
        ("bhwc,dewc->bhde", (2, 5, 4, 6)),
        ("bhwc,hcd->bhwd", (4, 6, 5)),
    ],
)
def test_an_einsum_is_an_integer_layer(equation, shape, tmp_path):
    def layer(h, _):
        return tf.raw_ops.Einsum(inputs=[h, tf.constant(normal(*shape))], equation=equation)

    model = quantize_between_layers(layer)
    assert (len(model.summary["layers"]), model.summary["float"]) == (3, [])
    model.save(tmp_path / "q.pb")
    assert "in float" not in qat("compile", tmp_path / "q.pb", "-o", tmp_path / "q.so")


def test_a_transposed_volume_is_an_integer_layer():
    def layer(h, _):
        shape = [tf.shape(h)[0], 8, 4, 4, 5]
        volume = tf.reshape(h, [-1, 4, 4, 2, 3])
        y = tf.nn.conv3d_transpose(volume, normal(3, 2, 2, 5, 3), shape, [1, 2, 1, 2, 1])
        return tf.reshape(y, [-1, 8, 16, 5])

    summary = quantize_between_layers(layer).summary
    assert (len(summary["layers"]), summary["float"]) == (3, [])


def train_and_freeze(model, scheme, folder, feeds=None, flags=()):
    """Saves a checkpoint after some steps, and gives its frozen graph with the messages."""
    with new_graph():
        x = tf.placeholder(tf.float32, [None, 4, 4, 6], "x")
        y = tf.identity(models.dense(models.flatten(model(x)), "last", activation=None), "y")
        if scheme:
            contrib_quantize.experimental_create_training_graph(scheme=scheme)
            y = contrib_quantize.quantized(y)
        with started_session() as session:
            for _ in range(30):
                fetches = [y, tf.get_collection(tf.GraphKeys.UPDATE_OPS)]
                session.run(fetches, {x: SAMPLES, **(feeds or {})})
            tf.train.Saver().save(session, str(folder / "model"))
    report = qat("freeze", folder / "model.meta", "-o", folder / "m.pb", "--output=y", *flags)
    return read_graph(folder / "m.pb"), report


def norm_of_channels_first(x, training):
    statistics = [models.variable(name, [4], 1, 0.1, trainable=False) for name in ("m", "v")]
    if training:
        batch = tf.nn.moments(x, [0, 2, 3])
        for average, value in zip(statistics, batch, strict=True):
            update = tf.assign_sub(average, (average - value) * 0.1)
            tf.add_to_collection(tf.GraphKeys.UPDATE_OPS, update)
        statistics = batch
    mean, variance = (tf.reshape(vector, [1, 4, 1, 1]) for vector in statistics)
    return tf.nn.batch_normalization(x, mean, variance, None, None, 1e-3)


UNFUSED_NORMS = {
    "sequence": lambda x, training: models.norm(tf.reshape(x, [-1, 16, 6]), training, fused=False),
    "after_relu": lambda x, training: models.norm(models.conv(x, "a"), training, fused=False),
    "channels_first": norm_of_channels_first,
}


@pytest.mark.parametrize("scheme", [None, "layers", "full"])
@pytest.mark.parametrize("kind", UNFUSED_NORMS)
def test_an_unfused_norm_freezes_to_its_moving_statistics(kind, scheme, tmp_path):
    frozen, report = train_and_freeze(lambda x: UNFUSED_NORMS[kind](x, True), scheme, tmp_path)
    assert not report
    with new_graph(), tf.Session() as session:
        hidden = UNFUSED_NORMS[kind](tf.placeholder(tf.float32, [None, 4, 4, 6], "x"), False)
        y = tf.identity(models.dense(models.flatten(hidden), "last", activation=None), "y")
        if scheme:
            contrib_quantize.experimental_create_eval_graph(scheme=scheme)
            y = contrib_quantize.quantized(y)
        tf.train.Saver().restore(session, str(tmp_path / "model"))
        expected = session.run(y, {"x:0": SAMPLES[:2]})
    np.testing.assert_allclose(run(frozen, SAMPLES[:2]), expected, atol=1e-5)


def test_a_norm_without_moving_statistics_is_named(tmp_path):
    def model(x):
        return tf.nn.batch_normalization(x, *tf.nn.moments(x, [0, 1, 2]), None, None, 1e-3, "bare")

    _, report = train_and_freeze(model, None, tmp_path)
    assert "bare/add" in report and "still measures each batch" in report


def test_a_range_after_a_conditional_norm_is_trained(tmp_path):
    def model(x):
        h = models.conv(x, "a", activation=None, bias=False)
        vectors = [models.variable(name, [3], 1, 0.1) for name in "gbmv"]
        normalized = tf.cond(
            tf.placeholder(tf.bool, [], "training"),
            lambda: tf.nn.fused_batch_norm(h, *vectors[:2])[0],
            lambda: tf.nn.fused_batch_norm(h, *vectors, is_training=False)[0],
        )
        return tf.nn.relu(normalized)

    flags = ["--const=training=false"]
    assert not train_and_freeze(model, "full", tmp_path, {"training:0": True}, flags)[1]
