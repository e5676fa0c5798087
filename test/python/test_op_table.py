"""Every row of the op table, against TensorFlow."""

import functools
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from graph_runner import Model, run_tool
from op_cases import CASES
from tensorflow.python.framework import op_def_registry


@functools.cache
def get_case(function):
    model = Model().build(function)
    return model, model.run_tensorflow()


@functools.cache
def get_rows():
    return [line.split("\t") for line in run_tool("qat-op-table", "--rows").decode().splitlines()]


@pytest.mark.parametrize("function", CASES)
@pytest.mark.parametrize("static", [True, False], ids=["static", "open"])
def test_ops(function, static, tmp_path):
    model, expected = get_case(function)
    path = model.convert(tmp_path, static)
    model.check(model.run_qat(path, "--interpret"), expected)
    # In native layers only the batch may be open.
    if static or function.__name__ not in ("convolutions", "matrices"):
        model.check(model.run_qat(path), expected)


def layouts(m, channels_first):
    """TensorFlow has no CPU kernels for most of these, so it answers for the NHWC twins."""
    x = m.floats(2, 6, 8, 4)
    dense, depthwise, volume = (
        m.weights(3, 2, 4, 4),
        m.weights(3, 2, 4, 2),
        m.weights(2, 2, 2, 1, 3),
    )

    def layers(x, layout, order):
        options = dict(strides=order([1, 2, 2, 1]), padding="SAME", data_format=layout)
        margins = order([[0, 0], [1, 0], [2, 1], [0, 0]])
        yield tf.nn.conv2d(x, dense, order([1, 2, 1, 1]), margins, layout)
        yield tf.nn.depthwise_conv2d(x, depthwise, **options)
        yield tf.nn.conv2d_transpose(x, dense, order([2, 12, 16, 4]), **options)
        yield tf.nn.max_pool2d(x, order([1, 3, 2, 1]), **options)
        yield tf.nn.avg_pool2d(x, order([1, 3, 2, 1]), **options)
        yield tf.nn.space_to_depth(x, 2, data_format=layout)
        yield tf.nn.depth_to_space(x, 2, data_format=layout)

    if not channels_first:
        yield from layers(x, "NHWC", list)
        yield tf.nn.conv3d(x[..., None], volume, [1, 1, 2, 1, 1], "SAME")
        return
    planes = tf.transpose(x, [0, 3, 1, 2])
    for y in layers(planes, "NCHW", lambda sizes: [sizes[axis] for axis in (0, 3, 1, 2)]):
        yield tf.transpose(y, [0, 2, 3, 1])
    y = tf.nn.conv3d(x[:, None], volume, [1, 1, 1, 2, 1], "SAME", "NCDHW")
    yield tf.transpose(y, [0, 2, 3, 4, 1])


def test_channels_first(tmp_path):
    expected = Model().build(lambda m: layouts(m, False)).run_tensorflow()
    model = Model().build(lambda m: layouts(m, True))
    model.check(model.run_qat(model.save(tmp_path), "--interpret"), expected)


def test_retired_norm(tmp_path):
    """TensorFlow no longer has a kernel for the op, but it has a function for its formula."""
    model = Model()
    x, statistics = model.weights(2, 3, 3, 4), np.abs(model.weights(4, 4))
    model.build(lambda m: [tf.compat.v1.nn.fused_batch_norm(m.feed(x), *statistics)[0]])
    graph = model.graph.as_graph_def()
    (node,) = (node for node in graph.node if node.op == "FusedBatchNormV3")
    node.op = "BatchNormWithGlobalNormalization"
    node.attr["variance_epsilon"].f = 0.01
    for scaled in [False, True]:
        node.attr["scale_after_normalization"].b = scaled
        (tmp_path / "graph.pb").write_bytes(graph.SerializeToString())
        expected = tf.nn.batch_norm_with_global_normalization(x, *statistics, 0.01, scaled)
        model.check(model.run_qat(tmp_path / "graph.pb", "--interpret"), [expected])


def test_every_row_has_a_case():
    graphs = [get_case(function)[0].graph for function in CASES]
    covered = {op.type for graph in graphs for op in graph.get_operations()}
    covered.add("BatchNormWithGlobalNormalization")
    assert {name for name, _, _, build in get_rows() if build} - covered == set()


def spell_output(output, defaults):
    if output.type_list_attr:
        return f"{output.name}:[{output.type_list_attr}]"
    dtype = f"${output.type_attr}" if output.type_attr else tf.as_dtype(output.type).name
    if output.type_attr in defaults:
        dtype += "=" + tf.as_dtype(defaults[output.type_attr]).name
    count = f"*{output.number_attr}" if output.number_attr else ""
    return f"{output.name}:{dtype}{'&' * output.is_ref}{count}"


def test_rows_agree_with_the_registry():
    for name, operands, outputs, _ in get_rows():
        op = op_def_registry.get(name)
        defaults = {
            attr.name: attr.default_value.type for attr in op.attr if attr.default_value.type
        }
        assert outputs == " ".join(spell_output(output, defaults) for output in op.output_arg), name
        if any(operand.number_attr or operand.type_list_attr for operand in op.input_arg):
            assert "*" in operands, name
        else:
            assert len(operands) == len(op.input_arg), name


def test_documentation_is_current():
    page = (Path(__file__).parents[2] / "docs" / "supported-ops.md").read_text()
    assert f"-->\n{run_tool('qat-op-table').decode()}\n" in page
