"""Scheme `layers` against what tf.contrib.quantize recorded; see docs/migrating.md."""

import json
import types
from pathlib import Path

import contrib_models as models
import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from contrib_models import conv, dense, norm, variable
from qat_mlir import QuantizationWarning, checkpoints, graph_rewriter_builder
from qat_mlir import contrib_quantize as quantize
from training_support import (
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
ONES = [1, 1, 1, 1]
NEVER = 10**6


def images():
    return tf.placeholder(tf.float32, [2, 4, 4, 3], "x")


def variable_names():
    return {v.op.name for v in tf.global_variables()}


def rewrite_twice(rewrite, **arguments):
    graph = tf.get_default_graph()
    rewrite(**arguments)
    once = graph.as_graph_def()
    rewrite(**arguments)
    assert graph.as_graph_def() == once
    return quantizers(once)


@pytest.mark.parametrize("name", models.PATTERNS)
def test_pattern_equals_contrib(name):
    """Covers fault 22 too: `+` was Add when the fixtures were made, and is AddV2 here."""
    recorded = np.load(FIXTURES / "patterns.npz")
    outputs, variables = models.trace_pattern(
        name,
        lambda **arguments: rewrite_twice(quantize.experimental_create_training_graph, **arguments),
        # The original quantizes each read of a shared resource variable.
        use_resource=len(name) % 2 == 1 and name != "shared_weights",
    )
    assert sorted(variables) == list(recorded[f"{name}:names"])
    values = np.concatenate([variables[key].ravel() for key in sorted(variables)])
    np.testing.assert_allclose(values, recorded[f"{name}:values"], rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(outputs, recorded[f"{name}:outputs"], rtol=1e-4, atol=1e-5)


def test_a_contrib_checkpoint_gives_the_same_levels():
    prefix = FIXTURES / "classifier"
    low, high = (tf.train.load_variable(str(prefix), f"head/act_quant/{k}") for k in ("min", "max"))
    logits = models.evaluate_classifier(quantize.create_eval_graph, prefix)
    levels = np.rint((logits - np.load(FIXTURES / "classifier-logits.npy")) * 255 / (high - low))
    # The two TensorFlows sum in different orders, which moves a rare value across a tie.
    assert np.abs(levels).max() <= 1 and np.mean(levels == 0) >= 0.99


def test_training_gives_the_same_variables_and_accuracy(tmp_path):
    def rewrite():
        quantize.experimental_create_training_graph(quant_delay=20, freeze_bn_delay=120)

    names = models.train_classifier(rewrite, tmp_path / "model", steps=1)
    assert names == json.loads((FIXTURES / "classifier-variables.json").read_text())
    ours = models.measure_accuracies(rewrite, quantize.create_eval_graph, tmp_path / "model")
    theirs = json.loads((FIXTURES / "classifier-accuracies.json").read_text())
    # The median, since a rare run diverges once the batch norms freeze.
    assert np.median(np.subtract(ours, theirs)) >= -0.02


def biased_norm(x, weights, training):
    return norm(
        tf.nn.bias_add(tf.nn.conv2d(x, weights, ONES, "SAME"), variable("b", [3])), training
    )


def second_version(x, weights, training):
    scale, offset, mean, variance = (variable(name, [3], 1, 0.1, False) for name in "abcd")
    return tf.raw_ops.FusedBatchNormV2(
        x=tf.nn.conv2d(x, weights, ONES, "SAME"),
        **dict(scale=scale, offset=offset, mean=mean, variance=variance, is_training=False),
    )[0]


def channels_first(x, weights, training):
    y = tf.nn.conv2d(tf.transpose(x, [0, 3, 1, 2]), weights, ONES, "SAME", data_format="NCHW")
    return norm(y, training, data_format="NCHW")


def transposed(x, weights, training):
    y = tf.matmul(tf.reshape(x, [-1, 3]), variable("square", [3, 3]), transpose_b=True)
    return norm(y, training, fused=False)


FOLDS = {
    "dilated_fault_20": lambda x, w, t: norm(tf.nn.conv2d(x, w, ONES, "SAME", dilations=2), t),
    "transposed_fault_20": transposed,
    "second_version_fault_24": second_version,
    "moving_statistics_fault_25": lambda x, w, t: norm(tf.nn.conv2d(x, w, ONES, "SAME"), False),
    "atrous_fault_25": lambda x, w, t: norm(tf.nn.atrous_conv2d(x, w, 2, "SAME"), t),
    "channels_first_fault_25": channels_first,
    "unfused_fault_25": lambda x, w, t: norm(tf.nn.conv2d(x, w, ONES, "SAME"), t, fused=False),
    "depthwise": lambda x, w, t: norm(tf.nn.depthwise_conv2d_native(x, w, ONES, "SAME"), t),
}


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("name", FOLDS)
def test_a_fold_keeps_values_and_gradients(name, training):
    results = []
    for fold in False, True:
        with new_graph(), tf.variable_scope("layer") as scope:
            x = images()
            y = tf.sin(FOLDS[name](x, variable("w", [3, 3, 3, 3]), training))
            if fold:
                rewrite = quantize.experimental_create_eval_graph
                if training:
                    rewrite = quantize.experimental_create_training_graph
                found = rewrite_twice(rewrite, quant_delay=NEVER)
                assert found[f"{scope.name}/weights_quant"].endswith("mul_fold")
            gradients = tf.gradients(
                y, [x, *tf.trainable_variables()], unconnected_gradients="zero"
            )
            # The gradient of a norm is not what an eval graph is for.
            try:
                results.append(
                    started_session().run([y, *gradients[: 9 * training]], {x: normal(2, 4, 4, 3)})
                )
            except (tf.errors.UnimplementedError, tf.errors.InvalidArgumentError) as error:
                if "NHWC" not in error.message and "dilation" not in error.message:
                    raise
                pytest.skip("this TensorFlow has no kernel for the layer")
    for expected, actual in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-4)


@pytest.mark.parametrize("training", [True, False])
def test_a_bias_before_a_norm_fault_24(training):
    """Scheme `layers` keeps the original's tensors under its keys, and `full` folds the norm."""
    results = {}
    for scheme in None, "layers", "full":
        with new_graph() as graph, tf.variable_scope("a"):
            x = images()
            y = tf.sin(biased_norm(x, variable("w", [3, 3, 3, 3]), training))
            settings = {"weight_bits": 16, "activation_bits": 16, "scheme": scheme}
            if scheme == "layers":
                with pytest.warns(QuantizationWarning, match="not folded: it follows a bias"):
                    found = rewrite_twice(quantize.experimental_create_training_graph, **settings)
                assert found == {"a/weights_quant": "a/w/read", "a/act_quant": "a/BiasAdd"}
            elif scheme:
                quantize.experimental_create_training_graph(**settings)
                assert graph.get_operation_by_name("a/Conv2D_Fold")
            results[scheme] = started_session().run(y, {x: normal(2, 4, 4, 3)})
            np.testing.assert_allclose(results[scheme], results[None], atol=2e-3)


def test_skipped_layers_are_named_and_add_no_keys_faults_21_23_and_24():
    with new_graph(control_flow_v2=False):
        x, is_training = images(), tf.placeholder(tf.bool, [])
        y = conv(x, "conditional", activation=None, bias=False)
        with tf.variable_scope("conditional", reuse=tf.AUTO_REUSE):
            tf.nn.relu(tf.cond(is_training, lambda: norm(y, True), lambda: norm(y, False)))
        tf.nn.relu(second_version(x, variable("v2", [1, 1, 3, 3]), False))
        flat = models.flatten(x)
        dense(flat, "bare", activation=None, bias=False)
        dense(flat, "tanh", activation=tf.tanh, bias=False)
        tf.nn.relu(tf.matmul(flat, normal(48, 2), name="constant"))
        tf.nn.conv2d_transpose(x, variable("up", [2, 2, 3, 3]), x.shape, 1, name="upsample")
        weights = variable("looped", [48, 48])
        tf.while_loop(
            lambda _: True, lambda h: tf.nn.relu(h @ weights), [flat], maximum_iterations=2
        )
        before = variable_names()
        with pytest.warns(QuantizationWarning) as caught:
            quantize.create_training_graph()
        assert variable_names() == before
    report = str(caught[0].message)
    assert "not folded: it lies in a conditional" in report
    for name in "conditional/Conv2D", "bare/MatMul", "tanh/MatMul", "constant", "upsample":
        assert f"'{name}': stays in float" in report
    assert "'while/matmul': stays in float: it lies in a loop" in report


def test_norms_that_cannot_be_folded_say_why():
    with new_graph():
        x, ones = images(), np.ones(3, np.float32)
        weights = variable("w", [1, 1, 3, 3])
        for data, kernel, gamma in [
            (tf.cast(x, tf.float16), tf.cast(weights, tf.float16), ones),
            (x, weights * tf.reduce_sum(x), ones),
            (x, tf.fake_quant_with_min_max_args(weights), ones),
            (x, weights, tf.placeholder(tf.float32, [3])),
        ]:
            y = tf.nn.conv2d(data, kernel, ONES, "SAME")
            tf.nn.relu(tf.nn.fused_batch_norm(y, gamma, ones, ones, ones, is_training=False)[0])
        with pytest.warns(QuantizationWarning) as caught:
            quantize.create_eval_graph()
    for reason in "in float16", "depend on the data", "quantized already", "not plain vectors":
        assert reason in str(caught[0].message)


def test_a_layer_in_a_conditional_trains_fault_23():
    with new_graph():
        x, choice = tf.placeholder(tf.float32, [4, 2]), tf.placeholder(tf.bool, [])
        weights = variable("w", [2, 2])
        y = tf.cond(choice, lambda: tf.nn.relu(x @ (weights * 2)), lambda: x) * 1
        assert set(rewrite_twice(quantize.create_training_graph)) >= {"cond/act_quant"}
        (gradient,) = tf.gradients(y, weights)
        with started_session() as session:
            assert session.run(gradient, {x: normal(4, 2), choice: True}).any()
            assert not session.run(gradient, {x: normal(4, 2), choice: False}).any()


@pytest.mark.parametrize("scheme", ["layers", "full"])
def test_training_and_eval_graphs_agree_faults_26_and_27(scheme):
    found = []
    for training in True, False:
        with new_graph():
            x = images()
            with tf.variable_scope("a"):
                y = tf.nn.conv2d(x, variable("w", [1, 1, 3, 3]), ONES, "SAME")
                y = tf.nn.relu(norm(y, training, in_place=True))
            if training:
                y = tf.nn.dropout(y, rate=0.5)
            logits = dense(models.flatten(y), "b", activation=None)
            if training:
                tf.reduce_sum(logits * tf.placeholder(tf.float32, [2, 3], "labels"))
                found.append(
                    rewrite_twice(quantize.experimental_create_training_graph, scheme=scheme)
                )
            else:
                tf.nn.softmax(logits)
                found.append(rewrite_twice(quantize.experimental_create_eval_graph, scheme=scheme))
    assert "a/Relu" in found[0].values()
    if scheme == "layers":
        assert found[0] == found[1]
    assert found[1].items() <= found[0].items()


def test_an_activation_is_no_weight_fault_27():
    with new_graph():
        x, y = tf.placeholder(tf.float32, [2, 2]), tf.placeholder(tf.float32, [2, 2])
        tf.nn.relu(tf.matmul(x, 2 * y))
        assert not rewrite_twice(quantize.create_training_graph)


def test_unusable_batches_leave_the_ranges_fault_7():
    with new_graph():
        x = tf.placeholder(tf.float32, [None, 2])
        y = -dense(x, "a", activation=None)
        quantize.create_training_graph()
        with started_session() as session:
            session.run(y, {x: normal(4, 2)})
            before = session.run(tf.global_variables())
            for batch in [[np.inf, 0]], np.zeros((0, 2)):
                session.run(y, {x: batch})
            np.testing.assert_equal(session.run(tf.global_variables()), before)


ENDINGS = {
    "bias": lambda x: dense(x, "a", activation=None),
    "relu": lambda x: dense(x, "a"),
    "relu6": lambda x: dense(4 * x, "a", activation=tf.nn.relu6),
    "sum": lambda x: variable("b", [3]) + x @ variable("w", [2, 3]),
    "product": lambda x: 3 * dense(x, "a"),
}


@pytest.mark.parametrize("scheme", ["layers", "full"])
@pytest.mark.parametrize("ending", ENDINGS)
def test_the_last_tensor_is_quantized_fault_29(ending, scheme, tmp_path):
    """A consumer reads the original's quantizer, so it tells what the tensor should give."""
    results = []
    for finish in tf.negative, lambda y: y:
        with new_graph():
            x = tf.placeholder(tf.float32, [None, 2], "x")
            y = finish(ENDINGS[ending](x))
            rewrite_twice(
                quantize.experimental_create_training_graph, activation_bits=3, scheme=scheme
            )
            with started_session() as session:
                results.append(session.run(y, {x: normal(20, 2)}))
                prefix = tf.train.Saver().save(session, str(tmp_path / "model"))
    np.testing.assert_allclose(results[1], -results[0], atol=1e-6)
    qat("freeze", f"{prefix}.meta", "--output", y.name, "-o", tmp_path / "frozen.pb")
    frozen = session_of(read_graph(tmp_path / "frozen.pb")).run(y.name, {"x:0": normal(20, 2)})
    np.testing.assert_allclose(frozen, results[1], atol=1e-6)


def test_the_last_name_of_a_file_is_quantized_fault_29(tmp_path):
    with new_graph() as graph:
        dense(tf.placeholder(tf.float32, [None, 2], "x"), "a", activation=None)
        tf.global_variables_initializer()
    source, target = tmp_path / "in.pb", tmp_path / "out.pb"
    source.write_bytes(graph.as_graph_def().SerializeToString())
    assert not qat("rewrite", source, "-o", target, "--scheme=layers", "--num-bits=2")
    with session_of(read_graph(target)) as session:
        session.run("init")
        assert 1 < len(np.unique(session.run("a/BiasAdd:0", {"x:0": normal(20, 2)}))) <= 4


def test_an_end_that_would_stay_float_is_refused_fault_29():
    with new_graph():
        y = tf.placeholder(tf.float32, [None, 2]) @ variable("w", [2, 3])
        with pytest.raises(ValueError, match="ends in this MatMul.*tf.identity"):
            quantize.experimental_create_eval_graph(scheme="full")
        tf.identity(y)
        assert len(rewrite_twice(quantize.experimental_create_eval_graph, scheme="full")) >= 2


def test_a_held_tensor_with_consumers_stays_float():
    with new_graph():
        x = tf.placeholder(tf.float32, [None, 2])
        y = dense(x, "a", activation=None)
        tf.nn.softmax(y)
        quantize.experimental_create_training_graph(activation_bits=2, quant_delay=1)
        held, levels = started_session().run([y, quantize.quantized(y)], {x: normal(20, 2)})
    assert len(np.unique(held)) > 4 >= len(np.unique(levels))


def test_scope_decides_for_each_edge_fault_30():
    with new_graph() as graph:
        y = conv(conv(images(), "a", training=True), "Const_a", training=True)
        tf.negative(y)
        tf.summary.histogram("w", tf.trainable_variables("Const_a/weights")[0])
        found = rewrite_twice(quantize.experimental_create_training_graph, scope="Const_a")
    assert set(found) == {"Const_a/weights_quant", "Const_a/act_quant"}
    assert not [
        op for op in graph.get_operations() if op.name.startswith("a/") and "old" in op.name
    ]
    layer = y.op.inputs[0].op.inputs[0].op.inputs[0].op
    assert layer.inputs[1].op.type == "FakeQuantWithMinMaxVars"


@pytest.mark.parametrize(
    ("finish", "arguments", "message"),
    [
        (lambda y: tf.train.AdadeltaOptimizer().minimize(y), {}, "Training op found in graph"),
        (lambda y: tf.gradients(y, tf.trainable_variables()), {}, "Training op found in graph"),
        (tf.identity, {"weight_bits": 1}, "1"),
        (tf.identity, {"activation_bits": 17}, "17"),
        (tf.identity, {"scheme": "all"}, "all"),
        (tf.identity, {"scheme": "full", "scope": "a"}, "belong to scheme 'layers'"),
    ],
)
def test_a_failure_changes_nothing_faults_31_and_32(finish, arguments, message):
    with new_graph() as graph:
        finish(conv(images(), "a", training=True))
        before, names = graph.as_graph_def(), variable_names()
        with pytest.raises(ValueError, match=message):
            quantize.experimental_create_training_graph(**arguments)
        assert graph.as_graph_def() == before and variable_names() == names


def test_one_counter_at_the_root_fault_32():
    with new_graph(), tf.variable_scope("model"):
        conv(conv(images(), "a", training=True), "b")
        quantize.experimental_create_training_graph(quant_delay=2, freeze_bn_delay=3)
        assert {
            "model/a/act_quant/min",
            "model/a/act_quant/model/a/act_quant/min/biased",
        } < variable_names()
        assert [name for name in variable_names() if "quantization" in name] == [
            "fake_quantization_step"
        ]


def test_half_precision_fault_18():
    with new_graph():
        x = tf.placeholder(tf.float16, [None, 2])
        y = -tf.nn.relu(x @ tf.get_variable("w", initializer=np.eye(2, dtype=np.float16)))
        rewrite_twice(quantize.experimental_create_training_graph, activation_bits=2)
        assert len(np.unique(started_session().run(y, {x: normal(20, 2)}))) <= 4


def test_devices_fault_33():
    with new_graph() as graph:
        with tf.device(tf.train.replica_device_setter(1, worker_device="/job:w")):
            conv(images(), "a")
        quantize.create_training_graph(graph)
    assert graph.get_operation_by_name("a/act_quant/FakeQuantWithMinMaxVars").device == "/job:w"
    assert graph.get_operation_by_name("a/act_quant/min").device == "/job:ps/task:0"


def test_doubling_takes_no_exponential_time_fault_34():
    with new_graph() as graph:
        x = tf.placeholder(tf.float32, [1])
        for _ in range(200):
            x += x
        quantize.create_training_graph()
    assert len(graph.get_operations()) == 201


def test_warm_start(tmp_path):
    with new_graph():
        x = images()
        y = -conv(x, "a", training=True)
        saver = tf.train.Saver()
        with started_session() as session:
            session.run([v.assign(v + 1) for v in tf.trainable_variables()])
            expected = session.run(y, {x: normal(2, 4, 4, 3)})
            prefix = saver.save(session, str(tmp_path / "float"))
        quantize.experimental_create_training_graph(weight_bits=16, activation_bits=16)
        with tf.Session() as session:
            assert all("_quant/" in name for name in checkpoints.warm_start(session, prefix))
            np.testing.assert_allclose(session.run(y, {x: normal(2, 4, 4, 3)}), expected, atol=1e-3)
            variable("new", [1])
            with pytest.raises(tf.errors.NotFoundError, match="Key new not found"):
                checkpoints.warm_start(session, prefix)


SETTINGS = {"delay": 2, "weight_bits": 4, "activation_bits": 5, "symmetric": True}
TEXT = "quantization { delay: 2 weight_bits: 4 activation_bits: 5 symmetric: true }"


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    "config",
    [
        TEXT,
        f"graph_rewriter {{ {TEXT} }}",
        types.SimpleNamespace(quantization=types.SimpleNamespace(**SETTINGS)),
    ],
)
def test_graph_rewriter_builder(config, training):
    with new_graph() as graph:
        x = images()
        y = -conv(x, "a")
        graph_rewriter_builder.build(config, training)()
        ranges = tf.get_collection("quant_vars")
        assert len(ranges) == len(tf.get_collection(tf.GraphKeys.SUMMARIES)) == 4
        assert ("fake_quantization_step" in variable_names()) == training
        for name, bits in ("weights", 4), ("act", 5):
            op = graph.get_operation_by_name(f"a/{name}_quant/FakeQuantWithMinMaxVars")
            assert op.get_attr("num_bits") == bits
        if training:
            with started_session() as session:
                session.run(y, {x: normal(2, 4, 4, 3)})
                low, high = session.run(["a/act_quant/min:0", "a/act_quant/max:0"])
            assert low == pytest.approx(-high * 32 / 30)


def test_graph_rewriter_builder_defaults_and_errors():
    with new_graph() as graph:
        conv(images(), "a")
        graph_rewriter_builder.build("quantization {}", True)()
    assert tf.get_static_value(graph.get_tensor_by_name("fake_quantization_step/limit:0")) == 500000
    with pytest.raises(ValueError, match="bits_of_weight"):
        graph_rewriter_builder.build("quantization { bits_of_weight: 4 }", True)
    with pytest.raises(ValueError, match="no field 'quantization'"):
        graph_rewriter_builder.build(object(), True)
