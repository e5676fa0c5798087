"""Run-time scales, smoothing, tables and blocks, against TensorFlow's runs of both graphs."""

import re

import numpy as np
import pytest
import qat_mlir
import tensorflow as tf
from command_line import qat, refusal, save
from test_quantize import build, run_tensorflow, write
from test_score import centred, normal

v1 = tf.compat.v1


def measure(graph, model, x):
    """The score in TensorFlow, which compiled code must agree with."""
    exact, simulated = run_tensorflow(graph, x), run_tensorflow(model.graph_def, x)
    figure = centred(exact, simulated)
    assert centred(simulated, qat_mlir.compile(model)(x)[0]) > min(figure + 6, 60)
    return figure


def count_dynamic(model):
    return sum(entry["dynamic"] for entry in model.summary["quantizers"])


def norm(x):
    mean, variance = tf.nn.moments(x, -1, keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + 1e-5)


def transformer(x, w):
    """One channel of the residual stream is a hundred times the others."""
    loud = np.float32([100] + [1] * 31)
    x = x @ (w(16, 32) * np.sqrt(loud)) + (loud - 1)
    for _ in range(2):
        hidden = norm(x) * 18
        q, k, v = (
            tf.einsum("abc,cde->abde", hidden, w(32, 2, 16) / loud[:, None, None]) for _ in "qkv"
        )
        weights = tf.nn.softmax(tf.einsum("abde,afde->adbf", q, k) / 4)
        x += tf.einsum("abde,dec->abc", tf.einsum("adbf,afde->abde", weights, v), w(2, 16, 32))
        x += tf.nn.gelu((norm(x) * 18) @ (w(32, 48) / loud[:, None])) @ w(48, 32)
    return tf.tanh(x @ (w(32, 8) / loud[:, None]) / 2)


def test_integer_io_refuses_an_input_with_a_run_time_scale(tmp_path):
    path = write(tmp_path, lambda x, w: x @ w(16, 8), [None, 16])
    words = [path, "-o", tmp_path / "q.pb", "--activations=dynamic"]
    assert qat("quantize", *words).returncode == 0
    line = refusal("compile", tmp_path / "q.pb", "-o", tmp_path / "q.so", "--integer-io")
    assert "needs a quantizer on input 'x:0'" in line


def test_a_residual_stream_with_an_outlier_stays_unrounded():
    graph, x, fresh = (
        build(transformer, [None, 6, 16]),
        normal(256, 6, 16),
        normal(64, 6, 16, seed=4),
    )
    fixed = qat_mlir.quantize(graph, x, activations="static", correction="none", min_snr=-np.inf)
    chosen = qat_mlir.quantize(graph, x)
    assert count_dynamic(fixed) == 0 < count_dynamic(chosen)
    assert measure(graph, chosen, fresh) > max(25, measure(graph, fixed, fresh) + 10)
    assert chosen.summary["score"]["db"] == pytest.approx(measure(graph, chosen, fresh), abs=2)
    assert chosen.summary["correction"] in ("feedback", "none")
    assert all(layer["weight_bits"] == 8 for layer in chosen.summary["layers"] if layer["weights"])
    tuned = qat_mlir.finetune(graph, x, weight_bits=8, activation_bits=8, progress=False)
    assert count_dynamic(tuned) > 0 and measure(graph, tuned, fresh) > 25


def find_ranges(model, name):
    nodes = {node.name: node for node in model.graph_def.node}
    return [
        [tf.make_ndarray(nodes[end].attr["value"].tensor) for end in node.input[1:3]]
        for node in nodes.values()
        if node.op.startswith("FakeQuant") and name in node.name
    ]


