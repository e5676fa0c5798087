"""Layers that only hold the weights of a quantized Keras model, under their original names."""

import functools
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

Plan = dict[str, Any]


def plan_variable(variable: Any, name: str, trainable: bool) -> Plan:
    def serialize(attribute: str) -> Any:
        return keras.saving.serialize_keras_object(getattr(variable, attribute, None))

    return {
        "name": name.replace("/", "."),
        "shape": list(variable.shape),
        "dtype": keras.backend.standardize_dtype(variable.dtype),
        "trainable": trainable,
        "regularizer": serialize("regularizer"),
        "constraint": serialize("constraint"),
    }


def _get_output_shape(layer: Any) -> list[int | None] | None:
    shape = getattr(getattr(layer, "output", None), "shape", None)
    return None if shape is None else list(shape)


def plan_layer(layer: Any, claimed: dict[int, Any]) -> Plan:
    """What to copy of `layer`. Its weights join `claimed`, unless an earlier layer shares them."""
    children = [
        c for c in getattr(layer, "layers", ()) if not isinstance(c, keras.layers.InputLayer)
    ]
    inner = {id(weight) for child in children for weight in child.weights}
    own = [w for w in layer.weights if id(w) not in inner and id(w.value) not in claimed]
    claimed.update((id(weight.value), weight) for weight in own)
    trainable = {id(weight) for weight in layer.trainable_weights}
    return {
        "name": layer.name,
        "kind": type(layer).__name__,
        "output_shape": _get_output_shape(layer),
        "variables": [plan_variable(w, w.name, id(w) in trainable) for w in own],
        "layers": [plan_layer(child, claimed) for child in children],
    }


def add_variables(layer: Any, plans: list[Plan], sources: Iterator[Any] | None) -> list[Any]:
    """Copies the next of the `sources` for each plan. Without them, the values are loaded later."""
    variables = []
    for plan in plans:
        source = next(sources) if sources else None
        extras = {
            key: getattr(source, key, None)
            if sources
            else keras.saving.deserialize_keras_object(plan[key])
            for key in ("regularizer", "constraint")
        }
        value = np.zeros(plan["shape"], plan["dtype"]) if source is None else source.numpy()
        variable = layer.add_weight(
            shape=tuple(plan["shape"]),
            dtype=plan["dtype"],
            name=plan["name"],
            trainable=plan["trainable"],
            initializer=lambda shape, dtype, value=value: keras.ops.convert_to_tensor(value, dtype),
            autocast=False,
            **extras,
        )
        if plan["name"].isidentifier() and not hasattr(layer, plan["name"]):
            setattr(layer, plan["name"], variable)
        variables.append(variable)
    return variables


class _Holder(keras.layers.Layer):  # type: ignore[misc]
    def __init__(self, plan: Plan, sources: Iterator[Any] | None, variables: list[Any]) -> None:
        super().__init__(name=plan["name"])
        with keras.name_scope(self.name):
            variables += add_variables(self, plan["variables"], sources)
            if plan["layers"]:
                self.layers = [make_layer(inner, sources, variables) for inner in plan["layers"]]
        self._shape = plan["output_shape"] and tuple(plan["output_shape"])
        if self._shape:
            # Keras's summary asks a layer for its shape only if it was built for one.
            self.build_from_config({"input_shape": self._shape})
        self.built = True

    def build(self, input_shape: Any) -> None:
        pass

    def compute_output_shape(self, input_shape: Any) -> Any:
        return self._shape

    def call(self, inputs: Any) -> Any:
        raise NotImplementedError(f"'{self.name}' only holds weights; call the whole model")


@functools.cache
def _make_class(kind: str) -> Any:
    """A summary shows the name of each layer's class."""
    return type(f"Quantized{kind}", (_Holder,), {})


def make_layer(plan: Plan, sources: Iterator[Any] | None, variables: list[Any]) -> Any:
    """Appends the layer's variables to `variables`, in the order of `plan_layer`."""
    return _make_class(plan["kind"])(plan, sources, variables)
