"""Respells the ops that TensorFlow cannot train on a CPU, such as grouped convolutions.

Only the copy of a graph that TensorFlow trains is respelled, never the one that is saved.
"""

from typing import Any

import tensorflow as tf

_CONVOLUTIONS = {"Conv2D", "Conv3D"}
# These take the shape of their result first, and the image last.
_TRANSPOSED = {"Conv2DBackpropInput", "Conv3DBackpropInputV2"}
_CHANNELS_LAST_ONLY = {
    *_CONVOLUTIONS,
    *_TRANSPOSED,
    *("DepthwiseConv2dNative", "DepthToSpace", "SpaceToDepth"),
    *("AvgPool", "AvgPool3D", "MaxPool", "MaxPool3D"),
}
_CHANNELS_LAST = {b"NCHW": b"NHWC", b"NCDHW": b"NDHWC"}
# Its gradient takes four axes at most.
_PER_CHANNEL = "FakeQuantWithMinMaxVarsPerChannel"


def _count_groups(op: Any) -> int:
    if op.type not in _CONVOLUTIONS:
        return 1
    image, weights = (tensor.shape for tensor in op.inputs)
    axis = 1 if op.get_attr("data_format") in _CHANNELS_LAST else -1
    if not (image.rank and weights.rank and image[axis] and weights[-2]):
        return 1
    return int(image[axis] // weights[-2])


def _apply_in_groups(op: Any, inputs: list[Any], attrs: dict[str, Any]) -> Any:
    def apply(*operands: Any) -> Any:
        return op.graph.create_op(op.type, list(operands), attrs=attrs).outputs[0]

    if (groups := _count_groups(op)) == 1:
        return apply(*inputs)
    return tf.concat(list(map(apply, *(tf.split(tensor, groups, -1) for tensor in inputs))), -1)


def _needs_respelling(op: Any) -> bool:
    if op.type == _PER_CHANNEL:
        return bool((op.inputs[0].shape.rank or 0) > 4)
    return op.get_attr("data_format") in _CHANNELS_LAST or _count_groups(op) > 1


def _respell(op: Any) -> Any:
    inputs, attrs = list(op.inputs), dict(op.node_def.attr)
    attrs.pop("_output_shapes", None)
    attrs.pop("_XlaCompile", None)
    if op.type == _PER_CHANNEL:
        shape = tf.shape(inputs[0])
        inputs[0] = tf.reshape(inputs[0], [-1, shape[-1]])
        return tf.reshape(_apply_in_groups(op, inputs, attrs), shape)
    layout = _CHANNELS_LAST.get(op.get_attr("data_format"))
    if layout is None:
        return _apply_in_groups(op, inputs, attrs)
    rank = len(layout)
    order = [0, *range(2, rank), 1]
    attrs["data_format"].s = layout
    for name in attrs.keys() & {"strides", "dilations", "ksize", "explicit_paddings"}:
        values = attrs[name].list.i
        width = len(values) // rank
        values[:] = [values[axis * width + i] for axis in order for i in range(width)]
    image = 0
    if op.type in _TRANSPOSED:
        inputs[0], image = tf.gather(inputs[0], order), -1
    inputs[image] = tf.transpose(inputs[image], order)
    return tf.transpose(_apply_in_groups(op, inputs, attrs), [0, rank - 1, *range(1, rank - 1)])


def respell_for_cpu(graph_def: Any) -> None:
    """Changes `graph_def` in place. Every tensor keeps its name and its value."""
    for node in graph_def.node:
        # qat writes these behind some convolutions, and they have no gradient.
        if node.op == "Snapshot":
            node.op = "Identity"
    candidates = [
        node for node in graph_def.node if node.op in {*_CHANNELS_LAST_ONLY, _PER_CHANNEL}
    ]
    if not candidates:
        return
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
        known = len(graph.get_operations())
        for node in candidates:
            op = graph.get_operation_by_name(node.name)
            if not _needs_respelling(op):
                continue
            with graph.name_scope(f"{node.name}/respelled"):
                result = _respell(op)
            node.op = "Identity"
            node.input[: len(op.inputs)] = [result.name]
            node.ClearField("attr")
            node.attr["T"].type = result.dtype.as_datatype_enum
        graph_def.node.extend(op.node_def for op in graph.get_operations()[known:])
