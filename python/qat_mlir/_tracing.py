"""The graph of a live Keras model or `tf.function`, and that graph with its variables' values."""

import contextlib
import copy
import inspect
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from qat_mlir._keys import Keys, name_nodes, note_keys, rename_edge
from qat_mlir._tools import run_tool, spell_flags
from qat_mlir._warnings import pass_on_warnings


class Trace(NamedTuple):
    """A model's graph, in which a `VarHandleOp` stands for each of its variables."""

    graph_def: Any
    inputs: list[str]
    outputs: list[str]
    # The model's results, with any leaves.
    structure: Any
    variables: dict[str, Any]
    # The losses that a call adds, such as those of activity regularizers.
    losses: list[str]
    # The Keras mask of each output that has one.
    masks: dict[str, str]


class Frozen(NamedTuple):
    serialized: bytes
    inputs: list[str]
    outputs: list[str]
    keys: Keys


def _call_on_first_copy(function: Callable[[], Any]) -> Any:
    """Calls `function` so that it sees one copy of each mirrored variable."""
    if not tf.distribute.has_strategy():
        return function()
    results: list[Any] = []

    def call_once(_: Any) -> None:
        if not results:
            results.append(function())

    tf.distribute.get_strategy().extended.update(tf.Variable(0, trainable=False), call_once)
    return results[0]


def split_losses(model: Any) -> tuple[list[Any], list[Any]]:
    """The losses that the last call added, and the penalties of the weights.

    Keras lists both kinds together, but computes only the second anew each time it is asked.
    """
    first, second = (list(getattr(model, "losses", ())) for _ in range(2))
    pairs = list(zip(first, second, strict=True))
    return [a for a, b in pairs if a is b], [a for a, b in pairs if a is not b]


def _bind_training(model: Any, training: bool) -> Callable[[Any], Any]:
    """`model` as a function of one argument, in the given mode if it has modes."""
    is_keras = hasattr(model, "compute_output_shape")
    parameters = {} if is_keras else inspect.signature(model).parameters
    mode = {"training": training} if is_keras or "training" in parameters else {}
    spreads = len(parameters.keys() - {"training"}) > 1

    def call(x: Any) -> Any:
        return model(*x, **mode) if spreads and isinstance(x, list | tuple) else model(x, **mode)

    return call


def _trace(model: Any, training: bool, specs: Any) -> Trace:
    call = _bind_training(model, training)
    losses: list[str] = []
    masks: dict[int, str] = {}

    def call_with_losses(x: Any) -> Any:
        result = call(x)
        losses[:] = [tf.identity(loss, "added_loss").name for loss in split_losses(model)[0]]
        for index, output in enumerate(tf.nest.flatten(result)):
            if (mask := getattr(output, "_keras_mask", None)) is not None:
                masks[index] = tf.identity(mask, "output_mask").name
        return result

    traced = tf.function(call_with_losses, autograph=False)
    concrete = _call_on_first_copy(lambda: traced.get_concrete_function(specs))
    strategy = tf.distribute.get_strategy()
    owners = {
        local.handle.ref(): variable
        for variable in map(strategy.extended.value_container, concrete.variables)
        for local in strategy.experimental_local_results(variable)
    }
    graph_def = concrete.graph.as_graph_def()
    nodes = {node.name: node for node in graph_def.node}
    variables = {}
    for value, placeholder in concrete.graph.captures:
        node = nodes[placeholder.op.name]
        if node.op != "Placeholder":
            continue
        node.ClearField("attr")
        if value.dtype != tf.resource:
            node.op = "Const"
            node.attr["dtype"].type = value.dtype.as_datatype_enum
            node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value.numpy()))
            continue
        if value.ref() not in owners:
            raise ValueError(
                f"the model uses a resource that is no variable, at '{node.name}'; "
                "a distributed model must be quantized in its strategy's scope"
            )
        variable = variables[node.name] = owners[value.ref()]
        node.op = "VarHandleOp"
        node.attr["dtype"].type = variable.dtype.as_datatype_enum
        node.attr["shape"].shape.CopyFrom(variable.shape.as_proto())
    for node in graph_def.node:
        node.ClearField("device")
    return Trace(
        graph_def,
        [tensor.name for tensor in concrete.inputs[: len(tf.nest.flatten(specs))]],
        [tensor.name for tensor in concrete.outputs],
        concrete.structured_outputs,
        variables,
        losses,
        {concrete.outputs[index].name: mask for index, mask in masks.items()},
    )


