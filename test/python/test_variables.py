"""A frozen model has the values that TensorFlow loads, and loses no update that it depends on."""

import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import qat_mlir
import tensorflow as tf2
import tensorflow.compat.v1 as tf
from command_line import qat, refusal, run, save
from tensorflow.python.training.moving_averages import assign_moving_average
from training_support import new_graph, normal, read_graph, session_of, started_session

X = np.float32([[1, 2, 3]])
ROOT = Path(__file__).parents[2]
both_kinds = pytest.mark.parametrize("resource", [False, True], ids=["ref", "resource"])


def feed():
    return tf.placeholder(tf.float32, X.shape, "x")


def weights(name, seed=0, **options):
    return tf.get_variable(name, initializer=normal(3, seed=seed), **options)


def write_checkpoint(folder, *steps, **options):
    with started_session() as session:
        for step in steps:
            session.run(step)
        return tf.train.Saver(**options).save(session, str(folder / "model"))


def write_saved_model(folder, x, y, **options):
    builder = tf.saved_model.Builder(str(folder / "saved"))
    signatures = {"serving_default": tf.saved_model.predict_signature_def({"x": x}, {"y": y})}
    with started_session() as session:
        builder.add_meta_graph_and_variables(session, ["serve"], signatures, **options)
    builder.save()
    return folder / "saved"


def run_qat(folder, model, *words, x=X):
    return run(folder, model, f"--input=x={save(folder, x)}", *words, output="y")


def assert_loads_like_tensorflow(folder, model):
    with tf.Graph().as_default(), tf.Session() as session:
        if Path(model).is_dir():
            tf.saved_model.load(session, ["serve"], str(model))
        else:
            tf.train.import_meta_graph(model).restore(session, model.removesuffix(".meta"))
        expected = session.run("y:0", {"x:0": X})
    np.testing.assert_allclose(run_qat(folder, model), expected, rtol=1e-6)
    return expected


def refuse_to_freeze(folder, model, *words):
    error = refusal("freeze", model, "-o", folder / "frozen.pb", *words)
    assert not (folder / "frozen.pb").exists()
    return error


