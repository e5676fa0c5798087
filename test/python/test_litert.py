"""LiteRT computes from an exported file what TensorFlow computes from the quantized graph."""

import keras
import numpy as np
import pytest
import qat_mlir
import tensorflow as tf
from command_line import EXAMPLES, qat, refusal
from keras import layers as L
from keras import ops
from litert import list_inner_types, list_ops, list_undelegated, run_litert

IMAGE, ROWS = (7, 6, 4), (6, 8)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def decibels(expected, got):
    assert expected.shape == got.shape
    noise = np.mean((expected.astype(np.float64) - got) ** 2)
    return 10 * np.log10(np.var(expected, dtype=np.float64) / max(noise, 1e-30))


def build(body, x):
    """A model in which no bias is zero, and no norm is the identity."""
    keras.utils.set_random_seed(0)
    source = keras.Input(x.shape[1:], dtype=x.dtype.name, name="x")
    model = keras.Model(source, body(source))
    for seed, weight in enumerate(model.weights):
        noise = 0.3 * normal(*weight.shape, seed=seed)
        if weight.name in ("bias", "beta", "moving_mean", "alpha"):
            weight.assign(noise)
        elif weight.name == "gamma":
            weight.assign(np.where(noise > -0.3, 1 + noise, -1))
    return model


def quantize(model, x, **options):
    options = {"activations": "static", "correction": "none", "min_snr": -np.inf} | options
    return qat_mlir.quantize(model, x, **options)


def simulate(model, x):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(model.graph_def, name="")
        return session.run(model.outputs[0], {model.inputs[0]: x})


def check(model, x, folder, least, **options):
    """Exports `model`, and holds both kinds of LiteRT's kernels to `least` decibels."""
    path = folder / "model.tflite"
    qat_mlir.export(model, path, **options)
    expected = simulate(model, x)
    for delegates in (True, False):
        [got] = run_litert(path, x, delegates).values()
        assert decibels(expected, got) >= least
    return path


def conv(x, channels=4, side=3, **options):
    return L.Conv2D(channels, side, **{"padding": "same"} | options)(x)


def dense(x, units=8, **options):
    return L.Dense(units, **options)(x)


def excite(x, activation):
    return conv(L.GlobalAveragePooling2D(keepdims=True)(x), 4, 1, activation=activation)


def shared(x):
    layer = L.Conv2D(4, 3, padding="same", activation="relu")
    return layer(layer(x))


def transposed(side, stride, padding, **options):
    return lambda x: L.Conv2DTranspose(3, side, stride, padding, activation="relu", **options)(x)


def activated(name):
    return lambda x: conv(conv(x * 2, activation=name))


def attention(**options):
    def body(x):
        x = dense(x)
        return L.MultiHeadAttention(2, 4)(x, x, **options)

    return body


