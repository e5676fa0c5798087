"""`compile`: from a model file to a callable on NumPy arrays."""

import contextlib
import copy
import json
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qat_mlir._cache import load_library
from qat_mlir._keys import Keys, read_keys
from qat_mlir._models import open_model
from qat_mlir._native import Array, NativeFunction, Shape, TensorInfo, check_threads
from qat_mlir._quantize import QuantizedModel
from qat_mlir._samples import read_inputs
from qat_mlir._state import State
from qat_mlir._tools import ToolError, spell_flags, tensor_name

OpenShape = Sequence[int | None]


def spell_shapes(shapes: Mapping[str, OpenShape | None]) -> list[str]:
    def spell(shape: OpenShape) -> str:
        sizes = ("?" if size is None or size == -1 else str(size) for size in shape)
        return "x".join(sizes) or "scalar"

    return [
        f"--input={name}" if shape is None else f"--input={name}={spell(shape)}"
        for name, shape in shapes.items()
    ]


class CompiledModel:
    """Native code for a model; calling it gives a list of arrays, one for each output.

    Inputs go by position, by name or by key. `out` lists arrays that receive the outputs.
    """

    def __init__(
        self,
        names: Sequence[str],
        find: Callable[[list[Any]], NativeFunction],
        keys: Keys,
        function: NativeFunction | None = None,
    ) -> None:
        self.input_names = list(names)
        self._keys = keys
        self._find = find
        self._function = function
        self._state = State()
        self._origin: CompiledModel | None = None

    @property
    def inputs(self) -> list[TensorInfo]:
        """For a model that is compiled per shape, those of the last call."""
        return self._function.inputs if self._function else []

    @property
    def outputs(self) -> list[TensorInfo]:
        """For a model that is compiled per shape, those of the last call."""
        return self._function.outputs if self._function else []

    def __call__(
        self,
        /,
        *values: ArrayLike | Mapping[str, ArrayLike],
        out: Sequence[Array] | None = None,
        **named: ArrayLike,
    ) -> list[Array]:
        ordered: list[Any] = list(values)
        if ordered and isinstance(ordered[-1], Mapping):
            named = {**ordered.pop(), **named}
        if named or len(ordered) != len(self.input_names):
            ordered = self._order(ordered, named)
        if isinstance(out, np.ndarray):
            out = [out]
        self._function = function = self._find(ordered)
        return function(ordered, out, self._state)

    def bind(self, *arrays: Array, out: Sequence[Array] | None = None) -> Callable[[], list[Array]]:
        """Checks the arrays once, and gives a function that runs on what they hold when called.

        That function is for one thread at a time, and always returns the same arrays.
        """
        ordered = self._order(list(arrays), {})
        self._function = function = self._find(ordered)
        return function.bind(ordered, out, self._state)

    def reset(self) -> None:
        """Gives the variables that the model assigns to their first values again."""
        self._state.reset()

    def stream(self) -> "CompiledModel":
        """The same code with a state of its own, which starts at the first values."""
        other = copy.copy(self)
        other._state = State()
        # A model that is compiled per shape owns the files that both read.
        other._origin = self._origin or self
        return other

    def _resolve(self, name: str) -> str:
        """As for the tools, an input's own name wins over a key."""
        own = tensor_name(name)
        is_input = any(info.name == own for info in self.inputs)
        return own if is_input else self._keys.inputs.get(name, own)

    def _order(self, ordered: list[Any], named: Mapping[str, ArrayLike]) -> list[Any]:
        by_tensor = {self._resolve(name): value for name, value in named.items()}
        missing = [self._resolve(name) for name in self.input_names[len(ordered) :]]
        if len(ordered) + len(named) != len(self.input_names) or set(missing) != set(by_tensor):
            keys = {tensor: key for key, tensor in self._keys.inputs.items()}
            raise TypeError(
                f"the model takes the inputs {[keys.get(n, n) for n in self.input_names]}, "
                f"got {len(ordered)} by position and {list(named)} by name"
            )
        return ordered + [by_tensor[name] for name in missing]


def _compile_per_shape(
    shapes: Mapping[str, OpenShape | None],
    build: Callable[[Mapping[str, OpenShape | None]], NativeFunction],
    keys: Keys,
) -> CompiledModel:
    functions: dict[tuple[Shape, ...], NativeFunction] = {}

    def find(values: list[Any]) -> NativeFunction:
        key = tuple(np.shape(value) for value in values)
        if key not in functions:
            function = build(dict(zip(shapes, key, strict=True)))
            if len(function.inputs) != len(shapes):
                needed = [info.name for info in function.inputs]
                raise TypeError(f"the model needs the inputs {needed}; list them all in `inputs`")
            functions[key] = function
        return functions[key]

    return CompiledModel(list(shapes), find, keys)


def _as_list(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def compile(
    path_or_graph: Any,
    inputs: Mapping[str, OpenShape | None] | Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    threads: int = 1,
    *,
    consts: Mapping[str, bool | float] | None = None,
    max_size: int | None = None,
    arithmetic: str = "integer",
    integer_io: bool = False,
    fused_multiply_add: bool = False,
    checkpoint: str | os.PathLike[str] | None = None,
    signature: str | None = None,
    tags: Sequence[str] | None = None,
) -> CompiledModel:
    """Compiles a model for this machine, or loads it from the cache.

    `inputs` names the tensors to feed, perhaps with shapes in which None leaves a size open.
    Where the code needs a size that is open, such as the length of an FFT, the model is compiled
    on the first call with each shape. The other options are those of `qat compile`.
    """
    check_threads(threads)
    shapes = dict(inputs) if isinstance(inputs, Mapping) else dict.fromkeys(_as_list(inputs))
    wanted = _as_list(outputs)
    with contextlib.ExitStack() as files:
        path, source = files.enter_context(open_model(path_or_graph))
        if isinstance(source, QuantizedModel):
            # The tools know the keys of a signature, but not these.
            known = source.keys
            shapes = {known.inputs.get(name, name): shape for name, shape in shapes.items()}
            wanted = [known.outputs.get(name, name) for name in wanted] or source.outputs
        selection = spell_flags(signature=signature or None, tags=",".join(_as_list(tags)) or None)
        boundary = spell_flags(output=wanted, const=consts, max_size=max_size) + selection
        flags = [*boundary, f"--arithmetic={arithmetic}"]
        flags += ["--integer-io"] * integer_io + ["--fused-multiply-add"] * fused_multiply_add
        variables = None if checkpoint is None else Path(checkpoint).absolute()

        loading = spell_flags(checkpoint=variables) + selection
        keys = read_keys(source, path, loading, signature)

        def build(chosen: Mapping[str, OpenShape | None]) -> NativeFunction:
            library = load_library(path, spell_shapes(chosen) + flags, variables)
            return NativeFunction(library, threads)

        try:
            function = build(shapes)
        except ToolError as error:
            if not (error.output and json.loads(error.output)["needs_shapes"]):
                raise
            if not shapes:
                shapes = dict.fromkeys(entry.name for entry in read_inputs(path, boundary))
            model = _compile_per_shape(shapes, build, keys)
            weakref.finalize(model, files.pop_all().close)
            return model

    # The caller's names may be keys of a signature.
    names = [*shapes, *(info.name for info in function.inputs[len(shapes) :])]
    return CompiledModel(names, lambda _: function, keys, function)
