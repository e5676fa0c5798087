"""Freezing keeps what a graph computes, for qat and for TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf
from graph_runner import Model, run_tool
from tensorflow.python.framework.op_def_library import apply_op

v1 = tf.compat.v1


@pytest.fixture(params=[1, 2], ids=["v1", "v2"])
def control_flow(request):
    (v1.disable_control_flow_v2 if request.param == 1 else v1.enable_control_flow_v2)()
    yield
    v1.enable_control_flow_v2()


def freeze(model, path, *options):
    frozen = path.parent / "frozen.pb"
    outputs = [f"--output={name}" for name in model.outputs]
    run_tool("qat", "freeze", path, "-o", frozen, *outputs, *options)
    return frozen


def run_frozen(model, path):
    """TensorFlow's results for a frozen file, and the file's ops."""
    graph_def = v1.GraphDef.FromString(path.read_bytes())
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(graph_def, name="")
        names = {node.name + ":0" for node in graph_def.node}
        feeds = {name: value for name, value in model.feeds.items() if name in names}
        return session.run(model.outputs, feeds), {node.op for node in graph_def.node}


def save_with_checkpoint(model, folder, extra_feeds=None):
    """The MetaGraph's path, and TensorFlow's results."""
    with model.graph.as_default(), v1.Session() as session:
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(folder / "model"))
        return folder / "model.meta", session.run(model.outputs, model.feeds | (extra_feeds or {}))


def check_everywhere(model, frozen, expected):
    results, ops = run_frozen(model, frozen)
    model.check(results, expected)
    model.check(model.run_qat(frozen, "--interpret"), expected)
    return ops


@pytest.mark.parametrize("flag", [False, True])
def test_decided_conditionals(control_flow, flag, tmp_path):
    def build(m):
        x, training = m.floats(2, 3), v1.placeholder(tf.bool, [], "training")
        w = v1.get_variable("w", initializer=m.weights(3), use_resource=True)
        steps = v1.get_variable("steps", initializer=7, use_resource=True)

        def inner():
            return tf.cond(steps > 5, lambda: x * w, lambda: x - w)

        yield tf.cond(training, inner, lambda: tf.constant(2.0) + 1.0 + x)
        yield tf.cond(training, lambda: tf.constant(1.0), lambda: tf.constant(2.0))
        yield tf.switch_case(steps - 6, [lambda: x, lambda: -x, lambda: x * x])
        yield tf.cond(tf.shape(x)[1] > 2, lambda: x + 1, lambda: x - 1)

    model = Model().build(build)
    path, expected = save_with_checkpoint(model, tmp_path, {"training:0": flag})
    ops = check_everywhere(model, freeze(model, path, f"--const=training={flag}"), expected)
    assert ops <= {"Placeholder", "Const", "Identity", "IdentityN", "Mul", "AddV2", "Neg"}


@pytest.mark.parametrize("resource", [False, True])
def test_open_control_flow_stays_valid(resource, tmp_path):
    def build(m):
        x = m.floats(2, 3)
        w = v1.get_variable("w", initializer=m.weights(3), use_resource=resource)
        for sign in [1.0, -1.0]:
            chosen = x[0, 0] * sign > 0
            yield tf.cond(chosen, lambda: x * w, lambda: tf.ones([2, 3]) + 1)
            yield tf.cond(chosen, lambda: tf.constant(1.0) + 1, lambda: tf.constant(3.0) * 2)
        yield tf.while_loop(lambda y: tf.reduce_sum(y) < 50, lambda y: y + w * w + 1, [x])

    v1.disable_control_flow_v2()
    try:
        model = Model().build(build)
    finally:
        v1.enable_control_flow_v2()
    path, expected = save_with_checkpoint(model, tmp_path)
    results, ops = run_frozen(model, freeze(model, path))
    model.check(results, expected)
    assert {"Switch", "Merge", "LoopCond"} <= ops


def test_loops_of_known_length(control_flow, tmp_path):
    def build(m):
        x = m.floats(2, 5, 3)
        w = v1.get_variable("w", initializer=m.weights(3, 3), use_resource=True)
        steps = tf.transpose(x, [1, 0, 2])
        yield tf.scan(lambda state, step: tf.tanh(state @ w + step), steps)

        def outer(i, y):
            _, y = tf.while_loop(lambda j, _: j < i, lambda j, z: (j + 1, z * 0.5 + 1), (0, y))
            return i + 1, tf.cond(i % 2 > 0, lambda: y, lambda: -y)

        yield tf.while_loop(lambda i, _: i < 4, outer, (0, x))
        yield tf.while_loop(lambda i, _: i < 0, outer, (0, x))

    model = Model().build(build)
    path, expected = save_with_checkpoint(model, tmp_path)
    check_everywhere(model, freeze(model, path), expected)


def test_variables_and_calls(tmp_path):
    def build(m):
        x = m.floats(2, 3)
        old = v1.get_variable("old", initializer=m.weights(3), use_resource=False)
        table = v1.get_variable("table", initializer=m.weights(4, 3), use_resource=True)

        @tf.function
        def inner(y):
            return y + tf.gather(table, [3, 1]), tf.random.uniform([]), tf.shape(table)

        @tf.function
        def outer(y):
            tf.debugging.assert_all_finite(y, "y")
            return inner(inner(y)[0])

        first, _, shape = outer(x * old)
        yield first, shape, table.gather_nd([[1, 2]]), old.op.outputs[0]

    model = Model().build(build)
    path, expected = save_with_checkpoint(model, tmp_path)
    ops = check_everywhere(model, freeze(model, path), expected)
    assert not any("Variable" in op or "Call" in op or "Random" in op for op in ops)


def test_dropout_is_removed(tmp_path):
    def build(m):
        x = m.floats(2, 3)
        keep = v1.placeholder(tf.float32, [], "keep")
        noise = tf.random.uniform(tf.shape(x), 0.0, 1.0)
        yield tf.nn.dropout(x, 0.25), tf.nn.dropout(x, 1 - keep)
        yield tf.nn.experimental.stateless_dropout(x, 0.5, [1, 2])
        yield x / keep * tf.floor(keep + noise), x * 2.0 * tf.cast(noise >= 0.5, tf.float32)

    model = Model().build(build)
    (x,) = model.feeds.values()
    check_everywhere(model, freeze(model, model.save(tmp_path)), [x] * len(model.outputs))


def test_other_noise_stays(tmp_path):
    model = Model().build(lambda m: [m.floats(2) * tf.floor(0.5 + tf.random.uniform([2]))])
    assert "RandomUniform" in run_frozen(model, freeze(model, model.save(tmp_path)))[1]


def test_fused_ops_are_taken_apart(tmp_path):
    def fuse(op, x, weights, steps, arguments):
        """Grappler's ops have no Python wrappers."""
        arguments = [tf.constant(argument) for argument in arguments]
        attrs = dict(
            epsilon=0.1, leakyrelu_alpha=0.3, name="fused", args=arguments, fused_ops=steps
        )
        if op == "_FusedMatMul":
            return apply_op(op, a=x, b=weights, transpose_a=False, transpose_b=False, **attrs)
        attrs |= dict(num_args=len(arguments), host_args=[], strides=[1, 2, 1, 1], padding="SAME")
        attrs |= dict(data_format="NHWC", filter_format="HWIO", use_cudnn_on_gpu=False)
        return apply_op(
            op, dilations=[1] * 4, input=x, filter=weights, explicit_paddings=[], **attrs
        )

    def build(m):
        # TensorFlow's kernel for the fused padding is right only on the first image of a batch.
        x, w, bias = m.floats(1, 5, 4, 3), m.weights(3, 3, 3, 4), m.weights(4)
        options = dict(filter=w, strides=[1, 1, 2, 1], padding="VALID", mode="REFLECT")
        options |= dict(input=x, paddings=[[0, 0], [1, 2], [1, 1], [0, 0]])
        yield tf.raw_ops.FusedPadConv2D(**options)
        yield tf.raw_ops.FusedResizeAndPadConv2D(size=[7, 9], resize_align_corners=True, **options)
        yield fuse("_FusedConv2D", x, w, ["BiasAdd", "LeakyRelu"], [bias])
        yield fuse("_FusedConv2D", x, w, ["FusedBatchNorm"], np.abs(m.weights(4, 4)))
        yield fuse("_FusedMatMul", m.floats(2, 3), m.weights(3, 4), ["BiasAdd", "Relu"], [bias])

    model = Model().build(build)
    check_everywhere(model, freeze(model, model.save(tmp_path)), model.run_tensorflow())