def trace_modes(model: Any, examples: Any, modes: Sequence[bool]) -> tuple[Any, list[Trace]]:
    """The specs of the inputs, and a trace for each value of `training`."""

    def attempt(open_batch: bool) -> tuple[Any, list[Trace]]:
        specs = tf.nest.map_structure(lambda example: _to_spec(example, open_batch), examples)
        return specs, [_trace(model, training, specs) for training in modes]

    # Code that needs `x.shape[0]` fails on None in any way; other errors come up again.
    with contextlib.suppress(Exception):
        return attempt(open_batch=True)
    return attempt(open_batch=False)


def _to_spec(example: Any, open_batch: bool) -> Any:
    if isinstance(example, tf.TensorSpec):
        return example
    tensor = tf.convert_to_tensor(example)
    dtype = tf.float32 if tensor.dtype == tf.float64 else tensor.dtype
    return tf.TensorSpec(
        [None, *tensor.shape[1:]] if open_batch and tensor.shape.rank else tensor.shape, dtype
    )


def _list_paths(structure: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[Any, ...]]:
    """The way to each leaf, in the order of `tf.nest.flatten`."""
    if isinstance(structure, Mapping):
        steps = [(key, structure[key]) for key in sorted(structure)]
    elif tf.nest.is_nested(structure):
        names = getattr(structure, "_fields", range(len(structure)))
        steps = list(zip(names, structure, strict=True))
    else:
        yield path
        return
    for step, child in steps:
        yield from _list_paths(child, (*path, step))


def find_keys(structure: Any, fallbacks: Sequence[str] | None = None) -> list[str | None]:
    """For each leaf its path, if it lies in a dictionary, and otherwise its fallback."""
    return [
        "/".join(map(str, path))
        if any(isinstance(step, str) for step in path)
        else fallbacks[index]
        if fallbacks
        else None
        for index, path in enumerate(_list_paths(structure))
    ]


def freeze(
    source: Trace,
    variables: Mapping[str, Any],
    input_keys: Sequence[str | None],
    output_keys: Sequence[str | None],
) -> Frozen:
    """The graph with the present values of `variables`, and its ends named after their keys."""
    keyed = [
        {key: tensor for key, tensor in zip(keys, tensors, strict=True) if key}
        for keys, tensors in ((input_keys, source.inputs), (output_keys, source.outputs))
    ]
    graph_def = copy.deepcopy(source.graph_def)
    names = name_nodes(
        graph_def, {t.partition(":")[0]: key for side in keyed for key, t in side.items()}
    )
    keys = Keys(*({key: rename_edge(t, names) for key, t in side.items()} for side in keyed))
    note_keys(graph_def, keys)
    inputs, outputs = (
        [rename_edge(t, names) for t in side] for side in (source.inputs, source.outputs)
    )
    with tempfile.TemporaryDirectory(prefix="qat-") as folder:
        graph, prefix, frozen = (Path(folder, name) for name in ("a.pb", "values", "b.pb"))
        graph.write_bytes(graph_def.SerializeToString())
        if variables:
            tf.raw_ops.SaveV2(
                prefix=str(prefix),
                tensor_names=[names[name] for name in variables],
                shape_and_slices=[""] * len(variables),
                tensors=[np.asarray(variable.numpy()) for variable in variables.values()],
            )
        flags = spell_flags(checkpoint=prefix if variables else None, input=inputs, output=outputs)
        pass_on_warnings(run_tool("qat", "freeze", graph, "-o", frozen, *flags).stderr)
        return Frozen(frozen.read_bytes(), inputs, outputs, keys)
