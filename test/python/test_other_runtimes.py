"""ONNX Runtime runs what qat hands it, with integer kernels."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
from command_line import EXAMPLES, qat, refusal, save

IMAGES = np.load(EXAMPLES / "test-pixels.npy") / np.float32(255)


@pytest.fixture(scope="module")
def quantized(tmp_path_factory):
    path = tmp_path_factory.mktemp("quantized") / "int8.pb"
    flags = ["--input", EXAMPLES / "calibration.npy", "-o", path]
    assert qat("quantize", EXAMPLES / "fashion-mobile.pb", *flags).returncode == 0
    return path


def agreement(model, logits, folder):
    """The share of the images for which qat's code picks the same class."""
    flags = ["--input", save(folder, IMAGES), "--output", folder / "y.npy"]
    assert qat("run", model, *flags).returncode == 0
    return np.mean(np.load(folder / "y.npy").argmax(1) == logits.argmax(1))


def run_onnx(model, x, folder):
    """The first output, and the ops that ONNX Runtime ran."""
    done = qat("export", model, "-o", folder / "model.onnx")
    assert done.returncode == 0, done.stderr
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.optimized_model_filepath = str(folder / "optimized.onnx")
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    result = session.run(None, {session.get_inputs()[0].name: x})[0]
    return result, Counter(node.op_type for node in onnx.load(folder / "optimized.onnx").graph.node)


def test_onnx_runs_the_example_in_integers(quantized, tmp_path):
    logits, ops = run_onnx(quantized, IMAGES, tmp_path)
    assert (ops["QLinearConv"], ops["QLinearAdd"], ops["QGemm"]) == (17, 3, 1)
    assert agreement(quantized, logits, tmp_path) >= 0.99


def test_onnx_keeps_four_bits(tmp_path):
    model = EXAMPLES / "fashion-mobile-w4a4.pb"
    assert agreement(model, run_onnx(model, IMAGES, tmp_path)[0], tmp_path) >= 0.99
    types = {tensor.data_type for tensor in onnx.load(tmp_path / "model.onnx").graph.initializer}
    assert {onnx.TensorProto.INT4, onnx.TensorProto.UINT4} <= types


RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(3, 7, 6, 4)).astype(np.float32)
FILTER = RANDOM.normal(size=(3, 2, 4, 4)).astype(np.float32)
fake_quant = tf.quantization.fake_quant_with_min_max_vars
per_channel = tf.quantization.fake_quant_with_min_max_vars_per_channel


def conv(x):
    """A tensor that the export holds with channels first."""
    return tf.nn.conv2d(x, FILTER, 1, "SAME")