# XNNPACK takes every op of these.
DELEGATED = {
    "strides": (IMAGE, lambda x: conv(conv(x, strides=2, activation="relu6"), padding="valid")),
    "padding": (IMAGE, lambda x: conv(L.ZeroPadding2D((2, 1))(x), strides=2, padding="valid")),
    "dilation": (IMAGE, lambda x: conv(x, dilation_rate=(2, 3), activation="relu")),
    "groups": (IMAGE, lambda x: conv(x, 6, groups=2)),
    "depthwise": (IMAGE, lambda x: L.SeparableConv2D(4, 3, 2, depth_multiplier=2)(x)),
    "dilated depthwise": (IMAGE, L.DepthwiseConv2D(3, padding="same", dilation_rate=2).__call__),
    "one axis": (ROWS, lambda x: L.MaxPooling1D()(L.Conv1D(4, 3, 1, "causal", dilation_rate=2)(x))),
    "transposed": (IMAGE, transposed(3, 2, "same")),
    "transposed, valid": (IMAGE, transposed((2, 4), (3, 2), "valid")),
    "transposed, dilated": (IMAGE, transposed(3, 1, "same", dilation_rate=2)),
    "transposed, one axis": (ROWS, lambda x: L.Conv1DTranspose(3, 4, 2, "same")(x)),
    "shared": (IMAGE, shared),
    "dense": (IMAGE, lambda x: dense(L.Flatten()(dense(x, activation="relu")))),
    "norms": (IMAGE, lambda x: L.BatchNormalization()(L.ReLU()(L.BatchNormalization()(conv(x))))),
    "norm after a pool": (IMAGE, lambda x: L.BatchNormalization()(L.MaxPooling2D()(conv(x)))),
    "residual": (IMAGE, lambda x: conv(L.ReLU()(conv(x) + x)) - x),
    "average": (IMAGE, lambda x: L.Average()([conv(x), conv(x), x])),
    "gate": (IMAGE, lambda x: conv(x) * conv(x, activation="sigmoid") + x),
    "squeeze and excite": (IMAGE, lambda x: (y := conv(x)) * excite(y, "hard_sigmoid") + x),
    "joins": (IMAGE, lambda x: L.Concatenate()([conv(x, activation="relu"), x, x * 3])),
    "nearest": (IMAGE, lambda x: conv(L.UpSampling2D((2, 5))(x))),
    "resizing to nearest": (IMAGE, lambda x: conv(L.Resizing(14, 18, "nearest")(x))),
    "bilinear": (IMAGE, lambda x: conv(L.UpSampling2D(2, interpolation="bilinear")(conv(x)))),
    "resizing": (IMAGE, lambda x: conv(L.Resizing(5, 11)(x))),
    "pools": (IMAGE, lambda x: L.AveragePooling2D(3, 1)(L.MaxPooling2D(3, 2, "same")(conv(x)))),
    "rescaling": (IMAGE, lambda x: conv(L.Rescaling(0.4, -1)(x))),
    "normalization": (
        IMAGE,
        lambda x: conv(L.Normalization(mean=[0, 0.5, 1, 0], variance=[1, 2, 1, 1.5])(x)),
    ),
    "positions": (ROWS, lambda x: dense(x) + normal(*ROWS)),
    "prelu": (IMAGE, lambda x: conv(L.PReLU(shared_axes=[1, 2])(conv(x)))),
    **{name: (IMAGE, activated(name)) for name in ("hard_swish", "silu", "tanh", "leaky_relu")},
}
OTHERS = {
    "volumes": ((3, 4, 4, 2), lambda x: L.Conv3DTranspose(2, 2, 2)(L.Conv3D(3, 2)(x))),
    "channels first": (IMAGE, lambda x: conv(x, data_format="channels_first", activation="relu")),
    "padded average": (IMAGE, lambda x: conv(L.AveragePooling2D(3, 2, "same")(conv(x)))),
    "extremes": (IMAGE, lambda x: L.GlobalMaxPooling2D()(L.Maximum()([conv(x), conv(x)]))),
    "movement": (IMAGE, lambda x: L.Permute((2, 3, 1))(L.Cropping2D(1)(conv(x)))[:, ::-2, 1:]),
    "repeats": (ROWS, lambda x: dense(L.RepeatVector(3)(ops.sum(dense(x), 1)))),
    "dot": (ROWS, lambda x: L.Dot(2)([dense(x), dense(x)])),
    "two gates": (ROWS, lambda x: dense(x) * dense(x) + dense(x) * ops.tanh(dense(x) + x)),
    "layer norm": (ROWS, lambda x: dense(L.LayerNormalization(epsilon=1e-9)(dense(x)))),
    "group norm": (IMAGE, lambda x: conv(L.GroupNormalization(2)(conv(x)))),
    "root mean square": (ROWS, lambda x: dense(L.RMSNormalization()(dense(x)))),
    "unit norm": (ROWS, lambda x: L.UnitNormalization()(dense(x))),
    "quotient": (
        ROWS,
        lambda x: dense((y := dense(x, activation="sigmoid")) / ops.sum(y, -1, True)),
    ),
    "attention": (ROWS, attention()),
    "causal attention": (ROWS, attention(use_causal_mask=True)),
    "softmax": (ROWS, lambda x: dense(x * 2, activation="softmax")),
    "log softmax": (ROWS, lambda x: dense(x, activation="log_softmax")),
    "choice": (ROWS, lambda x: dense(ops.where(dense(x) > 0, dense(x), x))),
    "recurrence": (
        ROWS,
        lambda x: L.LSTM(4, unroll=True)(L.GRU(8, return_sequences=True, unroll=True)(x)),
    ),
    **{name: (IMAGE, activated(name)) for name in ("gelu", "elu", "mish", "selu")},
    "exponential": (ROWS, lambda x: dense(x / 2, activation="exponential")),
}


