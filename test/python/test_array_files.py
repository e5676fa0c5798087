"""`qat run` takes arrays as NumPy writes them, and fits them to the model's inputs."""

import numpy as np
import pytest
import tensorflow as tf
from command_line import qat, refusal, run, save

X = np.arange(30, dtype=np.float32).reshape(5, 2, 3)


def write_model(folder, shape, body='op: "Neg" input: "x"', dtype="DT_FLOAT"):
    """`y` is `body`, over the placeholders `x` and `z` and the constant `axis`."""
    dims = " ".join(f"dim {{ size: {size} }}" for size in shape)
    inputs = "".join(
        f"""node {{ name: "{name}" op: "Placeholder"
                    attr {{ key: "dtype" value {{ type: {dtype} }} }}
                    attr {{ key: "shape" value {{ shape {{ {dims} }} }} }} }}"""
        for name in "xz"
        if f'"{name}"' in body
    )
    (folder / "model.pbtxt").write_text(f"""{inputs}
        node {{ name: "axis" op: "Const" attr {{ key: "dtype" value {{ type: DT_INT32 }} }}
                attr {{ key: "value" value {{ tensor {{ dtype: DT_INT32 }} }} }} }}
        node {{ name: "y" {body} attr {{ key: "T" value {{ type: {dtype} }} }} }}""")
    return folder / "model.pbtxt"


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("dtype, order", [("<f4", "F"), (">f4", "C"), (">f8", "F"), ("<f2", "C")])
def test_layouts(tmp_path, version, dtype, order):
    with (tmp_path / "x.bin").open("wb") as file:
        np.lib.format.write_array(file, X.astype(dtype, order=order), version)
    result = run(tmp_path, write_model(tmp_path, [-1, 2, 3]), f"--input=x={tmp_path}/x.bin")
    assert result.dtype == np.float32 and np.array_equal(result, -X)


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_archive_of_inputs(tmp_path, write):
    model = write_model(tmp_path, [-1, 2, 3], 'op: "Sub" input: "x" input: "z"')
    both = tmp_path / "both.npz"
    write(both, **{"z:0": X * 3, "x": X})
    assert np.array_equal(run(tmp_path, model, "--input", both), -2 * X)
    assert np.array_equal(run(tmp_path, model, f"--input=z={both}", f"--input=x={both}"), -2 * X)
    both.write_bytes(both.read_bytes()[:-30])
    assert "truncated or corrupt" in refusal("run", model, "--input", both)


def test_missing_batch_axis(tmp_path):
    result = run(tmp_path, write_model(tmp_path, [-1, 2, 3]), "--input", save(tmp_path, X[1]))
    assert np.array_equal(result, -X[1:2])


@pytest.mark.parametrize("batch", [1, 2, 5, 8])
def test_fixed_batch_size(tmp_path, batch):
    result = run(tmp_path, write_model(tmp_path, [batch, 2, 3]), "--input", save(tmp_path, X))
    assert np.array_equal(result, -X)


def test_a_short_batch_of_samples_that_mix(tmp_path):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [2, 3], "x")
        tf.subtract(x, tf.reduce_mean(x, 0), "y")
    model, x = tmp_path / "m.pb", np.float32(np.arange(12).reshape(4, 3) ** 2)
    model.write_bytes(graph.as_graph_def().SerializeToString())
    pairs = x.reshape(2, 2, 3)
    wanted = (pairs - pairs.mean(1, keepdims=True)).reshape(4, 3)
    np.testing.assert_array_equal(run(tmp_path, model, "--input", save(tmp_path, x)), wanted)
    assert "a last batch of 1 cannot" in refusal("run", model, "--input", save(tmp_path, x[:3]))


def test_output_without_batch_axis(tmp_path):
    total, x = 'op: "Sum" input: "x" input: "axis"', save(tmp_path, X[:, :1].repeat(4, 1))
    assert np.array_equal(
        run(tmp_path, write_model(tmp_path, [1, 4, 3], total), "--input", x), np.load(x)
    )
    assert "'y:0' has no batch axis" in refusal(
        "run", write_model(tmp_path, [2, 4, 3], total), "--input", save(tmp_path, np.load(x)[:4])
    )


def test_integers_into_floats_are_announced(tmp_path):
    x = save(tmp_path, X.astype(np.uint8))
    done = qat("run", write_model(tmp_path, [-1, 2, 3]), "--input", x, "--interpret")
    assert done.returncode == 0 and b"y:0  float32 5x2x3  -0 -1 -2" in done.stdout
    assert "warning: " in done.stderr and "converting uint8 to float32" in done.stderr


def test_integer_input_takes_only_what_it_holds(tmp_path):
    model = write_model(tmp_path, [-1], dtype="DT_INT32")
    assert run(tmp_path, model, "--input", save(tmp_path, [1, 2])).tolist() == [-1, -2]
    for values in ([2**31], [0.5], [np.nan]):
        assert "cannot hold" in refusal("run", model, "--input", save(tmp_path, values))


@pytest.mark.parametrize(
    "array, damage, message",
    [
        (X[..., :2], bytes, "is float32 ?x2x3, but the array has the wrong shape: float32 5x2x2"),
        (X, lambda data: data[:-1], "is truncated: its shape takes 120 bytes, but it holds 119"),
        (X, lambda data: data[:20], "is truncated"),
        (X, lambda data: data[1:], "not an .npy or .npz file"),
        (X, lambda data: data.replace(b"(5,", b"(-5,"), "negative or overflows"),
        (X, lambda data: data.replace(b"shape", b"sheep"), "corrupt header"),
        (X, lambda data: data.replace(b"NUMPY\1", b"NUMPY\7"), "unknown .npy version 7"),
        (X.astype(object), bytes, "holds the dtype '|O'"),
        (np.zeros(2, "f4,f4"), bytes, "holds records"),
    ],
)
def test_bad_array(tmp_path, array, damage, message):
    x, y = save(tmp_path, array), tmp_path / "y.npy"
    x.write_bytes(damage(x.read_bytes()))
    line = refusal("run", write_model(tmp_path, [-1, 2, 3]), "--input", x, "--output", y)
    assert "x.npy: " in line and message in line and not y.exists()


def test_outputs_appear_together(tmp_path):
    model, x, y = write_model(tmp_path, [-1, 2, 3]), save(tmp_path, X), tmp_path / "y.npy"
    line = refusal("run", model, "--input", x, f"--output=y={y}", f"--output=x={y}/z.npy")
    assert "z.npy: cannot write" in line
    assert sorted(tmp_path.iterdir()) == [model, x]
