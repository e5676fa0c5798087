"""Quantization-aware training of Keras 3 models. Importing this lets Keras load them."""

import concurrent.futures
import contextlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from qat_mlir._keras_files import pack_structure, pack_trace, unpack_structure, unpack_trace
from qat_mlir._keras_layers import Plan, add_variables, make_layer, plan_layer, plan_variable
from qat_mlir._keras_models import find_specs, get_output_names, guess_specs, trace_model
from qat_mlir._quantize import QuantizedModel
from qat_mlir._quantized_graphs import (
    QuantizedGraphs,
    assign,
    list_ranges,
    place_quantizers,
    spell_widths,
)
from qat_mlir._samples import Samples
from qat_mlir._tools import QatError
from qat_mlir._tracing import Trace, freeze
from qat_mlir._warnings import warn

__all__ = ["QuantizedKerasModel", "quantize_model"]

_FORMAT_VERSION = 1


class _State:
    """What a quantized model holds beside its weights, out of reach of Keras's tracking."""

    def __init__(self) -> None:
        # Until it has seen an input: a float model that is not built, and the widths.
        self.pending: tuple[Any, Any, str] | None = None
        self.plan: Plan = {}
        # Their variables are positions in the plan.
        self.graphs: dict[str, Trace] = {}
        self.run: QuantizedGraphs | None = None
        self.initial: list[tuple[Any, Any]] = []


def _build(model: Any, candidates: Sequence[Any]) -> None:
    def call(specs: Any) -> None:
        model(tf.nest.map_structure(lambda s: keras.KerasTensor(s.shape.as_list(), s.dtype), specs))

    for specs in candidates:
        with contextlib.suppress(Exception):
            return call(specs)
    # The first error says most.
    call(candidates[0])


def _copy_built_layers(source: Any, copy: Any) -> None:
    if source.built:
        copy.set_weights(source.get_weights())
        return
    for old, new in zip(*(getattr(m, "layers", ()) for m in (source, copy)), strict=False):
        _copy_built_layers(old, new)


