"""`qat quantize` and `qat report`, against TensorFlow's runs of the float and quantized graphs."""

import base64
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
import qat_mlir
import tensorflow as tf
from command_line import EXAMPLES, qat, refusal, run, save
from graph_runner import run_tool

v1 = tf.compat.v1


def decibels(exact, copy):
    return 10 * np.log10(np.sum(exact**2.0) / (np.sum((exact - copy) ** 2.0) + 1e-30))


def build(function, shape):
    random = np.random.default_rng(0)

    def weights(*sizes):
        return (random.normal(size=sizes) / np.sqrt(np.prod(sizes[:-1]))).astype(np.float32)

    with tf.Graph().as_default() as graph:
        tf.identity(function(v1.placeholder(tf.float32, shape, "x"), weights), "y")
    return graph.as_graph_def()


def run_tensorflow(graph_def, x):
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(graph_def, name="")
        return session.run("y:0", {"x:0": x})


def draw(*shape, seed=1):
    """Positive and correlated, as activations are."""
    random = np.random.default_rng(seed)
    return (random.random(shape) + random.random(shape[:-1] + (1,))).astype(np.float32)


def perceptron(x, w):
    x = tf.nn.relu(tf.matmul(x, w(16, 48), name="first") + w(1, 48))
    x = tf.nn.relu(tf.matmul(x, w(48, 48), name="wide"))
    x = tf.nn.relu(tf.matmul(x, w(12, 48), transpose_b=True, name="narrow"))
    return tf.matmul(x, w(12, 5), name="last")


def branches(x, w):
    x = tf.nn.conv2d(x, w(3, 3, 3, 4), 1, "SAME")
    x, *_ = v1.nn.fused_batch_norm(x, *(abs(w(1, 4)[0]) + 0.5 for _ in range(4)), is_training=False)
    a = tf.nn.relu6(tf.nn.depthwise_conv2d(x, w(3, 3, 4, 2), [1, 2, 2, 1], "SAME"))
    b = tf.nn.conv2d(tf.nn.max_pool2d(x, 2, 2, "VALID"), w(1, 1, 4, 8), 1, "SAME")
    x = tf.concat([a + b * tf.sigmoid(b), tf.nn.avg_pool2d(a, 2, 1, "SAME")], -1)
    x = tf.nn.conv2d_transpose(x, w(2, 2, 3, 16), [tf.shape(x)[0], 8, 8, 3], 2)
    return tf.reduce_mean(tf.nn.leaky_relu(x), [1])


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("perceptron")
    (folder / "float.pb").write_bytes(build(perceptron, [None, 16]).SerializeToString())
    return folder / "float.pb", save(folder, draw(256, 16))


def quantize(files, target, *words):
    words = ["--input", files[1], "--json", "--min-snr=-inf", *words]
    done = qat("quantize", files[0], "-o", target, *words)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def measure(files, path):
    x = draw(512, 16, seed=2)
    exact, copy = (v1.GraphDef.FromString(file.read_bytes()) for file in (files[0], path))
    return decibels(run_tensorflow(exact, x), run_tensorflow(copy, x))


def test_the_example_keeps_its_accuracy_in_integer_code():
    images = np.load(EXAMPLES / "test-pixels.npy").reshape(-1, 28, 28, 1) / np.float32(255)
    labels = np.load(EXAMPLES / "test-labels.npy")
    source = EXAMPLES / "fashion-mobile.pb"
    model = qat_mlir.quantize(source, {"images": np.load(EXAMPLES / "calibration.npy")})
    assert (model.inputs, model.outputs) == (["images:0"], ["Identity:0"])
    exact, integer = (qat_mlir.compile(m)(images)[0].argmax(1) for m in (source, model))
    assert np.mean(integer == labels) >= np.mean(exact == labels) - 0.005


@pytest.mark.parametrize(("bits", "least"), [(8, 28), (4, 10)])
def test_any_network_runs_in_integers_as_tensorflow_simulates_it(bits, least):
    graph, x = build(branches, [None, 8, 8, 3]), draw(8, 8, 8, 3, seed=2)
    model = qat_mlir.quantize(graph, draw(32, 8, 8, 3), None, bits, bits)
    assert model.summary["float"] == []
    simulated = run_tensorflow(model.graph_def, x)
    assert decibels(run_tensorflow(graph, x), simulated) > least
    assert decibels(simulated, qat_mlir.compile(model)(x)[0]) > 35
    assert len(np.unique(simulated)) <= 256


