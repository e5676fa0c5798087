"""A live Keras model or `tf.function` with quantizers, on its own variables."""

import inspect
import re
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from qat_mlir._quantize import QuantizedModel, pass_on_warnings, spell_flags
from qat_mlir._rewriting import QuantizationWarning
from qat_mlir._tools import run_tool


class _Trace(NamedTuple):
    """A model's graph, in which a `VarHandleOp` stands for each of its variables."""

    graph_def: Any
    inputs: list[str]
    outputs: list[str]
    # The model's results, with tensors for leaves.
    structure: Any
    variables: dict[str, Any]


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


def _trace(model: Callable[..., Any], specs: Any) -> _Trace:
    traced = tf.function(model, autograph=False)
    concrete = _call_on_first_copy(lambda: traced.get_concrete_function(specs))
    strategy = tf.distribute.get_strategy()
    owners = {
        copy.handle.ref(): variable
        for variable in map(strategy.extended.value_container, concrete.variables)
        for copy in strategy.experimental_local_results(variable)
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
    )


def _rewrite(trace: _Trace, options: str) -> tuple[_Trace, list[str]]:
    """The trace with quantizers, and the reasons why anything stays in float."""
    source = trace.graph_def.SerializeToString()
    imported = run_tool("qat-translate", "--import-graphdef", stdin=source)
    rewritten = run_tool(
        "qat-opt",
        f"--qat-insert-fake-quant=live {options}",
        "--qat-expand-to-tf=self-initialize=false",
        stdin=imported.stdout,
    )
    exported = run_tool("qat-translate", "--export-graphdef", stdin=rewritten.stdout)
    remarks = re.findall(r"remark: (stays in float: .*)", rewritten.stderr.decode(errors="replace"))
    return trace._replace(graph_def=tf.compat.v1.GraphDef.FromString(exported.stdout)), remarks


def _find_ranges(trace: _Trace) -> dict[str, Any]:
    """The initial values of the variables that the rewrite has added."""
    nodes = {node.name: node for node in trace.graph_def.node}
    return {
        name: tf.make_ndarray(nodes[nodes[f"{name}/Assign"].input[1]].attr["value"].tensor)
        for name, node in nodes.items()
        if node.op == "VarHandleOp" and name not in trace.variables
    }


def _to_spec(example: Any) -> Any:
    if isinstance(example, tf.TensorSpec):
        return example
    tensor = tf.convert_to_tensor(example)
    dtype = tf.float32 if tensor.dtype == tf.float64 else tensor.dtype
    return tf.TensorSpec([None, *tensor.shape[1:]] if tensor.shape.rank else [], dtype)


def _bind_training(model: Any, training: bool) -> Callable[[Any], Any]:
    """`model` as a function of one argument, in the given mode if it has modes."""
    is_keras = hasattr(model, "compute_output_shape")
    parameters = {} if is_keras else inspect.signature(model).parameters
    mode = {"training": training} if is_keras or "training" in parameters else {}
    spreads = len(parameters.keys() - {"training"}) > 1

    def call(x: Any) -> Any:
        return model(*x, **mode) if spreads and isinstance(x, list | tuple) else model(x, **mode)

    return call


class TrainableModel(tf.Module):  # type: ignore[misc]
    """A model with quantizers. Calls with `training=True` also move the ranges.

    A `tf.train.Checkpoint` of it holds the model's variables and the ranges.
    """

    def __init__(self, model: Any, example_inputs: Any, options: str) -> None:
        super().__init__(name="quantized")
        specs = tf.nest.map_structure(_to_spec, example_inputs)
        evaluation = _trace(_bind_training(model, False), specs)
        training = _trace(_bind_training(model, True), specs)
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
        self.ranges = {
            name: tf.Variable(value, trainable=False, name=name)
            for name, value in (added["calibrate"] | added["train"]).items()
        }
        self.model_variables = list(
            {id(v): v for graph in graphs.values() for v in graph.variables.values()}.values()
        )
        parts = model, specs, graphs
        # These are no state, so they stay out of reach of checkpoints.
        self._get_parts: Callable[[], tuple[Any, Any, dict[str, _Trace]]] = lambda: parts
        self._run = tf.function(self._import, autograph=False, reduce_retracing=True)

    @property
    def trainable_variables(self) -> list[Any]:
        """The model's own; ranges follow the data instead."""
        model = self._get_parts()[0]
        if hasattr(model, "trainable_variables"):
            return list(model.trainable_variables)
        return [variable for variable in self.model_variables if variable.trainable]

    def _get_variables(self, mode: str) -> dict[str, Any]:
        graph = self._get_parts()[2][mode]
        known = {**graph.variables, **self.ranges}
        return {node.name: known[node.name] for node in graph.graph_def.node if node.name in known}

    def _import(self, mode: str, inputs: list[Any]) -> list[Any]:
        trace = self._get_parts()[2][mode]
        graph = tf.compat.v1.get_default_graph()
        feeds = dict(zip(trace.inputs, inputs, strict=True))
        for name, variable in self._get_variables(mode).items():
            # Only a variable that is read is watched by the caller's tape.
            variable.read_value()
            feeds[name] = graph.capture(variable.handle)
        graph_def = _without_initializers(trace)
        outputs = tf.import_graph_def(graph_def, input_map=feeds, return_elements=trace.outputs)
        return [tf.identity(output) for output in outputs]

    def _call(self, mode: str, x: Any) -> Any:
        _, specs, graphs = self._get_parts()
        tf.nest.assert_same_structure(specs, x, check_types=False)
        inputs = [
            tf.cast(value, spec.dtype)
            for value, spec in zip(tf.nest.flatten(x), tf.nest.flatten(specs), strict=True)
        ]
        outputs = self._run(mode, inputs)
        if mode != "evaluate":
            self._average_replicas(mode)
        return tf.nest.pack_sequence_as(graphs[mode].structure, outputs)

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
        trace = self._get_parts()[2]["evaluate"]
        variables = self._get_variables("evaluate")
        with tempfile.TemporaryDirectory(prefix="qat-") as folder:
            source, prefix, frozen = (Path(folder, name) for name in ("a.pb", "values", "b.pb"))
            source.write_bytes(trace.graph_def.SerializeToString())
            tf.raw_ops.SaveV2(
                prefix=str(prefix),
                tensor_names=list(variables),
                shape_and_slices=[""] * len(variables),
                tensors=[np.asarray(variable.numpy()) for variable in variables.values()],
            )
            flags = spell_flags(checkpoint=prefix, input=trace.inputs, output=trace.outputs)
            pass_on_warnings(run_tool("qat", "freeze", source, "-o", frozen, *flags).stderr, 2)
            summary = {"inputs": trace.inputs, "outputs": trace.outputs}
            return QuantizedModel(frozen.read_bytes(), summary)


def _without_initializers(trace: _Trace) -> Any:
    """A function runs every stateful op in it, needed or not."""
    initializers = {f"{name}/Assign" for name in _find_ranges(trace)}
    graph_def = tf.compat.v1.GraphDef()
    graph_def.CopyFrom(trace.graph_def)
    del graph_def.node[:]
    graph_def.node.extend(node for node in trace.graph_def.node if node.name not in initializers)
    return graph_def
