"""The inputs, the outputs and the graph of a float Keras model."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from qat_mlir._quantize import QuantizedModel
from qat_mlir._samples import Samples
from qat_mlir._tools import QatError
from qat_mlir._tracing import Trace, find_keys, freeze, trace_modes


class Traced(NamedTuple):
    specs: Any
    # One for each mode that was asked for.
    traces: list[Trace]
    input_keys: list[str | None]
    output_keys: list[str | None]


def load_model(path: str | os.PathLike[str]) -> Any:
    import keras

    # This registers the class of quantized models.
    import qat_mlir.keras  # noqa: F401

    if not os.path.exists(path):
        raise QatError(f"{os.fspath(path)}: no such file")
    return keras.saving.load_model(path, compile=False)


def make_specs(shapes: Any, dtype: Any, open_batch: bool = True) -> Any:
    """`shapes` is a shape or a structure of them."""
    if isinstance(shapes, Mapping):
        return {key: make_specs(shape, dtype, open_batch) for key, shape in shapes.items()}
    if any(isinstance(size, Mapping | list | tuple) for size in shapes):
        return [make_specs(shape, dtype, open_batch) for shape in shapes]
    return tf.TensorSpec([None, *shapes[1:]] if open_batch and shapes else shapes, dtype)


def guess_specs(shapes: Any) -> list[Any]:
    """Keras remembers only the shapes that a subclassed model was built for."""
    return [
        make_specs(shapes, t, is_open) for t in (tf.float32, tf.int32) for is_open in (True, False)
    ]


def find_specs(model: Any) -> list[Any]:
    """What the model's inputs may be, the likeliest first; empty if it has seen none."""
    if inputs := getattr(model, "inputs", None):
        specs = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in inputs]
        structure = getattr(model, "input", inputs[0] if len(inputs) == 1 else inputs)
        return [tf.nest.pack_sequence_as(structure, specs)]
    shapes = (model.get_build_config() or {}).get("input_shape") if model.built else None
    return [] if shapes is None else guess_specs(shapes)


def _number(stem: str, count: int) -> list[str]:
    return [f"{stem}_{index}" for index in range(count)]


def _get_names(tensors: Any, stated: Sequence[str] | None, stem: str) -> list[str | None]:
    count = len(tf.nest.flatten(tensors))
    is_usable = stated is not None and len(set(stated)) == len(stated) == count
    return find_keys(tensors, stated if is_usable else _number(stem, count))


def get_output_names(model: Any) -> list[str] | None:
    names = getattr(model, "output_names", None)
    return list(names) if names else None


def trace_model(model: Any, candidates: Sequence[Any], modes: Sequence[bool]) -> Traced:
    """Traces with the first of the `candidates` for its inputs that the model takes."""
    errors = []
    for examples in candidates:
        try:
            specs, traces = trace_modes(model, examples, modes)
        except Exception as error:
            errors.append(error)
            continue
        names = [tensor.name.partition(":")[0] for tensor in getattr(model, "inputs", None) or ()]
        inputs = _get_names(specs, names, "input")
        outputs = _get_names(traces[0].structure, get_output_names(model), "output")
        return Traced(specs, traces, inputs, outputs)
    raise errors[0]


def _follow_samples(specs: Any, samples: Samples) -> Any:
    """The specs with the shapes and kinds of the samples, if those have their structure."""
    known = tf.nest.flatten(specs)
    first = samples.peek(len(known))
    arrays = tf.nest.flatten(first)
    if len(arrays) != len(known):
        return specs

    def follow(spec: Any, array: Any) -> Any:
        rank, dtype = spec.shape.rank, np.asarray(array).dtype
        if not rank or np.ndim(array) not in (rank, rank - 1):
            return spec
        shape = [spec.shape[0], *np.shape(array)[np.ndim(array) - rank + 1 :]]
        return tf.TensorSpec(shape, dtype if dtype in (np.int32, np.int64) else spec.dtype)

    return tf.nest.pack_sequence_as(specs, list(map(follow, known, arrays)))


def freeze_model(model: Any, samples: Samples | None) -> QuantizedModel:
    candidates = find_specs(model)
    if not candidates:
        raise ValueError(f"the model '{model.name}' is not built; call it on a batch first")
    if samples and not getattr(model, "inputs", None):
        candidates.insert(0, _follow_samples(candidates[0], samples))
    _, [trace], inputs, outputs = trace_model(model, candidates, [False])
    return QuantizedModel.of(freeze(trace, trace.variables, inputs, outputs))
