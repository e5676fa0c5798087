"""`qat run --profile` names each kernel, counts its work, and changes no result."""

import numpy as np
import pytest
import tensorflow as tf
from command_line import qat, refusal, run, save

STEPS = 5
X = np.random.default_rng(0).normal(size=(1, 32, 32, 16)).astype(np.float32)


@pytest.fixture
def model(tmp_path):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, X.shape, "x")
        image = tf.nn.conv2d(x, np.full([3, 3, 16, 64], 0.01, np.float32), 1, "SAME", name="wide")
        weights = np.eye(64, dtype=np.float32)

        def step(i, rows):
            return i + 1, tf.matmul(rows, weights, name="again")

        rows = tf.while_loop(lambda i, _: i < STEPS, step, (0, tf.reshape(image, [-1, 64])))[1]
        tf.identity(rows, "y")
    return tf.io.write_graph(graph, str(tmp_path), "model.pb", as_text=False)


def test_kernels(model, tmp_path):
    words = [model, "--input", save(tmp_path, X)]
    done = qat("run", *words, "--profile", f"--output=y={tmp_path}/profiled.npy")
    assert (done.returncode, done.stderr) == (0, "")
    expected = run(tmp_path, *words, output="y")
    np.testing.assert_allclose(np.load(tmp_path / "profiled.npy"), expected, atol=1e-5)
    _, *rows, total = (line.split() for line in done.stdout.decode().splitlines())
    assert int(total[2]) == len(rows)
    assert sum(float(row[1][:-1]) for row in rows) == pytest.approx(100, abs=1)
    layers = {row[6]: row for row in rows if float(row[2])}
    assert layers["conv2d"][7] == "wide" and "again" in layers["matmul"][7]
    for op, products in ("conv2d", 9 * 16), ("matmul", STEPS * 64):
        microseconds, _, rate = layers[op][:3]
        counted = 1e3 * float(microseconds) * float(rate)
        assert counted == pytest.approx(32 * 32 * 64 * products, rel=0.1)


@pytest.mark.parametrize("flag", ["--interpret", "--threads=2", "--cpu=x86-64,haswell"])
def test_flags_that_contradict_it(model, flag):
    done = qat("run", model, "--profile", flag)
    assert done.returncode == 2 and "--profile times the native code" in done.stderr


def test_a_list_of_cpus_has_no_single_phase(model, tmp_path):
    flags = ["--target=x86_64", "--cpu=x86-64,haswell", "--stop-after=loops"]
    assert "are for one CPU" in refusal("compile", model, *flags, "-o", tmp_path / "loops.mlir")
