"""qat_mlir.compile: its arguments, its errors and its cache."""

import gc
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import qat_mlir
from qat_mlir._tools import run_tool
from quantizer_cases import session, tf, v1

ROOT = Path(__file__).parents[2]
X = np.float32([[1, 2, 3], [4, 5, 6]])


def make_difference(scale=2.0):
    with tf.Graph().as_default() as graph:
        a, b = (v1.placeholder(tf.float32, [None, 3], name) for name in "ab")
        tf.subtract(a * scale, b, name="y")
    return graph


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("QAT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def run_python(code, **options):
    return subprocess.Popen([sys.executable, "-c", code], **options)


def test_inputs_by_position_or_name():
    model = qat_mlir.compile(make_difference())
    assert model.outputs == [qat_mlir.TensorInfo("y:0", np.dtype("float32"), (None, 3))]
    for [y] in (model(X, -X), model(X, b=-X), model({"b:0": -X, "a": X})):
        assert np.array_equal(y, 3 * X)
    with pytest.raises(TypeError, match="takes the inputs"):
        model(X, c=X)
    with pytest.raises(ValueError, match=r"'b:0' needs the shape \(None, 3\), got \(3, 2\)"):
        model(X, X.T)
    with pytest.raises(qat_mlir.RunError):
        model(X, np.concatenate([X, X]))


def test_writes_into_the_callers_arrays():
    model, y = qat_mlir.compile(make_difference()), np.zeros_like(X)
    assert model(X, X, out=[y])[0] is y
    assert np.array_equal(y, X)

    a = X.copy()
    call = model.bind(a, X, out=[y])
    del model
    gc.collect()
    a *= 2
    assert call()[0] is y
    assert np.array_equal(y, 3 * X)
    with pytest.raises(ValueError, match="contiguous"):
        qat_mlir.compile(make_difference()).bind(np.asfortranarray(X), X)


def test_cuts_and_binds():
    model = qat_mlir.compile(make_difference(), {"mul": (2, 3)}, "y", consts={"b": 1})
    assert np.array_equal(model(X)[0], X - 1)


@pytest.mark.parametrize("shape", [[None, None, None, 2], None])
def test_open_image_sizes_compile_per_shape(shape):
    weights = np.random.default_rng(0).normal(size=(3, 3, 2, 4)).astype(np.float32)
    with tf.Graph().as_default() as graph:
        images = v1.placeholder(tf.float32, shape, "images")
        tf.nn.conv2d(images, weights, 2, "SAME", name="y")
    model = qat_mlir.compile(graph)
    for side in (5, 8):
        x = np.linspace(-1, 1, side * side * 2, dtype=np.float32).reshape(1, side, side, 2)
        np.testing.assert_allclose(model(x)[0], tf.nn.conv2d(x, weights, 2, "SAME"), atol=1e-5)


def test_errors_carry_the_message_and_the_command(tmp_path):
    with pytest.raises(qat_mlir.ToolError, match="missing.pb") as caught:
        qat_mlir.compile(tmp_path / "missing.pb")
    assert subprocess.run(caught.value.command, capture_output=True).returncode == 1
    with pytest.raises(qat_mlir.ToolError, match="error: .*nowhere"):
        qat_mlir.compile(make_difference(), outputs=["nowhere"])
    with pytest.raises(TypeError, match="a path, a Keras model or a graph"):
        qat_mlir.compile(7)


def test_a_forked_child_runs_without_the_parents_threads():
    code = """
import os, numpy as np, qat_mlir
x = np.arange(1 << 20, dtype=np.float32)
measure = lambda: qat_mlir.ops.min_max(x, threads=2)[1] == x[-1]
assert measure()
if os.fork() == 0:
    os._exit(0 if measure() else 1)
assert os.wait()[1] == 0
"""
    assert run_python(code).wait(60) == 0


def test_other_threads_run_during_a_call():
    call = qat_mlir.compile(make_difference()).bind(*np.ones((2, 1 << 20, 3), np.float32))
    go, ran = threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(go.wait()))
    other.start()
    # With so long an interval, the other thread runs only if a call lets go of the GIL.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        go.set()
        overlapped = any(call() and ran for _ in range(1000))
    finally:
        sys.setswitchinterval(interval)
    other.join()
    assert overlapped


def test_cache_follows_the_content(cache, tmp_path):
    path = tmp_path / "model.pb"
    for scale, entries in [(2.0, 1), (2.0, 1), (5.0, 2)]:
        path.write_bytes(make_difference(scale).as_graph_def().SerializeToString())
        assert np.array_equal(qat_mlir.compile(path)(X, X)[0], (scale - 1) * X)
        assert len(os.listdir(cache)) == entries


def test_cache_follows_the_checkpoint(cache, tmp_path):
    with tf.Graph().as_default(), v1.Session() as training:
        scale = v1.get_variable("scale", initializer=1.0, use_resource=False)
        tf.multiply(v1.placeholder(tf.float32, [2, 3], "x"), scale, name="y")
        saver = v1.train.Saver()
        for value in (2.0, 3.0):
            scale.load(value, training)
            saver.save(training, str(tmp_path / "model"), write_meta_graph=value == 2)
            model = qat_mlir.compile(tmp_path / "model.meta", outputs=["y"])
            assert np.array_equal(model(X)[0], value * X)