def test_each_correction_improves_on_the_one_before(files, tmp_path):
    ratios = []
    for correction in ("none", "bias", "spread", "fit"):
        quantize(files, tmp_path / "q.pb", "--weight-bits=2", f"--correction={correction}")
        ratios.append(measure(files, tmp_path / "q.pb"))
    none, bias, spread, fit = ratios
    assert none < min(bias, spread) and max(bias, spread) + 1 < fit


def test_least_squared_error_finds_the_best_step_for_a_normal_distribution():
    x = np.random.default_rng(0).normal(size=(512, 128)).astype(np.float32)
    graph = build(lambda x, w: tf.matmul(x, w(128, 2)), [None, 128])
    model = qat_mlir.quantize(graph, x, activation_bits=4, edge_bits=4, correction="none")
    nodes = {node.name: node.attr["value"].tensor for node in model.graph_def.node}
    low, high = (tf.make_ndarray(nodes[f"x/act_quant/{end}"]) for end in ("min", "max"))
    # Max, "Quantizing for minimum distortion" (1960), for 16 levels.
    assert (high - low) / 15 == pytest.approx(0.335, abs=0.02)


def test_merged_shards_give_the_model_that_all_samples_do(files, tmp_path):
    quantize(files, tmp_path / "whole.pb", "--correction=none")
    words = []
    for index, shard in enumerate(np.split(np.load(files[1]), [64])):
        words.append(f"--stats={tmp_path / str(index)}")
        saving = f"--save-stats={tmp_path / str(index)}"
        assert qat("quantize", files[0], "--input", save(tmp_path, shard), saving).returncode == 0
    assert qat("quantize", files[0], "-o", tmp_path / "merged.pb", *words).returncode == 0
    assert (tmp_path / "merged.pb").read_bytes() == (tmp_path / "whole.pb").read_bytes()


def test_a_target_size_is_met_and_can_be_repeated_from_its_file(files, tmp_path):
    uniform = quantize(files, tmp_path / "uniform.pb", "--weight-bits=3")
    mixed = quantize(files, tmp_path / "mixed.pb", f"--target-size={uniform['weight_bytes']}")
    assert mixed["weight_bytes"] <= uniform["weight_bytes"]
    assert mixed["output_snr_db"] >= uniform["output_snr_db"]
    between = quantize(files, tmp_path / "mixed.pb", "--target-size=2.1k")
    assert uniform["weight_bytes"] < between["weight_bytes"] <= 2100
    quantize(files, tmp_path / "again.pb", f"--widths={tmp_path / 'mixed.widths.json'}")
    assert (tmp_path / "again.pb").read_bytes() == (tmp_path / "mixed.pb").read_bytes()


def test_widths_by_name(files, tmp_path):
    words = ["--num-bits=6", "--layer=wi*=w3", "--layer=narrow=float", "--correction=none"]
    summary = quantize(files, tmp_path / "q.pb", *words)
    assert [layer["weight_bits"] for layer in summary["layers"]] == [8, 3, 32, 8]
    assert {"name": "narrow", "reason": "the pattern 'narrow' says so"} in summary["float"]


@pytest.mark.parametrize("batch", [None, 5])
def test_one_sample_draws_a_warning(batch):
    graph = build(lambda x, w: tf.nn.relu(tf.matmul(x, abs(w(4, 3)) * [1, 0, 1])), [batch, 4])
    with pytest.warns(UserWarning, match="only 1 calibration sample"):
        model = qat_mlir.quantize(graph, draw(1, 4), weight_bits=4, edge_bits=4)
    [x] = (node for node in model.graph_def.node if node.name == "x")
    assert x.attr["shape"].shape.dim[0].size == (batch or -1)
    assert np.isfinite(run_tensorflow(model.graph_def, -draw(5, 4))).all()


def write(folder, function, shape):
    (folder / "float.pb").write_bytes(build(function, shape).SerializeToString())
    return folder / "float.pb"


