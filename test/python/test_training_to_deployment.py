"""From a training graph and its checkpoint to a frozen graph and native code."""

import gzip
import re
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import contrib_models as models
import numpy as np
import pytest
import qat_mlir
import tensorflow.compat.v1 as tf
from contrib_models import conv, dense
from qat_mlir import checkpoints
from qat_mlir import contrib_quantize as quantize
from qat_mlir._tools import ToolError
from training_support import (
    checkpoint_keys,
    new_graph,
    normal,
    qat,
    quantizers,
    read_graph,
    session_of,
    started_session,
)

pytestmark = pytest.mark.filterwarnings("ignore::qat_mlir.QuantizationWarning")

FIXTURES = Path(__file__).parent / "contrib"
TRAINING_OPS = {"Assign", "Mean", "Min", "Merge", "Select", "RandomUniform", "VariableV2"}
BATCH = normal(8, 4, 4, 3)


def model(x, training):
    x = models.depthwise(conv(x, "a", training=training), "b", training=training)
    if training:
        x = tf.nn.dropout(x, rate=0.2)
    return tf.identity(dense(models.flatten(x), "c", activation=None), "logits")


def build_loss(x):
    return tf.reduce_mean(tf.square(model(x, True) - 1))


def minimize(loss):
    with tf.control_dependencies(tf.get_collection(tf.GraphKeys.UPDATE_OPS)):
        return tf.train.MomentumOptimizer(0.003, 0.5).minimize(loss, name="step")


def freeze(prefix, *arguments):
    """Returns the frozen graph, and what the command reported."""
    report = qat("freeze", f"{prefix}.meta", "-o", f"{prefix}.pb", *arguments)
    graph_def = read_graph(Path(f"{prefix}.pb"))
    assert not {node.op for node in graph_def.node} & TRAINING_OPS
    return graph_def, report


def assert_same_levels(actual, expected, step):
    levels = np.rint((actual - expected) / step)
    # Folding reorders sums, which moves a rare value across a tie.
    assert np.abs(levels).max() <= 1 and np.mean(levels == 0) >= 0.99


def test_a_training_graph_of_contrib_freezes(tmp_path):
    for path in FIXTURES.glob("classifier.*"):
        shutil.copy(path, tmp_path)
    meta = gzip.decompress((FIXTURES / "classifier.meta.gz").read_bytes())
    (tmp_path / "classifier.meta").write_bytes(meta)
    graph_def, _ = freeze(tmp_path / "classifier", "--output", "logits")
    with session_of(graph_def) as session:
        logits = session.run("logits:0", {"images:0": models.load_images()[1][0]})
    expected = np.load(FIXTURES / "classifier-logits.npy")
    assert_same_levels(logits, expected, np.diff(np.unique(expected)).min())

    qat("rewrite", tmp_path / "classifier.meta", "-o", tmp_path / "again.pb", "--scheme=layers")
    before = tf.MetaGraphDef.FromString(meta).graph_def
    assert read_graph(tmp_path / "again.pb").node == before.node


@pytest.mark.parametrize("use_resource", [False, True])
@pytest.mark.parametrize("scheme", ["layers", "full"])
def test_freezing_equals_the_eval_graph(scheme, use_resource, tmp_path):
    prefix = str(tmp_path / "model")
    settings = {"weight_bits": 4, "activation_bits": 6, "scheme": scheme}
    with new_graph(use_resource):
        loss = build_loss(tf.placeholder(tf.float32, [None, 4, 4, 3], "x"))
        quantize.experimental_create_training_graph(quant_delay=2, freeze_bn_delay=50, **settings)
        step, saver = minimize(loss), tf.train.Saver()
        with started_session() as session:
            saver.save(session, prefix)
            with pytest.raises(ToolError, match="the range is still at its initial value"):
                freeze(prefix, "--output", "logits")
            for _ in range(5):
                session.run(step, {"x:0": BATCH})
            saver.save(session, prefix)
    frozen, report = freeze(prefix, "--output", "logits")
    assert not report

    with new_graph(use_resource), tf.Session() as session:
        result = -model(tf.placeholder(tf.float32, [None, 4, 4, 3], "x"), False)
        quantize.experimental_create_eval_graph(**settings)
        tf.train.Saver().restore(session, prefix)
        expected = -session.run(result, {"x:0": BATCH})
    with session_of(frozen) as session:
        np.testing.assert_allclose(session.run("logits:0", {"x:0": BATCH}), expected, atol=1e-5)


