"""A quantized graph in TensorFlow, with variables in place of its weights, biases and ranges."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from qat_mlir._batches import Array
from qat_mlir._quantize import QuantizedModel

_GRADIENTS = {
    "FakeQuantWithMinMaxVars": tf.quantization.fake_quant_with_min_max_vars_gradient,
    "FakeQuantWithMinMaxVarsPerChannel": (
        tf.quantization.fake_quant_with_min_max_vars_per_channel_gradient
    ),
}
# The learning rate of ranges, in the logarithm of their span.
_RANGE_RATE = 3e-3


def _learned_step_gradient(op: Any, gradient: Any) -> tuple[Any, Any, Any]:
    """TensorFlow's gradient sees only clipping, which would widen a range without end.

    This adds the rounding error, which grows with the span (Esser et al., "LSQ").
    """
    data, low, high = op.inputs
    inside, below, above = _GRADIENTS[op.type](
        gradient, data, low, high, op.get_attr("num_bits"), op.get_attr("narrow_range")
    )
    axes = tf.range(tf.rank(data) - 1) if op.type.endswith("PerChannel") else None
    widening = tf.reduce_sum(inside * (op.outputs[0] - data), axes) / (high - low)
    return inside, below - widening, above + widening


@functools.cache
def _register_gradient() -> bytes:
    tf.RegisterGradient("QatLearnedStep")(_learned_step_gradient)
    return b"QatLearnedStep"


class Student:
    """Builds into the default graph. Each variable is scaled so that a rate of 1 suits it."""

    def __init__(self, model: QuantizedModel, weight_rate: float) -> None:
        self._model = model
        self._graph_def = model.graph_def
        self._nodes = {node.name: node for node in self._graph_def.node}
        # What stands in for each constant, by the name of its node.
        self._learnt: dict[str, Any] = {}
        for layer in model.summary["layers"]:
            self._learn_layer(layer, weight_rate)
        quantizers = model.summary["quantizers"]
        for entry in sorted(quantizers, key=lambda entry: entry["range_owner"] != entry["name"]):
            self._learn_range(self._nodes[entry["name"]], self._nodes[entry["range_owner"]])
        if not self._learnt:
            raise ValueError("the model has no weights or ranges to train")

        tensors = tf.import_graph_def(
            self._graph_def,
            input_map={f"{name}:0": tensor for name, tensor in self._learnt.items()},
            return_elements=model.inputs + model.summary["scores"],
        )
        self.inputs: Sequence[Any] = tensors[: len(model.inputs)]
        self.scores: Sequence[Any] = tensors[len(model.inputs) :]

    def _read(self, name: str) -> Array:
        return np.asarray(tf.make_ndarray(self._nodes[name].attr["value"].tensor))

    def _is_constant(self, name: str) -> bool:
        return name in self._nodes and self._nodes[name].op == "Const"

    def _read_range(self, quantizer: Any) -> tuple[Array, Array] | None:
        if quantizer.op not in _GRADIENTS or not all(map(self._is_constant, quantizer.input[1:3])):
            return None
        return self._read(quantizer.input[1]), self._read(quantizer.input[2])

    def _learn(self, name: str, unit: float) -> None:
        if self._is_constant(name) and name not in self._learnt:
            start = self._read(name)
            self._learnt[name] = start + unit * tf.Variable(np.zeros_like(start))

    def _learn_layer(self, layer: dict[str, Any], rate: float) -> None:
        if layer["weight_quantizer"]:
            weights = self._nodes[layer["weight_quantizer"]].input[0]
            if self._is_constant(weights):
                self._learn(weights, rate * float(np.sqrt(np.mean(self._read(weights) ** 2))))
        result = layer["result_quantizer"]
        if bounds := result and self._read_range(self._nodes[result]):
            for bias in layer["biases"]:
                self._learn(bias, rate * float(np.max(bounds[1] - bounds[0])) / 16)

    def _learn_range(self, quantizer: Any, owner: Any) -> None:
        bounds = self._read_range(quantizer)
        # Inputs often lie on the levels of their range already.
        if bounds is None or f"{quantizer.input[0]}:0" in self._model.inputs:
            return
        quantizer.attr["_gradient_op_type"].s = _register_gradient()
        if quantizer is not owner and owner.input[1] in self._learnt:
            learnt = [self._learnt[name] for name in owner.input[1:3]]
        else:
            low, high = bounds
            growth = tf.exp(_RANGE_RATE * tf.Variable(np.zeros_like(low)))
            learnt = [low * growth, high * growth]
            if low.ndim == 0 and low < 0 < high and not quantizer.attr["narrow_range"].b:
                shift = _RANGE_RATE * (high - low) * growth * tf.Variable(0.0)
                learnt = [bound + shift for bound in learnt]
        self._learnt.update(zip(quantizer.input[1:3], learnt, strict=True))

    def freeze(self, session: Any) -> QuantizedModel:
        """The model with the values that the variables have reached."""
        values = session.run(self._learnt)
        graph_def = self._model.graph_def
        for node in graph_def.node:
            if node.name in values:
                node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(values[node.name]))
        return QuantizedModel(graph_def.SerializeToString(deterministic=True), self._model.summary)