def test_samples_fix_no_size(tmp_path):
    def recurrent(x, w):
        kernel = w(4, 4)
        return tf.while_loop(
            lambda step, state: step < tf.shape(x)[1],
            lambda step, state: (step + 1, tf.tanh((state + x[:, step]) @ kernel)),
            (0, tf.zeros_like(x[:, 0])),
        )[1]

    x = save(tmp_path, draw(40, 3, 4))
    for function, fresh in (recurrent, draw(5, 6, 4)), (lambda x, w: x @ w(4, 4), draw(5, 7, 4)):
        source, target = write(tmp_path, function, [None, None, 4]), tmp_path / "q.pb"
        done = qat("quantize", source, "-o", target, "--input", x)
        assert done.returncode == 0, done.stderr
        assert "is now" not in done.stderr
        exact, copy = (v1.GraphDef.FromString(path.read_bytes()) for path in (source, target))
        assert decibels(run_tensorflow(exact, fresh), run_tensorflow(copy, fresh)) > 28
        assert qat("report", source, target, "--input", x, "--json").returncode == 0


@pytest.mark.parametrize("count", [1, 6, 40])
def test_samples_stack_for_an_input_without_a_batch_axis(count, tmp_path):
    source = write(
        tmp_path, lambda x, w: tf.nn.conv2d(x[None], w(3, 3, 3, 4), 1, "SAME")[0], [6, 6, 3]
    )
    x, target = draw(count, 6, 6, 3), tmp_path / "q.pb"
    samples = save(tmp_path, x)
    assert quantize((source, samples), target, "--correction=fit")["samples"] == count
    exact, copy = (
        np.stack([run_tensorflow(v1.GraphDef.FromString(path.read_bytes()), one) for one in x])
        for path in (source, target)
    )
    assert decibels(exact, copy) > 28
    report = json.loads(qat("report", source, target, "--input", samples, "--json").stdout)
    assert report["output_snr_db"] == pytest.approx(decibels(exact, copy), abs=0.05)
    np.testing.assert_allclose(
        run(tmp_path, source, "--input", samples), exact, atol=1e-5, strict=True
    )


def test_inputs_must_agree_on_a_batch(tmp_path):
    source = write(tmp_path, lambda x, w: x + v1.placeholder(tf.float32, [2, 4], "z"), [4])
    samples = save(tmp_path, draw(8, 4))
    words = ["-o", tmp_path / "q.pb", f"--input=x={samples}", f"--input=z={samples}"]
    assert "at a time, but another input takes" in refusal("quantize", source, *words)


def test_a_model_of_double_precision_is_refused(tmp_path):
    def double(x, w):
        return tf.cast(tf.cast(x, tf.float64) @ w(4, 3).astype(np.float64), tf.float32)

    words = ["-o", tmp_path / "q.pb", "--input", save(tmp_path, draw(32, 4))]
    line = refusal("quantize", write(tmp_path, double, [None, 4]), *words)
    assert "nothing can be quantized; this layer computes in float64" in line
    done = qat("quantize", write(tmp_path, lambda x, w: tf.argmax(x, 1), [None, 4]), *words)
    assert done.returncode == 0 and "found nothing to quantize" in done.stderr


def test_refusals(files, tmp_path):
    broken = draw(4, 16)
    broken[2, 5] = np.nan
    cases = {
        "sample 2 of input 'x:0' holds NaN": ["--input", save(tmp_path, broken)],
        "are empty": ["--input", save(tmp_path, broken[:0], "empty.npy")],
        "needs samples, not shapes": ["--input=x=1x16"],
        "the pattern 'conv' matches no layer": ["--input", files[1], "--layer=conv=4"],
        "matches no layer; did you mean '*arrow*'?": ["--input", files[1], "--layer=arrow=4"],
        "stays in float, since the pattern '*' says so": ["--input", files[1], "--layer=*=float"],
        "first and last at 8 bits (--edge-bits)": ["--input", files[1], "--target-size=100"],
        "bytes is too small": ["--input", files[1], "--target-size=100"],
    }
    for message, words in cases.items():
        assert message in refusal("quantize", files[0], "-o", tmp_path / "q.pb", *words)
    for word in ("--num-bits=1", "--layer=wide=17", "--method=best", "--target-size=big"):
        done = qat("quantize", files[0], "-o", tmp_path / "q.pb", "--input", files[1], word)
        assert done.returncode == 2
    assert not (tmp_path / "q.pb").exists()


