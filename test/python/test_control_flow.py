"""Loops, branches and state give what TensorFlow gives, in float and at 8 bits."""

import ctypes
import functools
import json
import subprocess
import threading

import control_cases as cases
import keras
import numpy as np
import pytest
import qat_mlir
from command_line import qat, refusal, save
from control_cases import LOOPS, STREAMS, WIDTH, Case, matrix, normal, tf, v1
from quantizer_cases import session

versions = pytest.mark.parametrize("version", [1, 2], ids=["v1", "v2"])


def decibels(exact, copy):
    exact, copy = (np.concatenate([np.ravel(part) for part in side]) for side in (exact, copy))
    return 10 * np.log10(np.sum(exact**2) / np.sum((exact - copy) ** 2))


def assert_same(actual, expected):
    for got, want in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4, strict=True)


def succeed(*words):
    done = qat(*words)
    assert done.returncode == 0, done.stderr
    return done


def load_session(path):
    return session(v1.GraphDef.FromString(path.read_bytes()))


def write(folder, function, *calls, version=2):
    calls = [call if type(call) is tuple else (call,) for call in calls]
    return folder / "model", Case(function, calls).save(version, folder / "model")[1]


@versions
@pytest.mark.parametrize("name", [*LOOPS, *STREAMS])
def test_matches_tensorflow(name, version, tmp_path):
    case = (LOOPS | STREAMS)[name]
    outputs, expected = case.save(version, tmp_path / "model")
    frozen = tmp_path / "frozen.pb"
    succeed("freeze", tmp_path / "model", "-o", frozen)
    for got, want in zip(case.run(load_session(frozen), outputs), expected, strict=True):
        assert_same(got, want)

    model = qat_mlir.compile(frozen if version == 1 else tmp_path / "model", threads=version)
    assert model.inputs, "one library serves all shapes"
    for _ in range(2):
        for call, want in zip(case.calls, expected, strict=True):
            assert_same(model(*call), want)
        model.reset()

    at = 0 if name in STREAMS else 2
    words = [f"--input=x{i}={save(tmp_path, x, f'x{i}.npy')}" for i, x in enumerate(case.calls[at])]
    words += [f"--output=y{i}={tmp_path}/y{i}.npy" for i in range(len(outputs))]
    succeed("run", frozen, "--interpret", *words)
    assert_same([np.load(tmp_path / f"y{i}.npy") for i in range(len(outputs))], expected[at])


@pytest.mark.parametrize("kind", [keras.layers.GRU, keras.layers.LSTM])
def test_stacked_bidirectional_layers(kind, tmp_path):
    keras.utils.set_random_seed(0)
    cases.make_recurrent(kind).export(str(tmp_path / "model"), verbose=False)
    reference = tf.saved_model.load(str(tmp_path / "model"))
    x, quantized = save(tmp_path, normal(64, 12, WIDTH)), tmp_path / "q.pb"
    done = succeed("quantize", tmp_path / "model", "--input", x, "-o", quantized, "--json")
    assert len(json.loads(done.stdout)["layers"]) == 9
    integer = succeed("compile", quantized, "--stop-after=integer", "-o", "-").stdout.decode()
    products = [line for line in integer.splitlines() if "qat.matmul" in line]
    assert len(products) == 9
    assert all("xi32> loc" in line for line in products)

    exact, copy = (qat_mlir.compile(path, threads=2) for path in (tmp_path / "model", quantized))
    for batch, steps in (1, 1), (3, 2), (2, 100), (1, 2500):
        x = normal(batch, steps, WIDTH)
        expected = [reference.serve(x).numpy()]
        assert_same(exact(x), expected)
        assert decibels(expected, copy(x)) > 22


def test_masks(tmp_path):
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Embedding(9, WIDTH, mask_zero=True), keras.layers.LSTM(WIDTH)]
    model = keras.Sequential([keras.Input((None,), dtype="int32"), *layers])
    model.export(str(tmp_path / "model"), verbose=False)
    tokens = np.int32([[3, 0, 1, 0, 0], [0, 0, 0, 0, 0], [1, 2, 3, 4, 5]])
    assert_same(qat_mlir.compile(tmp_path / "model")(tokens), [model(tokens).numpy()])


def test_code_does_not_grow_and_inputs_are_projected_at_once(tmp_path):
    path, _ = write(tmp_path, cases.scan, *cases.SEQUENCES)
    sizes = []
    for steps in 50, 5000:
        succeed("compile", path, f"--input=x0={steps}x1x{WIDTH}", "-o", tmp_path / "model.o")
        sizes.append((tmp_path / "model.o").stat().st_size)
    assert sizes[1] < 1.1 * sizes[0]
    kernels = succeed("compile", path, "--stop-after=kernels", "-o", "-").stdout.decode()
    assert [part.count("qat.matmul") for part in kernels.split("scf.while")] == [1, 1]