@pytest.mark.parametrize("scheme", ["inputs", "layers", "full"])
def test_a_meta_graph_with_gradients_trains_on(scheme, tmp_path):
    with new_graph():
        tf.identity(build_loss(tf.placeholder(tf.float32, [None, 4, 4, 3], "x")), "loss")
        minimize(tf.get_default_graph().get_tensor_by_name("loss:0"))
        with started_session() as session:
            original = tf.train.Saver().save(session, str(tmp_path / "float"))
    once, twice = tmp_path / "once.meta", tmp_path / "twice.meta"
    assert "gradients predate" in qat("rewrite", f"{original}.meta", "-o", once, "--scheme", scheme)
    qat("rewrite", once, "-o", twice, "--scheme", scheme)
    assert once.read_bytes() == twice.read_bytes()

    with new_graph(), tf.Session() as session:
        saver = tf.train.import_meta_graph(str(once))
        added = checkpoints.warm_start(session, original)
        losses = [session.run(["loss:0", "step"], {"x:0": BATCH})[0] for _ in range(20)]
        prefix = saver.save(session, str(tmp_path / "quantized"))
        assert checkpoint_keys(prefix) == {v.op.name for v in tf.global_variables()}
        assert added and checkpoint_keys(prefix) - checkpoint_keys(original) == set(added)
    assert losses[-1] < losses[0] / 2
    frozen, report = freeze(prefix, "--output", "logits")
    assert len(quantizers(frozen)) >= 4 and not report
    unnamed, report = freeze(prefix)
    assert (
        "taken for an output" in report and quantizers(unnamed).keys() == quantizers(frozen).keys()
    )


def test_a_frozen_graph_initializes_its_own_ranges(tmp_path):
    path = models.EXAMPLES / "fashion-mobile.pb"
    qat("rewrite", path, "-o", tmp_path / "out.pb", "--num-bits=12")
    feed = {"images:0": models.load_images()[0][0][:8]}
    with (
        session_of(read_graph(path)) as before,
        session_of(read_graph(tmp_path / "out.pb")) as after,
    ):
        expected, actual = before.run("Identity:0", feed), after.run("Identity:0", feed)
    assert 0 < np.abs(actual - expected).max() < np.ptp(expected) / 100
    assert "rewritten already" in qat("rewrite", tmp_path / "out.pb", "-o", tmp_path / "again.pb")
    assert (tmp_path / "again.pb").read_bytes() == (tmp_path / "out.pb").read_bytes()


