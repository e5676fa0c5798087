"""`qat_mlir.keras`, and Keras models and streams of samples in the other functions."""

import html
import subprocess
import sys
import tracemalloc

import keras
import numpy as np
import onnxruntime
import pytest
import qat_mlir
import tensorflow as tf
from command_line import EXAMPLES
from keras import layers as L
from litert import list_inner_types, run_litert
from qat_mlir.keras import quantize_model
from test_litert import decibels, normal

IMAGES = np.load(EXAMPLES / "test-pixels.npy").reshape(-1, 28, 28, 1) / np.float32(255)
LABELS = np.load(EXAMPLES / "test-labels.npy")
LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


@pytest.fixture(autouse=True)
def seed():
    keras.utils.set_random_seed(0)


def make_nested():
    block = keras.Sequential([L.Conv2D(8, 3, 2), L.BatchNormalization(momentum=0.8), L.ReLU()])
    x = keras.Input((28, 28, 1), name="images")
    y = L.Dropout(0.1)(L.Flatten()(L.Conv2D(8, 3, 2, activation="silu")(block(x))))
    return keras.Model(x, L.Dense(10, name="logits")(y))


class Gated(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.stem = L.Conv2D(8, 3, 3, activation="relu")
        self.value, self.gate = L.Conv2D(8, 1), L.Conv2D(8, 1, activation="sigmoid")
        self.head = keras.Sequential([L.Flatten(), L.Dense(10)])

    def call(self, x):
        x = self.stem(x)
        return self.head(self.value(x) * self.gate(x) + x)


def make_small(**options):
    return keras.Sequential([keras.Input((4,)), L.Dense(6, "relu", **options), L.Dense(2)])


def run_python(program, *words, **options):
    command = [sys.executable, "-c", program, *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr


LOAD = """
import sys, keras, numpy as np, qat_mlir.keras
x, y = np.load(sys.argv[1] + "/x.npy"), np.load(sys.argv[1] + "/y.npy")
for name in ("nested", "gated"):
    model = keras.saving.load_model(f"{sys.argv[1]}/{name}.keras")
    assert np.array_equal(model.predict(x, verbose=0), np.load(f"{sys.argv[1]}/{name}.npy"))
    assert model.optimizer.iterations > 0
    losses = model.fit(x, y, epochs=2, verbose=0).history["loss"]
    assert losses[1] < losses[0] < 1
"""


def test_from_fit_to_deployment(tmp_path):
    for name, model in (("nested", make_nested()), ("gated", Gated())):
        model.compile(keras.optimizers.Adam(1e-2), LOSS)
        model.fit(IMAGES[:800], LABELS[:800], epochs=2, verbose=0)
        before = model.get_weights()
        quantized = quantize_model(model)
        quantized.compile("adam", LOSS, metrics=["accuracy"])
        stop = keras.callbacks.EarlyStopping(min_delta=10, patience=1, restore_best_weights=True)
        history = quantized.fit(
            IMAGES, LABELS, epochs=9, validation_split=0.2, callbacks=[stop], verbose=0
        ).history
        assert len(history["loss"]) == 2 and history["val_accuracy"][0] > 0.7
        assert all(map(np.array_equal, before, model.get_weights()))
        assert not any(map(np.array_equal, before, quantized.get_weights()[:2]))

        logits = quantized.predict(IMAGES, verbose=0)
        file = tmp_path / f"{name}.keras"
        quantized.save(file)
        np.save(tmp_path / f"{name}.npy", logits)
        assert np.mean(qat_mlir.compile(file)(IMAGES)[0].argmax(1) == logits.argmax(1)) >= 0.998
        qat_mlir.export(quantized, tmp_path / "model.tflite")
        [got] = run_litert(tmp_path / "model.tflite", IMAGES).values()
        assert np.mean(got.argmax(1) == logits.argmax(1)) >= 0.99
        assert "float32" not in list_inner_types(tmp_path / "model.tflite")
    np.save(tmp_path / "x.npy", IMAGES)
    np.save(tmp_path / "y.npy", LABELS)
    run_python(LOAD, tmp_path)


def test_layers_keep_their_names():
    model = make_nested()
    model.layers[2].trainable = False
    quantized = quantize_model(model, 4, 4, layers={"*logits*": "w6"})
    lines = []
    quantized.summary(print_fn=lambda text, **_: lines.append(text), expand_nested=True)
    assert "logits (QuantizedDense)" in lines[0] and "(None, 10)" in lines[0]
    assert np.array_equal(quantized.get_layer("logits").kernel, model.get_layer("logits").kernel)
    assert [w.shape for w in quantized.trainable_weights] == [
        w.shape for w in model.trainable_weights
    ]
    quantized.calibrate(IMAGES[:64])
    nodes = quantized.freeze().graph_def.node
    assert {node.attr["num_bits"].i for node in nodes if "num_bits" in node.attr} == {4, 6, 8}


def test_without_samples_each_batch_brings_its_ranges():
    model, x = make_small(), 50 * normal(32, 4)
    quantized = quantize_model(model)
    before = quantized.get_weights()
    for batch in (x, x / 1000):
        assert decibels(model(batch).numpy(), quantized.predict(batch, verbose=0)) > 30
    assert all(map(np.array_equal, before, quantized.get_weights()))
    with pytest.raises(qat_mlir.QatError, match="call `fit` or `calibrate`"):
        qat_mlir.compile(quantized)


def test_losses_and_constraints(tmp_path):
    options = {"kernel_regularizer": "l2", "activity_regularizer": keras.regularizers.L2(0.5)}
    model, x = make_small(kernel_constraint="non_neg", **options), normal(32, 4)
    quantize_model(model).save(tmp_path / "model.keras")
    quantized = keras.saving.load_model(tmp_path / "model.keras")
    model(x), quantized(x)
    np.testing.assert_allclose(quantized.losses, model.losses, rtol=0.02)
    quantized.compile("sgd", "mse")
    quantized.fit(x, x[:, :2], verbose=0)
    assert quantized.get_weights()[0].min() >= 0 > model.get_weights()[0].min()


def test_named_inputs_and_outputs():
    b, a = keras.Input((3,), name="b"), keras.Input((1,), name="a")
    both = L.Concatenate()([b, a])
    model = keras.Model([b, a], [L.Dense(2, name="z")(both), L.Dense(1, name="y")(both)])
    quantized = quantize_model(model)
    quantized.compile("sgd", {"y": "mae", "z": "mse"})
    x = {"a": normal(32), "b": normal(32, 3)}
    history = quantized.fit(x, {"z": normal(32, 2), "y": normal(32, 1)}, verbose=0).history
    assert history.keys() == {"loss", "y_loss", "z_loss"}
    compiled = qat_mlir.compile(quantized)
    for got in (compiled(x["b"], x["a"][:, None]), compiled(a=x["a"][:, None], b=x["b"])):
        for expected, actual in zip(quantized.predict(x, verbose=0), got, strict=True):
            np.testing.assert_allclose(actual, expected, atol=0.05)


def test_masks_reach_the_loss():
    ids = keras.Input((5,), dtype="int32")
    model = keras.Model(ids, L.Dense(1)(L.Embedding(9, 8, mask_zero=True)(ids)))
    x = np.int32([[3, 5, 0, 0, 0]] * 4)
    y = np.where(x == 0, 100, 0.1)[..., None]
    with pytest.warns(qat_mlir.QuantizationWarning):
        quantized = quantize_model(model)
    for network in (model, quantized):
        network.compile(loss="mae")
    assert quantized.evaluate(x, y, verbose=0) == pytest.approx(
        model.evaluate(x, y, verbose=0), 0.1
    )


def test_a_model_that_is_not_built():
    base = make_small()
    for model in (keras.Sequential([L.Identity(), base]), Gated()):
        quantized = quantize_model(model)
        x = IMAGES[:32] if isinstance(model, Gated) else normal(32, 4)
        quantized.compile(keras.optimizers.SGD(0.0), "mse")
        quantized.fit(x, np.zeros((32, 1)), verbose=0)
        assert not model.built and quantized.trainable_weights
        if not isinstance(model, Gated):
            assert decibels(base(x).numpy(), qat_mlir.compile(quantized)(x)[0]) > 30


MIRRORED = """
import keras, numpy as np, tensorflow as tf, qat_mlir.keras
[cpu] = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
keras.utils.set_random_seed(0)
x = np.random.default_rng(0).normal(size=(256, 4)).astype("f4")
L = keras.layers
def make(*first):
    hidden = [L.Dense(8), L.BatchNormalization(), L.Dropout(0.1)]
    return keras.Sequential([*first, *hidden, L.Dense(2)])
outside = make(keras.Input((4,)))
with strategy.scope():
    for model in (make(keras.Input((4,))), outside, make()):
        quantized = qat_mlir.keras.quantize_model(model)
        quantized.compile(keras.optimizers.Adam(0.03), "mse")
        run = quantized.fit(x, x[:, :2], epochs=3, validation_split=0.25, verbose=0)
        losses = run.history["loss"]
        assert losses[-1] < losses[0] / 2
        for weight in quantized.weights:
            assert np.array_equal(*strategy.experimental_local_results(weight.value)), weight
        expected = quantized.predict(x, verbose=0)
        np.testing.assert_allclose(qat_mlir.compile(quantized)(x)[0], expected, atol=0.1)
"""


def test_under_a_strategy():
    run_python(MIRRORED)


def test_a_custom_gradient_is_not_lost_in_silence(tmp_path):
    @tf.custom_gradient
    def reverse(x):
        return tf.identity(x), tf.negative

    model = keras.Sequential([keras.Input((4,)), L.Dense(4), L.Lambda(reverse), L.Dense(2)])
    quantize_model(model).save(tmp_path / "model.keras")
    loaded, x = keras.saving.load_model(tmp_path / "model.keras"), normal(32, 4)
    assert decibels(model(x).numpy(), loaded.predict(x, verbose=0)) > 30
    loaded.compile("sgd", "mse")
    with pytest.raises(ValueError, match="a file cannot hold the custom gradient"):
        loaded.fit(x, x[:, :2], verbose=0)


def test_a_file_with_side_effects_needs_trust(tmp_path):
    def talk(x):
        tf.print("seen")
        return x

    model = keras.Sequential([keras.Input((4,)), L.Dense(4), L.Lambda(talk, output_shape=(4,))])
    quantize_model(model).save(tmp_path / "model.keras")
    with pytest.raises((TypeError, ValueError), match="the op PrintV2"):
        keras.saving.load_model(tmp_path / "model.keras")
    assert keras.saving.load_model(tmp_path / "model.keras", safe_mode=False).built


def test_a_newer_file_is_refused():
    config = quantize_model(make_small()).get_config() | {"version": 2}
    with pytest.raises(qat_mlir.QatError, match="newer qat_mlir"):
        qat_mlir.keras.QuantizedKerasModel.from_config(config)


@pytest.mark.parametrize("form", ["live", "model.keras", "model.h5"])
def test_every_function_takes_a_float_model(form, tmp_path):
    model, x = make_small(), normal(64, 4)
    source, expected = model if form == "live" else tmp_path / form, model(x).numpy()
    if form != "live":
        model.save(source)
    np.testing.assert_allclose(qat_mlir.compile(source)(x)[0], expected, atol=1e-5)
    assert decibels(expected, qat_mlir.compile(qat_mlir.quantize(source, x))(x)[0]) > 30
    tuned = qat_mlir.finetune(source, x, weight_bits=8, activation_bits=8, progress=False)
    assert decibels(expected, qat_mlir.compile(tuned)(x)[0]) > 25
    qat_mlir.export(source, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    [got] = session.run(None, {session.get_inputs()[0].name: x})
    np.testing.assert_allclose(got, expected, atol=1e-5)


def test_a_subclassed_model_follows_its_samples():
    class Words(keras.Model):
        def __init__(self):
            super().__init__()
            self.table, self.head = L.Embedding(20, 8), L.Dense(3)

        def call(self, ids):
            return self.head(self.table(ids))

    model, ids = Words(), np.random.default_rng(0).integers(0, 20, (64, 7), np.int32)
    with pytest.raises(ValueError, match="is not built"):
        qat_mlir.quantize(model, ids)
    model(ids[:2, :3])
    compiled = qat_mlir.compile(qat_mlir.quantize(model, lambda: ([row[None]] for row in ids)))
    assert compiled.inputs[0].dtype == np.int32
    assert decibels(model(ids).numpy(), compiled(ids)[0]) > 30


def test_every_form_of_samples_gives_the_same_model(tmp_path):
    b, a = keras.Input((3,), name="b"), keras.Input((2,), name="a")
    model = keras.Model([b, a], L.Dense(2)(L.Concatenate()([b, a])))
    x = {"b": normal(40, 3), "a": 5 * normal(40, 2, seed=1)}
    pairs = list(zip(*x.values(), strict=True))
    dataset = tf.data.Dataset.from_tensor_slices

    class Batches(keras.utils.PyDataset):
        def __len__(self):
            return 4

        def __getitem__(self, index):
            return tuple(array[10 * index : 10 * index + 10] for array in x.values()), np.zeros(10)

    expected = qat_mlir.quantize(model, x).serialized
    for samples in (
        list(x.values()),
        dataset(x),
        dataset((x, np.zeros(40))).batch(7),
        dataset(tuple(x.values())).batch(7),
        lambda: ([b[None], a[None]] for b, a in pairs),
        ({"a": a[None], "b": b[None]} for b, a in pairs),
        pairs,
        Batches(),
    ):
        assert qat_mlir.quantize(model, samples).serialized == expected
    for samples, message in (
        (dataset(x).repeat(), "never ends"),
        (iter(()), "no samples"),
        (lambda: ([b] for b, _ in pairs), "but a sample has 1"),
        (lambda: ([b[: 3 - i], a] for i, (b, a) in enumerate(pairs)), "must have one shape"),
    ):
        with pytest.raises(ValueError, match=message):
            qat_mlir.quantize(model, samples)


def test_samples_stream():
    model = keras.Sequential([keras.Input((4096,)), L.Dense(2)])
    batch = normal(32, 4096)
    tracemalloc.start()
    qat_mlir.quantize(model, (batch for _ in range(64)), correction="none")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16 * batch.nbytes


def test_finetuning_on_a_generator():
    def generate():
        yield from zip(IMAGES[:128], LABELS[:128], strict=True)

    model, options = make_nested(), {"weight_bits": 8, "activation_bits": 8, "progress": False}
    options |= {"min_snr": -np.inf, "correction": "none", "activations": "static"}
    streamed = qat_mlir.finetune(model, generate, **options)
    assert (
        streamed.serialized
        == qat_mlir.finetune(model, IMAGES[:128], LABELS[:128], **options).serialized
    )


@pytest.mark.parametrize("trained", [False, True])
def test_report(trained):
    model = make_nested()
    if trained:
        quantized = quantize_model(model)
        quantized.calibrate(IMAGES[:64])
    else:
        quantized = qat_mlir.quantize(model, IMAGES[:64])
    report = qat_mlir.report(model, quantized, IMAGES[:64], LABELS[:64])
    assert (
        sum(entry["channels"] == 10 for entry in report.figures["layers"]) == 1
        and "logits" in report.html
    )
    frame = report._repr_html_()
    assert html.unescape(frame.split('srcdoc="')[1].split('"')[0]) == report.html