def test_cut_at_one_port(tmp_path):
    def build(m):
        left, right = tf.split(m.floats(2, 4) * 2, 2, axis=1, name="halves")
        yield left - right

    model = Model().build(build)
    model.feeds["halves:1"] = np.ones((2, 2), np.float32)
    expected = model.run_tensorflow()
    model.check(model.run_qat(model.save(tmp_path), "--interpret"), expected)
    frozen = freeze(model, model.save(tmp_path), "--input=halves:1")
    model.check(model.run_qat(frozen, "--interpret"), expected)
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(v1.GraphDef.FromString(frozen.read_bytes()), name="")
        model.check(session.run(model.outputs, model.feeds), expected)


def call_chain(length, fanout, last_calls=None):
    """Function `f0` calls `f1` `fanout` times, and so on."""
    graph = v1.GraphDef()
    graph.node.add(name="x", op="Placeholder").attr["dtype"].type = tf.float32.as_datatype_enum
    graph.node.add(name="y", op="f0", input=["x"])
    for depth in range(length):
        function = graph.library.function.add()
        function.signature.name = f"f{depth}"
        function.signature.input_arg.add(name="x", type=tf.float32.as_datatype_enum)
        function.signature.output_arg.add(name="y", type=tf.float32.as_datatype_enum)
        callee = f"f{depth + 1}" if depth + 1 < length else last_calls or "Neg"
        source = "x"
        for index in range(fanout):
            function.node_def.add(name=f"n{index}", op=callee, input=[source])
            source = f"n{index}:y:0"
        function.ret["y"] = source
    return graph