BODIES = {
    "strides": lambda x: tf.nn.relu(tf.nn.conv2d(x, FILTER, 2, "SAME") + FILTER[0, 0, 0]),
    "dilations": lambda x: tf.nn.conv2d(x, FILTER, 1, "SAME", dilations=2),
    "groups": lambda x: tf.nn.conv2d(x, FILTER[:, :, :2], 1, "VALID"),
    "depthwise": lambda x: tf.nn.depthwise_conv2d(x, FILTER, [1, 2, 2, 1], "SAME"),
    "transposed": lambda x: tf.nn.conv2d_transpose(x, FILTER, [tf.shape(x)[0], 14, 12, 4], 2),
    "pools": lambda x: tf.nn.avg_pool2d(tf.nn.max_pool2d(x, 3, 2, "SAME"), 2, 1, "SAME"),
    "broadcasts": lambda x: tf.sigmoid(conv(x)) * x[0] - tf.nn.relu6(x) / (X[0, :, :1] ** 2 + 1),
    "movement": lambda x: tf.pad(tf.concat([conv(x), x], 1), [[0, 0], [1, 0], [0, 2], [3, 1]]),
    "slices": lambda x: tf.gather(tf.transpose(conv(x)[:, ::-2, 1:], [0, 2, 3, 1]), [2, 0], axis=1),
    "dense": lambda x: tf.nn.softmax(tf.reshape(x, [tf.shape(x)[0], -1]) @ X.reshape(-1, 3) + 1),
    "reductions": lambda x: tf.reduce_max(conv(x), [1, 2]) + tf.reduce_sum(conv(x), [1, 3])[:, :4],
    "decisions": lambda x: tf.where(tf.reduce_any(x > 1, 3), tf.argmax(conv(x), 3) // -2, 9),
    "remainders": lambda x: x % 0.7 + x % -0.3,
    "narrow": lambda x: fake_quant(x, -1.0, 1.0, narrow_range=True),
    "narrow 4": lambda x: fake_quant(x, -1.0, 1.0, 4, narrow_range=True),
    "3 bits": lambda x: fake_quant(x, -1.0, 2.0, 3),
    "5 bits": lambda x: conv(fake_quant(x, -1.0, 1.0, 5)),
    "narrow 12": lambda x: fake_quant(x, -1.0, 1.0, 12, narrow_range=True),
    "channels 6": lambda x: per_channel(x, -tf.range(1.0, 5) / 4, tf.ones(4), 6),
    "signed 7": lambda x: tf.quantization.quantize_and_dequantize_v2(
        x, -1, 1, num_bits=7, range_given=True
    ),
    "16 bits": lambda x: fake_quant(x, -1.0, 2.0, 16),
    "channels": lambda x: per_channel(conv(x), -tf.range(1.0, 5), tf.range(2.0, 6)),
    "codes move": lambda x: tf.pad(fake_quant(x, -1.0, 3.0), [[0, 0], [1, 1], [0, 0], [0, 0]])[
        :, 1:
    ],
    "signed": lambda x: tf.quantization.quantize_and_dequantize_v2(x, -2, 2, range_given=True),
}


def write_graph(body, folder):
    function = tf.function(body, autograph=False)
    concrete = function.get_concrete_function(tf.TensorSpec([None, *X.shape[1:]]))
    (folder / "model.pb").write_bytes(concrete.graph.as_graph_def().SerializeToString())
    return folder / "model.pb"


@pytest.mark.parametrize("name", BODIES)
def test_onnx_agrees_with_tensorflow(name, tmp_path):
    result = run_onnx(write_graph(BODIES[name], tmp_path), X, tmp_path)[0]
    np.testing.assert_allclose(result, BODIES[name](tf.constant(X)), atol=1e-4, strict=True)


@pytest.mark.parametrize(
    "body, message",
    [
        (
            lambda x: tf.quantization.quantize_and_dequantize_v2(
                x, -2, 2, num_bits=17, range_given=True
            ),
            "a width of 17 bits",
        ),
        (lambda x: fake_quant(x, -1.0, tf.reduce_max(x)), "a quantizer without a constant"),
        (lambda x: fake_quant(x, 0.0, 0.0), "a quantizer whose range is empty"),
        (lambda x: per_channel(x, -tf.ones(4), tf.ones(4), narrow_range=True), "a narrow range"),
    ],
)
def test_onnx_refuses_what_it_cannot_express(body, message, tmp_path):
    line = refusal("export", write_graph(body, tmp_path), "-o", tmp_path / "model.onnx")
    assert f"ONNX cannot express {message}" in line and not (tmp_path / "model.onnx").exists()


def gate(x):
    x = conv(x)
    scores = tf.reduce_mean(x, [1, 2]) @ FILTER[0, 0] + 3
    return x * (tf.nn.relu6(scores) / 6)[:, None, None]


def upsample(x):
    x = tf.nn.conv2d_transpose(conv(x), FILTER[::-1], [tf.shape(x)[0], 14, 12, 4], 2)
    return tf.nn.conv2d(x + FILTER[0, 0, 0], FILTER[:1, :1], 1, "SAME")


def pool(x):
    x = tf.nn.max_pool2d(tf.nn.relu(conv(x)), 2, 2, "VALID")
    return tf.reshape(x, [-1, 36]) @ X.reshape(-1, 3)[:36] + FILTER[0, 0, 0, :3]


def quantize(body, folder, *words):
    """The quantized model, and what TensorFlow makes of X with it."""
    path = folder / "quantized.pb"
    done = qat(
        "quantize", write_graph(body, folder), "-o", path, "--input", save(folder, X), *words
    )
    assert done.returncode == 0, done.stderr
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(path.read_bytes()), name="")
        return path, session.run("Identity:0", {"x:0": X})


@pytest.mark.parametrize("body", [gate, upsample, pool])
@pytest.mark.parametrize(
    "weights, activations", [(4, 4), (4, 8), (4, 16), (8, 8), (8, 16), (16, 16)]
)
def test_onnx_survives_default_optimizations(body, weights, activations, tmp_path):
    words = [f"--weight-bits={weights}", f"--activation-bits={activations}", "--edge-bits=4"]
    model, expected = quantize(body, tmp_path, *words)
    error = run_onnx(model, X, tmp_path)[0] - expected
    # Only integer kernels round the bias, which moves some values to the next level.
    least = 35 if weights == activations == 8 else 60
    assert np.sum(error**2) <= np.sum(expected**2) / 10 ** (least / 10)


@pytest.mark.parametrize(
    "layer", [conv, lambda x: tf.reshape(x, [-1, 4]) @ FILTER[0, 0] + FILTER[0, 1, 0]]
)
def test_onnx_keeps_float_weights_between_quantizers(layer, tmp_path):
    def body(x):
        return fake_quant(layer(fake_quant(x, -3.0, 3.1)), -9.0, 9.3)

    result = run_onnx(write_graph(body, tmp_path), X, tmp_path)[0]
    np.testing.assert_allclose(result, body(tf.constant(X)), atol=1e-4)
