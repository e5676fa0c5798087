"""Samples in any of the forms that users hold them in, as files for the tools."""

import contextlib
import itertools
import json
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from qat_mlir._native import Array
from qat_mlir._tools import run_tool, spell_flags


class Input(NamedTuple):
    name: str
    # An open size is -1.
    shape: list[int] | None


class Batch(NamedTuple):
    inputs: list[Array]
    labels: Array | None


def read_inputs(path: Path, flags: Sequence[str], names: Sequence[str] = ()) -> list[Input]:
    """The inputs that `names` lists, or else those that the model needs data for."""
    report = run_tool("qat", "inspect", path, "--json", *flags, *spell_flags(input=list(names)))
    entries = json.loads(report.stdout)["inputs"]
    if names:
        return [Input(name, entry["shape"]) for name, entry in zip(names, entries, strict=False)]
    bound = {flag.split("=")[1] for flag in flags if flag.startswith("--const=")}
    return [
        Input(entry["name"], entry["shape"])
        for entry in entries
        if bound.isdisjoint({entry["name"], entry["name"].removesuffix(":0")})
    ]


def is_dataset(data: Any) -> bool:
    tf = sys.modules.get("tensorflow")
    return tf is not None and isinstance(data, tf.data.Dataset)


def _is_array(data: Any) -> bool:
    """Nested lists of numbers count as one."""
    while isinstance(data, list | tuple) and data:
        data = data[0]
        if getattr(data, "shape", ()) != ():
            return False
    return hasattr(data, "__array__") or isinstance(data, int | float | list | tuple)


def drop_labels(element: Any, count: int) -> tuple[Any, Any]:
    """The inputs and the labels of an element, for a model with `count` inputs."""
    if not isinstance(element, tuple) or not element:
        return element, None
    if len(element) == count and all(map(_is_array, element)):
        return list(element), None
    return element[0], element[1] if len(element) > 1 else None


def split_element(element: Any, names: Sequence[str]) -> Batch:
    """An array, a list or a dictionary of the inputs, perhaps paired with labels."""
    data, labels = drop_labels(element, len(names))
    if isinstance(data, Mapping):
        if missing := [name for name in names if name not in data]:
            raise ValueError(f"a sample has the keys {list(data)}, and lacks {missing}")
        values = [data[name] for name in names]
    elif isinstance(data, list | tuple) and (len(names) > 1 or not _is_array(data)):
        values = list(data)
    else:
        values = [data]
    if len(values) != len(names):
        raise ValueError(
            f"the model has the inputs {list(names)}, but a sample has {len(values)}; "
            "give a list or a dict of them"
        )
    # The labels of several outputs serve nothing here.
    has_labels = labels is not None and _is_array(labels)
    return Batch(list(map(np.asarray, values)), np.asarray(labels) if has_labels else None)


class _ArrayFile:
    """An .npy file that grows along axis 0."""

    def __init__(self, path: Path, name: str, first: Array, files: contextlib.ExitStack) -> None:
        if first.dtype.hasobject:
            raise ValueError(f"the samples of {name} are no arrays of numbers")
        self._file = files.enter_context(path.open("wb"))
        self._name, self._shape, self._dtype, self._count = name, first.shape[1:], first.dtype, 0
        self._write_header()
        files.callback(self._write_header)

    def _write_header(self) -> None:
        """NumPy leaves room for the count to grow."""
        self._file.seek(0)
        shape = (self._count, *self._shape)
        header = {"descr": self._dtype.str, "fortran_order": False, "shape": shape}
        npy.write_array_header_1_0(self._file, header)  # type: ignore[no-untyped-call, unused-ignore]

    def append(self, batch: Array) -> None:
        if batch.shape[1:] != self._shape:
            raise ValueError(
                f"the samples of {self._name} must have one shape, "
                f"got {self._shape} and then {batch.shape[1:]}"
            )
        self._file.write(batch.astype(self._dtype, casting="same_kind", copy=False).tobytes())
        self._count += len(batch)


def _is_batch(array: Array, declared: list[int] | None, fallback: bool) -> bool:
    if declared is None or not array.ndim:
        return fallback and array.ndim > 0
    return array.ndim >= len(declared) > 0