@pytest.mark.parametrize("saves_weights", [False, True])
def test_a_save_op_without_a_saver(saves_weights, tmp_path):
    with new_graph() as graph:
        y = conv(tf.placeholder_with_default(BATCH, BATCH.shape), "a")
        saved = tf.global_variables()[0] if saves_weights else y
        prefix = str(tmp_path / "saved")
        tf.raw_ops.SaveV2(prefix=prefix, tensor_names=["t"], shape_and_slices=[""], tensors=[saved])
        tf.global_variables_initializer()
    (tmp_path / "in.pb").write_bytes(graph.as_graph_def().SerializeToString())
    assert not qat("rewrite", tmp_path / "in.pb", "-o", tmp_path / "out.pb", "--scheme=layers")
    with session_of(read_graph(tmp_path / "out.pb")) as session:
        session.run("init")
        session.run("SaveV2")
    assert ("a/act_quant/max" in checkpoint_keys(prefix)) == saves_weights


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize(
    "use_resource, options",
    [(False, {}), (True, {"sharded": True}), (False, {"write_version": tf.train.SaverDef.V1})],
    ids=["plain", "sharded", "first_format"],
)
def test_an_earlier_saver_keeps_the_ranges(use_resource, options, live, tmp_path):
    feed = {"x:0": BATCH}
    with new_graph(use_resource) as graph:
        tf.negative(conv(conv(tf.placeholder(tf.float32, BATCH.shape, "x"), "a"), "b"), "y")
        saver = tf.train.Saver(**options)
        with started_session() as session:
            in_float = saver.save(session, str(tmp_path / "float"))
        if live:
            # Each rewrite extends what the one before has left.
            for scope in "ab":
                quantize.experimental_create_training_graph(scope=scope)
    if not live:
        qat("rewrite", tmp_path / "float.meta", "-o", tmp_path / "new.meta", "--scheme=layers")
        with new_graph() as graph:
            saver = tf.train.import_meta_graph(str(tmp_path / "new.meta"))

    variables = graph.get_collection(tf.GraphKeys.GLOBAL_VARIABLES)
    with graph.as_default(), tf.Session() as session:
        saver.restore(session, in_float)
        expected = session.run("y:0", feed)
        trained = session.run(variables)
        prefix = saver.save(session, str(tmp_path / "trained"))
        saver.restore(session, in_float)
        np.testing.assert_equal(session.run(variables), trained)
    with tf.Session(graph=graph) as session:
        saver.restore(session, prefix)
        np.testing.assert_equal(session.run(variables), trained)
    if "write_version" not in options:
        with session_of(freeze(prefix, "--output", "y")[0]) as session:
            np.testing.assert_allclose(session.run("y:0", feed), expected, atol=1e-5)


def test_the_originals_training_graph_freezes_fault_15(tmp_path):
    with new_graph() as graph:
        x = tf.placeholder(tf.float32, [None, 48], "x")
        tf.identity(dense(dense(x, "a"), "b"), "y")
        tf.global_variables_initializer()
        saver = tf.train.Saver()
    with session_of(tf.train.do_quantize_training_on_graphdef(graph.as_graph_def(), 4)) as session:
        session.run("init")
        expected = session.run("y:0", {"x:0": normal(8, 48)})
        with session.graph.as_default():
            prefix = saver.save(session, str(tmp_path / "model"))
    with session_of(freeze(prefix, "--output", "y")[0]) as session:
        np.testing.assert_allclose(session.run("y:0", {"x:0": normal(8, 48)}), expected, atol=1e-6)


def single_model_keys(scheme):
    with new_graph():
        build_loss(tf.placeholder(tf.float32, [None, 4, 4, 3], "x"))
        quantize.experimental_create_training_graph(scheme=scheme)
        return {v.op.name for v in tf.global_variables() if "_quant/" in v.op.name}


@pytest.mark.parametrize(
    ("scheme", "in_turn"), [("layers", False), ("layers", True), ("full", False)]
)
def test_towers_share_their_ranges(scheme, in_turn, tmp_path):
    with new_graph():
        gradients = []
        losses = []
        for i in range(2):
            with tf.name_scope(f"tower_{i}"), tf.device(f"/cpu:{i}"):
                with tf.variable_scope(
                    tf.get_variable_scope(), reuse=i > 0, auxiliary_name_scope=False
                ):
                    losses.append(build_loss(tf.placeholder(tf.float32, [None, 4, 4, 3], "x")))
                if in_turn:
                    quantize.experimental_create_training_graph(scheme=scheme)
                    gradients.append(tf.gradients(losses[-1], tf.trainable_variables()))
        if not in_turn:
            quantize.experimental_create_training_graph(scheme=scheme)
        step = minimize(tf.add_n(losses))
        with started_session(config=tf.ConfigProto(device_count={"CPU": 2})) as session:
            session.run(step, {"tower_0/x:0": BATCH, "tower_1/x:0": BATCH})
            prefix = tf.train.Saver().save(session, str(tmp_path / "model"))
    keys = {key for key in checkpoint_keys(prefix) if "_quant/" in key}
    assert keys == single_model_keys(scheme)
    assert {tf.train.load_variable(prefix, k) for k in keys if k.endswith("local_step")} == {2}
    assert not freeze(prefix, "--output", "tower_1/logits")[1]


