"""`trainable` on models that need more than their graph, against the float model in TensorFlow."""

import gc

import keras
import numpy as np
import pytest
import qat_mlir
import tensorflow as tf
from keras import layers
from test_quantize import decibels, draw


@pytest.fixture(autouse=True)
def seed():
    keras.utils.set_random_seed(0)


def differentiate(function, x, variables):
    with tf.GradientTape() as tape:
        y = function(x)
        loss = tf.reduce_sum(y**2)
    return [y.numpy(), *(tf.convert_to_tensor(g).numpy() for g in tape.gradient(loss, variables))]


def assert_trains_like(reference, quantized, x):
    """Half of the example stays clear of the ends of the ranges, where gradients are cut."""
    variables = quantized.trainable_variables
    exact = differentiate(reference, x / 2, variables)
    for want, got in zip(exact, differentiate(quantized, x / 2, variables), strict=True):
        assert decibels(want, got) > 20


@tf.custom_gradient
def reverse_gradient(x):
    """Its gradient is not the derivative, and holds an argument and an inner tensor."""
    inner = tf.tanh(x)
    return x + inner, lambda gradient: -gradient * (2 + inner) * tf.cos(x)


@pytest.mark.parametrize("op", [tf.nn.silu, reverse_gradient])
@pytest.mark.parametrize("place", ["plain", "nested", "loop"])
def test_custom_gradients_are_kept(op, place):
    first, second = tf.Variable(draw(4, 6) - 1), tf.Variable(draw(6, 2) - 1)
    activate = {
        "plain": op,
        "nested": tf.function(op),
        "loop": lambda h: tf.while_loop(
            lambda _: True, lambda v: [op(v)], [h], maximum_iterations=2
        )[0],
    }[place]
    function = tf.function(lambda x: activate(x @ first) @ second)
    x = draw(64, 4) - 1
    assert_trains_like(function, qat_mlir.trainable(function, x, 8, 8), x)


def test_a_checkpoint_fits_the_model_built_again(tmp_path):
    def make():
        inputs = keras.Input((4,))
        # So many that Keras's numbers gain a digit, and sort in another order.
        branches = [layers.Dense(4, "silu")(inputs * (i + 1)) for i in range(6)]
        model = keras.Model(inputs, layers.Dense(2)(layers.Concatenate()(branches)))
        return qat_mlir.trainable(model, x, 8, 8)

    keras.backend.clear_session()
    x = draw(16, 4)
    saved, restored = make(), make()
    for _ in range(5):
        saved(5 * x, training=True)
    prefix = tf.train.Checkpoint(saved).write(str(tmp_path / "state"))
    tf.train.Checkpoint(restored).read(prefix).assert_consumed()
    assert np.array_equal(restored(5 * x), saved(5 * x))


@pytest.mark.parametrize("kind, rank", [(layers.Conv1D, 1), (layers.Conv2D, 2), (layers.Conv3D, 3)])
def test_grouped_convolutions(kind, rank):
    x = draw(16, *[4] * rank, 4) - 1
    model = keras.Sequential([kind(6, 2, groups=2), layers.Flatten(), layers.Dense(2)])
    assert_trains_like(model, qat_mlir.trainable(model, x, 8, 8), x)


def test_a_loop_outlives_its_first_trace():
    model, x = (
        keras.Sequential([layers.LSTM(4, activation="silu"), layers.Dense(2)]),
        draw(16, 3, 4) - 1,
    )
    with pytest.warns(qat_mlir.QuantizationWarning, match="not placed in its body"):
        quantized = qat_mlir.trainable(model, x, 8, 8)
    gc.collect()
    assert_trains_like(model, quantized, x)


def test_a_step_compiled_by_xla():
    model, x = keras.Sequential([layers.Dense(6, "silu"), layers.Dense(2)]), draw(32, 4) - 1
    quantized = qat_mlir.trainable(model, x, 8, 8)
    assert_trains_like(model, quantized, x)
    before = [variable.numpy() for variable in quantized.ranges.values()]

    @tf.function(jit_compile=True)
    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(quantized(x, training=True) ** 2)
        return tape.gradient(loss, model.trainable_variables)

    _, *exact = differentiate(model, x / 2, model.trainable_variables)
    for want, got in zip(exact, step(x / 2), strict=True):
        assert decibels(want, got.numpy()) > 20
    assert before != [variable.numpy() for variable in quantized.ranges.values()]


def test_a_model_that_needs_its_batch_size():
    weights, x = tf.Variable(draw(4, 4) - 1), draw(16, 4) - 1

    def function(x):
        return tf.reshape(x @ weights, [x.shape[0], 2, -1])

    quantized = qat_mlir.trainable(function, x, 8, 8)
    assert_trains_like(function, quantized, x)
    assert decibels(function(x).numpy(), qat_mlir.compile(quantized.freeze())(x)[0]) > 25
    with pytest.raises(ValueError, match=r"batches of the shape \(16, 4\), got \(8, 4\)"):
        quantized(x[:8])


@pytest.mark.parametrize("other, node", [("a", "a"), ("x", "x"), ("Left eye", "Left.eye")])
def test_freezing_keeps_the_keys_of_dictionaries(other, node):
    weights = tf.Variable(draw(4, 3) - 1)

    def function(x):
        return {"p": x["z"] @ weights, "z": (2 * x[other]) @ weights}

    x = {"z": draw(16, 4), other: draw(16, 4, seed=2)}
    frozen = qat_mlir.trainable(function, x, 8, 8).freeze()
    assert frozen.inputs == [f"{node}:0", "z:0"] and frozen.outputs == ["p:0", "z_1:0"]
    for key, got in zip("zp", qat_mlir.compile(frozen, outputs=["z", "p"])(x), strict=True):
        assert decibels(function(x)[key].numpy(), got) > 25


def test_losses_are_those_of_keras():
    penalties = {"kernel_regularizer": "l2", "activity_regularizer": keras.regularizers.L2(0.5)}
    model, x = keras.Sequential([layers.Dense(6, **penalties), layers.Dense(2)]), draw(32, 4) - 1
    quantized = qat_mlir.trainable(model, x, 8, 8)

    def penalize(network):
        def function(x):
            network(x, training=True)
            return tf.stack(network.losses)

        return differentiate(function, x / 2, model.layers[0].trainable_variables)

    exact, actual = penalize(model), penalize(quantized)
    np.testing.assert_allclose(actual[0], exact[0], rtol=0.02)
    for want, got in zip(exact, actual, strict=True):
        assert decibels(want, got) > 20
    assert decibels(model(x / 2).numpy(), qat_mlir.compile(quantized.freeze())(x / 2)[0]) > 25


def test_ranges_without_data_do_not_freeze():
    model = keras.Sequential([keras.Input((4,)), layers.Dense(2)])
    quantized = qat_mlir.trainable(model, tf.TensorSpec([None, 4]), 8, 8)
    with pytest.raises(qat_mlir.ToolError, match="still at its initial value"):
        quantized.freeze()
    quantized.calibrate(draw(16, 4))
    assert quantized.freeze().outputs


def test_an_input_that_was_always_zero_does_not_freeze():
    weights = tf.Variable(draw(4, 2))
    example = [draw(16, 4), np.zeros((16, 4), np.float32)]
    quantized = qat_mlir.trainable(lambda x, state: x @ weights + state @ weights, example, 8, 8)
    with pytest.raises(qat_mlir.ToolError, match="the range saw only zeros"):
        quantized.freeze()