@pytest.mark.parametrize("activation", [tf.nn.gelu, lambda x: x * tf.sigmoid(x)])
def test_a_range_leans_away_from_a_lower_bound(activation):
    def network(x, w):
        return tf.matmul(activation(x @ w(16, 64) * 4), w(64, 8), name="second")

    graph, fresh = build(network, [None, 16]), normal(256, 16, seed=4)
    # With more bits elsewhere, only the second layer's input counts.
    options = {"activations": "dynamic", "weight_bits": 12, "layers": {"x": "a12"}}
    even, leaning = (qat_mlir.quantize(graph, x, **options) for x in (None, normal(256, 16)))
    [(low, high)] = find_ranges(leaning, "second/input_quant")
    assert -0.4 < low < 0 and high == 1
    assert measure(graph, leaning, fresh) > measure(graph, even, fresh) + 2
    # Here the bound is the greatest magnitude in many rows, and must not be clipped.
    fixed = qat_mlir.quantize(graph, normal(256, 16), **options | {"activations": "static"})
    assert measure(graph, leaning, fresh / 8) > measure(graph, fixed, fresh / 8) + 6


def test_only_a_bound_that_the_model_sets_is_trusted():
    graph = build(lambda x, w: x @ w(32, 8), [None, 32])
    model = qat_mlir.quantize(graph, np.maximum(normal(256, 32), -0.1), activations="dynamic")
    assert measure(graph, model, normal(64, 32, seed=4)) > 35


def convolutions(x, w):
    x = tf.nn.relu(tf.nn.conv2d(x, w(3, 3, 3, 8), 1, "SAME"))
    return tf.reduce_mean(tf.nn.conv2d(x, w(3, 3, 8, 8), 2, "SAME"), [1, 2]) @ w(8, 4)


@pytest.mark.parametrize(
    "function, shape",
    [
        (convolutions, [6, 6, 3]),
        (lambda x, w: tf.matmul(w(5, 6), tf.matmul(x, w(7, 9), transpose_b=True)), [6, 9]),
        (lambda x, w: tf.matmul(x, x, transpose_a=True), [6, 9]),
    ],
)
def test_dynamic_needs_no_samples_and_follows_each_sample(function, shape):
    graph = build(function, [None, *shape])
    model = qat_mlir.quantize(graph, activations="dynamic")
    assert count_dynamic(model) >= 2 and model.summary["score"]["basis"] == "estimated"
    for scale in 1e-3, 1e3:
        assert measure(graph, model, normal(16, *shape) * np.float32(scale)) > 28
    assert not run_tensorflow(model.graph_def, np.zeros((1, *shape), np.float32)).any()


def test_dynamic_holds_the_weights_to_the_floor(tmp_path):
    source = write(tmp_path, lambda x, w: x @ w(64, 64) @ w(64, 64) @ w(64, 4), [None, 64])
    words = ["quantize", source, "-o", tmp_path / "q.pb"]
    assert "--activations=dynamic needs neither" in qat(*words).stderr
    assert "below the floor" in refusal(*words, "--activations=dynamic", "--weight-bits=2")
    assert (
        "--block-size needs weights of under 8"
        in qat(*words, "--activations=dynamic", "--block-size=8").stderr
    )


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_a_cnn_with_faint_channels_stays_in_fixed_ranges(layout):
    faint = np.float32([1, 1e-2] * 4)

    def network(x, w):
        x = tf.nn.relu(tf.nn.conv2d(x, w(3, 3, 3, 8) * faint, 1, "SAME"))
        if layout == "NCHW":
            x = tf.pad(tf.transpose(x, [0, 3, 1, 2]), [[0, 0], [0, 0], [1, 1], [1, 1]])
            x = tf.transpose(x, [0, 2, 3, 1])
        x = tf.nn.max_pool2d(x, 2, 2, "SAME")
        return tf.nn.conv2d(x, w(3, 3, 8, 8) / faint[:, None], 1, "SAME")

    graph, x, fresh = (
        build(network, [None, 8, 8, 3]),
        normal(128, 8, 8, 3),
        normal(32, 8, 8, 3, seed=4),
    )
    fixed = qat_mlir.quantize(graph, x, activations="static", correction="none", min_snr=-np.inf)
    chosen = qat_mlir.quantize(graph, x)
    assert count_dynamic(chosen) == 0 and chosen.summary["unrounded"] == []
    assert measure(graph, chosen, fresh) > max(27, measure(graph, fixed, fresh) + 10)


def list_integer_ops(model, folder):
    model.save(folder / "q.pb")
    done = qat("compile", folder / "q.pb", "--stop-after=integer", "-o", folder / "q.mlir")
    assert done.returncode == 0, done.stderr
    return re.findall(r"= qat\.(\w+)", (folder / "q.mlir").read_text())


