"""A live Keras model or `tf.function` with quantizers, on its own variables."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from qat_mlir._quantize import QuantizedModel
from qat_mlir._quantized_graphs import QuantizedGraphs, list_ranges, place_quantizers
from qat_mlir._tracing import find_keys, freeze, split_losses, trace_modes


class _Parts(NamedTuple):
    """What a trainable model holds beside its state."""

    model: Any
    run: QuantizedGraphs
    # Its `losses` are those of the last call. Each replica runs on a thread of its own.
    last_call: threading.local


class TrainableModel(tf.Module):  # type: ignore[misc]
    """A model with quantizers. Calls with `training=True` also move the ranges.

    A `tf.train.Checkpoint` of it holds the model's variables and the ranges.
    """

    def __init__(self, model: Any, example_inputs: Any, options: str) -> None:
        super().__init__(name="quantized")
        specs, (evaluation, training) = trace_modes(model, example_inputs, (False, True))
        graphs = place_quantizers(evaluation, training, options)
        listed = list_ranges(graphs)
        ranges = {r.node: tf.Variable(r.initial, trainable=False, name=r.node) for r in listed}
        self.ranges = {entry.key: ranges[entry.node] for entry in listed}
        self.model_variables = list(
            {id(v): v for graph in graphs.values() for v in graph.variables.values()}.values()
        )
        parts = _Parts(model, QuantizedGraphs(specs, graphs, ranges), threading.local())
        # These are no state, so they stay out of reach of checkpoints.
        self._get_parts: Callable[[], _Parts] = lambda: parts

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
        return [*getattr(parts.last_call, "losses", ()), *split_losses(parts.model)[1]]

    def _call(self, mode: str, x: Any) -> Any:
        parts = self._get_parts()
        outputs, parts.last_call.losses = parts.run(mode, x)
        return outputs

    def __call__(self, x: Any, training: bool = False) -> Any:
        return self._call("train" if training else "evaluate", x)

    def calibrate(self, x: Any) -> None:
        """Moves the ranges towards those of a batch at inference, and changes nothing else."""
        self._call("calibrate", x)

    def freeze(self) -> QuantizedModel:
        """The graph of `training=False`, with the present values of the variables."""
        run = self._get_parts().run
        trace = run.graphs["evaluate"]
        keys = find_keys(run.specs), find_keys(trace.structure)
        return QuantizedModel.of(freeze(trace, run.get_variables("evaluate"), *keys))
