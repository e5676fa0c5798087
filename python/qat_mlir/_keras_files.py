"""The graphs of a quantized Keras model, as part of the configuration in its .keras file."""

import base64
import zlib
from collections.abc import Mapping
from typing import Any

import tensorflow as tf
from keras.src.saving.serialization_lib import in_safe_mode

from qat_mlir._custom_gradients import forget_custom_gradients
from qat_mlir._function_library import list_all_nodes
from qat_mlir._tracing import Trace

# The ops with side effects that stay within a model.
_HARMLESS = (
    *("VarHandleOp", "ReadVariableOp", "VarIsInitializedOp", "VariableShape", "Assign", "Resource"),
    *("Random", "TruncatedNormal", "Multinomial", "Assert", "CheckNumerics"),
    *("StatefulPartitionedCall", "If", "While", "Case"),
)
# These reach files, though TensorFlow does not count that as a side effect.
_READERS = ("ReadFile", "WriteFile", "MatchingFiles", "ImmutableConst", "Debug", "PyFunc", "Save")


def pack_structure(structure: Any) -> Any:
    """JSON for a nest of specs. Any other leaf becomes 0."""
    if isinstance(structure, Mapping):
        return {"dict": [[key, pack_structure(value)] for key, value in structure.items()]}
    if isinstance(structure, list | tuple):
        kind = "list" if isinstance(structure, list) else "tuple"
        return {kind: list(map(pack_structure, structure))}
    if isinstance(structure, tf.TensorSpec):
        return {"spec": [structure.shape.as_list(), structure.dtype.name]}
    return 0


def unpack_structure(packed: Any) -> Any:
    if not packed:
        return 0
    [(kind, items)] = packed.items()
    if kind == "dict":
        return {key: unpack_structure(value) for key, value in items}
    if kind == "spec":
        return tf.TensorSpec(*items)
    return (list if kind == "list" else tuple)(map(unpack_structure, items))


def pack_trace(trace: Trace) -> dict[str, Any]:
    """The trace's variables must be positions in a list."""
    graph = zlib.compress(trace.graph_def.SerializeToString(deterministic=True))
    packed = trace._replace(
        graph_def=base64.b64encode(graph).decode(), structure=pack_structure(trace.structure)
    )
    return packed._asdict()


def _refuse_side_effects(graph_def: Any) -> None:
    """Keras promises that loading a file runs no code of its author's."""
    functions = {function.signature.name for function in graph_def.library.function}
    registry = tf.Graph()
    for op in {node.op for node in list_all_nodes(graph_def)} - functions:
        is_stateful = registry.op_def_for_type(op).is_stateful
        if op.startswith(_READERS) or (is_stateful and not op.startswith(_HARMLESS)):
            raise ValueError(
                f"the model holds the op {op}, which can reach outside it; if you trust the "
                "file, load it with `safe_mode=False`"
            )


def unpack_trace(packed: Mapping[str, Any]) -> Trace:
    trace = Trace(**packed)
    graph_def = tf.compat.v1.GraphDef.FromString(zlib.decompress(base64.b64decode(trace.graph_def)))
    if in_safe_mode() is not False:
        _refuse_side_effects(graph_def)
    forget_custom_gradients(graph_def)
    return trace._replace(graph_def=graph_def, structure=unpack_structure(trace.structure))
