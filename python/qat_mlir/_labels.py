"""Labels, and how well a model's scores fit them."""

import math

import numpy as np

from qat_mlir._native import Array


def is_binary(shape: tuple[int, ...]) -> bool:
    """Whether scores of `shape` are one to a sample, or to a pixel."""
    return len(shape) < 2 or shape[-1] == 1


def to_probabilities(labels: Array, shape: tuple[int, ...]) -> Array:
    """Class indices, one-hot rows or binary labels, as rows like the scores of `shape`."""
    classes = 1 if is_binary(shape) else shape[-1]
    if labels.shape == shape and classes > 1:
        return labels.astype(np.float32)
    if labels.size * classes != math.prod(shape):
        raise ValueError(f"labels of shape {labels.shape} do not fit class scores of shape {shape}")
    if classes == 1:
        if (outside := labels[~((labels >= 0) & (labels <= 1))]).size:
            raise ValueError(f"a single score needs labels from 0 to 1, got {outside[0]}")
        return labels.reshape(shape).astype(np.float32)
    indices = labels.reshape(shape[:-1] + (1,))
    one_hot: Array = indices == np.arange(classes)
    if not one_hot.any(-1).all():
        wrong = indices[~one_hot.any(-1)].flat[0]
        raise ValueError(f"label {wrong} is not one of the model's {classes} classes")
    return one_hot.astype(np.float32)


def measure_cross_entropy(scores: Array, labels: Array, are_logits: bool) -> float:
    wanted, scores = to_probabilities(labels, scores.shape), scores.astype(np.float64)
    if is_binary(scores.shape):
        wanted = np.stack([wanted, 1 - wanted], -1)
        scores = np.stack([scores, 0 * scores if are_logits else 1 - scores], -1)
    if are_logits:
        logs = scores - np.logaddexp.reduce(scores, -1, keepdims=True)
    else:
        logs = np.log(np.maximum(scores, 1e-7))
    return float(-np.mean(np.sum(wanted * logs, -1)))