@versions
@pytest.mark.parametrize("activations", ["auto", "static"])
@pytest.mark.parametrize("name", ["branch", "decoder_with_array", "resource_buffer", "recurrent"])
def test_quantizes(name, activations, version, tmp_path):
    shape = {"resource_buffer": (1, 4, WIDTH), "recurrent": (5, 1, WIDTH)}.get(name, (1, WIDTH))
    case = Case((LOOPS | STREAMS)[name].function, [(x,) for x in normal(12, *shape)])
    outputs, expected = case.save(version, tmp_path / "model")
    samples = normal(64, *shape[shape[0] == 1 :], seed=1)
    words = ["--input", save(tmp_path, samples), f"--activations={activations}"]
    succeed("quantize", tmp_path / "model", *words, "-o", tmp_path / "q.pb")
    integer = succeed("compile", tmp_path / "q.pb", "--stop-after=integer", "-o", "-").stdout
    layers = [line for line in integer.splitlines() if b"qat.matmul" in line or b"qat.conv" in line]
    assert layers
    assert all(b"xi32> loc" in line for line in layers)

    model = qat_mlir.compile(tmp_path / "q.pb")
    simulated = case.run(load_session(tmp_path / "q.pb"), outputs)
    for results in simulated, [model(*call) for call in case.calls]:
        # Where a decoder takes another token, the scores part ways.
        pairs = [
            (want[-1], got[-1])
            for want, got in zip(expected, results, strict=True)
            if want[0].dtype.kind == "f" or np.array_equal(want[0], got[0])
        ]
        assert len(pairs) >= 9
        assert decibels(*zip(*pairs, strict=True)) > 22


def test_a_branch_that_no_sample_takes(tmp_path):
    def branch(x):
        sides = (lambda seed=seed: tf.tanh(x @ matrix(seed=seed)) for seed in (0, 1))
        return tf.cond(tf.reduce_sum(x[:, 0]) > 0, *sides)

    x = normal(64, WIDTH)
    x[:, 0] = np.abs(x[:, 0]) + 0.5
    path, expected = write(tmp_path, branch, -x[:1], -x[:2])
    for activations in "auto", "static":
        words = ["--input", save(tmp_path, x), f"--activations={activations}"]
        succeed("quantize", path, *words, "-o", tmp_path / "q.pb")
        assert decibels(expected[1][:1], qat_mlir.compile(tmp_path / "q.pb")(-x[:2])[:1]) > 22


def test_ranges_follow_the_state(tmp_path):
    def total(x):
        return cases.variable(np.zeros((1, WIDTH), np.float32)).assign_add(x) @ matrix()

    x = np.abs(normal(64, WIDTH))
    path, expected = write(tmp_path, total, *x[:40, None])
    words = ["--input", save(tmp_path, x), "--activations=static", "--min-snr=0"]
    succeed("quantize", path, *words, "-o", tmp_path / "q.pb")
    succeed("run", tmp_path / "q.pb", *words[:2], "--output", tmp_path / "y.npy")
    assert decibels(expected, np.load(tmp_path / "y.npy")[:40]) > 30


def test_a_stated_bound(tmp_path):
    def halves(x):
        def step(h, rows):
            return h / 2, rows.write(rows.size(), h)

        rows = tf.TensorArray(tf.float32, 0, dynamic_size=True)
        return tf.while_loop(lambda h, _: h > 1, step, (x, rows))[1].stack()

    path, expected = write(tmp_path, halves, np.float32(16))
    assert "--max-size" in refusal("compile", path, "-o", tmp_path / "model.so")
    model = qat_mlir.compile(path, max_size=4)
    assert_same(model(16), expected[0])
    with pytest.raises(qat_mlir.RunError, match="outgrows its bound"):
        model(17)


def test_a_failure_ends_a_loop(tmp_path):
    def search(x):
        return tf.while_loop(lambda i: tf.gather(x, i) < 0, lambda i: [i + 1], [0])

    model = qat_mlir.compile(write(tmp_path, search, np.float32([-1, -1, 2]))[0], threads=2)
    assert model([-1, 0, -1])[0] == 1
    with pytest.raises(qat_mlir.RunError, match="out of range"):
        model([-1, -1, -1])


def test_slices_of_a_cache_are_written_in_place(tmp_path):
    def append(x):
        length, keys = cases.variable(np.int32(0)), cases.variable(normal(2, 6, WIDTH))
        start = length + 0
        end = start + tf.shape(x)[1]
        with tf.control_dependencies([keys[:, start:end].assign(x), length.assign(end)]):
            return tf.reduce_sum(keys.read_value(), 2)

    chunks = [normal(2, count, WIDTH) for count in (3, 1, 2)]
    path, expected = write(tmp_path, append, *chunks)
    kernels = succeed("compile", path, "--stop-after=kernels", "-o", "-").stdout.decode()
    assert not any("qat.copy" in line and "2x6x" in line for line in kernels.splitlines())
    model = qat_mlir.compile(path)
    for x, want in zip(chunks, expected, strict=True):
        assert_same(model(x), want)
    with pytest.raises(qat_mlir.QatError):
        model(chunks[0])


