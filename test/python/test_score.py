"""The score of `qat quantize` and its floor, against TensorFlow's runs of both graphs."""

import json
import re

import numpy as np
import pytest
import qat_mlir
import tensorflow as tf
from command_line import qat, refusal, save
from test_quantize import build, decibels, draw, perceptron, run_tensorflow, write

v1 = tf.compat.v1
STATIC = ["--activations=static"]


def normal(*shape, seed=3):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def centred(exact, copy):
    return decibels(exact - exact.mean(), copy - exact.mean())


def run_both(source, target, x):
    return (run_tensorflow(v1.GraphDef.FromString(p.read_bytes()), x) for p in (source, target))


def score(folder, function, x, *words):
    """The summary's score on `x`, and both models' results on it."""
    source, target = write(folder, function, [None, *x.shape[1:]]), folder / "q.pb"
    words = ["--input", save(folder, x), "--json", "--min-snr=-inf", *STATIC, *words]
    done = qat("quantize", source, "-o", target, *words)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["score"], *run_both(source, target, x)


def lopsided(x, w):
    """One feature is 2,000 times the others, and has as little weight."""
    return tf.matmul(x, w(16, 6) / LOPSIDED[:, None], name="dense")


LOPSIDED = np.float32([2000] + [1] * 15)


def test_a_ruined_model_is_refused_and_the_advice_mends_it(tmp_path):
    source, target = write(tmp_path, lopsided, [None, 16]), tmp_path / "q.pb"
    words = ["quantize", source, "-o", target, *STATIC]
    words += ["--input", save(tmp_path, normal(256, 16) * LOPSIDED)]
    line = refusal(*words, f"--save-stats={tmp_path / 'stats.json'}")
    assert "held-out samples, which is below the floor of 15.0 dB" in line
    assert "what hurts most is 'x' (" in line
    assert not target.exists() and not (tmp_path / "stats.json").exists()

    fresh = normal(256, 16, seed=4) * LOPSIDED
    rules = [f"--layer={rule}" for rule in re.findall(r"--layer '(.*?)'", line)]
    assert qat(*words, *rules).returncode == 0
    assert centred(*run_both(source, target, fresh)) > 15
    assert qat(*words, "--min-snr=-20").returncode == 0
    assert centred(*run_both(source, target, fresh)) < 10
    assert "below the floor" in refusal("score", source, target, *words[-2:])
    assert qat(*words, "--min-snr=loud").returncode == 2


def test_the_offset_counts_for_nothing(tmp_path):
    figure, exact, copy = score(tmp_path, lambda x, w: x @ w(8, 1) + 300, normal(12, 8))
    assert decibels(exact, copy) > 40
    assert (figure["basis"], figure["samples"]) == ("given", 12)
    assert figure["db"] == pytest.approx(centred(exact, copy), abs=0.1)


def test_each_joined_part_is_scored(tmp_path):
    def detector(x, w):
        boxes = tf.multiply(tf.sigmoid(x @ w(8, 6)), 600, name="boxes")
        classes = tf.sigmoid(x @ w(8, 4), name="classes")
        joined = tf.concat([tf.reshape(boxes, [-1, 2, 3]), tf.reshape(classes, [-1, 2, 2])], -1)
        return tf.transpose(joined, [0, 2, 1])

    figure, exact, copy = score(tmp_path, detector, normal(15, 8), "--correction=none")
    parts = {part["elements"]: part["db"] for part in figure["parts"]}
    assert parts[""] > 30
    for name, rows in ("boxes", slice(3)), ("classes", slice(3, 5)):
        wanted = centred(exact[:, rows], copy[:, rows])
        assert parts[f"part '{name}:0'"] == pytest.approx(wanted, abs=0.1)
    assert figure["db"] == parts["part 'classes:0'"] < 0


def test_small_columns_are_scored_beside_large_ones(tmp_path):
    scales = np.float32([500, 500, 1, 1])
    words = ["--correction=none"]
    figure, exact, copy = score(
        tmp_path, lambda x, w: x @ (w(8, 4) * scales), normal(15, 8), *words
    )
    assert figure["db"] == pytest.approx(centred(exact[:, 2:], copy[:, 2:]), abs=0.1)


