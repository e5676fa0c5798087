"""A live Keras model or `tf.function` with quantizers, on its own variables."""

import collections
import contextlib
import copy
import inspect
import re
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from qat_mlir._cpu_kernels import respell_for_cpu
from qat_mlir._custom_gradients import rebind_custom_gradients
from qat_mlir._function_library import register_functions
from qat_mlir._keys import Keys, name_nodes, rename_edge
from qat_mlir._quantize import QuantizedModel, spell_flags
from qat_mlir._tools import run_tool
from qat_mlir._warnings import QuantizationWarning, pass_on_warnings


class _Trace(NamedTuple):
    """A model's graph, in which a `VarHandleOp` stands for each of its variables."""

    graph_def: Any
    inputs: list[str]
    outputs: list[str]
    # The model's results, with tensors for leaves.
    structure: Any
    variables: dict[str, Any]
    # The losses that a call adds, such as those of activity regularizers.
    losses: list[str]


class _Parts(NamedTuple):
    """What a trainable model holds beside its state."""

    model: Any
    specs: Any
    # The next two are by mode.
    graphs: dict[str, _Trace]
    runnable: dict[str, Any]
    # By the name of their node.
    ranges: dict[str, Any]
    # Its `losses` are those of the last call. Each replica runs on a thread of its own.
    last_call: threading.local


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


def _split_losses(model: Any) -> tuple[list[Any], list[Any]]:
    """The losses that the last call added, and the penalties of the weights.

    Keras lists both kinds together, but computes only the second anew each time it is asked.
    """
    first, second = (list(getattr(model, "losses", ())) for _ in range(2))
    pairs = list(zip(first, second, strict=True))
    return [a for a, b in pairs if a is b], [a for a, b in pairs if a is not b]


def _trace(model: Any, training: bool, specs: Any) -> _Trace:
    call = _bind_training(model, training)
    losses: list[str] = []

    def call_with_losses(x: Any) -> Any:
        result = call(x)
        losses[:] = [tf.identity(loss, "added_loss").name for loss in _split_losses(model)[0]]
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
                "a distributed model needs `trainable` called in its strategy's scope"
            )
        variable = variables[node.name] = owners[value.ref()]
        node.op = "VarHandleOp"
        node.attr["dtype"].type = variable.dtype.as_datatype_enum
        node.attr["shape"].shape.CopyFrom(variable.shape.as_proto())
    for node in graph_def.node:
        node.ClearField("device")
    return _Trace(
        graph_def,
        [tensor.name for tensor in concrete.inputs[: len(tf.nest.flatten(specs))]],
        [tensor.name for tensor in concrete.outputs],
        concrete.structured_outputs,
        variables,
        losses,
    )


def _rewrite(trace: _Trace, options: str) -> tuple[_Trace, list[str]]:
    """The trace with quantizers, and the rewrite's warnings and reasons for leaving floats."""
    if trace.losses:
        # They would be taken for outputs of the model, and be quantized.
        options += f" outputs={','.join(trace.outputs)}"
    source = trace.graph_def.SerializeToString()
    imported = run_tool("qat-translate", "--import-graphdef", stdin=source)
    rewritten = run_tool(
        "qat-opt",
        f"--qat-insert-fake-quant=live {options}",
        "--qat-expand-to-tf=self-initialize=false",
        stdin=imported.stdout,
    )
    exported = run_tool("qat-translate", "--export-graphdef", stdin=rewritten.stdout)
    report = rewritten.stderr.decode(errors="replace")
    remarks = re.findall(r"(?:warning: |remark: (?=stays in float: ))(.*)", report)
    return trace._replace(graph_def=tf.compat.v1.GraphDef.FromString(exported.stdout)), remarks


def _find_ranges(trace: _Trace) -> dict[str, Any]:
    """The initial values of the variables that the rewrite has added."""
    nodes = {node.name: node for node in trace.graph_def.node}
    return {
        name: tf.make_ndarray(nodes[nodes[f"{name}/Assign"].input[1]].attr["value"].tensor)
        for name, node in nodes.items()
        if node.op == "VarHandleOp" and name not in trace.variables
    }


def _make_stable_keys(names: Iterable[str]) -> list[str]:
    """Keras numbers layers through the whole process, so these count within the model instead."""
    counts: collections.Counter[str] = collections.Counter()
    keys = []
    for name in names:
        stem = re.sub(r"(_\d+)+(?=/)", "", name)
        keys.append(f"{counts[stem]}/{stem}")
        counts[stem] += 1
    return keys


def _find_keys(structure: Any, tensors: list[str]) -> dict[str, str]:
    """The tensors of those leaves that lie in a dictionary, by their path."""
    paths = tf.__internal__.nest.yield_flat_paths(structure)
    return {
        "/".join(map(str, path)): tensor
        for path, tensor in zip(paths, tensors, strict=True)
        if any(isinstance(step, str) for step in path)
    }