class Samples:
    """Arrays stacked on axis 0, or a stream of batches or of single samples."""

    def __init__(self, data: Any) -> None:
        self.data = data
        self.is_stream = not (isinstance(data, Mapping) or _is_array(data))
        self._rest: Iterator[Any] = iter(())
        self._first = data
        if not self.is_stream:
            return
        if is_dataset(data):
            import tensorflow as tf

            if data.cardinality() == tf.data.INFINITE_CARDINALITY:
                raise ValueError("the dataset never ends; bound it with `take`")
            data = data.as_numpy_iterator()
        elif callable(data):
            data = data()
        elif hasattr(data, "__getitem__") and hasattr(data, "__len__"):
            data = map(data.__getitem__, range(len(data))) if not isinstance(data, str) else None
        if not isinstance(data, Iterable) or isinstance(self.data, os.PathLike):
            raise TypeError(
                "samples must be arrays, a dataset, an iterable or a generator function, "
                f"got {type(self.data).__name__}"
            )
        self._rest = iter(data)
        self._first = next(self._rest, None)
        if self._first is None:
            raise ValueError("there are no samples")

    def peek(self, count: int) -> Any:
        """The inputs of the first element, for a model with `count` inputs."""
        return self.data if self._lists_inputs(count) else drop_labels(self._first, count)[0]

    def _lists_inputs(self, count: int) -> bool:
        """As for Keras's `predict`, a list may hold all the samples of each input."""
        data = self.data
        return (
            isinstance(data, list | tuple) and len(data) == count > 1 and hasattr(data[0], "shape")
        )

    def iterate(self, count: int) -> Iterator[Any]:
        """The inputs of each element, for a model with `count` inputs."""
        yield self.peek(count)
        if not self._lists_inputs(count):
            yield from (drop_labels(element, count)[0] for element in self._rest)

    def get_names(self) -> list[str]:
        data = drop_labels(self._first, 0)[0]
        return list(data) if isinstance(data, Mapping) else []

    def _stream(self, inputs: Sequence[Input]) -> Iterator[Batch]:
        names = [entry.name for entry in inputs]
        if self._lists_inputs(len(inputs)):
            yield split_element(list(self.data), names)
            return
        for element in itertools.chain([self._first], self._rest):
            arrays, labels = split_element(element, names)
            # Where the model does not tell, a bare list is one of single samples.
            fallback = not (isinstance(self.data, list | tuple) and _is_array(element))
            if labels is not None and not _is_batch(arrays[0], inputs[0].shape, fallback):
                labels = labels[None]
            arrays = [
                array if _is_batch(array, entry.shape, fallback) else array[None]
                for array, entry in zip(arrays, inputs, strict=True)
            ]
            yield Batch(arrays, labels)

    def write(
        self, folder: str, path: Path, flags: Sequence[str]
    ) -> tuple[dict[str, Path], Path | None]:
        """Saves one file for each input of the model at `path`, and one for any labels."""
        if not self.is_stream:
            named = self.data if isinstance(self.data, Mapping) else {"": self.data}
            paths = {name: Path(folder, f"samples-{i}.npy") for i, name in enumerate(named)}
            for name, file in paths.items():
                np.save(file, np.asarray(named[name], order="C"), allow_pickle=False)
            return paths, None

        inputs = read_inputs(path, flags, self.get_names())
        paths = {entry.name: Path(folder, f"samples-{i}.npy") for i, entry in enumerate(inputs)}
        places = [(file, f"input '{name}'") for name, file in paths.items()]
        places.append((Path(folder, "labels.npy"), "the labels"))
        files: list[_ArrayFile] = []
        with contextlib.ExitStack() as stack:
            for arrays, labels in self._stream(inputs):
                if labels is not None and labels.ndim and labels.dtype.kind in "biuf":
                    arrays.append(labels)
                files = files or [
                    _ArrayFile(*place, array, stack)
                    for place, array in zip(places, arrays, strict=False)
                ]
                for output, array in zip(files, arrays, strict=True):
                    output.append(array)
        return paths, places[-1][0] if len(files) > len(inputs) else None


def spell_inputs(paths: Mapping[str, Path]) -> list[str]:
    return [f"--input={name}={file}" if name else f"--input={file}" for name, file in paths.items()]