def test_processes_share_one_kernel_for_all_shapes_and_ranges(cache):
    code = """
import sys, numpy as np, qat_mlir
for size in (1, 100):
    assert qat_mlir.ops.fake_quant(np.full(size, 1e6), 0, 255 * size)[0] == 255 * size
assert "tensorflow" not in sys.modules
"""
    assert [process.wait() for process in [run_python(code) for _ in range(3)]] == [0] * 3
    [entry] = cache.iterdir()
    inode = entry.stat().st_ino
    assert run_python(code).wait() == 0
    assert entry.stat().st_ino == inode

    entry.write_bytes(entry.read_bytes()[:2000])
    assert run_python(code).wait() == 0


def test_cache_is_bounded_and_optional(cache, tmp_path, monkeypatch):
    monkeypatch.setenv("QAT_CACHE_MEGABYTES", "0")
    assert np.array_equal(qat_mlir.compile(make_difference())(X, X)[0], X)
    assert not os.listdir(cache)
    (tmp_path / "file").touch()
    monkeypatch.setenv("QAT_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert np.array_equal(qat_mlir.compile(make_difference())(X, X)[0], X)


def test_quantized_weights_shrink_a_graph_that_tensorflow_still_runs():
    weights = np.random.default_rng(0).uniform(-1, 1, (3, 5000)).astype(np.float32)
    with tf.Graph().as_default() as graph:
        tf.matmul(v1.placeholder(tf.float32, [2, 3], "x"), weights, name="y")
    original = data = graph.as_graph_def().SerializeToString()
    data = run_tool("qat-translate", "--import-graphdef", stdin=data).stdout
    data = run_tool("qat-opt", "--qat-quantize-weights", stdin=data).stdout
    data = run_tool("qat-translate", "--export-graphdef", stdin=data).stdout
    assert len(original) / len(data) > 3.8
    with session(v1.GraphDef.FromString(data)) as stock:
        y = stock.run("y:0", {"x:0": X})
    # Each weight is off by half a step at most.
    np.testing.assert_allclose(y, X @ weights, atol=X.sum(1).max() * 0.5 / 127)
    np.testing.assert_allclose(qat_mlir.compile(data)(X)[0], y, atol=1e-5)


@pytest.mark.parametrize("inputs", [None, ["b", "a"]])
def test_inputs_by_the_keys_of_a_signature(tmp_path, inputs):
    specs = [tf.TensorSpec([None, 3], name=name) for name in "ab"]
    functions = {
        "serving_default": tf.function(lambda a, b: {"y": 2 * a - b}, input_signature=specs),
        "other": tf.function(lambda a, b: {"y": a - 3 * b}, input_signature=specs),
    }
    tf.saved_model.save(tf.Module(), str(tmp_path), functions)
    for signature in (None, "other"):
        model = qat_mlir.compile(tmp_path, inputs, ["y"], signature=signature)
        wanted = functions[signature or "serving_default"](X, X * X)["y"]
        by_tensor = {f"{signature or 'serving_default'}_a": X, "b": X * X}
        for [y] in (model(b=X * X, a=X), model(by_tensor)):
            assert np.array_equal(y, wanted)
        with pytest.raises(TypeError, match=r"takes the inputs \['[ab]', '[ab]'\]"):
            model(a=X, c=X)
    run_tool("qat", "freeze", tmp_path, "-o", tmp_path / "frozen.pb")
    [y] = qat_mlir.compile(tmp_path / "frozen.pb", inputs)(b=X * X, a=X)
    assert np.array_equal(y, 2 * X - X * X)


def test_progress_shows_only_on_a_terminal(tmp_path):
    tf.io.write_graph(make_difference(), str(tmp_path), "model.pb", as_text=False)
    command = ["qat", "compile", tmp_path / "model.pb", "-o", tmp_path / "model.so", "--json"]
    done = subprocess.run(command, capture_output=True, check=True)
    assert not done.stderr and json.loads(done.stdout) == {"compiled": True, "needs_shapes": False}
    screen, terminal = os.openpty()
    subprocess.run(command[:-1], stderr=terminal, check=True)
    shown = os.read(screen, 4096)
    os.close(screen), os.close(terminal)
    assert b"1/3, reading" in shown and shown.endswith(b"3/3, machine code\r\x1b[K")


def test_other_errors_are_not_put_off_until_the_first_call():
    with tf.Graph().as_default() as graph:
        tf.math.lgamma(v1.placeholder(tf.float32, [None, None]), name="give_the_shapes")
    with pytest.raises(qat_mlir.ToolError, match="Lgamma") as caught:
        qat_mlir.compile(graph)
    assert json.loads(caught.value.output) == {"compiled": False, "needs_shapes": False}
