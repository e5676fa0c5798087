"""Makes a live tf.Graph equal to a rewritten copy of its GraphDef."""

from collections.abc import Iterable
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.variable_pb2 import VariableDef

from qat_mlir._tools import tensor_name

# The only attribute that a rewrite gives to a node that exists already.
_INFERENCE_INPUT = "_qat_inference_input"


def _import_nodes(graph: Any, nodes: Iterable[Any], existing: set[str], versions: Any) -> None:
    """Adds all of the nodes, or none."""
    fragment = tf.compat.v1.GraphDef(node=nodes, versions=versions)
    input_map = {}
    for node in fragment.node:
        # The importer cannot refer to an existing node except through a data edge.
        node.attr.pop("_class", None)
        node.input[:] = [e for e in node.input if not (e[0] == "^" and e[1:] in existing)]
        for edge in node.input:
            if edge.partition(":")[0] in existing:
                input_map[tensor_name(edge)] = graph.get_tensor_by_name(tensor_name(edge))

    # It would also rename, in silence, a node that is named like an existing scope.
    scopes = {name[:i] for name in existing for i, c in enumerate(name) if c == "/"}
    if clashes := [node.name for node in fragment.node if node.name in scopes]:
        raise ValueError(f"cannot add the node {clashes[0]!r}: a name scope has that name")
    tf.import_graph_def(fragment, input_map=input_map, name="")


def _move_edges(graph: Any, node: Any) -> None:
    op = graph.get_operation_by_name(node.name)
    controls = [graph.get_operation_by_name(edge[1:]) for edge in node.input if edge[0] == "^"]
    if set(controls) != set(op.control_inputs):
        op._remove_all_control_inputs()
        op._add_control_inputs(controls)
    for position, edge in enumerate(node.input):
        if edge[0] != "^" and op.inputs[position].name != tensor_name(edge):
            op._update_input(position, graph.get_tensor_by_name(tensor_name(edge)))
    if _INFERENCE_INPUT in node.attr:
        op._set_attr(_INFERENCE_INPUT, node.attr[_INFERENCE_INPUT])


def _wrap_variable(node: Any) -> Any:
    is_resource = node.op == "VarHandleOp"
    definition = VariableDef(
        variable_name=f"{node.name}:0",
        initializer_name=f"{node.name}/Assign",
        initial_value_name=f"{node.name}/Initializer/Const:0",
        snapshot_name=f"{node.name}/read:0",
        is_resource=is_resource,
        trainable=False,
    )
    return tf.compat.v1.Variable(variable_def=definition, use_resource=is_resource)


def apply_rewrite(graph: Any, before: Any, after: Any) -> None:
    """Adds the nodes and moves the edges by which `after` differs, and lists the new variables.

    The caller's device scope applies to the new nodes, but not its names or control edges.
    """
    inputs = {node.name: node.input for node in before.node}
    added = [node for node in after.node if node.name not in inputs]
    with graph.as_default(), graph.name_scope(None), graph.control_dependencies(None):
        if added:
            _import_nodes(graph, added, set(inputs), after.versions)
        for node in after.node:
            if node.name in inputs:
                is_stale = node.input != inputs[node.name]
            else:
                is_stale = any(edge.startswith("^") for edge in node.input)
            if is_stale:
                _move_edges(graph, node)
        variables = [_wrap_variable(n) for n in added if n.op in ("VariableV2", "VarHandleOp")]
    for variable in variables:
        graph.add_to_collection(tf.compat.v1.GraphKeys.GLOBAL_VARIABLES, variable)
