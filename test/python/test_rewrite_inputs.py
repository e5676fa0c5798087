"""Scheme `inputs` against tf.train.do_quantize_training_on_graphdef; see docs/migrating.md."""

import random

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from contrib_models import variable
from qat_mlir import QuantizationWarning, checkpoints
from qat_mlir import do_quantize_training_on_graphdef as rewrite
from training_support import checkpoint_keys, new_graph, normal, quantizers, session_of

pytestmark = pytest.mark.filterwarnings("ignore::qat_mlir.QuantizationWarning")


def identity_layer(x, name="y", dtype=np.float32):
    return tf.matmul(x, tf.constant(np.eye(int(x.shape[1])).astype(dtype)), name=name)


def simple_graph():
    with new_graph() as graph:
        x = tf.placeholder(tf.float32, [None, 2], "x")
        tf.matmul(x, variable("w", [2, 2]), name="y")
        tf.global_variables_initializer()
        return graph, tf.train.Saver()


def random_graph(seed):
    """A graph that the original handles, with a training step for odd seeds."""
    choose = random.Random(seed).choice
    window = ([1, 2, 2, 1], [1, 1, 1, 1], "SAME")
    activations = [tf.nn.relu, tf.nn.relu6, tf.sigmoid, tf.tanh]
    moves = [
        tf.identity,
        lambda x: tf.nn.max_pool(x, *window),
        lambda x: tf.nn.avg_pool(x, *window),
        lambda x: tf.concat([x, x], 3),
        lambda x: tf.identity(x * 1.5),
        lambda x: x,
    ]
    with new_graph() as graph:
        x = tf.placeholder(tf.float32, [2, 4, 4, 3], "x")
        for i in range(choose([1, 2, 3])):
            shape = [2, 2, int(x.shape[3]), 3]
            weights = choose([variable(f"w{i}", shape), tf.constant(normal(*shape, seed=i))])
            y = tf.nn.conv2d(x, weights, *window[1:])
            if choose([True, False]):
                y += tf.nn.conv2d(x, variable(f"v{i}", shape), *window[1:])
            x = choose(moves)(choose(activations)(y))
        x = tf.reshape(x, [2, -1])
        y = tf.matmul(x, variable("w", [int(x.shape[1]), 4]), name="y")
        if seed % 2:
            gradients = tf.train.GradientDescentOptimizer(0.01).compute_gradients(y * y)
            with tf.control_dependencies([y]):
                tf.train.GradientDescentOptimizer(0.01).apply_gradients(gradients[-1:], name="step")
        tf.global_variables_initializer()
        return tf.train.Saver(), graph.as_graph_def()


