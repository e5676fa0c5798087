"""Checkpoints with 8-bit weights, and float checkpoints for rewritten graphs."""

import os
from dataclasses import dataclass, field
from typing import Any

_PARTS = ("quantized", "min_range", "max_range")
# A collection whose key is no string stays out of an exported MetaGraph.
_STATE_KEY = ("qat_mlir.checkpoints",)


@dataclass
class _State:
    """The ops of one graph. They are built early, since the graph may be finalized later."""

    quantize: dict[str, list[Any]] = field(default_factory=dict)
    dequantize: dict[str, Any] = field(default_factory=dict)
    savers: dict[tuple[str, ...], Any] = field(default_factory=dict)


def add_quantization_variables(graph: Any) -> None:
    """Gives each trainable variable a qint8 copy, in mode SCALED, with its range.

    The new variables are `<name>/quantized`, `<name>/min_range` and `<name>/max_range`. A second
    call covers only the variables that are new since the first.
    """
    import tensorflow as tf

    if not graph.get_collection(_STATE_KEY):
        graph.add_to_collection(_STATE_KEY, _State())
    state = graph.get_collection(_STATE_KEY)[0]
    with graph.as_default(), graph.name_scope(None), graph.control_dependencies(None):
        existing = {variable.op.name: variable for variable in tf.compat.v1.global_variables()}
        for variable in tf.compat.v1.trainable_variables():
            if variable.op.name not in state.quantize:
                with graph.colocate_with(variable.op):
                    _add_copy(variable, existing, state)
    _get_saver(graph, state)


def save_quantized_model(session: Any, path: str | os.PathLike[str]) -> str:
    """Refreshes the qint8 copies, and saves every variable but the trainable ones.

    Returns the checkpoint's prefix.
    """
    state = _get_state(session.graph)
    session.run(state.quantize)
    saver = _get_saver(session.graph, state)
    return str(saver.save(session, os.fspath(path), write_meta_graph=False))


def load_quantized_model(session: Any, path: str | os.PathLike[str]) -> None:
    """Restores what `save_quantized_model` saved, initializes tables and sets the float weights.

    Raises:
        tf.errors.NotFoundError: The checkpoint lacks a key, which the message names.
    """
    import tensorflow as tf

    graph = session.graph
    state = _get_state(graph)
    reader = tf.train.load_checkpoint(os.fspath(path))
    keys = [_get_key(v) for v in _get_saved_objects(graph) if isinstance(v, tf.Variable)]
    _require_keys(reader, keys, path)
    _get_saver(graph, state).restore(session, os.fspath(path))
    session.run(graph.get_collection(tf.compat.v1.GraphKeys.TABLE_INITIALIZERS))
    session.run(state.dequantize)


def warm_start(session: Any, path: str | os.PathLike[str]) -> list[str]:
    """Restores the variables that the checkpoint has, and initializes the others.

    This starts a rewritten graph from a float checkpoint. Returns the names of the others.

    Raises:
        tf.errors.NotFoundError: The checkpoint lacks a trainable variable.
    """
    import tensorflow as tf

    graph = session.graph
    reader = tf.train.load_checkpoint(os.fspath(path))
    keys = tf.compat.v1.GraphKeys
    _require_keys(
        reader, [_get_key(v) for v in graph.get_collection(keys.TRAINABLE_VARIABLES)], path
    )
    variables = {v.op.name: v for v in graph.get_collection(keys.GLOBAL_VARIABLES)}
    # An imported GraphDef has no collections, so the initializers are found among the ops.
    initializers = {
        op.inputs[0].op.name: op
        for op in graph.get_operations()
        if op.type in ("Assign", "AssignVariableOp") and op.name == f"{op.inputs[0].op.name}/Assign"
    }
    initializers.update({name: variable.initializer for name, variable in variables.items()})

    missing = []
    feeds = {}
    for name, initializer in initializers.items():
        part = getattr(variables.get(name), "_save_slice_info", None)
        key = part.full_name if part else name
        if not reader.has_tensor(key):
            missing.append(name)
            continue
        value = reader.get_tensor(key)
        if part:
            extents = zip(part.var_offset, part.var_shape, strict=True)
            value = value[tuple(slice(start, start + size) for start, size in extents)]
        # Variables may share the tensor that initializes them, and cannot be fed together then.
        if initializer.inputs[1] in feeds:
            session.run(initializer, {initializer.inputs[1]: value})
        else:
            feeds[initializer.inputs[1]] = (initializer, value)
    session.run([op for op, _ in feeds.values()], {t: value for t, (_, value) in feeds.items()})
    session.run([initializers[name] for name in missing])
    return missing


