"""Makes `tf.custom_gradient` work in an imported copy of the graph that it was traced in.

Such a gradient is a Python closure, and may hold tensors of the first graph.
"""

import functools
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import ops

from qat_mlir._function_library import list_all_nodes

_GRADIENT = "_gradient_op_type"
_ORIGINAL = "_qat_custom_gradient"
_LOST = b"QatLost"


def _find_copy(tensor: Any, copy: Any) -> Any:
    """What stands for `tensor` in the graph of `copy`, an op with a custom gradient."""
    if not tf.is_symbolic_tensor(tensor):
        return tensor
    name, prefix = tensor.name, ""
    for op in tensor.graph.get_operations():
        if op.type == "IdentityN" and op.node_def.attr[_GRADIENT].s == copy.get_attr(_ORIGINAL):
            # Arguments may have gained a quantizer, so they go by position.
            for old, new in zip(op.inputs, copy.inputs, strict=True):
                if old is tensor:
                    return new
            prefix = copy.name.removesuffix(op.name)
    try:
        return copy.graph.get_tensor_by_name(prefix + name)
    except KeyError:
        raise ValueError(
            f"the custom gradient at '{copy.name}' uses '{name}' from another function; "
            "pass that tensor as an argument"
        ) from None


def _rebound_gradient(op: Any, *gradients: Any) -> list[Any]:
    if op.get_attr(_ORIGINAL) == _LOST:
        raise ValueError(
            f"a file cannot hold the custom gradient at '{op.name}'; to train on, quantize the "
            "float model again, and call `load_weights` on the result"
        )
    original = ops._gradient_registry.lookup(op.get_attr(_ORIGINAL).decode())
    given = {i: tf.convert_to_tensor(g) for i, g in enumerate(gradients) if g is not None}

    def differentiate(values: dict[int, Any]) -> list[Any]:
        return list(original(op, *map(values.get, range(len(gradients)))))

    traced = tf.function(differentiate, autograph=False).get_concrete_function(given)
    traced.set_external_captures(
        [
            tensor if getattr(tensor, "graph", None) is op.graph else _find_copy(tensor, op)
            for tensor in traced.captured_inputs
        ]
    )
    return list(traced(given))


@functools.cache
def _register_gradient() -> bytes:
    tf.RegisterGradient("QatRebound")(_rebound_gradient)
    return b"QatRebound"


def rebind_custom_gradients(graph_def: Any) -> None:
    """Has each custom gradient read the tensors of the graph that `graph_def` is imported into."""
    for node in list_all_nodes(graph_def):
        if node.op == "IdentityN" and _GRADIENT in node.attr and _ORIGINAL not in node.attr:
            node.attr[_ORIGINAL].s = node.attr[_GRADIENT].s
            node.attr[_GRADIENT].s = _register_gradient()


def _is_silu(node: Any, nodes: dict[str, Any]) -> bool:
    """Whether the first input of `node` is a product with a sigmoid, as in `tf.nn.silu`."""

    def find(edge: str) -> Any:
        source = nodes.get(edge.partition(":")[0])
        passes_on = source and source.op.startswith(("Identity", "FakeQuant"))
        return find(source.input[0]) if source and passes_on else source

    product = find(node.input[0])
    factors = map(find, product.input) if product and product.op == "Mul" else ()
    return any(factor and factor.op == "Sigmoid" for factor in factors)


def forget_custom_gradients(graph_def: Any) -> None:
    """For a graph from another process, whose closures are gone. A SiLU needs none."""
    for scope in (graph_def.node, *(body.node_def for body in graph_def.library.function)):
        nodes = {node.name: node for node in scope}
        for node in scope:
            if node.op == "IdentityN" and _GRADIENT in node.attr:
                node.attr[_GRADIENT].s = _LOST
                if _is_silu(node, nodes):
                    del node.attr[_GRADIENT]