def test_the_report_names_the_layer_that_hurts(files, tmp_path):
    quantize(files, tmp_path / "q.pb", "--layer=wide=w2", "--correction=none")
    x = np.load(files[1])
    exact, copy = (
        run_tensorflow(v1.GraphDef.FromString(path.read_bytes()), x)
        for path in (files[0], tmp_path / "q.pb")
    )
    words = ["report", files[0], tmp_path / "q.pb", "--input", files[1], "--json", "--labels"]
    report = json.loads(qat(*words, save(tmp_path, exact.argmax(1))).stdout)
    worst = report["layers"][0]
    assert (worst["name"], worst["kind"], worst["bits"]) == ("wide", "weights", 2)
    assert worst["bytes"] == 48 * 48 // 4 and sum(worst["histogram"]["counts"]) == 48 * 48
    assert report["output_snr_db"] == pytest.approx(decibels(exact, copy), abs=0.05)
    agreement = np.mean(exact.argmax(1) == copy.argmax(1))
    assert report["accuracy"] == pytest.approx({"float": 1, "quantized": agreement}, abs=0.01)
    assert "expected 256 labels" in refusal(*words, save(tmp_path, np.zeros(3)))
    assert "is not one of the 5 classes" in refusal(*words, save(tmp_path, np.full(256, 5)))
    assert "has no quantizers" in refusal("report", files[0], files[0], *words[3:6])


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_page_in_a_browser(files, tmp_path):
    markup = "<img src=missing onerror=document.body.remove()>"
    graph = build(lambda x, w: tf.nn.softmax(perceptron(x, w)), [None, 16])
    for node in graph.node:
        node.name = markup if node.name == "wide" else node.name
        node.input[:] = [markup if name == "wide" else name for name in node.input]
    source, page = tmp_path / "float.pb", tmp_path / "report.html"
    source.write_bytes(graph.SerializeToString())
    quantize((source, files[1]), tmp_path / "q.pb", "--layer=<*=w2", "--correction=none")
    assert qat("report", source, tmp_path / "q.pb", "--input", files[1], "-o", page).returncode == 0

    with page.open("a") as file:
        file.write("""<script>onload = () => {
          const column = n => [...document.querySelectorAll(`#layers td:nth-child(${n})`)]
              .map(cell => cell.textContent);
          const seen = {worst: column(1)[0], float: document.querySelector("#float td").textContent,
              drawn: [...document.querySelectorAll("svg path")].map(p => p.getBBox().height > 0),
              loaded: performance.getEntriesByType("resource").length + document.images.length};
          const bits = document.querySelectorAll("th button")[2];
          bits.click(), bits.click();
          seen.bits = column(3);
          document.body.textContent = "@" + btoa(JSON.stringify(seen)) + "@";
        }</script>""")
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    flags += [f"--user-data-dir={tmp_path / 'profile'}", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command = ["chromium", *flags, "--dump-dom", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=300).stdout
    seen = json.loads(base64.b64decode(dom.split("@")[-2]))
    assert (seen["worst"], seen["float"], seen["loaded"]) == (markup, "Softmax", 0)
    assert seen["drawn"] == [True] * 9
    assert seen["bits"] == ["8"] * 8 + ["2"]


@pytest.mark.parametrize("expanded", [False, True])
def test_ranges_fold_from_a_checkpoint(tmp_path, expanded):
    graph = build(lambda x, w: tf.matmul(x, w(4, 2)), [None, 4]).SerializeToString()
    imported = run_tool("qat-translate", "--import-graphdef", stdin=graph)
    passes = ["--qat-insert-fake-quant"]
    passes += ["--qat-expand-to-tf", "--qat-raise-quantizers"] * expanded
    stored = {"x/act_quant": 3.0, "MatMul/weights_quant": [5.0, 7.0], "MatMul/act_quant": 9.0}
    values = {f"{name}/max": np.float32(value) for name, value in stored.items()}
    values |= {f"{name}/min": -np.float32(value) for name, value in stored.items()}
    prefix = str(tmp_path / "ranges")
    tf.raw_ops.SaveV2(
        prefix=prefix, tensor_names=[*values], shape_and_slices=[""] * 6, tensors=[*values.values()]
    )
    folded = run_tool("qat-opt", *passes, f"--qat-fold-min-max=checkpoint={prefix}", stdin=imported)
    maxima = re.findall(r"static_max = dense<(.*?)>", folded.decode())
    assert list(map(json.loads, maxima)) == list(stored.values())
    assert b"qat.observe" not in folded and b"BatchMax" not in folded