def test_addends_that_cancel_are_summed_in_integers(tmp_path):
    def network(x, w):
        loud = w(3, 3, 3, 8) * 60
        main, shortcut = (tf.nn.conv2d(x, k, 1, "SAME") for k in (w(3, 3, 3, 8) + loud, -loud))
        return tf.nn.conv2d(tf.nn.relu(main + shortcut), w(3, 3, 8, 8), 1, "SAME")

    graph, shape = build(network, [None, 8, 8, 3]), (128, 8, 8, 3)
    x, fresh = normal(*shape), normal(*shape, seed=4)
    options = {"weight_bits": 14, "correction": "none", "min_snr": -np.inf}
    fixed, chosen = (
        qat_mlir.quantize(graph, x, activations=a, **options) for a in ("static", "auto")
    )
    assert measure(graph, chosen, fresh) > max(27, measure(graph, fixed, fresh) + 10)
    ops = list_integer_ops(chosen, tmp_path)
    assert count_dynamic(chosen) == 0 and ops.count("quantize") == ops.count("dequantize") == 1


def test_few_bits_are_shared_evenly_by_clamped_channels(tmp_path):
    faint = np.float32([4, 0.3] * 4)

    def network(x, w):
        x = tf.nn.relu6(tf.nn.conv2d(x, w(3, 3, 3, 8) * faint, 1, "SAME"))
        return tf.nn.depthwise_conv2d(x, w(3, 3, 8, 1) / faint[:, None], [1] * 4, "SAME")

    graph, shape = build(network, [None, 8, 8, 3]), (128, 8, 8, 3)
    x, fresh = normal(*shape), normal(*shape, seed=4)
    options = {"activation_bits": 4, "min_snr": -np.inf}
    fixed, chosen = (
        qat_mlir.quantize(graph, x, activations=a, **options) for a in ("static", "auto")
    )
    assert measure(graph, chosen, fresh) > measure(graph, fixed, fresh) + 5
    assert list_integer_ops(chosen, tmp_path).count("quantize") == 1


def test_feedback_rounds_the_taps_of_a_convolution():
    graph = build(lambda x, w: tf.nn.conv2d(x, w(3, 3, 24, 8), 2, "SAME"), [None, 6, 6, 24])
    x, fresh = (normal(64, 6, 6, 4, seed=s) @ normal(4, 24, seed=7) for s in (1, 2))
    options = {"weight_bits": 4, "edge_bits": 4, "activations": "static"}
    plain, fed = (
        qat_mlir.quantize(graph, x, correction=c, **options) for c in ("none", "feedback")
    )
    assert measure(graph, fed, fresh) > measure(graph, plain, fresh) + 3


def test_an_output_that_rounding_hurts_is_left_alone_and_the_input_is_not(tmp_path):
    source = write(tmp_path, lambda x, w: tf.tanh(x @ w(8, 8)) @ w(8, 1) + 5000, [None, 8])
    model = qat_mlir.quantize(source, normal(256, 8))
    assert model.summary["unrounded"] == ["y:0"]
    assert "x/act_quant" in [entry["name"] for entry in model.summary["quantizers"]]
    graph = v1.GraphDef.FromString(source.read_bytes())
    assert measure(graph, model, normal(64, 8, seed=4)) > 28


@pytest.mark.parametrize("activations", ["auto", "static"])
def test_indices_in_floats_are_not_rounded(activations):
    def network(x, w):
        rows = tf.gather(w(900, 8) * 30, tf.cast(x[:, 0] - 1, tf.int32))
        return (rows + x[:, 1:] @ w(4, 8)) @ w(8, 4)

    def draw(seed):
        ids = np.random.default_rng(seed).integers(1, 901, (128, 1))
        return np.hstack([np.float32(ids), normal(128, 4, seed=seed)])

    graph = build(network, [None, 5])
    assert measure(graph, qat_mlir.quantize(graph, draw(0), activations=activations), draw(1)) > 25


