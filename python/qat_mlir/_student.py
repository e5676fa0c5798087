"""A quantized graph in TensorFlow, with variables in place of its weights, biases and ranges."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from qat_mlir._cpu_kernels import respell_for_cpu
from qat_mlir._native import Array
from qat_mlir._quantize import QuantizedModel

_GRADIENTS = {
    "FakeQuantWithMinMaxVars": tf.quantization.fake_quant_with_min_max_vars_gradient,
    "FakeQuantWithMinMaxVarsPerChannel": (
        tf.quantization.fake_quant_with_min_max_vars_per_channel_gradient
    ),
}
# The learning rate of ranges, in the logarithm of their span.
_RANGE_RATE = 3e-3
_STAGES = 6
_FIRST_STOP = 0.6
# The levels of a layer's weights settle this much before its biases and scales.
_ROUNDING_LEAD = 0.08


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


def _find_stop(index: int, count: int) -> float:
    """Values near a tie hop between levels for as long as what comes before them learns.

    So a model stops learning from front to back, and later layers adapt to where they landed.
    """
    stage = math.ceil(_STAGES * (index + 1) / count)
    return _FIRST_STOP + (1 - _FIRST_STOP) * (stage - 1) / (_STAGES - 1)


class Student:
    """Builds into the default graph. Each variable is scaled so that a rate of 1 suits it."""

    def __init__(self, model: QuantizedModel, weight_rate: float) -> None:
        self._model = model
        self._graph_def = model.graph_def
        self._nodes = {node.name: node for node in self._graph_def.node}
        # What stands in for each constant, by the name of its node.
        self._learnt: dict[str, Any] = {}
        # The variables, by the share of the training after which they stop.
        self.variables: dict[float, list[Any]] = {}
        layers = model.summary["layers"]
        for index, layer in enumerate(layers):
            self._learn_layer(layer, weight_rate, _find_stop(index, len(layers)))
        # The owner of a range comes after those that share it.
        rest = [e for e in model.summary["quantizers"] if self._has_fixed_range(e["name"])]
        for index, entry in reversed(list(enumerate(rest))):
            quantizer, owner = self._nodes[entry["name"]], self._nodes[entry["range_owner"]]
            self._learn_range(quantizer, owner, _find_stop(index, len(rest)))
        if not self._learnt:
            raise ValueError("the model has no weights or ranges to train")

        respell_for_cpu(self._graph_def)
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

    def _has_fixed_range(self, name: str) -> bool:
        return self._learnt.keys().isdisjoint(self._nodes[name].input[1:3])

    def _change(self, like: Array | float, unit: Array | float, stop: float) -> Any:
        variable = tf.Variable(np.zeros_like(like, np.float32))
        self.variables.setdefault(stop, []).append(variable)
        return unit * variable

    def _learn_weights(self, quantizer: Any, rate: float, stop: float) -> None:
        name, bounds = quantizer.input[0], self._read_range(quantizer)
        if not self._is_constant(name) or name in self._learnt or bounds is None:
            return
        quantizer.attr["_gradient_op_type"].s = _register_gradient()
        low, high = bounds
        # A weight outside its range gets no gradient.
        start = np.clip(self._read(name), 0.999 * low, 0.999 * high)
        weights = start + self._change(
            start, rate * np.sqrt(np.mean(start**2)), stop - _ROUNDING_LEAD
        )
        reach = tf.exp(self._change(low, _RANGE_RATE, stop - _ROUNDING_LEAD))
        # Scales weights and range alike, and so moves no weight to another level.
        gain = tf.exp(self._change(low, _RANGE_RATE, stop))
        learnt = [weights * gain, low * reach * gain, high * reach * gain]
        self._learnt.update(zip(quantizer.input[:3], learnt, strict=True))

    def _learn_layer(self, layer: dict[str, Any], rate: float, stop: float) -> None:
        if layer["weight_quantizer"]:
            self._learn_weights(self._nodes[layer["weight_quantizer"]], rate, stop)
        result = layer["result_quantizer"]
        if bounds := result and self._read_range(self._nodes[result]):
            unit = rate * float(np.max(bounds[1] - bounds[0])) / 16
            for name in layer["biases"]:
                if name not in self._learnt:
                    start = self._read(name)
                    self._learnt[name] = start + self._change(start, unit, stop)

    def _learn_range(self, quantizer: Any, owner: Any, stop: float) -> None:
        bounds = self._read_range(quantizer)
        # Inputs often lie on the levels of their range already.
        is_input = f"{quantizer.input[0]}:0" in self._model.inputs
        if bounds is None or is_input:
            return
        quantizer.attr["_gradient_op_type"].s = _register_gradient()
        if quantizer is not owner and owner.input[1] in self._learnt:
            learnt = [self._learnt[name] for name in owner.input[1:3]]
        else:
            low, high = bounds
            growth = tf.exp(self._change(low, _RANGE_RATE, stop))
            learnt = [low * growth, high * growth]
            if low.ndim == 0 and low < 0 < high and not quantizer.attr["narrow_range"].b:
                shift = growth * self._change(low, _RANGE_RATE * (high - low), stop)
                learnt = [bound + shift for bound in learnt]
        self._learnt.update(zip(quantizer.input[1:3], learnt, strict=True))

    def freeze(self, session: Any) -> QuantizedModel:
        """The model with the values that the variables have reached."""
        values = session.run(self._learnt)
        graph_def = self._model.graph_def
        for node in graph_def.node:
            if node.name in values:
                node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(values[node.name]))
        serialized = graph_def.SerializeToString(deterministic=True)
        return QuantizedModel(serialized, self._model.summary, self._model.keys)