@pytest.mark.parametrize(
    "graph, message",
    [
        (call_chain(3, 1, "f1"), "function 'f1' is recursive"),
        (call_chain(200, 1), "nested deeper than the limit of 100"),
        (call_chain(40, 2), "inlining adds more than the limit"),
    ],
    ids=["recursion", "depth", "growth"],
)
def test_inlining_limits(graph, message, tmp_path):
    (tmp_path / "graph.pb").write_bytes(graph.SerializeToString())
    with pytest.raises(AssertionError, match=message):
        run_tool("qat", "freeze", tmp_path / "graph.pb", "-o", tmp_path / "frozen.pb")
    assert not (tmp_path / "frozen.pb").exists()


def test_long_chain(tmp_path):
    """Nothing recurses over the graph: a small stack is enough."""
    model = Model().build(lambda m: [tf.negative(m.floats(2))])
    graph = model.graph.as_graph_def()
    for index in range(4000):
        node = graph.node.add(name=f"n{index}", op="Neg", input=[graph.node[-1].name])
        node.attr["T"].type = tf.float32.as_datatype_enum
    imported = run_tool("qat-translate", "--import-graphdef", stdin=graph.SerializeToString())
    command = "ulimit -s 256 && exec qat-opt --qat-freeze --qat-convert-to-func"
    assert run_tool("sh", "-c", command, stdin=imported).count(b"qat.unary neg") == 4001


def test_endless_loop_is_refused(control_flow, tmp_path):
    def build(m):
        yield tf.while_loop(lambda i, _: i > -1, lambda i, y: (i, -y), (0, m.floats(2)))[1]

    model = Model().build(build)
    with pytest.raises(AssertionError, match="a loop that never ends"):
        model.run_qat(model.save(tmp_path), "--interpret")


def test_missing_value_and_state(tmp_path):
    def build(m):
        v = v1.get_variable("v", initializer=1.0, use_resource=False)
        yield v1.assign_add(v, 1.0) * m.floats(2)

    model = Model().build(build)
    with pytest.raises(AssertionError, match="'v': the variable has no value"):
        freeze(model, model.save(tmp_path))
    path, expected = save_with_checkpoint(model, tmp_path)
    check_everywhere(model, freeze(model, path), expected)