def test_few_samples_leave_room():
    graph, fresh = build(lambda x, w: x @ w(8, 8), [None, 8]), normal(512, 8, seed=4)
    with pytest.warns(UserWarning, match="only 6 calibration samples"):
        tight, roomy = (
            qat_mlir.quantize(graph, normal(6, 8), activations=a) for a in ("static", "auto")
        )
    assert measure(graph, roomy, fresh) > max(28, measure(graph, tight, fresh) + 3)


def test_room_is_tried_before_run_time_scales():
    graph = build(lambda x, w: x @ w(8, 8), [1, 8])
    x = np.float32(np.random.default_rng(1).uniform(-1, 1, (65, 8)))
    x, fresh = x[:64], x[64:]
    # These are held out, and reach further than the others.
    x[2::4] = 1.24 * np.sign(x[2::4])
    tight = qat_mlir.quantize(graph, x, activations="static", min_snr=-np.inf)
    model = qat_mlir.quantize(graph, x)
    assert tight.summary["score"]["db"] < 15
    assert count_dynamic(model) == 0 and "x:0" not in model.summary["unrounded"]
    assert measure(graph, model, fresh) > 30


@pytest.mark.parametrize("reach", [1, 1.1, 1.2, 2])
def test_a_sum_along_an_open_axis_never_gets_a_fixed_range(reach):
    """How far the held-out samples reach decides which recipes are tried."""

    def network(x, w):
        return tf.nn.softmax(tf.matmul(x @ w(8, 8), x, transpose_b=True) / 8) @ x

    graph, random = build(network, [1, None, 8]), np.random.default_rng(0)
    x, long = (
        np.float32(
            random.choice([-1, 1], (count, 1, 8)) * random.uniform(0.9, 1, (count, length, 8))
        )
        for count, length in [(64, 2), (1, 1500)]
    )
    x[2::4] *= reach
    assert measure(graph, qat_mlir.quantize(graph, x), long) > 25


def count_positions(x):
    return tf.cast(tf.range(tf.shape(x)[1]), tf.float32)[:, None]


def sum_in_a_loop(x, w):
    rows, length = tf.nn.relu(x @ w(8, 8)), tf.shape(x)[1]
    start = (0, tf.zeros([1, 8]))
    return tf.while_loop(lambda i, _: i < length, lambda i, s: (i + 1, s + rows[:, i]), start)[1]


GROWING = {
    "loop": sum_in_a_loop,
    "einsum": lambda x, w: tf.einsum("btc->bc", tf.nn.relu(x @ w(8, 8))),
    "einsum with weights": lambda x, w: tf.einsum("btc,cd->bd", tf.nn.relu(x), w(8, 8)),
    "size": lambda x, w: tf.reduce_mean(tf.abs(x), 1) * tf.cast(tf.shape(x)[1], tf.float32),
    "far from its bound": lambda x, w: tf.tanh(tf.reduce_sum(tf.nn.relu(x @ w(8, 8)), 1) / 100),
    "slow waves": lambda x, w: (
        x / 10 + tf.sin(count_positions(x) * np.float32(0.3 ** np.arange(8)))
    ),
    "sum": lambda x, w: tf.reduce_sum(tf.nn.relu(x @ w(8, 8)), 1),
    "running sum": lambda x, w: tf.cumsum(tf.nn.relu(x @ w(8, 8)), 1),
    "segments": lambda x, w: tf.math.unsorted_segment_sum(
        tf.nn.relu(x @ w(8, 8)), tf.zeros(tf.shape(x)[:2], tf.int32), 1
    ),
    "weighted sum": lambda x, w: tf.reduce_sum(tf.nn.softmax(x @ w(8, 1), 1) * (x + 1), 1),
    "product": lambda x, w: tf.matmul(x, x, transpose_a=True),
    "positions": lambda x, w: x + count_positions(x) / 10,
}


@pytest.mark.parametrize("name", GROWING)
def test_what_follows_an_open_size_holds_at_other_sizes(name):
    graph = build(lambda x, w: GROWING[name](x, w) @ w(8, 8), [1, None, 8])
    graph = v1.graph_util.extract_sub_graph(graph, ["y"])
    x = np.float32(np.random.default_rng(0).uniform(-1, 1, (1024, 10, 8)))
    # With so many bits, the samples show no fault in any fixed range.
    model = qat_mlir.quantize(graph, x, activation_bits=10)
    assert measure(graph, model, x[:200].reshape(1, -1, 8)) > 25


