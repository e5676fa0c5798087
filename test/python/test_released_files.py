"""Files that a release has stored still open, and mean what they meant."""

import ctypes
import gzip
import json
import platform
from pathlib import Path

import numpy as np
import pytest
import qat_mlir
import tensorflow as tf
from command_line import qat, run, save
from released.make_fixtures import WIDE, X, make_trainable
from tensorflow.compat import v1

STORED = Path(__file__).with_name("released") / "0.1.0"


def succeed(*words):
    done = qat(*words)
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_in_tensorflow(graph_bytes, x, tensor="y:0"):
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(v1.GraphDef.FromString(graph_bytes), name="")
        return session.run(tensor, {"x:0": x})


@pytest.fixture(scope="module")
def samples():
    """Those with no sum next to a tie, where TensorFlow's level depends on the CPU."""
    graph = (STORED / "quantized.pb").read_bytes()
    step = run_in_tensorflow(graph, WIDE, "Relu/act_quant/max:0") / 255
    levels = run_in_tensorflow(graph, WIDE, "Relu:0") / step
    clear = WIDE[np.abs(levels % 1 - 0.5).min(1) > 1e-3]
    assert len(clear) > 56
    return clear


def assert_has_all_of(current, stored):
    """A later layout of the same version may only add keys."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_has_all_of(current[key], value)
    elif isinstance(stored, list):
        for pair in zip(current, stored, strict=True):
            assert_has_all_of(*pair)
    else:
        assert current == stored


@pytest.mark.parametrize("suffix", ["mlir", "mlirbc"])
@pytest.mark.parametrize("form", ["graph", "function", "integer"])
def test_mlir(tmp_path, form, suffix, samples):
    expected = run_in_tensorflow((STORED / "quantized.pb").read_bytes(), samples)
    result = run(tmp_path, STORED / f"{form}.{suffix}", "--input", save(tmp_path, samples))
    assert np.array_equal(result, expected)


def test_signature_keys(tmp_path, samples):
    model = STORED / "quantized.pb"
    result = run(tmp_path, model, f"--input=features={save(tmp_path, samples)}", output="score")
    assert np.array_equal(result, run_in_tensorflow(model.read_bytes(), samples))
    assert np.array_equal(qat_mlir.compile(model)(features=samples)[0], result)


def test_statistics_and_widths(tmp_path):
    stored = json.loads((STORED / "inspect.json").read_text())["quantizers"]
    model = tmp_path / "model.pb"

    def quantize(*flags):
        statistics = f"--stats={STORED / 'statistics.json'}"
        succeed("quantize", STORED / "float.pb", "-o", model, statistics, *flags)
        return json.loads(succeed("inspect", model, "--json"))["quantizers"]

    assert_has_all_of(quantize(), stored)
    narrow = quantize("--edge-bits=2", "--widths", STORED / "widths.json")
    assert sorted(entry["bits"] for entry in narrow) == [5] + [8] * (len(stored) - 1)


def test_inspection():
    current = json.loads(succeed("inspect", STORED / "quantized.pb", "--json"))
    assert_has_all_of(current, json.loads((STORED / "inspect.json").read_text()))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="loads code for x86-64")
def test_description(tmp_path):
    flags = ["--target=x86_64-linux-gnu", "--cpu=x86-64", "--integer-io"]
    succeed("compile", STORED / "quantized.pb", "-o", tmp_path / "model.so", *flags)
    describe = ctypes.CDLL(tmp_path / "model.so").model_describe
    describe.restype = ctypes.c_char_p
    current, stored = json.loads(describe()), json.loads((STORED / "describe.json").read_text())
    # The plan of memory may improve.
    for key in ("arena_bytes", "live_bytes"):
        assert current[key] <= stored.pop(key)
    assert_has_all_of(current, stored)


def test_training_graph_and_its_ranges(tmp_path):
    model, frozen = tmp_path / "training.pb", tmp_path / "frozen.pb"
    model.write_bytes(gzip.decompress((STORED / "training.pb.gz").read_bytes()))
    succeed("freeze", model, "--checkpoint", STORED / "training", "--output=y", "-o", frozen)
    ops = {node.op for node in v1.GraphDef.FromString(frozen.read_bytes()).node}
    assert not ops & {"Assign", "VariableV2", "Switch"}
    # Stored ranges and weights, in TensorFlow's own ops.
    stored = tf.train.load_checkpoint(str(STORED / "training")).get_tensor
    ends = {
        name: [stored(f"{name}_quant/{end}") for end in ("min", "max")]
        for name in ("x/act", "matmul/weights", "matmul/act")
    }
    x = tf.quantization.fake_quant_with_min_max_vars(X, *ends["x/act"])
    weights = tf.quantization.fake_quant_with_min_max_vars_per_channel(
        stored("weights"), *ends["matmul/weights"], narrow_range=True
    )
    expected = tf.quantization.fake_quant_with_min_max_vars(x @ weights, *ends["matmul/act"])
    assert np.array_equal(run_in_tensorflow(frozen.read_bytes(), X), expected)


def test_checkpoint_of_a_trainable_model():
    model = make_trainable()
    tf.train.Checkpoint(model).read(str(STORED / "trainable")).assert_consumed()
    assert np.array_equal(model(5 * X[:8]), np.load(STORED / "trainable-outputs.npy"))