def test_parameter_server_and_two_workers(tmp_path):
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(3)]
    addresses = [f"127.0.0.1:{listener.getsockname()[1]}" for listener in listeners]
    for listener in listeners:
        listener.close()
    cluster = tf.train.ClusterSpec({"ps": addresses[:1], "worker": addresses[1:]})
    tasks = ("ps", 0), ("worker", 0), ("worker", 1)
    servers = [tf.distribute.Server(cluster, job, task) for job, task in tasks]

    workers = []
    for task, server in enumerate(servers[1:]):
        placer = tf.train.replica_device_setter(
            cluster=cluster, worker_device=f"/job:worker/task:{task}"
        )
        with new_graph(), tf.device(placer):
            loss = build_loss(tf.placeholder(tf.float32, [None, 4, 4, 3], "x"))
            quantize.create_training_graph(quant_delay=3)
            step, saver = minimize(loss), tf.train.Saver()
            assert {v.device for v in tf.global_variables()} == {"/job:ps/task:0"}
            session = tf.Session(server.target) if task else started_session(target=server.target)
        workers.append((session, [loss, step]))

    def train(worker):
        session, fetches = worker
        return [session.run(fetches, {"x:0": BATCH})[0] for _ in range(15)]

    with ThreadPoolExecutor() as pool:
        histories = list(pool.map(train, workers))
    assert max(h[-1] for h in histories) < max(h[0] for h in histories) / 2
    with session.graph.as_default():
        prefix = saver.save(session, str(tmp_path / "model"))
    for session, _ in workers:
        session.close()
    for key in "fake_quantization_step", "a/act_quant/a/act_quant/max/local_step":
        assert tf.train.load_variable(prefix, key) == 30
    assert not freeze(prefix, "--output", "logits")[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--num-bits=1"], "1"),
        (["--scheme=inputs", "--quant-delay=5"], "no delays"),
        (["--scheme=layers", "--edge-bits=8"], "needs --scheme=full"),
        (["--quant-op=QuantizeAndDequantizeV2"], "must be FakeQuantWithMinMaxVars"),
    ],
)
def test_bad_usage(arguments, message, tmp_path):
    with pytest.raises(ToolError, match=message) as caught:
        qat("rewrite", models.EXAMPLES / "fashion-mobile.pb", "-o", tmp_path / "out.pb", *arguments)
    assert caught.value.status == 2 and not list(tmp_path.iterdir())


def wide_model(x, training):
    """A shortcut, a leaky ReLU, a concat, a transposed convolution and a norm of TensorFlow 2."""
    y = conv(x, "a", activation=tf.nn.leaky_relu)
    y = tf.nn.relu(conv(y, "shortcut", activation=None) + y)
    y = tf.concat([conv(y, "b", activation=tf.sigmoid), y], 3)
    y = tf.nn.conv2d_transpose(y, models.variable("up", [2, 2, 4, 6]), [8, 8, 8, 4], 2)
    y = conv(tf.nn.relu(y), "c", activation=None, bias=False)
    gamma, beta = models.variable("gamma", [3], 1), models.variable("beta", [3])
    moving = [models.variable(name, [3], 1, 0, False) for name in ("mean", "variance")]
    y, *updated = tf.nn.fused_batch_norm(
        y, gamma, beta, *moving, is_training=training, exponential_avg_factor=0.5
    )
    for average, value in zip(moving, updated, strict=True):
        tf.add_to_collection(tf.GraphKeys.UPDATE_OPS, average.assign(value))
    return tf.reduce_mean(tf.nn.relu(y), [1, 2], name="y")