def test_a_size_that_cannot_be_tried_is_taken_to_matter():
    """The table ends before any repeated sample does."""

    def network(x, w):
        x += tf.gather(w(100, 8), tf.range(tf.shape(x)[1]))
        return tf.reduce_sum(tf.nn.relu(x @ w(8, 8)), 1) @ w(8, 8)

    graph = build(network, [1, None, 8])
    model = qat_mlir.quantize(graph, normal(256, 10, 8), activation_bits=10)
    assert measure(graph, model, normal(1, 100, 8, seed=4)) > 25


def test_saved_statistics_fix_no_range_that_follows_an_open_size(tmp_path):
    source = write(tmp_path, lambda x, w: GROWING["sum"](x, w) @ w(8, 8), [1, None, 8])
    stats, target = tmp_path / "stats.json", tmp_path / "q.pb"
    samples = save(tmp_path, normal(256, 10, 8))
    assert qat("quantize", source, "--input", samples, "--save-stats", stats).returncode == 0
    assert qat("quantize", source, "--stats", stats, "-o", target).returncode == 0
    graphs = [v1.GraphDef.FromString(path.read_bytes()) for path in (source, target)]
    assert centred(*(run_tensorflow(graph, normal(1, 400, 8, seed=4)) for graph in graphs)) > 25


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tf.cumsum(x, 2),
        lambda x: x + tf.sin(count_positions(x)),
        lambda x: x + count_positions(x) / tf.cast(tf.shape(x)[1], tf.float32),
        lambda x: x - tf.reduce_sum(x, 1, keepdims=True) / tf.cast(tf.shape(x)[1], tf.float32),
        lambda x: x + tf.gather(normal(512, 8), tf.range(tf.shape(x)[1])),
        lambda x: x - tf.reduce_mean(x, 1, keepdims=True),
    ],
)
def test_what_is_bounded_at_any_size_keeps_its_range(function):
    graph = build(lambda x, w: function(x @ w(8, 8)) @ w(8, 8), [1, None, 8])
    model = qat_mlir.quantize(graph, normal(256, 40, 8))
    assert count_dynamic(model) == 0
    assert measure(graph, model, normal(1, 400, 8, seed=4)) > 25


def test_a_cnn_below_the_floor_gets_more_bits_and_stays_in_integers(tmp_path):
    """Each layer takes the difference of two nearly equal channels, so all add like noise."""

    def network(x, w):
        for step in range(12):
            loud, plain = np.eye(4)[np.roll(range(4), step + 1)] * 15, np.eye(4)
            twins = tf.nn.conv2d(x, np.float32([[np.hstack([loud + plain, loud])]]), 1, "SAME")
            x = tf.nn.conv2d(twins, np.float32([[np.vstack([plain, -plain])]]), 1, "SAME")
        return x

    graph, shape = build(network, [None, 8, 8, 4]), (128, 8, 8, 4)
    x, fresh = normal(*shape), normal(*shape, seed=4)
    with pytest.raises(qat_mlir.QatError, match="below the floor"):
        qat_mlir.quantize(graph, x, weight_bits=14, activations="static")
    chosen = qat_mlir.quantize(graph, x, weight_bits=14)
    assert measure(graph, chosen, fresh) > 25
    assert count_dynamic(chosen) == 0 and chosen.summary["unrounded"] == []
    widths = [entry["bits"] for entry in chosen.summary["quantizers"]]
    assert 12 in widths and 8 in widths
    pinned = qat_mlir.quantize(graph, x, weight_bits=14, layers={"Conv2D_3": "a8"})
    for model, bits in (chosen, 12), (pinned, 8):
        named = {entry["name"]: entry["bits"] for entry in model.summary["quantizers"]}
        assert named["Conv2D_3/act_quant"] == bits
    ops = list_integer_ops(chosen, tmp_path)
    assert ops.count("quantize") == ops.count("dequantize") == 1