def count_up(x):
    count = cases.variable(np.int32(10))
    return count.assign_add(12 // x)


def test_a_fixed_part_fills_a_slice_from_data(tmp_path):
    module = tf.Module()
    module.cache = tf.Variable(tf.zeros([2, 8]))

    def put(part, start):
        module.cache[:, start : start + 3].assign(part)
        return module.cache + 0

    specs = [tf.TensorSpec([2, 3]), tf.TensorSpec([], tf.int32)]
    tf.saved_model.save(module, tmp_path / "model", tf.function(put, specs))
    model, part = qat_mlir.compile(tmp_path / "model"), normal(2, 3)
    for start in np.int32([0, 4, 5]):
        np.testing.assert_array_equal(model(part=part, start=start)[0], put(part, start))
    with pytest.raises(qat_mlir.QatError):
        model(part=part, start=np.int32(6))


def test_streams_in_python(tmp_path):
    model = qat_mlir.compile(write(tmp_path, count_up, np.int32(1))[0])
    other, bound = model.stream(), model.bind(np.array(12, np.int32))
    assert [model(12)[0], other(6)[0], bound()[0]] == [11, 12, 12]

    def call_often():
        for _ in range(500):
            other(12)

    threads = [threading.Thread(target=call_often) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert other(12)[0] == 2013

    with pytest.raises(qat_mlir.RunError, match="zero"):
        model(0)
    with pytest.raises(qat_mlir.QatError, match=r"call reset\(\)"):
        model(1)
    model.reset()
    assert bound()[0] == 11


PROGRAM = r"""
#include "count.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int run(void *state) {
  int32_t x = 12, y = 0;
  void *workspace = malloc(count_workspace_size(NULL));
  int status = count_run_state(NULL, NULL, (const void *[]){&x}, (void *[]){&y}, NULL, workspace,
                               state);
  if (count_run(NULL, NULL, (const void *[]){&x}, (void *[]){&y}, workspace) != 5)
    abort();
  free(workspace);
  return status ? -status : y;
}

int main(void) {
  void *first = malloc(count_state_size()), *second = malloc(COUNT_STATE_BYTES);
  count_reset(first);
  run(first);
  memcpy(second, first, COUNT_STATE_BYTES);
  run(first);
  printf("%d %d %d ", run(first), run(second), run(NULL));
  count_reset(first);
  printf("%d", run(first));
}
"""


def test_streams_in_c(tmp_path):
    path, _ = write(tmp_path, count_up, np.int32(1))
    succeed("compile", path, "-o", tmp_path / "count.so")
    (tmp_path / "main.c").write_text(PROGRAM)
    subprocess.run(["cc", "main.c", "./count.so", "-o", "main"], cwd=tmp_path, check=True)
    assert subprocess.check_output("./main", cwd=tmp_path) == b"13 12 -5 11"
    describe = ctypes.CDLL(str(tmp_path / "count.so")).count_describe
    describe.restype = ctypes.c_char_p
    assert [entry["type"] for entry in json.loads(describe())["state"]] == ["int32"]
    assert "keeps no variables" in refusal("export", path, "-o", tmp_path / "model.onnx")


def test_export_unrolls_what_it_can(tmp_path):
    path, _ = write(tmp_path, cases.scan, *cases.SEQUENCES)
    words = ["export", path, "-o", tmp_path / "model.onnx"]
    assert "the length of a loop must follow from constants" in refusal(*words)
    succeed(*words, f"--input=x0=3x2x{WIDTH}")


@pytest.mark.parametrize("phase", ["graph", "function", "integer", "kernels", "loops"])
def test_phases_resume(phase, tmp_path):
    path, _ = write(tmp_path, cases.recurrent, *STREAMS["recurrent"].calls)
    succeed("compile", path, f"--stop-after={phase}", "-o", tmp_path / "phase.mlir")
    succeed("compile", tmp_path / "phase.mlir", "-o", tmp_path / "model.so")


def repeat(step, first, count):
    invariants = (tf.TensorShape([]), tf.TensorShape(None))
    return tf.while_loop(
        lambda i, _: i < count, lambda i, h: (i + 1, step(h)), (0, first), invariants
    )[1]


def nest(depth, x, count):
    return repeat(functools.partial(nest, depth - 1, count=count), x, count) if depth else -x


def multiply_a_variable(x, count):
    return cases.variable(normal(2, WIDTH)).scatter_mul(tf.IndexedSlices(x[0], count)) + 1


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, n: repeat(lambda h: h[None], x, n), "a step turns"),
        (lambda x, n: tf.cond(n > 0, lambda: x, lambda: x[0]), "one side gives"),
        (functools.partial(nest, 9), "nested deeper than the limit of 8"),
        (multiply_a_variable, "cannot update a variable that the outputs read"),
    ],
)
def test_refusals(function, message, tmp_path):
    path, _ = write(tmp_path, function, cases.COUNTED[1])
    assert message in refusal("compile", path, "-o", tmp_path / "model.so")