def _to_spec(example: Any, open_batch: bool) -> Any:
    if isinstance(example, tf.TensorSpec):
        return example
    tensor = tf.convert_to_tensor(example)
    dtype = tf.float32 if tensor.dtype == tf.float64 else tensor.dtype
    return tf.TensorSpec(
        [None, *tensor.shape[1:]] if open_batch and tensor.shape.rank else tensor.shape, dtype
    )


def _bind_training(model: Any, training: bool) -> Callable[[Any], Any]:
    """`model` as a function of one argument, in the given mode if it has modes."""
    is_keras = hasattr(model, "compute_output_shape")
    parameters = {} if is_keras else inspect.signature(model).parameters
    mode = {"training": training} if is_keras or "training" in parameters else {}
    spreads = len(parameters.keys() - {"training"}) > 1

    def call(x: Any) -> Any:
        return model(*x, **mode) if spreads and isinstance(x, list | tuple) else model(x, **mode)

    return call


def _trace_modes(model: Any, examples: Any) -> tuple[Any, _Trace, _Trace]:
    """The specs of the inputs, and the traces for evaluation and for training."""

    def attempt(open_batch: bool) -> tuple[Any, _Trace, _Trace]:
        specs = tf.nest.map_structure(lambda example: _to_spec(example, open_batch), examples)
        evaluation, training = (_trace(model, on, specs) for on in (False, True))
        return specs, evaluation, training

    # Code that needs `x.shape[0]` fails on None in any way; other errors come up again.
    with contextlib.suppress(Exception):
        return attempt(open_batch=True)
    return attempt(open_batch=False)


def _fit_input(value: Any, spec: Any) -> Any:
    tensor = tf.cast(value, spec.dtype)
    if not spec.shape.rank or spec.shape[0] is None:
        return tensor
    if not spec.shape.is_compatible_with(tensor.shape):
        raise ValueError(
            f"the model is traced for batches of the shape {spec.shape}, got {tensor.shape}; "
            "`tf.shape(x)[0]` in place of `x.shape[0]` leaves the size open"
        )
    return tf.ensure_shape(tensor, spec.shape)