def test_scheme_full_runs_in_integers_what_it_simulated(tmp_path):
    prefix = str(tmp_path / "model")
    settings = {"weight_bits": 4, "activation_bits": 4, "scheme": "full"}
    with new_graph(use_resource=True):
        y = wide_model(tf.placeholder(tf.float32, BATCH.shape, "x"), True)
        loss = tf.nn.l2_loss(y - 1)
        quantize.experimental_create_training_graph(freeze_bn_delay=3, **settings)
        step = minimize(loss)
        with started_session() as session:
            means = []
            for _ in range(4):
                session.run(step, {"x:0": BATCH})
                means.append(session.run("mean/Read/ReadVariableOp:0").tolist())
            tf.train.Saver().save(session, prefix)
    assert means[0] != means[1] == means[2] == means[3]

    with new_graph(use_resource=True), tf.Session() as session:
        result = tf.nn.softmax(wide_model(tf.placeholder(tf.float32, BATCH.shape, "x"), False))
        quantize.experimental_create_eval_graph(**settings)
        tf.train.Saver().restore(session, prefix)
        expected = session.run(result.op.inputs[0], {"x:0": BATCH})
    qat("freeze", f"{prefix}.meta", "--output", "y", "-o", f"{prefix}.pb")
    [actual] = qat_mlir.compile(f"{prefix}.pb")(BATCH)
    np.testing.assert_allclose(actual, expected, atol=1e-6)
    assert 1 < len(np.unique(actual)) <= 16
    found = quantizers(read_graph(Path(f"{prefix}.pb")))
    assert {"conv2d_transpose", "concat", "Relu", "a/LeakyRelu", "c/Conv2D_Fold"} <= set(found)


@pytest.mark.parametrize("mode", ["train", "eval"])
def test_ranges_of_scheme_inputs_need_data(mode, tmp_path):
    with new_graph():
        tf.identity(dense(tf.placeholder(tf.float32, [None, 4], "x"), "a"), "y")
        tf.train.Saver().export_meta_graph(str(tmp_path / "float.meta"))
    for name in {"train", mode}:
        options = ["-o", tmp_path / f"{name}.meta", "--scheme=inputs", f"--mode={name}"]
        qat("rewrite", tmp_path / "float.meta", *options)
    with new_graph():
        saver = tf.train.import_meta_graph(str(tmp_path / "train.meta"))
        prefix = saver.save(started_session(), str(tmp_path / "values"))
    with pytest.raises(ToolError, match="the range is still at its initial value"):
        freeze(tmp_path / mode, "--output", "y", "--checkpoint", prefix)


def test_an_eval_graph_freezes_without_naming_its_output(tmp_path):
    with new_graph():
        model(tf.placeholder(tf.float32, [None, 4, 4, 3], "x"), False)
        quantize.create_eval_graph()
        session, saver = started_session(), tf.train.Saver()
        with pytest.raises(ToolError, match="the range is still at its initial value"):
            freeze(saver.save(session, str(tmp_path / "model")))
        session.run([v.assign(4.0) for v in tf.global_variables(".*_quant/max")])
        prefix = saver.save(session, str(tmp_path / "model"))
    frozen, _ = freeze(prefix)
    assert [node.op for node in frozen.node].count("Conv2D") == 1


def test_example(tmp_path):
    command = [sys.executable, models.EXAMPLES / "train_quantized.py", tmp_path, "--steps=100"]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    scores = dict(re.findall(r"(\d) bits: ([\d.]+)%", output))
    for bits in "84":
        assert float(scores[bits]) > 65 and (tmp_path / f"fashion{bits}.so").exists()