@pytest.mark.filterwarnings("ignore::qat_mlir.QuantizationWarning")
@pytest.mark.parametrize("name", DELEGATED | OTHERS)
def test_layers(name, tmp_path):
    shape, body = (DELEGATED | OTHERS)[name]
    x = normal(32, *shape)
    path = check(quantize(build(body, x), x), x, tmp_path, 27)
    assert "float32" not in list_inner_types(path)
    if name in DELEGATED:
        assert list_undelegated(path) == []


@pytest.mark.parametrize("name", ["strides", "dilation", "depthwise", "dense", "residual"])
def test_layers_alone_give_nearly_the_same_levels(name, tmp_path):
    shape, body = DELEGATED[name]
    x = normal(32, *shape)
    path = check(quantize(build(body, x), x), x, tmp_path, 45, integer_io=True)
    assert not {"QUANTIZE", "DEQUANTIZE", "MUL", "MAXIMUM", "MINIMUM"} & set(list_ops(path))


@pytest.mark.parametrize("name", ["transposed", "transposed, valid"])
def test_a_fixed_batch_takes_the_operator_for_transposing(name, tmp_path):
    x = normal(32, *IMAGE)
    model = quantize(build(DELEGATED[name][1], x), x)
    path = check(model, x, tmp_path, 45, inputs={"x": x.shape})
    assert "TRANSPOSE_CONV" in list_ops(path) and list_undelegated(path) == []


def test_quantizers_placed_for_litert_leave_nothing_to_derive(tmp_path):
    x = normal(32, *ROWS)
    model = build(lambda x: ops.sum(dense(x) * dense(x) + dense(x) * dense(x), 1), x)
    check(quantize(model, x, runtime="litert"), x, tmp_path, 40, integer_io=True)
    with pytest.raises(qat_mlir.ToolError, match="in int8, as it has no quantizer"):
        qat_mlir.export(quantize(model, x), tmp_path / "plain.tflite", integer_io=True)


@pytest.mark.parametrize("factor", [0, 1e-7, 1e-4])
def test_a_faint_channel_keeps_its_bias(factor, tmp_path):
    x = normal(32, *IMAGE)
    model = build(conv, x)
    kernel = model.layers[-1].get_weights()[0] * np.float32([1, 1, factor, 1])
    model.layers[-1].set_weights([kernel, np.float32([0.1, -0.2, 6, 0.3])])
    check(quantize(model, x), x, tmp_path, 50)


@pytest.mark.parametrize("dtype, activations", [("int32", "static"), ("float32", "dynamic")])
def test_embeddings(dtype, activations, tmp_path):
    x = np.random.default_rng(0).integers(0, 50, (32, 6)).astype(dtype)
    model = build(
        lambda x: dense(L.GlobalAveragePooling1D()(L.Embedding(50, 8, mask_zero=True)(x))), x
    )
    path = check(quantize(model, x, activations=activations), x, tmp_path, 30)
    assert ("float32" in list_inner_types(path)) == (activations == "dynamic")


def test_pixels_as_bytes(tmp_path):
    x = np.random.default_rng(0).integers(0, 256, (32, *IMAGE)).astype(np.uint8)
    path = check(quantize(build(lambda x: conv(L.Rescaling(1 / 255)(x)), x), x), x, tmp_path, 40)
    assert "float32" not in list_inner_types(path)


def test_classes(tmp_path):
    x, path = normal(32, *IMAGE), tmp_path / "model.tflite"
    model = quantize(build(lambda x: ops.argmax(conv(x), -1), x), x)
    qat_mlir.export(model, path)
    [got] = run_litert(path, x).values()
    assert np.mean(got == simulate(model, x)) > 0.99 and "float32" not in list_inner_types(path)


def test_features_of_different_scales_are_normalized_in_float(tmp_path):
    spread = np.float32([1e4, 1, 1, 1e-2, 1, 1, 1, 1])
    x = normal(64, 8) * spread
    model = quantize(build(lambda x: dense(L.Normalization(mean=0, variance=1)(x / spread)), x), x)
    check(model, x, tmp_path, 40)
    with pytest.raises(qat_mlir.ToolError, match="input 'x' in int8"):
        qat_mlir.export(model, tmp_path / "other.tflite", integer_io=True)