@keras.saving.register_keras_serializable("qat_mlir")
class QuantizedKerasModel(keras.Model):  # type: ignore[misc]
    """What `quantize_model` returns: the graph of a model with quantizers, and its own weights."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32", **kwargs}, autocast=False)
        self._state = _State()

    def _adopt(self, model: Any, candidates: Sequence[Any], options: str) -> None:
        specs, (evaluation, training), *keys = trace_model(model, candidates, (False, True))
        graphs = place_quantizers(evaluation, training, options)
        claimed: dict[int, Any] = {}
        plan = plan_layer(model, claimed)
        # The states of random generators and of recurrent layers are no weights.
        used = {id(v): v for graph in graphs.values() for v in graph.variables.values()}
        others = {key: variable for key, variable in used.items() if key not in claimed}
        plan["others"] = [
            plan_variable(v, f"state_{index}", v.trainable)
            for index, v in enumerate(others.values())
        ]
        plan |= {"keys": keys, "output_names": get_output_names(model)}
        positions = {key: position for position, key in enumerate(claimed | others)}
        numbered = {
            mode: graph._replace(
                variables={n: positions[id(v)] for n, v in graph.variables.items()}
            )
            for mode, graph in graphs.items()
        }
        self._assemble(plan, specs, numbered, list((claimed | others).values()))

    def _assemble(
        self, plan: Plan, specs: Any, graphs: dict[str, Trace], sources: list[Any] | None
    ) -> None:
        values = None if sources is None else iter(sources)
        variables = add_variables(self, plan["variables"], values)
        self._holders = [make_layer(layer, values, variables) for layer in plan["layers"]]
        listed = list_ranges(graphs)
        initial = [tf.constant(entry.initial) for entry in listed]
        rest = [
            plan_variable(v, entry.key, False) for entry, v in zip(listed, initial, strict=True)
        ]
        name = "ranges"
        while any(layer["name"] == name for layer in plan["layers"]):
            name += "_"
        self._ranges = make_layer(
            {
                **{"name": name, "kind": "Ranges", "output_shape": None, "layers": []},
                "variables": plan["others"] + rest,
            },
            values and iter([*values, *initial]),
            variables,
        )
        ranges = [variable.value for variable in variables[len(variables) - len(listed) :]]
        bound = {
            mode: graph._replace(
                variables={n: variables[i].value for n, i in graph.variables.items()}
            )
            for mode, graph in graphs.items()
        }
        state = self._state
        state.plan, state.graphs, state.pending = plan, graphs, None
        state.initial = list(zip(ranges, initial, strict=True))
        state.run = QuantizedGraphs(
            specs, bound, dict(zip((r.node for r in listed), ranges, strict=True))
        )
        if plan["output_names"]:
            self.output_names = plan["output_names"]
        self.built = True

    def _adopt_pending(self, candidates: Sequence[Any]) -> None:
        assert self._state.pending
        original, model, options = self._state.pending
        strategy = self.distribute_strategy

        def adopt() -> None:
            with strategy.scope():
                _build(model, candidates)
                _copy_built_layers(original, model)
                self._adopt(model, candidates, options)

        # Keras builds within a traced call, where variables may have no values yet. Another
        # thread is outside all of that.
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            pool.submit(adopt).result()

    def build(self, input_shape: Any) -> None:
        if self._state.pending:
            self._adopt_pending(guess_specs(input_shape))

    def _get_run(self) -> QuantizedGraphs:
        if not self._state.run:
            raise QatError(f"the model '{self.name}' is not built; call `fit` first")
        return self._state.run

    def _arrange(self, inputs: Any) -> Any:
        """Takes the inputs as a functional model does: also by name, and with a last axis of 1."""
        specs, keys = self._get_run().specs, self._state.plan["keys"][0]
        if isinstance(inputs, Mapping) and all(key in inputs for key in keys):
            inputs = [inputs[key] for key in keys]
        values, known = tf.nest.flatten(inputs), tf.nest.flatten(specs)
        if len(values) != len(known) or (
            isinstance(inputs, Mapping) and not isinstance(specs, Mapping)
        ):
            got = list(inputs) if isinstance(inputs, Mapping) else len(values)
            raise ValueError(f"the model takes the inputs {keys}, got {got}")

        def adjust(value: Any, spec: Any) -> Any:
            value = tf.convert_to_tensor(value)
            if value.shape.rank == spec.shape.rank - 1 and spec.shape[-1] == 1:
                return value[..., None]
            if value.shape.rank == spec.shape.rank + 1 and value.shape[-1] == 1:
                return value[..., 0]
            return value

        return tf.nest.pack_sequence_as(specs, list(map(adjust, values, known)))

    def _has_ranges(self) -> Any:
        counts = [v for node, v in self._get_run().ranges.items() if node.endswith("/local_step")]
        return (
            tf.reduce_max(tf.stack([count.read_value() for count in counts])) > 0
            if counts
            else True
        )

    def _infer(self, inputs: Any) -> list[Any]:
        run = self._get_run()

        def measure() -> list[Any]:
            """Each batch brings its own ranges until the model has some."""
            tensors = run.run("calibrate", inputs)
            for variable, value in self._state.initial:
                assign(variable, value)
            return tensors

        if (known := self._has_ranges()) is True:
            return run.run("evaluate", inputs)
        return list(tf.nest.flatten(tf.cond(known, lambda: run.run("evaluate", inputs), measure)))

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        run, inputs = self._get_run(), self._arrange(inputs)
        if training and self.trainable:
            outputs, losses = run("train", inputs)
        else:
            outputs, losses = run.unpack("evaluate", self._infer(inputs))
        for loss in losses:
            self.add_loss(loss)
        return outputs

    def calibrate(self, samples: Any, batch_size: int = 32) -> None:
        """Moves the ranges towards those of `samples`, in any form that `quantize` takes."""
        data = Samples(samples)
        count = len(tf.nest.flatten(self._state.run.specs)) if self._state.run else 1
        for batch in data.iterate(count):
            batch = tf.nest.map_structure(tf.convert_to_tensor, batch)
            leaves = tf.nest.flatten(batch)
            for first in range(0, len(leaves[0]), batch_size):
                part = tf.nest.pack_sequence_as(
                    batch, [x[first : first + batch_size] for x in leaves]
                )
                if not self.built:
                    self(part)
                self.distribute_strategy.run(self._get_run(), ("calibrate", self._arrange(part)))

    def freeze(self) -> QuantizedModel:
        """The graph of `predict`, with the present weights."""
        run = self._get_run()
        if not self._has_ranges():
            raise QatError(f"the model '{self.name}' has no ranges yet; call `fit` or `calibrate`")
        variables = run.get_variables("evaluate")
        return QuantizedModel.of(
            freeze(run.graphs["evaluate"], variables, *self._state.plan["keys"])
        )

    def get_config(self) -> dict[str, Any]:
        specs, state = self._get_run().specs, self._state
        graphs = {mode: pack_trace(graph) for mode, graph in state.graphs.items()}
        content = {"plan": state.plan, "specs": pack_structure(specs), "graphs": graphs}
        # As text, it is safe from Keras's own reading of dictionaries and lists.
        return {
            "name": self.name,
            "trainable": self.trainable,
            "version": _FORMAT_VERSION,
            "content": json.dumps(content),
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any], custom_objects: Any = None) -> Any:
        if config["version"] != _FORMAT_VERSION:
            raise QatError(f"the file has the format {config['version']}, of a newer qat_mlir")
        content = json.loads(config["content"])
        graphs = {mode: unpack_trace(packed) for mode, packed in content["graphs"].items()}
        model = cls(name=config["name"])
        model._assemble(content["plan"], unpack_structure(content["specs"]), graphs, None)
        if not config["trainable"]:
            model.trainable = False
        return model


def quantize_model(
    model: Any,
    weight_bits: int = 8,
    activation_bits: int = 8,
    *,
    edge_bits: int = 8,
    layers: Mapping[str, int | str] | None = None,
    runtime: str = "qat",
    input_signature: Any = None,
) -> QuantizedKerasModel:
    """Returns a copy of `model` with quantizers, to `compile` and `fit` as any Keras model.

    The widths and `runtime` are those of `qat_mlir.quantize`. `input_signature` is a structure of
    `tf.TensorSpec`, for a subclassed model whose inputs are not like the batch that built it.
    Under a strategy, call this in its scope.
    """
    if isinstance(model, QuantizedKerasModel) or not isinstance(model, keras.Model):
        raise TypeError(f"expected a float Keras 3 model, got {type(model).__name__}")
    if keras.backend.backend() != "tensorflow":
        raise QatError(
            "quantize_model needs Keras's TensorFlow backend; set KERAS_BACKEND=tensorflow"
        )
    steps = ("train_step", "test_step", "predict_step", "compute_loss")
    if own := [s for s in steps if getattr(type(model), s) is not getattr(keras.Model, s)]:
        warn(f"the quantized model lacks the {' and '.join(own)} of {type(model).__name__}")
    options = spell_widths(weight_bits, activation_bits, edge_bits, layers, runtime)
    result = QuantizedKerasModel(name=f"quantized_{model.name}")
    candidates = find_specs(model) if input_signature is None else [input_signature]
    if model.built and candidates:
        result._adopt(model, candidates, options)
        return result
    # Building the original would change it.
    is_sequential = type(model) is keras.Sequential
    copy = (
        keras.models.clone_model(model) if is_sequential else model.from_config(model.get_config())
    )
    result._state.pending = (model, copy, options)
    if candidates:
        result._adopt_pending(candidates)
    return result
