"""Replaces `object_detection.builders.graph_rewriter_builder`."""

from collections.abc import Callable, Mapping
from typing import Any

from qat_mlir import contrib_quantize

# The fields of `object_detection.protos.Quantization`, and their defaults.
_DEFAULTS = {"delay": 500000, "weight_bits": 8, "activation_bits": 8, "symmetric": False}


def build(graph_rewriter_config: Any, is_training: bool) -> Callable[[], None]:
    """Returns a function that rewrites the default graph as the config says.

    The function puts the ranges in the collection `quant_vars`, and adds a summary of each.

    Args:
        graph_rewriter_config: A `GraphRewriter` proto, any object or mapping with its fields, or
            its text form, with or without the enclosing `graph_rewriter { }`.
        is_training: Whether to rewrite for training or for evaluation.
    """
    config = graph_rewriter_config
    if isinstance(config, str | bytes):
        config = _parse_text(config)
    quantization = _get_field(config, "quantization", None)
    if quantization is None:
        raise ValueError("the graph rewriter config has no field 'quantization'")
    settings = {name: _get_field(quantization, name, value) for name, value in _DEFAULTS.items()}
    delay = settings.pop("delay")

    def rewrite() -> None:
        import tensorflow as tf

        known = {variable.name for variable in tf.compat.v1.global_variables()}
        if is_training:
            contrib_quantize.experimental_create_training_graph(quant_delay=delay, **settings)
        else:
            contrib_quantize.experimental_create_eval_graph(**settings)
        for variable in tf.compat.v1.global_variables():
            if variable.name not in known and variable.op.name.endswith(("/min", "/max")):
                tf.compat.v1.add_to_collection("quant_vars", variable)
                tf.compat.v1.summary.scalar(f"quant_vars/{variable.op.name}", variable)

    return rewrite


def _get_field(message: Any, name: str, default: Any) -> Any:
    if isinstance(message, Mapping):
        return message.get(name, default)
    return getattr(message, name, default)


def _parse_text(text: str | bytes) -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

    field = descriptor_pb2.FieldDescriptorProto
    schema = descriptor_pb2.FileDescriptorProto(name="graph_rewriter.proto", syntax="proto2")
    quantization = schema.message_type.add(name="Quantization")
    for number, (name, default) in enumerate(_DEFAULTS.items(), 1):
        kind = field.TYPE_BOOL if isinstance(default, bool) else field.TYPE_INT32
        quantization.field.add(
            name=name, number=number, type=kind, default_value=str(default).lower()
        )
    rewriter = schema.message_type.add(name="GraphRewriter")
    rewriter.field.add(name="quantization", number=1, type_name=".Quantization")
    rewriter.field.add(name="graph_rewriter", number=2, type_name=".GraphRewriter")

    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    config = message_factory.GetMessageClass(pool.FindMessageTypeByName("GraphRewriter"))()
    try:
        text_format.Parse(text, config)
    except text_format.ParseError as error:
        raise ValueError(f"cannot read the graph rewriter config: {error}") from error
    return config.graph_rewriter if config.HasField("graph_rewriter") else config
