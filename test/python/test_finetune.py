"""`finetune` and `trainable`."""

import runpy
import subprocess
import sys

import keras
import numpy as np
import pytest
import qat_mlir
import tensorflow as tf
from command_line import EXAMPLES
from test_quantize import build, decibels, draw, perceptron, run_tensorflow

QUICK = {"batch_size": 32, "progress": False, "correction": "none"}


def test_distillation_recovers_signal_and_is_repeatable():
    graph, x, unseen = build(perceptron, [None, 16]), draw(1024, 16), draw(256, 16, seed=2)
    start = qat_mlir.quantize(graph, x[:512], None, 2, 4, correction="none", min_snr=-np.inf)
    tuned, again = (
        qat_mlir.finetune(graph, {"x": x}, None, ["y"], 2, 4, 4, min_snr=3, **QUICK) for _ in "ab"
    )
    assert tuned.serialized == again.serialized
    exact, simulated = run_tensorflow(graph, unseen), run_tensorflow(tuned.graph_def, unseen)
    assert decibels(exact, simulated) > decibels(exact, run_tensorflow(start.graph_def, unseen)) + 3
    assert decibels(simulated, qat_mlir.compile(tuned)(unseen)[0]) > 35


def test_labels_from_a_dataset_teach_what_the_float_model_does_not_know():
    graph = build(lambda x, w: tf.nn.softmax(perceptron(x, w)), [32, 16])
    x = draw(640, 16)
    before = run_tensorflow(graph, x[:32])
    label = before.mean(0).argmin()
    dataset = tf.data.Dataset.from_tensor_slices((x, np.full(640, label, np.uint8)))
    steps = []
    options = {**QUICK, "progress": lambda *state: steps.append(state[:2])}
    tuned = qat_mlir.finetune(graph, dataset, epochs=4, **options)
    assert steps == [(step, 80) for step in range(1, 81)]
    assert run_tensorflow(tuned.graph_def, x[:32])[:, label].mean() > 1.5 * before[:, label].mean()


def test_bad_labels_are_named():
    graph, x = build(perceptron, [None, 16]), draw(64, 16)
    with pytest.raises(ValueError, match="same number of samples"):
        qat_mlir.finetune(graph, x, np.zeros(3), **QUICK)
    with pytest.raises(ValueError, match="label 5 is not one of the model's 5 classes"):
        qat_mlir.finetune(graph, x, np.full(64, 5), **QUICK)


def test_the_keras_example():
    accuracy, agreement = runpy.run_path(str(EXAMPLES / "train_keras.py"))["main"](epochs=2)
    assert accuracy > 0.6 and agreement >= 0.99


def test_a_nested_model_has_modes_and_a_checkpoint(tmp_path):
    layers = keras.layers
    inner = keras.Sequential([layers.Dense(8), layers.BatchNormalization(), layers.Dropout(0.5)])
    inputs = keras.Input((8,))
    model = keras.Model(inputs, layers.Dense(3)(inputs + inner(inputs)))
    x = draw(16, 8)
    quantized = qat_mlir.trainable(model, x, 8, 8)
    before = quantized(x).numpy()
    assert 25 < decibels(model(x).numpy(), before) < 80
    prefix = tf.train.Checkpoint(quantized).write(str(tmp_path / "state"))

    with tf.GradientTape() as tape:
        first = quantized(3 * x, training=True)
    gradients = tape.gradient(first, quantized.trainable_variables)
    assert len(gradients) == 6 and all(gradient is not None for gradient in gradients)
    assert not np.array_equal(first, quantized(3 * x, training=True))
    assert np.any(inner.layers[1].moving_mean.numpy() != 0)
    after = quantized(x).numpy()
    assert np.array_equal(after, quantized(x)) and not np.array_equal(after, before)
    assert decibels(after, qat_mlir.compile(quantized.freeze())(x)[0]) > 35

    tf.train.Checkpoint(quantized).read(prefix).assert_consumed()
    assert np.array_equal(quantized(x), before)


def test_a_function_with_a_nested_one():
    weights = tf.Variable(draw(4, 64) - 1)
    inner = tf.function(lambda x: tf.nn.relu(x @ weights))
    function = tf.function(lambda a, b: {"y": inner(a + b)})
    x = (draw(32, 4), draw(32, 4, seed=2))
    quantized = qat_mlir.trainable(function, x, 3, 3, edge_bits=3)
    with tf.GradientTape() as tape:
        y = quantized(x, training=True)["y"]
    assert 2 < len(np.unique(y)) <= 8
    assert np.any(tape.gradient(y, quantized.trainable_variables)[0].numpy() != 0)