@both_kinds
def test_the_models_own_saver_decides(resource, tmp_path):
    with new_graph(resource) as graph:
        w = weights("w")
        tf.multiply(feed(), w, "y")
        average = tf.train.ExponentialMovingAverage(0.5)
        update = average.apply([w])
        prefix = write_checkpoint(tmp_path, w.assign(w + 4), update)
        plain = assert_loads_like_tensorflow(tmp_path, f"{prefix}.meta")
        tf.train.Saver(average.variables_to_restore()).export_meta_graph(f"{prefix}.meta")
    assert not np.allclose(assert_loads_like_tensorflow(tmp_path, f"{prefix}.meta"), plain)

    # A GraphDef names no Saver, so the one that wrote the checkpoint serves.
    (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    np.testing.assert_allclose(
        run_qat(tmp_path, tmp_path / "graph.pb", "--checkpoint", prefix), plain
    )


def test_savers_that_disagree_are_refused(tmp_path):
    with new_graph():
        weights("a"), weights("b", 1)
        prefix = write_checkpoint(tmp_path)
    with new_graph() as graph:
        w = weights("w")
        tf.multiply(feed(), w, "y")
        tf.train.Saver({"a": w}), tf.train.Saver({"b": w})
    (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    error = refuse_to_freeze(tmp_path, tmp_path / "graph.pb", "--output=y", "--checkpoint", prefix)
    assert "one Saver restores it from '" in error


def test_a_name_does_not_stand_in_for_the_saver(tmp_path):
    with new_graph():
        weights("a"), weights("b", 1)
        prefix = write_checkpoint(tmp_path)
    for entries, message in [
        (lambda a, b: [a], "the model's Saver does not restore it"),
        (lambda a, b: {"a": a, "c": b}, "from 'c', which the checkpoint lacks"),
    ]:
        with new_graph():
            a, b = weights("a"), weights("b")
            tf.add(feed() * a, b, "y")
            tf.train.Saver(entries(a, b)).export_meta_graph(f"{prefix}.meta")
        assert message in refuse_to_freeze(tmp_path, f"{prefix}.meta", "--output=y")


@both_kinds
def test_an_initializer_that_reads_a_checkpoint_is_no_saver(resource, tmp_path):
    with new_graph(resource):
        weights("a"), weights("b", 1)
        pretrained = write_checkpoint(tmp_path / "pretrained")
    with new_graph(resource) as graph:
        a, b = weights("a"), weights("b")
        tf.add(feed() * a, b, "y")
        tf.train.init_from_checkpoint(pretrained, {"a": "b", "b": "a"})
        prefix = write_checkpoint(tmp_path, a.assign(a * 2), b.assign(b + 70))
    expected = assert_loads_like_tensorflow(tmp_path, f"{prefix}.meta")
    (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    np.testing.assert_allclose(
        run_qat(tmp_path, tmp_path / "graph.pb", "--checkpoint", prefix), expected
    )


def test_an_entry_is_reshaped_as_the_saver_does(tmp_path):
    with new_graph():
        tf.get_variable("w", initializer=normal(2, 3))
        prefix = write_checkpoint(tmp_path)
    with new_graph():
        tf.matmul(feed(), tf.get_variable("w", [3, 2]), name="y")
        tf.train.Saver(reshape=True).export_meta_graph(f"{prefix}.meta")
    assert_loads_like_tensorflow(tmp_path, f"{prefix}.meta")


@both_kinds
@pytest.mark.parametrize("kind", ["main_op", "legacy_init_op"])
def test_the_init_op_runs_after_the_restore(kind, resource, tmp_path):
    with new_graph(resource):
        x, w, bias = feed(), weights("w"), weights("bias", 1)
        known = tf.cond(tf.is_variable_initialized(w), w.read_value, lambda: tf.zeros([3]))
        gain = tf.get_local_variable("gain", initializer=known * 2)
        y = tf.add(x * w * gain, bias, "y")
        with tf.control_dependencies([bias.assign([7.0, 8.0, 9.0])]):
            init = tf.group(tf.local_variables_initializer(), bias.assign_add([0.5] * 3))
        model = write_saved_model(tmp_path, x, y, **{kind: init})
    assert_loads_like_tensorflow(tmp_path, model)


def test_an_init_op_that_draws_at_random_is_refused(tmp_path):
    with new_graph():
        x, w = feed(), weights("w")
        init = tf.group(w.assign(tf.random.normal([3])))
        model = write_saved_model(tmp_path, x, x * w, main_op=init)
    assert "'w': the variable has no value; the model's init op sets it" in refuse_to_freeze(
        tmp_path, model
    )


@both_kinds
@pytest.mark.parametrize(
    "update",
    [
        lambda v, x: tf.assign(v, x[0]),
        lambda v, x: tf.scatter_add(v, [1], x[0, :1]),
        lambda v, x: v[:2].assign(x[0, :2]),
        lambda v, x: tf.cond(x[0, 0] > 0, lambda: tf.assign_add(v, x[0]) * 1, lambda: x[0]),
    ],
    ids=["assign", "scatter", "slice", "conditional"],
)
def test_an_update_before_a_read_lasts(update, resource, tmp_path):
    with new_graph(resource):
        x, v = feed(), weights("v")
        with tf.control_dependencies([update(v, x)]):
            y = tf.multiply(x, tf.gather(v.read_value(), [2, 1, 0]), "y")
        prefix = write_checkpoint(tmp_path)
        model = qat_mlir.compile(f"{prefix}.meta", outputs=["y"])
        with started_session() as session:
            for value in (X, -X, X * 2):
                np.testing.assert_allclose(model(value)[0], session.run(y, {x: value}), rtol=1e-6)


def write_module(folder, function, **state):
    module = tf2.Module()
    for name, value in state.items():
        setattr(module, name, value)
    serve = tf2.function(
        lambda x: {"y": function(x, **state)},
        input_signature=[tf2.TensorSpec(X.shape, name="x")],
        autograph=False,
    )
    tf2.saved_model.save(module, str(folder / "saved"), serve)
    return folder / "saved"


def after_the_read(x, v):
    y = x * v
    v.assign(y[0])
    return y


def in_an_open_loop(x, v):
    tf2.while_loop(lambda i: i < x[0, 2], lambda i: [i + v.assign_add(x[0])[0] ** 2], [0.0])
    return x * v


def through_a_branch(x, v):
    y = tf2.cond(v[0] > 0, lambda: x + 1, lambda: x - 1)
    v.assign(-v)
    return y


def assert_streams_like_tensorflow(saved):
    model, reference = qat_mlir.compile(saved), tf2.saved_model.load(str(saved))
    for _ in range(3):
        expected = reference.signatures["serving_default"](x=tf2.constant(X))["y"]
        np.testing.assert_allclose(model(X)[0], expected, rtol=1e-5)


@pytest.mark.parametrize("function", [after_the_read, in_an_open_loop, through_a_branch])
def test_state_lasts_between_calls(function, tmp_path):
    assert_streams_like_tensorflow(write_module(tmp_path, function, v=tf2.Variable(X[0])))


def test_a_table_that_each_call_fills_is_refused(tmp_path):
    with new_graph() as graph:
        x, keys = feed(), tf.constant([1, 2, 3], tf.int64)
        table = tf2.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0.0)
        with tf.control_dependencies([table.insert(keys, x[0])]):
            tf.identity(table.lookup(keys), "y")
    (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    error = refuse_to_freeze(tmp_path, tmp_path / "graph.pb", "--output=y")
    assert "the outputs depend on this resource" in error


def test_a_stateful_layer(tmp_path):
    model = keras.Sequential([keras.Input((1, 3), 1), keras.layers.SimpleRNN(2, stateful=True)])
    saved = write_module(
        tmp_path,
        lambda x, v: model(x[None]),
        v=[v.value for v in model.variables] + [s.value for s in model.layers[0].states],
    )
    assert_streams_like_tensorflow(saved)


def test_updates_that_no_output_reads_are_dropped(tmp_path):
    def count_calls(x, w, calls):
        calls.assign_add(1)
        return x * w

    model = write_module(tmp_path, count_calls, w=tf2.Variable(X[0]), calls=tf2.Variable(0))
    np.testing.assert_array_equal(run_qat(tmp_path, model), X * X)


def test_the_updates_of_keras_in_training_are_dropped(tmp_path):
    model = keras.Sequential(
        [
            keras.Input((3,)),
            keras.layers.BatchNormalization(momentum=0.5),
            keras.layers.Dropout(0.5),
        ]
    )
    model(normal(8, 3) + 3, training=True)
    state = [v.value for v in model.variables]
    saved = write_module(tmp_path, lambda x, v: model(x, training=True), v=state)
    np.testing.assert_allclose(run_qat(tmp_path, saved), model(X), rtol=1e-5)


@both_kinds
def test_a_step_of_the_optimizer_is_dropped(resource, tmp_path):
    with new_graph(resource):
        x, w = feed(), weights("w")
        counter = tf.train.get_or_create_global_step()
        y = x * w + tf.cast(counter, tf.float32)
        step = tf.train.AdamOptimizer().minimize(tf.reduce_sum(y), counter)
        with tf.control_dependencies([step]):
            tf.identity(y, "y")
        prefix = write_checkpoint(tmp_path)
        expected = started_session().run(y, {x: X})
    np.testing.assert_allclose(run_qat(tmp_path, f"{prefix}.meta"), expected)


def build_norm(x, fused):
    if fused:
        return tf.nn.fused_batch_norm(x, tf.ones([3]), tf.zeros([3]), epsilon=1e-3)
    moments = tf.nn.moments(x, [0, 1, 2])
    return tf.nn.batch_normalization(x, *moments, tf.zeros([3]), tf.ones([3]), 1e-3), *moments


@both_kinds
@pytest.mark.parametrize("fused", [False, True])
def test_zero_debiased_statistics(fused, resource, tmp_path):
    x = normal(8, 2, 2, 3) + 5
    with new_graph(resource):
        y, *batch = build_norm(tf.placeholder_with_default(x, [None, 2, 2, 3], "x"), fused)
        moving = [tf.get_variable(name, initializer=tf.zeros([3])) for name in ("mean", "variance")]
        updates = [assign_moving_average(*pair, 0.99) for pair in zip(moving, batch, strict=True)]
        with tf.control_dependencies(updates):
            tf.identity(y, "y")
        prefix = write_checkpoint(tmp_path, updates, updates)
    mean, variance = (tf.train.load_variable(prefix, name) for name in ("mean", "variance"))
    actual = run_qat(tmp_path, f"{prefix}.meta", x=x[:1])
    np.testing.assert_allclose(actual, (x[:1] - mean) / np.sqrt(variance + 1e-3), atol=1e-5)


def test_two_averages_of_one_statistic_are_not_chosen_from(tmp_path):
    with new_graph():
        y, mean, variance = build_norm(tf.placeholder(tf.float32, [None, 2, 2, 3], "x"), True)
        tf.identity(y, "y")
        for name, value in ("quick", mean), ("slow", mean), ("variance", variance):
            assign_moving_average(weights(name), value, 0.9, zero_debias=False)
        prefix = write_checkpoint(tmp_path)
    done = qat("freeze", f"{prefix}.meta", "--output=y", "-o", tmp_path / "frozen.pb")
    assert "the norm still measures each batch" in done.stderr


@pytest.mark.parametrize(
    "shape, data_format, mixes",
    [([1, -1, 8, 1], "NCHW", False), ([1, -1, 16, 1], "NCHW", True), ([1, -1, 1, 8], "NHWC", True)],
)
def test_only_a_norm_that_mixes_samples_warns(shape, data_format, mixes, tmp_path):
    with new_graph() as graph:
        image = tf.reshape(tf.placeholder(tf.float32, [None, 8], "x"), shape)
        ones = tf.ones([tf.shape(image)[data_format.index("C")]])
        tf.identity(tf.nn.fused_batch_norm(image, ones, ones, data_format=data_format)[0], "y")
    (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    done = qat("freeze", tmp_path / "graph.pb", "--output=y", "-o", tmp_path / "frozen.pb")
    assert done.returncode == 0 and ("measures each batch" in done.stderr) == mixes


@pytest.mark.parametrize("dtype", [tf.bfloat16, tf.float16])
def test_dropout_in_half_precision(dtype, tmp_path):
    with new_graph() as graph:
        y = tf.cast(feed(), dtype)
        for rate in 0.05, 0.1, 0.3, 0.7, 0.9:
            y = tf.nn.dropout(y, rate=rate)
        tf.cast(y, tf.float32, "y")
    (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    np.testing.assert_array_equal(run_qat(tmp_path, tmp_path / "graph.pb"), X)


def test_a_fixed_range_in_variables_freezes(tmp_path):
    with new_graph():
        bounds = [tf.get_variable(name, initializer=v) for name, v in (("a", 0.0), ("b", 2.5))]
        tf.identity(tf.fake_quant_with_min_max_vars(feed(), *bounds), "y")
        prefix = write_checkpoint(tmp_path)
    assert_loads_like_tensorflow(tmp_path, f"{prefix}.meta")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tf2.unique_with_counts(tf2.minimum(x[0], 2)).count,
        lambda x: tf2.linalg.qr(x).r,
        lambda x: tf2.dynamic_partition(x[0], [0, 2, 2], 3)[2],
    ],
    ids=["third", "second", "of_a_list"],
)
def test_a_named_output_keeps_its_port(function, tmp_path):
    with new_graph() as graph:
        tf.identity(tf2.function(function, autograph=False)(feed()), "y")
    (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    done = qat("freeze", tmp_path / "graph.pb", "--output=y", "-o", tmp_path / "frozen.pb")
    assert (done.returncode, done.stderr) == (0, "")
    actual = session_of(read_graph(tmp_path / "frozen.pb")).run("y:0", {"x:0": X})
    np.testing.assert_array_equal(actual, function(X))


def test_the_port_of_a_custom_op_is_not_guessed(tmp_path):
    graph = tf.GraphDef()
    graph.node.add(name="x", op="Placeholder").attr["dtype"].type = tf.float32.as_datatype_enum
    graph.node.add(name="y", op="f", input=["x"])
    function = graph.library.function.add(ret={"y": "custom:output:0"})
    function.signature.name = "f"
    function.signature.input_arg.add(name="x", type=tf.float32.as_datatype_enum)
    function.signature.output_arg.add(name="y", type=tf.float32.as_datatype_enum)
    function.node_def.add(name="custom", op="Custom", input=["x"])
    (tmp_path / "graph.pb").write_bytes(graph.SerializeToString())
    assert "no telling which port of 'custom'" in refuse_to_freeze(tmp_path, tmp_path / "graph.pb")

    # A MetaGraph carries the definitions of its ops.
    meta = tf.MetaGraphDef(graph_def=graph)
    definition = meta.meta_info_def.stripped_op_list.op.add(name="Custom")
    for name in "first", "output":
        definition.output_arg.add(name=name, type=tf.float32.as_datatype_enum)
    (tmp_path / "graph.meta").write_bytes(meta.SerializeToString())
    done = qat("freeze", tmp_path / "graph.meta", "-o", tmp_path / "frozen.pb")
    assert (done.returncode, done.stderr) == (0, "")
    assert read_graph(tmp_path / "frozen.pb").node[-1].input == ["y/custom:1"]


def test_the_outputs_of_ops_are_those_of_tensorflow():
    script = [sys.executable, ROOT / "scripts/update-op-outputs"]
    printed = subprocess.run(script, capture_output=True, text=True, check=True).stdout
    assert printed == (ROOT / "lib/Formats/OpOutputs.inc").read_text()