@pytest.mark.parametrize("finish", [tf.identity, tf.nn.softmax, tf.nn.log_softmax])
def test_distributions_are_scored_by_divergence(tmp_path, finish):
    def classifier(x, w):
        return finish(x @ (2 * w(8, 10)) + 20 * tf.reduce_mean(w(8, 1)))

    figure, exact, copy = score(tmp_path, classifier, normal(15, 8), "--correction=none")
    p, q = (np.float64(a if finish is tf.nn.softmax else tf.nn.softmax(a)) for a in (exact, copy))
    divergence = np.mean(np.sum(p * np.log(p / q), 1))
    signal = min(np.expm1(np.mean(np.sum(p * np.log(p / p.mean(0)), 1))), 5)
    assert figure["parts"][0]["kl"] == pytest.approx(divergence, rel=0.02)
    assert figure["db"] == pytest.approx(10 * np.log10(signal / divergence), abs=0.1)


def test_held_out_samples_foretell_fresh_ones_and_widen_the_ranges(tmp_path):
    def network(x, w):
        return tf.tanh(perceptron(x, w))

    x = draw(512, 16)
    figure, *_ = score(tmp_path, network, x, "--weight-bits=3")
    assert (figure["basis"], figure["samples"]) == ("held_out", 128)
    exact, copy = run_both(tmp_path / "float.pb", tmp_path / "q.pb", draw(2048, 16, seed=2))
    assert figure["parts"][0]["db"] == pytest.approx(centred(exact, copy), abs=1.5)
    for row in range(0, 32, 2):
        x = np.ones((32, 4), np.float32)
        x[row, 0] = 9
        graph = build(lambda x, w: x @ w(4, 2), [None, 4])
        options = {"method": "minmax", "activations": "static", "min_snr": -np.inf}
        nodes = qat_mlir.quantize(graph, x, **options).graph_def.node
        [high] = (node for node in nodes if node.name == "x/act_quant/max")
        assert tf.make_ndarray(high.attr["value"].tensor) >= 9


def test_a_correction_that_does_worse_is_dropped(tmp_path):
    """The samples that are fitted to all lie in a plane, which the held-out ones leave."""
    x = normal(32, 2) @ normal(2, 64, seed=5)
    held = [4, 5, 12, 13, 20, 21, 28, 29]
    x[held] = normal(8, 64, seed=6)

    def network(x, w):
        return tf.tanh(tf.nn.relu(tf.tile(x[:, None], [1, 4, 1]) @ w(64, 16)) @ w(16, 8))

    words = ["--weight-bits=3", "--edge-bits=3"]
    plain, _, wanted = score(tmp_path, network, x, *words, "--correction=none")
    fitted, _, got = score(tmp_path, network, x, *words, "--correction=fit")
    assert fitted["db"] == plain["db"] and np.array_equal(got, wanted)


@pytest.mark.parametrize("function, scales", [(lopsided, LOPSIDED), (perceptron, 1)])
def test_statistics_alone_give_an_estimate(tmp_path, function, scales):
    source, target = write(tmp_path, function, [None, 16]), tmp_path / "q.pb"
    x, stats = normal(256, 16) * scales, tmp_path / "stats.json"
    assert (
        qat("quantize", source, "--input", save(tmp_path, x), "--save-stats", stats).returncode == 0
    )
    words = ["quantize", source, "-o", target, "--stats", stats]
    if function is lopsided:
        assert "estimated without samples, which is below the floor" in refusal(*words)
    figure = json.loads(qat(*words, "--min-snr=-inf", "--json").stdout)["score"]
    assert figure["basis"] == "estimated"
    measured = centred(*run_both(source, target, x))
    assert max(figure["db"], 0) == pytest.approx(max(measured, 0), abs=5)


def test_an_axis_of_time_is_not_cut_too_short(tmp_path):
    def network(x, w):
        return tf.tanh(tf.nn.conv1d(x[None], w(40, 4, 3), 1, "VALID")[0])

    figure, exact, copy = score(tmp_path, network, normal(128, 4))
    assert (figure["basis"], figure["samples"]) == ("given", 128)
    assert figure["db"] == pytest.approx(centred(exact, copy), abs=0.1)


