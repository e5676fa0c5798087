"""`qat transform`, through its Python wrapper."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from qat_mlir import QuantizationWarning
from qat_mlir.graph_transforms import TransformGraph
from training_support import new_graph, normal, qat, quantizers, read_graph, session_of

FEED = {"x:0": normal(2, 4, 4, 16)}


@pytest.fixture(scope="module")
def graph_def():
    with new_graph() as graph:
        x = tf.check_numerics(tf.placeholder(tf.float32, [None, 4, 4, 16], "x"), "", name="checked")
        weights = tf.identity(tf.constant(normal(3, 3, 16, 8), name="w") * 0.1, "w/read")
        y = tf.nn.conv2d(x, weights, [1, 1, 1, 1], "SAME", name="conv")
        statistics = np.abs(normal(4, 8))
        y = tf.nn.fused_batch_norm(y, *statistics, is_training=False)[0]
        with tf.control_dependencies([x]):
            tf.identity(tf.nn.relu(y, "relu") + 1, "y")
        tf.placeholder(tf.int32, name="unused")
    return graph.as_graph_def()


def transform(graph_def, *transforms, inputs=("x",)):
    return TransformGraph(graph_def, inputs, ["y"], transforms)


def ops(graph_def):
    return {node.name: node.op for node in graph_def.node}


def assert_same_result(before, after, tolerance=0.0):
    with session_of(before) as first, session_of(after) as second:
        np.testing.assert_allclose(second.run("y:0", FEED), first.run("y:0", FEED), atol=tolerance)


def test_strip_unused_nodes(graph_def):
    assert set(ops(graph_def)) - set(ops(transform(graph_def, "strip_unused_nodes"))) == {"unused"}
    call = 'strip_unused_nodes(type=half, name=relu, type_for_name=float, shape_for_name="-1, 2")'
    with session_of(transform(graph_def, call, inputs=["relu", "checked"])) as session:
        assert session.graph.get_tensor_by_name("relu:0").shape.as_list() == [None, 2]
        assert session.graph.get_tensor_by_name("checked:0").dtype == tf.float16
        assert session.run("y:0", {"relu:0": [[-1, 2]], "checked:0": 0}).tolist() == [[0, 3]]


def test_remove_nodes(graph_def):
    result = transform(graph_def, "remove_nodes(op=Identity, op=CheckNumerics)")
    assert set(ops(graph_def)) - set(ops(result)) == {"checked", "w/read"}
    assert_same_result(graph_def, result)


def test_fold_constants(graph_def):
    result = transform(graph_def, "fold_constants(ignore_errors=true)")
    assert ops(result)["w/read"] == "Const" and "w" not in ops(result)
    assert_same_result(graph_def, result)


@pytest.mark.parametrize("name", ["fold_batch_norms", "fold_old_batch_norms"])
def test_fold_norms(graph_def, name):
    result = transform(graph_def, name)
    assert "FusedBatchNormV3" not in ops(result).values()
    assert_same_result(graph_def, result, 1e-4)


def test_quantize_weights(graph_def):
    result = transform(graph_def, "quantize_weights")
    assert ops(result)["w"] == "Dequantize" and result.ByteSize() < graph_def.ByteSize() / 2
    weights = normal(3, 3, 16, 8)
    with session_of(result) as session:
        np.testing.assert_allclose(session.run("w:0"), weights, atol=np.ptp(weights) / 255)
    assert ops(transform(graph_def, "quantize_weights(minimum_size=2000)"))["w"] == "Const"


def test_sort_by_execution_order(graph_def):
    result = transform(tf.GraphDef(node=graph_def.node[::-1]), "sort_by_execution_order")
    names = list(ops(result))
    assert sorted(names) == sorted(ops(graph_def))
    for i, node in enumerate(result.node):
        assert {edge.strip("^").partition(":")[0] for edge in node.input} <= set(names[:i])


def test_fake_quantize_training(graph_def):
    for arguments, op, bits in [
        ("", "FakeQuantWithMinMaxVars", 8),
        ("(num_bits=20 quant_op=QuantizeAndDequantizeV2)", "QuantizeAndDequantizeV2", 20),
    ]:
        result = transform(graph_def, "fake_quantize_training" + arguments)
        assert set(quantizers(result)) == {"checked", "w/read"}
        assert [node.attr["num_bits"].i for node in result.node if node.op == op] == [bits] * 2
    assert_same_result(graph_def, result, 1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("obfuscate_names", "not recognized.*fake_quantize_training.*strip_unused_nodes"),
        ("fold_constants(fast=1)", "no argument 'fast'"),
        ("remove_nodes(op=Identity", "expected key=value"),
        ("(op=Identity)", "expected a transform"),
        ("remove_nodes", "at least one argument op"),
        ("quantize_weights(minimum_size=many)", "must be a count"),
        ("strip_unused_nodes(type=real)", "unknown type 'real'"),
        ('strip_unused_nodes(shape="1,b")', "not a shape"),
        ("strip_unused_nodes(type_for_name=float)", "each name needs one"),
    ],
)
def test_errors(graph_def, call, message):
    with pytest.raises(ValueError, match=message):
        transform(graph_def, call, inputs=["relu"])


def test_ignore_errors(graph_def):
    with pytest.warns(QuantizationWarning, match="skipped fake_quantize_training"):
        result = transform(graph_def, "fake_quantize_training(num_bits=0, ignore_errors=true)")
    assert result == graph_def


def test_the_old_tools_flags(graph_def, tmp_path):
    (tmp_path / "in.pb").write_bytes(graph_def.SerializeToString())
    qat(
        *("transform", f"--in_graph={tmp_path}/in.pb", f"--out_graph={tmp_path}/out.pb"),
        *("--inputs=x", "--outputs=y:0", "--transforms=\n strip_unused_nodes\n fold_constants\n"),
    )
    assert read_graph(tmp_path / "out.pb") == transform(
        graph_def, "strip_unused_nodes fold_constants"
    )