def build_language_model(spelling):
    random = np.random.default_rng(0)
    table = np.float32(random.normal(size=(200, 40)) * random.uniform(0.1, 2, (200, 1)))
    with tf.Graph().as_default() as graph:
        stored = tf.constant(table)
        x = tf.nn.embedding_lookup(stored, v1.placeholder(tf.int32, [None, 4], "x"))
        x = tf.tanh(x @ np.float32(random.normal(size=(40, 40)) / 6)) / 4 + np.float32(
            [9] + [0] * 39
        )
        heads = {
            "shared": lambda: tf.matmul(x, stored, transpose_b=True),
            "stacked": lambda: tf.matmul(x, stored[None], transpose_b=True),
            "copied": lambda: x @ np.ascontiguousarray(table.T),
        }
        tf.identity(heads[spelling]() - 9 * table[:, 0], "y")
    return graph.as_graph_def()


@pytest.mark.parametrize("spelling", ["shared", "stacked", "copied"])
def test_a_table_and_its_head_are_stored_once(spelling):
    graph = build_language_model(spelling)
    x, fresh = np.int32(np.random.default_rng(1).integers(0, 200, (2, 128, 4)))
    model = qat_mlir.quantize(graph, x, activations="dynamic")
    assert model.summary["weight_bytes"] == 200 * 40 + 40 * 40
    assert len(model.serialized) < 1.3 * 4 * model.summary["weight_bytes"]
    assert measure(graph, model, fresh) > 24


@pytest.mark.parametrize("activations", ["static", "dynamic"])
def test_blocks_and_feedback_each_gain(activations):
    """The first inputs have weights ten times as large, and the last block is short."""
    uneven = np.float32([10] * 16 + [1] * 56)[:, None]
    mixing = normal(12, 72, seed=7) / uneven.T

    def network(x, w):
        return tf.matmul(x, (w(72, 24) * uneven).T, transpose_b=True)

    graph = build(network, [None, 72])
    x, fresh = (normal(512, 12, seed=s) @ mixing + normal(512, 72, seed=s) / 50 for s in (1, 2))
    options = {"weight_bits": 4, "edge_bits": 4, "activations": activations, "min_snr": -np.inf}
    # At 8 bits, the noise of the inputs would hide what feedback gains.
    options["activation_bits"] = 10
    whole, blocks, fed, fitted = (
        qat_mlir.quantize(graph, x, block_size=size, correction=correction, **options)
        for size, correction in [(None, "none"), (16, "none"), (16, "feedback"), (16, "fit")]
    )
    assert blocks.summary["layers"][0]["block_size"] == 16
    assert blocks.summary["weight_bytes"] == 80 * 24 // 2 + 5 * 24 * 4
    [(low, high)] = find_ranges(blocks, "weights_quant")
    np.testing.assert_allclose(low / 8, high / -7, 1e-6)
    figures = [measure(graph, model, fresh) for model in (whole, blocks, fed, fitted)]
    assert figures[0] + 0.5 < figures[1] < min(figures[2:]) - 3


def test_einsum_layers_are_corrected():
    def network(x, w):
        x = tf.einsum("abc,cde->abde", x, w(16, 4, 6)) + w(4, 6)
        return tf.einsum("abde,dec->abc", tf.nn.relu(x), w(4, 6, 8))

    graph = build(network, [None, 5, 16])
    x, fresh = (normal(256, 5, 6, seed=s) @ normal(6, 16, seed=7) + 1 for s in (1, 2))
    options = {"weight_bits": 3, "edge_bits": 3, "activations": "static", "min_snr": -np.inf}
    plain, fitted = (qat_mlir.quantize(graph, x, correction=c, **options) for c in ("none", "fit"))
    assert measure(graph, fitted, fresh) > measure(graph, plain, fresh) + 3


def test_the_report_names_run_time_quantizers(tmp_path):
    source = write(tmp_path, lambda x, w: tf.matmul(x, w(8, 4), name="dense"), [None, 8])
    target, samples = tmp_path / "q.pb", save(tmp_path, normal(32, 8))
    assert qat("quantize", source, "-o", target, "--activations=dynamic").returncode == 0
    report = qat("report", source, target, "--input", samples, "--json").stdout.decode()
    assert "the input of dense, scaled at run time" in report and "no quantizer" not in report