def test_no_range_is_guessed_from_zeros(tmp_path):
    def cell(x, w):
        return tf.tanh(x @ w(4, 4) + v1.placeholder(tf.float32, [None, 4], "state") @ w(4, 4))

    words = ["quantize", write(tmp_path, cell, [None, 4]), "-o", tmp_path / "q.pb"]
    words += [f"--input=x={save(tmp_path, normal(64, 4))}"]
    words += [f"--input=state={save(tmp_path, np.zeros((64, 4), np.float32), 'zeros.npy')}"]
    assert "'state:0' is zero in every sample" in refusal(*words)

    assert qat(*words, "--layer=state=float").returncode == 0
    graph = build(lambda x, w: (x + tf.subtract(x, x, "none") @ w(4, 4)) @ w(4, 2), [None, 4])
    with pytest.raises(qat_mlir.QatError, match="--layer 'none=float'"):
        qat_mlir.quantize(graph, draw(64, 4))
    assert (
        qat_mlir.quantize(graph, draw(64, 4), layers={"none": "float"}).summary["score"]["db"] > 30
    )

    graph = build(lambda x, w: tf.nn.relu(tf.matmul(x, -abs(w(4, 3)))), [None, 4])
    model = qat_mlir.quantize(graph, draw(64, 4))
    assert model.summary["float"] == [
        {"name": "Relu", "reason": "it is zero in every sample, which gives no range"}
    ]


def test_layers_before_an_op_that_cannot_be_compiled_are_quantized(tmp_path):
    def network(x, w):
        hidden = tf.matmul(tf.nn.relu(x @ w(8, 8)), w(8, 4), name="before")
        return tf.matmul(tf.math.bessel_i0e(hidden), w(4, 2), name="after")

    graph, x = build(network, [None, 8]), normal(64, 8)
    with pytest.warns(UserWarning, match="the layers after it stay in float"):
        model = qat_mlir.quantize(graph, x, weight_bits=6)
    assert [layer["weight_bits"] for layer in model.summary["layers"]] == [8, 6, 32]
    assert {"name": "after", "reason": "calibration cannot run 'BesselI0e'"} in [
        entry | {"reason": entry["reason"].replace("bessel_i0e/", "")}
        for entry in model.summary["float"]
    ]
    assert centred(run_tensorflow(graph, x), run_tensorflow(model.graph_def, x)) > 20

    source = write(tmp_path, lambda x, w: tf.math.bessel_i0e(x, name="first") @ w(8, 2), [None, 8])
    line = refusal("quantize", source, "-o", tmp_path / "q.pb", "--input", save(tmp_path, x))
    assert "cannot compile BesselI0e" in line and "--input first" in line


@pytest.mark.parametrize("half", [tf.float16, tf.bfloat16])
@pytest.mark.parametrize("result", [None, tf.float32])
def test_mixed_precision_quantizes_as_its_float32_twin(half, result):
    def network(x, w):
        x = tf.nn.relu(tf.cast(x, half) @ tf.cast(w(8, 16), half) + tf.cast(w(1, 16), half))
        return tf.cast(x @ tf.cast(w(16, 4), half), result or half)

    graph, x = build(network, [None, 8]), normal(64, 8)
    model = qat_mlir.quantize(graph, x)
    assert [layer["weight_bits"] for layer in model.summary["layers"]] == [8, 8]
    exact, copy = run_tensorflow(graph, x), run_tensorflow(model.graph_def, x)
    assert exact.dtype == copy.dtype
    assert centred(np.float32(exact), np.float32(copy)) > 28


def test_training_starts_from_any_score_and_must_end_above_the_floor():
    graph, x = build(lambda x, w: tf.tanh(x @ w(16, 8)), [None, 16]), normal(512, 16)
    options = {"edge_bits": 2, "correction": "none", "progress": False}
    with pytest.raises(qat_mlir.QatError, match="32 held-out samples, which is below the floor"):
        qat_mlir.finetune(graph, x, None, None, 2, 2, **options)
    tuned = qat_mlir.finetune(graph, x, None, None, 2, 2, min_snr=0, **options)
    measured = centred(run_tensorflow(graph, x), run_tensorflow(tuned.graph_def, x))
    assert tuned.summary["score"]["db"] == pytest.approx(measured, abs=1)