@pytest.mark.parametrize("bits", [8, 12])
def test_run_time_scales(bits, tmp_path):
    def body(x):
        x = L.LayerNormalization()(L.Reshape((-1, 8))(conv(x, 8, activation="gelu")))
        return dense(attention(use_causal_mask=True)(x) + x, activation="softmax")

    x = normal(32, *IMAGE) * np.float32([30, 1, 1, 1])
    model = quantize(build(body, x), x, activations="dynamic", activation_bits=bits)
    path = check(model, x, tmp_path, 28 if bits == 8 else 50)
    assert {"FULLY_CONNECTED", "GELU"} <= set(list_ops(path))
    assert "int8" in list_inner_types(path) and "ABS" not in list_ops(path)


def test_open_sizes(tmp_path):
    source = keras.Input((None, None, 4))
    y = L.MaxPooling2D(3, 2, "same")(conv(source, strides=2, activation="relu"))
    y = L.AveragePooling2D(2)(dense(L.BatchNormalization()(y)))
    model = quantize(keras.Model(source, y), normal(32, 12, 12, 4))
    check(model, normal(3, 15, 22, 4), tmp_path, 35)


def test_ports_keep_their_names(tmp_path):
    inputs = {
        name: keras.Input((8,), name=name.replace(" ", "_")) for name in ("right eye", "left")
    }
    both = dense(L.Concatenate()([dense(x) for x in inputs.values()]))
    model = keras.Model(inputs, {"z": both, "again": both, "a": dense(inputs["left"], 3)})
    x = {name: normal(32, 8, seed=len(name)) for name in inputs}
    quantize(model, x).save(tmp_path / "int8.pb")
    done = qat("export", tmp_path / "int8.pb", "-o", tmp_path / "model.tflite", "--integer-io")
    assert (done.returncode, done.stderr) == (0, "")
    results = run_litert(tmp_path / "model.tflite", x)
    assert results.keys() == {"z", "again", "a"}
    for name, expected in model(x).items():
        assert decibels(expected.numpy(), results[name]) > 30


@pytest.mark.parametrize("bits", [8, 4])
def test_the_example(bits, tmp_path):
    images = np.load(EXAMPLES / "test-pixels.npy") / np.float32(255)
    model = EXAMPLES / "fashion-mobile-w4a4.pb"
    if bits == 8:
        model = quantize(EXAMPLES / "fashion-mobile.pb", np.load(EXAMPLES / "calibration.npy"))
    qat_mlir.export(model, tmp_path / "model.tflite")
    [logits] = run_litert(tmp_path / "model.tflite", images).values()
    agreement = np.mean(logits.argmax(1) == qat_mlir.compile(model)(images)[0].argmax(1))
    assert agreement >= (0.99 if bits == 8 else 0.97)


@pytest.mark.parametrize(
    "body, options, message",
    [
        (dense, None, "the model has no quantizers"),
        (dense, {"activation_bits": 16}, "LiteRT cannot express activations of 16 bits"),
        (dense, {"weight_bits": 12}, "weights beyond 127 steps from zero"),
        (
            lambda x: dense(dense(dense(x, 32))),
            {"weight_bits": 4, "block_size": 8},
            "a scale for each block of weights",
        ),
        (
            lambda x: dense(dense(x, name="kept")),
            {"layers": {"*kept*": "float"}},
            "kept.*this layer in integers: its",
        ),
        (lambda x: ops.prod(dense(x), 1), {}, "no range that is narrow enough"),
        (lambda x: dense(ops.prod(dense(x), 1)), {}, "'prod' in int8"),
        (lambda x: dense(ops.erf(dense(x))), {"activations": "dynamic"}, "'erf' in float32"),
    ],
)
def test_refusals(body, options, message, tmp_path):
    x = normal(32, *ROWS)
    model = build(body, x) if options is None else quantize(build(body, x), x, **options)
    with pytest.raises(qat_mlir.ToolError, match=message) as caught:
        qat_mlir.export(model, tmp_path / "model.tflite")
    assert "\n" not in caught.value.message and not (tmp_path / "model.tflite").exists()


def test_quantizers_per_channel_are_refused(tmp_path):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [1, 2])
        tf.quantization.fake_quant_with_min_max_vars_per_channel(x, [-1, -2], [1, 2], name="q")
    tf.io.write_graph(graph, str(tmp_path), "model.pb", as_text=False)
    line = refusal("export", tmp_path / "model.pb", "-o", tmp_path / "model.tflite")
    assert "node 'q'" in line and "per channel" in line
