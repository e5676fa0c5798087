"""The graphs of a live model with quantizers, run on variables that the caller holds."""

import collections
import copy
import functools
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from qat_mlir._cpu_kernels import respell_for_cpu
from qat_mlir._custom_gradients import rebind_custom_gradients
from qat_mlir._function_library import register_functions
from qat_mlir._tools import run_tool
from qat_mlir._tracing import Trace
from qat_mlir._warnings import warn


def spell_widths(
    weight_bits: int,
    activation_bits: int,
    edge_bits: int,
    layers: Mapping[str, int | str] | None,
    runtime: str,
) -> str:
    """The options of `qat-insert-fake-quant`."""
    if runtime not in ("qat", "litert"):
        raise ValueError(f"runtime must be 'qat' or 'litert', not {runtime!r}")
    options = [f"weight-bits={weight_bits} activation-bits={activation_bits} edge-bits={edge_bits}"]
    options += [f"layer={pattern}={width}" for pattern, width in (layers or {}).items()]
    return " ".join(options + ["litert"] * (runtime == "litert"))


def _rewrite(trace: Trace, options: str) -> tuple[Trace, list[str]]:
    """The trace with quantizers, and the rewrite's warnings and reasons for leaving floats."""
    if trace.losses or trace.masks:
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


def _find_ranges(trace: Trace) -> dict[str, Any]:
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


def place_quantizers(evaluation: Trace, training: Trace, options: str) -> dict[str, Trace]:
    """The graph of each mode: `calibrate` moves the ranges as `train` does, but nothing else."""
    evaluating, remarks = _rewrite(evaluation, f"mode=eval {options}")
    graphs = {
        "evaluate": evaluating,
        "calibrate": _rewrite(evaluation, f"mode=train {options}")[0],
        "train": _rewrite(training, f"mode=train {options}")[0],
    }
    if remarks:
        warn("; ".join(dict.fromkeys(remarks)))
    if untrained := sorted(_find_ranges(evaluating).keys() - _find_ranges(graphs["train"]).keys()):
        warn(f"training has no {untrained}; only `calibrate` sets them")
    return graphs


class Range(NamedTuple):
    """One of the variables that hold the ranges."""

    node: str
    # The same in any process that builds the model.
    key: str
    initial: Any


def list_ranges(graphs: Mapping[str, Trace]) -> list[Range]:
    values = _find_ranges(graphs["calibrate"]) | _find_ranges(graphs["train"])
    return list(map(Range, values, _make_stable_keys(values), values.values()))


def _fit_input(value: Any, spec: Any) -> Any:
    tensor = tf.cast(value, spec.dtype)
    if not spec.shape.is_compatible_with(tensor.shape):
        is_fixed = spec.shape.rank and spec.shape[0] is not None
        raise ValueError(
            f"the model is traced for batches of the shape {spec.shape}, got {tensor.shape}; "
            + (
                "`tf.shape(x)[0]` in place of `x.shape[0]` leaves the size open"
                if is_fixed
                else "a `tf.TensorSpec` with None leaves a size open"
            )
        )
    return tf.ensure_shape(tensor, spec.shape)


def _get_handle(variable: Any) -> Any:
    """Keras calls a model between replicas too, to learn its shapes."""
    if tf.distribute.in_cross_replica_context():
        variable = tf.distribute.get_strategy().experimental_local_results(variable)[0]
    return variable.handle


def assign(variable: Any, value: Any) -> None:
    """Sets only this replica's copy."""
    tf.raw_ops.AssignVariableOp(resource=_get_handle(variable), value=value)


class Results(NamedTuple):
    outputs: Any
    losses: list[Any]


class QuantizedGraphs:
    """`ranges` has the variables of `list_ranges`, by their nodes."""

    def __init__(self, specs: Any, graphs: Mapping[str, Trace], ranges: Mapping[str, Any]) -> None:
        self.specs = specs
        self.graphs = graphs
        self.ranges = ranges
        self._runnable: dict[str, Any] = {}
        self._run = tf.function(self._import, autograph=False, reduce_retracing=True)

    def get_variables(self, mode: str) -> dict[str, Any]:
        graph = self.graphs[mode]
        known = {**graph.variables, **self.ranges}
        return {node.name: known[node.name] for node in graph.graph_def.node if node.name in known}

    def _import(self, mode: str, inputs: list[Any]) -> list[Any]:
        trace = self.graphs[mode]
        if mode not in self._runnable:
            self._runnable[mode] = _make_runnable(trace)
        graph_def = self._runnable[mode]
        used = {edge.partition(":")[0] for node in graph_def.node for edge in node.input}
        graph = tf.compat.v1.get_default_graph()
        feeds = dict(zip(map(_name_feed, trace.inputs), inputs, strict=True))
        for name, variable in self.get_variables(mode).items():
            # Only a variable that is read is watched by the caller's tape.
            variable.read_value()
            if name in used:
                feeds[name] = graph.capture(_get_handle(variable))
        wanted = [*trace.outputs, *trace.masks.values(), *trace.losses]
        outputs = tf.import_graph_def(graph_def, input_map=feeds, return_elements=wanted)
        return [tf.identity(output) for output in outputs]

    def run(self, mode: str, x: Any) -> list[Any]:
        """Tensors for `unpack`. Each replica moves only its own ranges."""
        tf.nest.assert_same_structure(self.specs, x, check_types=False)
        inputs = list(map(_fit_input, tf.nest.flatten(x), tf.nest.flatten(self.specs)))
        return list(self._run(mode, inputs))

    def unpack(self, mode: str, tensors: list[Any]) -> Results:
        trace, rest = self.graphs[mode], iter(tensors)
        outputs = [next(rest) for _ in trace.outputs]
        for output in trace.masks:
            outputs[trace.outputs.index(output)]._keras_mask = next(rest)
        return Results(tf.nest.pack_sequence_as(trace.structure, outputs), list(rest))

    def __call__(self, mode: str, x: Any) -> Results:
        tensors = self.run(mode, x)
        if mode != "evaluate":
            self._average_replicas(mode)
        return self.unpack(mode, tensors)

    def _average_replicas(self, mode: str) -> None:
        """Each replica has updated its own copy of the statistics and ranges."""
        replica = tf.distribute.get_replica_context()
        if replica is None or replica.num_replicas_in_sync == 1:
            return
        state = [
            variable
            for variable in self.get_variables(mode).values()
            if variable.dtype.is_floating and not variable.trainable
        ]
        means = replica.all_reduce("MEAN", [variable.read_value() for variable in state])
        for variable, mean in zip(state, means, strict=True):
            assign(variable, mean)


def _name_feed(tensor: str) -> str:
    return f"qat_feed/{tensor}"


@functools.cache
def _register_plain_gradient() -> bytes:
    tf.RegisterGradient("QatWeights")(lambda op, gradient: (gradient, None, None))
    return b"QatWeights"


def _make_runnable(trace: Trace) -> Any:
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
        # The range of weights is their extremes, so none is clipped, and TensorFlow's slow test
        # for that is spared.
        if node.op.startswith("FakeQuant") and re.search(r"/weights_quant[^/]*(/|$)", node.name):
            node.attr["_gradient_op_type"].s = _register_plain_gradient()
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