@pytest.mark.parametrize("seed", range(12))
def test_equals_the_original_bit_for_bit(seed, tmp_path):
    saver, graph_def = random_graph(seed)
    bits = [8, 2, 4, 16, 17, 61][seed // 2]
    ours = rewrite(graph_def, bits)
    theirs = tf.train.do_quantize_training_on_graphdef(graph_def, bits)
    assert quantizers(ours) == quantizers(theirs)

    results = []
    for name, rewritten in ("ours", ours), ("theirs", theirs):
        with session_of(rewritten) as session:
            session.run("init")
            outputs = []
            for step in range(4):
                feed = {"x:0": normal(2, 4, 4, 3, seed=step) * (step + 1)}
                outputs.append(session.run("y:0", feed).tobytes())
                if seed % 2:
                    session.run("step", feed)
            prefix = saver.save(session, str(tmp_path / name), write_meta_graph=False)
        values = {k: tf.train.load_variable(prefix, k).tobytes() for k in checkpoint_keys(prefix)}
        results.append((outputs, values))
    assert results[0] == results[1]


def test_restores_the_originals_checkpoint_into_an_eval_graph_fault_4(tmp_path):
    graph, saver = simple_graph()
    with session_of(tf.train.do_quantize_training_on_graphdef(graph.as_graph_def(), 4)) as session:
        session.run("init")
        expected = session.run("y:0", {"x:0": normal(5, 2)})
        prefix = saver.save(session, str(tmp_path / "model"), write_meta_graph=False)
    with session_of(rewrite(graph.as_graph_def(), 4, is_training=False)) as session:
        saver.restore(session, prefix)
        session.run("y:0", {"x:0": normal(5, 2) * 1000})
        np.testing.assert_array_equal(session.run("y:0", {"x:0": normal(5, 2)}), expected)


def test_quant_op():
    graph_def = rewrite(simple_graph()[0].as_graph_def(), 3, "FakeQuantWithMinMaxVars")
    x = normal(50, 2)
    with session_of(graph_def) as session:
        session.run("init")
        actual = session.run("x/FakeQuantWithMinMaxVars:0", {"x:0": x})
    np.testing.assert_array_equal(actual, tf.fake_quant_with_min_max_vars(x, x.min(), x.max(), 3))


def test_errors():
    graph_def = simple_graph()[0].as_graph_def()
    for bits in 0, 64:
        with pytest.raises(IndexError, match=r"num_bits should be in range \[1, 63\]"):
            rewrite(graph_def, bits)
    with pytest.raises(ValueError, match="17"):
        rewrite(graph_def, 17, "FakeQuantWithMinMaxVars")
    with pytest.raises(ValueError, match="Round"):
        rewrite(graph_def, 8, "Round")
    graph_def.node.remove(next(n for n in graph_def.node if n.name == "save/restore_all"))
    with pytest.raises(ValueError, match="no restore_all"):
        rewrite(graph_def, 8)
    assert rewrite(tf.GraphDef(), 8) == tf.GraphDef()


def run_once(graph, feed, fetch="y:0", bits=16):
    with session_of(rewrite(graph.as_graph_def(), bits)) as session:
        return session.run(fetch, feed)


def test_ports_fault_1():
    with new_graph() as graph:
        first, second = tf.split(tf.placeholder(tf.float32, [1, 4], "x"), 2, axis=1)
        tf.concat([identity_layer(first, "a"), identity_layer(second, "b")], 1, name="y")
    x = [[1, -1, 0.5, 0.25]]
    np.testing.assert_allclose(run_once(graph, {"x:0": x}), x, atol=1e-3)


def test_concat_fault_3():
    with new_graph() as graph:
        x = tf.placeholder(tf.float32, [1, 1], "x")
        identity_layer(tf.concat([tf.nn.relu6(x), -4 * x], 1))
    np.testing.assert_allclose(run_once(graph, {"x:0": [[1]]}), [[1, -4]], atol=1e-3)


def test_unusable_batches_leave_the_range_fault_7():
    with session_of(rewrite(simple_graph()[0].as_graph_def(), 8)) as session:
        session.run("init")
        for x in [[-1, 2]], [[-np.inf, np.inf]], np.zeros((0, 2)):
            session.run("y:0", {"x:0": x})
            assert session.run(["x/Min/Variable:0", "x/Max/Variable:0"]) == [-1, 2]


def test_gradients_are_known_by_whole_scopes_faults_8_and_9():
    with new_graph() as graph:
        x = tf.placeholder(tf.float32, [1, 2], "x")
        y = tf.matmul(x, variable("w", [2, 2]), name="gradients_x")
        with tf.name_scope("train"):
            tf.gradients(y, x)
        tf.gradients(y, x, name="backward")
    with pytest.warns(QuantizationWarning, match="gradients predate the quantizers"):
        assert set(quantizers(rewrite(graph.as_graph_def(), 8))) == {"x", "w/read"}


def test_what_stays_in_float_is_named_faults_10_and_12():
    with new_graph() as graph:
        x = tf.placeholder(tf.float32, [2, 2], "x")
        tf.raw_ops.BatchMatMulV2(x=x, y=x, name="batched")
        tf.raw_ops.Einsum(inputs=[x, x], equation="ab,bc->ac", name="einsum")
        tf.function(lambda x: x @ x, autograph=False)(x)
        identity_layer(tf.cast(x, tf.int32), "integer", np.int32)
        looped = tf.while_loop(lambda _: True, identity_layer, [x], maximum_iterations=2)
        branch = tf.cond(x[0, 0] > 0, lambda: identity_layer(x), lambda: -x)
        tf.add(looped, branch, name="sum")
    with pytest.warns(QuantizationWarning) as caught:
        graph_def = rewrite(graph.as_graph_def(), 16)
    for name in "batched", "einsum", "PartitionedCall", "integer", "while/y":
        assert f"'{name}': stays in float" in str(caught[0].message)
    assert "cond/y/Switch" in quantizers(graph_def)
    with session_of(graph_def) as session:
        x = np.float32([[1, 2], [-3, 0.5]])
        np.testing.assert_allclose(session.run("sum:0", {"x:0": -x}), 0 * x, atol=1e-3)
        np.testing.assert_allclose(session.run("sum:0", {"x:0": x}), 2 * x, atol=1e-3)


def test_any_number_of_unknown_ops_fault_11():
    with new_graph(use_resource=True) as graph:
        x = tf.placeholder(tf.float32, [None, 2], "x")
        for name in "abc":
            x = tf.matmul(x, variable(name, [2, 2])) + 1
        tf.identity(x, "y")
        tf.global_variables_initializer()
    outputs = []
    for graph_def in graph.as_graph_def(), rewrite(graph.as_graph_def(), 16):
        with session_of(graph_def) as session:
            session.run("init")
            outputs.append(session.run("y:0", {"x:0": normal(4, 2)}))
    assert len(quantizers(graph_def)) == 6
    np.testing.assert_allclose(*outputs, atol=1e-3)


def test_every_saver_is_extended_in_place_faults_2_13_and_14(tmp_path):
    graph, plain = simple_graph()
    with graph.as_default():
        table = tf.lookup.experimental.DenseHashTable(tf.int64, tf.float32, 0, -1, -2)
        insert, lookup = table.insert([7], [0.5]), table.lookup(tf.constant([7], tf.int64))
        with_table, sharded = tf.train.Saver(), tf.train.Saver(sharded=True)
    graph_def = rewrite(graph.as_graph_def(), 8)
    for i, saver in enumerate([plain, with_table, sharded]):
        prefix = str(tmp_path / f"model{i}")
        with session_of(graph_def) as session:
            session.run("init")
            saver.save(session, prefix, write_meta_graph=False)
            session.run(["y:0", insert.name], {"x:0": [[-1, 2]]})
            saver.save(session, prefix, write_meta_graph=False)
        with session_of(graph_def) as session:
            saver.restore(session, prefix)
            assert session.run("x/Max/Variable:0") == 2
            assert saver is plain or session.run(lookup.name) == [0.5]


def test_a_float_checkpoint_warm_starts_fault_14(tmp_path):
    graph, saver = simple_graph()
    with tf.Session(graph=graph) as session:
        session.run("w/Assign", {"w/Initializer/Const:0": np.eye(2)})
        prefix = saver.save(session, str(tmp_path / "float"))
    with session_of(rewrite(graph.as_graph_def(), 16)) as session:
        assert "x/Min/Variable" in checkpoints.warm_start(session, prefix)
        np.testing.assert_allclose(session.run("y:0", {"x:0": [[-1, 2]]}), [[-1, 2]], atol=1e-3)


def test_a_second_rewrite_changes_nothing_fault_16():
    graph_def = random_graph(1)[1]
    for once in rewrite(graph_def, 8), tf.train.do_quantize_training_on_graphdef(graph_def, 8):
        assert rewrite(once, 8) == once


@pytest.mark.parametrize(("bits", "expected"), [(1, [0, 0]), (62, [1, 2]), (63, [1, 2])])
def test_extreme_widths_run_fault_17(bits, expected):
    with new_graph() as graph:
        identity_layer(tf.placeholder(tf.float32, [1, 2], "x"))
    np.testing.assert_allclose(run_once(graph, {"x:0": [[1, 2]]}, bits=bits), [expected], rtol=1e-6)


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.float64])
def test_other_floats_fault_18(dtype):
    with new_graph() as graph:
        identity_layer(tf.placeholder(dtype, [1, 3], "x"), dtype=dtype.as_numpy_dtype)
    once = rewrite(graph.as_graph_def(), 2)
    assert rewrite(once, 2) == once
    assert run_once(graph, {"x:0": [[-2, 0.3, 1]]}, bits=2).tolist() == [[-2, 0, 1]]


def test_unknown_ops_and_taken_names_fault_19():
    with new_graph() as graph:
        identity_layer(tf.placeholder(tf.float32, [1, 2], "x"))
        tf.constant(1, name="x/Min/Variable")
        tf.constant(1, name="x/QuantizeAndDequantizeV2")
    np.testing.assert_allclose(run_once(graph, {"x:0": [[-1, 2]]}), [[-1, 2]], atol=1e-3)
    graph_def = graph.as_graph_def()
    custom = graph_def.node.add(name="custom", op="NobodyKnows", input=["y"])
    assert custom in rewrite(graph_def, 8).node
