"""`trainable`: quantization-aware training in the caller's own loop."""

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from qat_mlir._live_model import TrainableModel


def trainable(
    keras_model_or_function: Any,
    example_inputs: Any,
    weight_bits: int = 4,
    activation_bits: int = 4,
    *,
    edge_bits: int = 8,
    layers: Mapping[str, int | str] | None = None,
    runtime: str = "qat",
) -> "TrainableModel":
    """Places quantizers in a live model, for a training loop of your own.

    `example_inputs` is a batch, or a structure of them as the model takes it; it gives the shapes
    and the first ranges. A `tf.TensorSpec` gives only a shape. A function may have a parameter
    `training`. Under a strategy, call this in the scope where the model was made.
    """
    import tensorflow as tf

    from qat_mlir._live_model import TrainableModel
    from qat_mlir._quantized_graphs import spell_widths

    model = keras_model_or_function
    options = spell_widths(weight_bits, activation_bits, edge_bits, layers, runtime)
    has_data = not any(isinstance(x, tf.TensorSpec) for x in tf.nest.flatten(example_inputs))
    if has_data and not getattr(model, "built", True):
        model(example_inputs)
    result = TrainableModel(model, example_inputs, options)
    if has_data:
        strategy = tf.distribute.get_strategy()
        strategy.run(functools.partial(result.calibrate, example_inputs))
    return result