class TrainableModel(tf.Module):  # type: ignore[misc]
    """A model with quantizers. Calls with `training=True` also move the ranges.

    A `tf.train.Checkpoint` of it holds the model's variables and the ranges.
    """

    def __init__(self, model: Any, example_inputs: Any, options: str) -> None:
        super().__init__(name="quantized")
        specs, evaluation, training = _trace_modes(model, example_inputs)
        evaluating, remarks = _rewrite(evaluation, f"mode=eval {options}")
        graphs = {
            "evaluate": evaluating,
            "calibrate": _rewrite(evaluation, f"mode=train {options}")[0],
            "train": _rewrite(training, f"mode=train {options}")[0],
        }
        if remarks:
            warnings.warn("; ".join(dict.fromkeys(remarks)), QuantizationWarning, stacklevel=3)
        added = {mode: _find_ranges(graph) for mode, graph in graphs.items()}
        if untrained := sorted(added["evaluate"].keys() - added["train"].keys()):
            message = f"training has no {untrained}; only `calibrate` sets them"
            warnings.warn(message, QuantizationWarning, stacklevel=3)
        ranges = {
            name: tf.Variable(value, trainable=False, name=name)
            for name, value in (added["calibrate"] | added["train"]).items()
        }
        self.ranges = dict(zip(_make_stable_keys(ranges), ranges.values(), strict=True))
        self.model_variables = list(
            {id(v): v for graph in graphs.values() for v in graph.variables.values()}.values()
        )
        runnable = {mode: _make_runnable(graph) for mode, graph in graphs.items()}
        parts = _Parts(model, specs, graphs, runnable, ranges, threading.local())
        # These are no state, so they stay out of reach of checkpoints.
        self._get_parts: Callable[[], _Parts] = lambda: parts
        self._run = tf.function(self._import, autograph=False, reduce_retracing=True)

    @property
    def trainable_variables(self) -> list[Any]:
        """The model's own; ranges follow the data instead."""
        model = self._get_parts().model
        if hasattr(model, "trainable_variables"):
            return list(model.trainable_variables)
        return [variable for variable in self.model_variables if variable.trainable]

    @property
    def losses(self) -> list[Any]:
        """As in Keras: what layers added in the last call, then the penalties of the weights."""
        parts = self._get_parts()
        return [*getattr(parts.last_call, "losses", ()), *_split_losses(parts.model)[1]]

    def _get_variables(self, mode: str) -> dict[str, Any]:
        graph = self._get_parts().graphs[mode]
        known = {**graph.variables, **self._get_parts().ranges}
        return {node.name: known[node.name] for node in graph.graph_def.node if node.name in known}

    def _import(self, mode: str, inputs: list[Any]) -> list[Any]:
        trace = self._get_parts().graphs[mode]
        graph_def = self._get_parts().runnable[mode]
        used = {edge.partition(":")[0] for node in graph_def.node for edge in node.input}
        graph = tf.compat.v1.get_default_graph()
        feeds = dict(zip(map(_name_feed, trace.inputs), inputs, strict=True))
        for name, variable in self._get_variables(mode).items():
            # Only a variable that is read is watched by the caller's tape.
            variable.read_value()
            if name in used:
                feeds[name] = graph.capture(variable.handle)
        wanted = trace.outputs + trace.losses
        outputs = tf.import_graph_def(graph_def, input_map=feeds, return_elements=wanted)
        return [tf.identity(output) for output in outputs]

    def _call(self, mode: str, x: Any) -> Any:
        _, specs, graphs, *_ = self._get_parts()
        tf.nest.assert_same_structure(specs, x, check_types=False)
        inputs = list(map(_fit_input, tf.nest.flatten(x), tf.nest.flatten(specs)))
        results = self._run(mode, inputs)
        count = len(graphs[mode].outputs)
        self._get_parts().last_call.losses = results[count:]
        if mode != "evaluate":
            self._average_replicas(mode)
        return tf.nest.pack_sequence_as(graphs[mode].structure, results[:count])

    def _average_replicas(self, mode: str) -> None:
        """Each replica has updated its own copy of the statistics and ranges."""
        replica = tf.distribute.get_replica_context()
        if replica is None or replica.num_replicas_in_sync == 1:
            return
        trained = {id(variable) for variable in self.model_variables if variable.trainable}
        state = [
            variable
            for variable in self._get_variables(mode).values()
            if variable.dtype.is_floating and id(variable) not in trained
        ]
        means = replica.all_reduce("MEAN", [variable.read_value() for variable in state])
        for variable, mean in zip(state, means, strict=True):
            tf.raw_ops.AssignVariableOp(resource=variable.handle, value=mean)

    def __call__(self, x: Any, training: bool = False) -> Any:
        return self._call("train" if training else "evaluate", x)

    def calibrate(self, x: Any) -> None:
        """Moves the ranges towards those of a batch at inference, and changes nothing else."""
        self._call("calibrate", x)

    def freeze(self) -> QuantizedModel:
        """The graph of `training=False`, with the present values of the variables."""
        trace = self._get_parts().graphs["evaluate"]
        keyed = [
            _find_keys(self._get_parts().specs, trace.inputs),
            _find_keys(trace.structure, trace.outputs),
        ]
        graph_def = copy.deepcopy(trace.graph_def)
        names = name_nodes(
            graph_def, {t.partition(":")[0]: key for side in keyed for key, t in side.items()}
        )
        keys = Keys(*({key: rename_edge(t, names) for key, t in side.items()} for side in keyed))
        inputs, outputs = (
            [rename_edge(t, names) for t in side] for side in (trace.inputs, trace.outputs)
        )
        variables = {names[name]: v for name, v in self._get_variables("evaluate").items()}
        with tempfile.TemporaryDirectory(prefix="qat-") as folder:
            source, prefix, frozen = (Path(folder, name) for name in ("a.pb", "values", "b.pb"))
            source.write_bytes(graph_def.SerializeToString())
            tf.raw_ops.SaveV2(
                prefix=str(prefix),
                tensor_names=list(variables),
                shape_and_slices=[""] * len(variables),
                tensors=[np.asarray(variable.numpy()) for variable in variables.values()],
            )
            flags = spell_flags(checkpoint=prefix, input=inputs, output=outputs)
            pass_on_warnings(run_tool("qat", "freeze", source, "-o", frozen, *flags).stderr)
            summary = {"inputs": inputs, "outputs": outputs}
            return QuantizedModel(frozen.read_bytes(), summary, keys)


def _name_feed(tensor: str) -> str:
    return f"qat_feed/{tensor}"


def _make_runnable(trace: _Trace) -> Any:
    """The graph to import into a function, whose inputs and variables come from outside."""
    graph_def = copy.deepcopy(trace.graph_def)
    respell_for_cpu(graph_def)
    rebind_custom_gradients(graph_def)
    register_functions(graph_def)
    # A function runs every stateful op in it, needed or not, and XLA has no `VarHandleOp`.
    ranges = _find_ranges(trace)
    dropped = {*trace.variables, *ranges, *(f"{name}/Assign" for name in ranges)}
    for index in reversed(range(len(graph_def.node))):
        node = graph_def.node[index]
        node.attr.pop("_class", None)
        node.input[:] = [e for e in node.input if not (e[0] == "^" and e[1:] in dropped)]
        if node.name in dropped:
            del graph_def.node[index]
        elif f"{node.name}:0" in trace.inputs:
            # An input keeps its name, by which a custom gradient may look for it.
            dtype = node.attr["dtype"].type
            node.ClearField("attr")
            node.op, node.attr["T"].type = "Identity", dtype
            node.input.insert(0, _name_feed(f"{node.name}:0"))
    return graph_def
