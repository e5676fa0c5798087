"""What `keras.ops` emits compiles, and what qat writes of a Keras model, TensorFlow runs."""

import json
import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from command_line import qat, refusal, save
from graph_runner import Model
from keras import layers, ops

UNARY = """abs all amax any arccos arccosh arcsin arcsinh arctanh argmax argmin argsort average cbrt
ceil celu cosh count_nonzero cumprod cumsum deg2rad diff elu erf erfc erfinv exp2 expm1 flip gelu
glu hard_shrink hard_sigmoid hard_silu hard_tanh isfinite isnan isneginf layer_normalization
leaky_relu log10 log1p log_sigmoid log_softmax logsumexp mean median nan_to_num nanargmax nanmax
nanmean normalize prod ptp ravel relu6 rms_normalization round selu sign signbit silu sinc sinh
soft_shrink softplus sort sparse_plus sparse_sigmoid sparsemax squareplus std tan tanh_shrink trace
trapezoid tril triu trunc var"""
BINARY = """append arctan2 binary_crossentropy categorical_crossentropy cdist copysign divide_no_nan
dot floor_divide fmax fmod heaviside hypot inner isclose logaddexp logical_xor matmul maximum
mod outer power tensordot vdot"""
BITWISE = "bitwise_and bitwise_or bitwise_xor left_shift right_shift power"


def functions(m, open_axes):
    x, y = (m.floats(4, 4, 4, open_axes=open_axes) for _ in range(2))
    i = m.feed(m.random.integers(0, 4, (4, 4, 4), np.int32), open_axes)
    yield [getattr(ops, name)(i, i[:, :1]) for name in BITWISE.split()], ops.bitwise_not(i)
    yield ops.argmax(x * 0, -1), ops.argmin(x, 1, keepdims=True), ops.take_along_axis(x, i, 1)
    yield ops.take(x, i[0], 1), ops.repeat(x, 2, 1), ops.swapaxes(x, 1, 2), ops.moveaxis(x, 1, 2)
    yield ops.digitize(x, [0.0, 1.0]), ops.searchsorted([0.0, 1.0], x[0, 0], "right")
    yield ops.in_top_k(i[:, 0, 0], x[:, 0], 2), ops.top_k(x, 2), ops.multi_hot(i[:, 0], 4)
    yield ops.diagonal(x, 1, 1, 2), ops.diag(x[0]), ops.diag(x[0, 0], 1), ops.matrix_power(x, 2)
    yield ops.slice_update(x, [0, 1, 1], y[:, :2, :2]), ops.scatter([[0], [2]], x[0, :2], (3, 4))
    for reduction in [None, "add", "max", "min"]:
        yield ops.scatter_update(x[0], i[0, :1, :2], [1.0], reduction=reduction)
    yield ops.segment_sum(x[0], i[0, 0], 4), ops.segment_max(x[0], i[0, 0], 4)
    yield ops.sparse_categorical_crossentropy(i[:, 0], x, from_logits=True)
    yield ops.categorical_crossentropy(ops.softmax(y), x, from_logits=True)
    yield ops.norm(x, axis=1), ops.moments(x, [1]), ops.saturate_cast(x * 99, "uint8")
    yield ops.cross(x[..., :3], y[..., :3]), ops.extract_sequences(x, 2, 1)
    if not open_axes:
        yield [getattr(ops, name)(x) for name in UNARY.split()]
        yield [getattr(ops, name)(x, y) for name in BINARY.split()]


def images(m, open_axes):
    x = tf.sigmoid(m.floats(2, 4, 6, 3, open_axes=open_axes))
    for method in ["bilinear", "nearest", "bicubic", "lanczos3"]:
        yield [ops.image.resize(x, (3, 8), method, antialias) for antialias in (False, True)]
    yield ops.image.rgb_to_hsv(x), ops.image.hsv_to_rgb(x), ops.image.rgb_to_grayscale(x)
    yield ops.image.extract_patches(x, 2), ops.image.sobel_edges(x), ops.image.gaussian_blur(x)
    yield ops.image.crop_images(x, 1, 1, 1, 1), ops.image.pad_images(x, 1, 1, 1, 1)
    yield ops.adaptive_average_pool(x, 2), ops.adaptive_max_pool(x, 2)
    yield ops.dot_product_attention(x, x, x, is_causal=True)


@pytest.mark.parametrize("body", [functions, images])
@pytest.mark.parametrize("open_axes", [(), (0,)], ids=["static", "open"])
def test_keras_ops(body, open_axes, tmp_path):
    model = Model().build(lambda m: map(tf.identity, tf.nest.flatten(list(body(m, open_axes)))))
    flags = [] if open_axes else ["--interpret"]
    model.check(model.run_qat(model.convert(tmp_path), *flags), model.run_tensorflow(), 1e-4)


def export(body, shape, folder):
    """A SavedModel, its samples, and what Keras makes of them."""
    keras.utils.set_random_seed(0)
    source = keras.Input(shape, name="x")
    network = keras.Model(source, body(source))
    network.export(str(folder / "saved"), verbose=False)
    samples = np.random.default_rng(0).normal(size=(32, *shape)).astype(np.float32)
    return folder / "saved", save(folder, samples), np.asarray(network(samples))


def test_tensorflow_runs_quantized_groups_and_channels_first(tmp_path):
    def body(x):
        options = dict(activation="relu", bias_initializer="random_normal")
        x = layers.Conv2D(8, 3, groups=4, **options)(x)
        x = layers.Conv2D(4, 1, data_format="channels_first", **options)(x)
        return layers.Conv3D(4, 2, groups=2, **options)(layers.Reshape((2, 2, 4, 8))(x))

    model, samples, expected = export(body, (6, 6, 8), tmp_path)
    path = tmp_path / "int8.pb"
    done = qat("quantize", model, "-o", path, "--input", samples)
    assert done.returncode == 0, done.stderr
    facts = json.loads(qat("inspect", "--json", path).stdout)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(path.read_bytes()), name="")
        feeds = {facts["inputs"][0]["name"]: np.load(samples)}
        result = session.run(facts["outputs"][0]["name"], feeds)
    assert np.sum((result - expected) ** 2) < np.sum(expected**2) / 300


def test_advice_names_the_result_of_a_loop(tmp_path):
    def body(x):
        return layers.Lambda(tf.math.lgamma)(layers.SimpleRNN(3)(x))

    model, samples, expected = export(body, (2, 4), tmp_path)
    words = ["run", model, "--input", samples, "--interpret"]
    line = refusal(*words, "--output", tmp_path / "y.npy")
    (name,) = re.findall(r"--output ([^\s;]+)", line)
    done = qat(*words, f"--output={name}={tmp_path / 'y.npy'}")
    assert done.returncode == 0, done.stderr
    np.testing.assert_allclose(tf.math.lgamma(np.load(tmp_path / "y.npy")), expected, 1e-4, 1e-4)
