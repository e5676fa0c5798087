"""Replaces `tf.contrib.quantize`, on a live graph of `tf.compat.v1`.

Call these after the model and its loss are built, and before the optimizer. They
change `input_graph`, or the default graph, in place; a failure leaves it as it was. Whatever is
left in float is named in a `QuantizationWarning`.
"""

from typing import Any

from qat_mlir._rewriting import run_on_graph


def create_training_graph(input_graph: Any = None, quant_delay: int = 0) -> None:
    """Simulates 8 bits while training, from run number `quant_delay` on."""
    _rewrite(input_graph, mode="train", quant_delay=quant_delay)


def create_eval_graph(input_graph: Any = None) -> None:
    """Simulates 8 bits, with the ranges that training has left in the checkpoint."""
    _rewrite(input_graph, mode="eval")


def experimental_create_training_graph(
    input_graph: Any = None,
    weight_bits: int = 8,
    activation_bits: int = 8,
    symmetric: bool = False,
    quant_delay: int = 0,
    freeze_bn_delay: int | None = None,
    scope: str | None = None,
    *,
    scheme: str = "layers",
    separate_towers: bool = False,
) -> None:
    """Simulates quantization while training.

    Args:
        input_graph: A tf.Graph, or None for the default graph.
        weight_bits: 2 to 16.
        activation_bits: 2 to 16.
        symmetric: Whether zero is the middle level of each range.
        quant_delay: The run from which the quantizers act. Ranges are tracked from the first.
        freeze_bn_delay: The run from which batch norms use, and stop updating, their moving
            statistics. None means never.
        scope: Quantizes only the nodes in this name scope.
        scheme: "layers" places quantizers as the original does; "full" places them so that the
            whole model can be compiled to integers.
        separate_towers: Whether each tower of a replicated model has ranges of its own.

    Raises:
        ValueError: A setting is invalid, or the graph already has its training ops.
    """
    _rewrite(
        input_graph,
        mode="train",
        weight_bits=weight_bits,
        activation_bits=activation_bits,
        symmetric=bool(symmetric),
        quant_delay=quant_delay,
        freeze_bn_delay=freeze_bn_delay,
        scope=scope,
        scheme=scheme,
        separate_towers=bool(separate_towers),
    )


def experimental_create_eval_graph(
    input_graph: Any = None,
    weight_bits: int = 8,
    activation_bits: int = 8,
    symmetric: bool = False,
    quant_delay: int | None = None,
    scope: str | None = None,
    *,
    scheme: str = "layers",
    separate_towers: bool = False,
) -> None:
    """Simulates quantization with the stored ranges. Pass the settings that training had."""
    _rewrite(
        input_graph,
        mode="eval",
        weight_bits=weight_bits,
        activation_bits=activation_bits,
        symmetric=bool(symmetric),
        quant_delay=quant_delay,
        scope=scope,
        scheme=scheme,
        separate_towers=bool(separate_towers),
    )


def quantized(tensor: Any) -> Any:
    """Returns what the consumers of `tensor` read since the rewrite.

    A tensor that had consumers at the time of the rewrite still gives its float value.
    """
    for op in tensor.consumers():
        if op.type.startswith("FakeQuantWithMinMax") and op.inputs[0] is tensor:
            delays = [
                user
                for user in op.outputs[0].consumers()
                if user.type == "Select" and user.inputs[2] is tensor
            ]
            return (delays[0] if delays else op).outputs[0]
    return tensor


def _rewrite(graph: Any, *, scheme: str = "layers", **settings: object) -> None:
    import tensorflow as tf

    from qat_mlir._live_graph import apply_rewrite

    if graph is None:
        graph = tf.compat.v1.get_default_graph()
    if graph.finalized:
        raise RuntimeError("Graph is finalized and cannot be modified.")
    with graph.as_default():
        variable_scope = tf.compat.v1.get_variable_scope()
    use_resource = variable_scope.use_resource
    if use_resource is None:
        use_resource = tf.compat.v1.resource_variables_enabled()
    settings.update(
        scheme=scheme,
        resource_variables=bool(use_resource),
        variable_scope=variable_scope.name or None,
        name_scope=graph.get_name_scope() or None,
    )
    flags = [
        f"--{name}={str(value).lower() if isinstance(value, bool) else value}"
        for name, value in settings.items()
        if value is not None
    ]

    before = graph.as_graph_def()
    if not before.node:
        return
    after = run_on_graph(before, "rewrite", "-", "-o", "-", "--in-place", *flags, stacklevel=4)
    apply_rewrite(graph, before, after)