MIRRORED = """
import keras, numpy as np, tensorflow as tf, qat_mlir
[cpu] = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
x = np.random.default_rng(0).normal(size=(64, 4)).astype(np.float32)
with strategy.scope():
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(16), keras.layers.BatchNormalization(momentum=0.5)]
    layers += [keras.layers.ReLU(), keras.layers.Dropout(0.1), keras.layers.Dense(4)]
    model = qat_mlir.trainable(keras.Sequential(layers), x)
    optimizer = keras.optimizers.SGD(0.2)

def step(x):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((model(x, training=True) - x) ** 2) / 2
    gradients = tape.gradient(loss, model.trainable_variables)
    optimizer.apply_gradients(zip(gradients, model.trainable_variables))
    return loss

[batch] = strategy.experimental_distribute_dataset(tf.data.Dataset.from_tensors(x))
train = tf.function(lambda: strategy.reduce("SUM", strategy.run(step, (batch,)), None))
losses = [float(train()) for _ in range(30)]
assert losses[-1] < losses[0] / 3, losses
for variable in [*model.ranges.values(), *model.model_variables]:
    first, second = strategy.experimental_local_results(variable)
    assert np.array_equal(first, second), variable.name
[y] = qat_mlir.compile(model.freeze())(x)
assert np.mean(np.abs(y - model(x).numpy()) < 1e-4) > 0.98
"""


def test_mirrored_replicas_stay_equal():
    """Devices can be split only before TensorFlow starts, hence the process."""
    command = [sys.executable, "-c", MIRRORED]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def convolve(x, w, layout):
    """Grouped, depthwise and transposed convolutions, and pools; no two axes are alike."""

    def order(height, width, batch=1, channels=1):
        return [{"N": batch, "H": height, "W": width, "C": channels}[axis] for axis in layout]

    padding = order([1, 0], [0, 2], [0, 0], [0, 0])
    x = tf.nn.conv2d(x, w(2, 3, 2, 6), order(1, 2), padding, layout)
    x = tf.nn.relu(tf.nn.bias_add(x, w(1, 6)[0], layout))
    x = tf.nn.depthwise_conv2d(x, w(2, 2, 6, 1), [1] * 4, "SAME", layout)
    x = tf.nn.max_pool2d(x, order(2, 1), order(2, 1), "VALID", layout)
    shape = order(6, 4, tf.shape(x)[0], 2)
    x = tf.nn.conv2d_transpose(x, w(2, 2, 2, 6), shape, order(2, 1), "SAME", layout)
    return tf.nn.avg_pool2d(x, order(1, 2), order(1, 2), "VALID", layout)


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_groups_and_layouts_that_the_cpu_cannot_train(layout):
    x = draw(256, 6, 8, 4).transpose(["NHWC".index(axis) for axis in layout])
    graph = build(lambda x, w: convolve(x, w, layout), [None, *x.shape[1:]])
    # XLA runs what TensorFlow's own kernels do not, but it refuses placeholders.
    body = tf.compat.v1.GraphDef(node=graph.node[1:], versions=graph.versions)
    run = tf.function(lambda x: tf.import_graph_def(body, {"x:0": x}, ["y:0"])[0], jit_compile=True)
    exact, losses = run(x).numpy(), []
    options = {**QUICK, "progress": lambda *state: losses.append(state[2])}
    tuned = qat_mlir.finetune(graph, x, None, None, 3, 8, 4, **options)
    start = qat_mlir.quantize(graph, x, None, 3, 8, correction="none")
    [before], [after] = qat_mlir.compile(start)(x), qat_mlir.compile(tuned)(x)
    assert losses[0] == pytest.approx(np.mean((before - exact) ** 2) / exact.var(), rel=0.25)
    assert decibels(exact, after) > decibels(exact, before) + 1


@pytest.mark.parametrize("sigmoid, shape", [(True, [-1, 1]), (False, [-1, 1]), (True, [-1])])
def test_binary_labels_add_their_cross_entropy(sigmoid, shape):
    def score(x, w):
        logits = tf.matmul(x, w(16, 1))
        return tf.reshape(tf.sigmoid(logits) if sigmoid else logits, shape)

    graph, x = build(score, [None, 16]), 4 * (draw(32, 16) - 1)
    scores = run_tensorflow(graph, x).reshape(-1)
    labels, losses = scores > np.median(scores), []
    options = {**QUICK, "progress": lambda *state: losses.append(state[2])}
    for given in (None, labels):
        qat_mlir.finetune(graph, x, given, None, 8, 8, **options)
    entropy = keras.losses.binary_crossentropy(labels, scores, from_logits=not sigmoid)
    assert losses[1] - losses[0] == pytest.approx(float(entropy), abs=0.01)
    with pytest.raises(ValueError, match="labels from 0 to 1, got 2"):
        qat_mlir.finetune(graph, x, 2 * labels, **QUICK)


def test_a_saved_model_with_silu_keeps_its_keys(tmp_path):
    keras.utils.set_random_seed(0)
    a, b = keras.Input((5,), name="a"), keras.Input((3,), name="b")
    hidden = keras.layers.Dense(8, "silu")(keras.layers.Concatenate()([a, b]))
    model = keras.Model([a, b], [keras.layers.Dense(size)(hidden) for size in (2, 3)])
    model.export(str(tmp_path), verbose=False)
    x = {"b": draw(64, 3), "a": draw(64, 5)}
    tuned = qat_mlir.finetune(tmp_path, x, None, None, 8, 8, **QUICK)
    for inputs in (None, ["b", "a"]):
        [y] = qat_mlir.compile(tuned, inputs, ["output_1"])(**x)
        assert decibels(model([x["a"], x["b"]])[1].numpy(), y) > 25