def _add_copy(variable: Any, existing: dict[str, Any], state: _State) -> None:
    import tensorflow as tf

    name = variable.op.name
    with tf.compat.v1.name_scope(f"{name}/quantization/"):
        zero = tf.zeros([])
        initial = (tf.bitcast(tf.zeros(variable.shape, tf.int8), tf.qint8), zero, zero)
    # The slash asks for exactly this name. A graph from a MetaGraph has the variables already.
    parts = [
        existing[f"{name}/{part}"]
        if f"{name}/{part}" in existing
        else tf.compat.v1.Variable(value, name=f"{name}/{part}/", trainable=False)
        for part, value in zip(_PARTS, initial, strict=True)
    ]
    with tf.compat.v1.name_scope(f"{name}/quantization/"):
        weights = tf.cast(variable, tf.float32)
        # A least range of 0.01, the default, would cost small weights most of their levels.
        values = tf.raw_ops.QuantizeV2(
            input=weights,
            min_range=tf.minimum(tf.reduce_min(weights), 0.0),
            max_range=tf.maximum(tf.reduce_max(weights), 0.0),
            T=tf.qint8,
            mode="SCALED",
            ensure_minimum_range=1e-30,
        )
        state.quantize[name] = [p.assign(v).op for p, v in zip(parts, values, strict=True)]
        codes, low, high = parts
        restored = tf.raw_ops.Dequantize(input=codes, min_range=low, max_range=high, mode="SCALED")
        state.dequantize[name] = variable.assign(tf.cast(restored, variable.dtype.base_dtype)).op


def _get_state(graph: Any) -> _State:
    import tensorflow as tf

    states: list[_State] = graph.get_collection(_STATE_KEY)
    for variable in graph.get_collection(tf.compat.v1.GraphKeys.TRAINABLE_VARIABLES):
        if not states or variable.op.name not in states[0].quantize:
            raise ValueError(
                f"{variable.op.name} has no quantized copy; call add_quantization_variables first"
            )
    return states[0] if states else _State()


def _get_saved_objects(graph: Any) -> list[Any]:
    import tensorflow as tf

    keys = tf.compat.v1.GraphKeys
    trainable = {variable.name for variable in graph.get_collection(keys.TRAINABLE_VARIABLES)}
    saved = graph.get_collection(keys.GLOBAL_VARIABLES) + graph.get_collection(
        keys.SAVEABLE_OBJECTS
    )
    return [item for item in saved if item.name not in trainable]


def _get_saver(graph: Any, state: _State) -> Any:
    import tensorflow as tf

    objects = _get_saved_objects(graph)
    names = tuple(item.name for item in objects)
    if names not in state.savers:
        with graph.as_default(), graph.name_scope(None):
            state.savers[names] = tf.compat.v1.train.Saver(
                objects, name="quantized_save", max_to_keep=None, allow_empty=True
            )
    return state.savers[names]


def _get_key(variable: Any) -> str:
    part = variable._save_slice_info
    return str(part.full_name if part else variable.op.name)


def _require_keys(reader: Any, keys: list[str], path: str | os.PathLike[str]) -> None:
    import tensorflow as tf

    if missing := [key for key in keys if not reader.has_tensor(key)]:
        message = f"Key {', '.join(missing)} not found in checkpoint {os.fspath(path)}"
        raise tf.errors.NotFoundError(None, None, message)
