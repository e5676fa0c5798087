"""Training data, as arrays or as a `tf.data.Dataset`, in batches of NumPy arrays."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from qat_mlir._native import Array
from qat_mlir._samples import Batch, split_element

_SCORED_SAMPLES = 256


class Batches(Protocol):
    has_held_out: bool

    def sample(self, count: int) -> Batch:
        """Up to `count` samples."""

    def hold_out(self) -> Batch:
        """Samples to score on. If they can be spared, no other method gives them again."""

    def count_steps(self) -> int:
        """The number of batches in an epoch."""

    def __iter__(self) -> Iterator[Batch]:
        """One epoch."""


class ArrayBatches:
    """Shuffles anew for each epoch, and fills the last batch up from the first."""

    def __init__(self, inputs: Sequence[Any], labels: Any, size: int, seed: int | None) -> None:
        self._all = Batch(
            [np.asarray(array) for array in inputs], None if labels is None else np.asarray(labels)
        )
        arrays = self._all.inputs + ([] if self._all.labels is None else [self._all.labels])
        counts = [len(array) if array.ndim else 0 for array in arrays]
        if len(set(counts)) != 1 or not counts[0]:
            raise ValueError(f"data and labels need the same number of samples, got {counts}")
        self._count = counts[0]
        self._rows: Array = np.arange(self._count)
        self.has_held_out = False
        self._size = size
        self._random = np.random.default_rng(seed)

    def _take(self, rows: Array) -> Batch:
        inputs, labels = self._all
        return Batch([array[rows] for array in inputs], None if labels is None else labels[rows])

    def sample(self, count: int) -> Batch:
        return self._take(self._random.permutation(self._rows)[:count])

    def hold_out(self) -> Batch:
        if self._count < _SCORED_SAMPLES:
            return self._all
        count = min(self._count // 16, _SCORED_SAMPLES)
        held, self._rows = np.split(self._random.permutation(self._rows), [count])
        self.has_held_out = True
        return self._take(held)

    def count_steps(self) -> int:
        return -(-self._count // self._size)

    def __iter__(self) -> Iterator[Batch]:
        order = self._random.permutation(self._rows)
        for rows in np.resize(order, (self.count_steps(), self._size)):
            yield self._take(rows)


class DatasetBatches:
    """A batched dataset of inputs, or of pairs of inputs and labels, in its own order."""

    def __init__(self, dataset: Any, names: Sequence[str], fixed_size: int | None) -> None:
        if fixed_size:
            dataset = dataset.rebatch(fixed_size, drop_remainder=True)
        self._dataset = dataset
        self._names = names
        self.has_held_out = False

    def __iter__(self) -> Iterator[Batch]:
        for element in self._dataset.as_numpy_iterator():
            if isinstance(element, tuple) and len(element) > max(2, len(self._names)):
                raise ValueError("a dataset must yield inputs, or pairs of inputs and labels")
            yield split_element(element, self._names)

    def sample(self, count: int) -> Batch:
        taken: list[Batch] = []
        for batch in self:
            taken.append(batch)
            count -= len(batch.inputs[0])
            if count <= 0:
                break
        if not taken:
            raise ValueError("the dataset is empty")
        inputs = [np.concatenate(part) for part in zip(*(b.inputs for b in taken), strict=True)]
        labels = [batch.labels for batch in taken if batch.labels is not None]
        return Batch(inputs, np.concatenate(labels) if labels else None)

    def hold_out(self) -> Batch:
        """A dataset may shuffle itself, so none of it can be kept from training."""
        return self.sample(_SCORED_SAMPLES)

    def count_steps(self) -> int:
        import tensorflow as tf

        steps = int(self._dataset.cardinality())
        if steps == tf.data.INFINITE_CARDINALITY:
            raise ValueError("the dataset never ends; bound an epoch with `take`")
        return sum(1 for _ in self._dataset) if steps < 0 else steps
