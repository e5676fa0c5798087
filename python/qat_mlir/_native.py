"""Calls a compiled model through its C API. ctypes releases the GIL during each call."""

import ctypes
import dataclasses
import functools
import itertools
import json
import math
import os
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qat_mlir._cache import PREFIX
from qat_mlir._state import State, StateLayout
from qat_mlir._tools import QatError

Array = NDArray[Any]
Shape = tuple[int, ...]

_API_VERSION = 1
_ALIGNMENT = 64
# Below this size, aligning an array costs more than its unaligned stores do.
_ALIGNED_FROM_BYTES = 1 << 15


class RunError(QatError, ValueError):
    """Compiled code rejected its inputs, or cannot run on this machine."""


@dataclasses.dataclass(frozen=True)
class TensorInfo:
    """An input or output. An open size is None; a quantized tensor has a scale.

    The sizes of a `bounded` output depend on data, so only their bounds precede a call.
    """

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]
    scale: float | None = None
    zero_point: int | None = None
    bounded: bool = False


def _read_dtype(name: str) -> np.dtype[Any]:
    if name != "bfloat16":
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError as error:
        raise QatError("bfloat16 arrays need the package ml_dtypes") from error
    return np.dtype(ml_dtypes.bfloat16)


def _read_tensor_info(entry: dict[str, Any]) -> TensorInfo:
    shape = tuple(None if size < 0 else size for size in entry["shape"])
    dtype = _read_dtype(entry["type"])
    levels = entry.get("scale"), entry.get("zero_point")
    return TensorInfo(entry["name"], dtype, shape, *levels, entry.get("bounded", False))


def _address(array: Array) -> int:
    try:
        # Several times quicker than `array.ctypes`, but only for writable, non-empty buffers.
        return ctypes.addressof(ctypes.c_char.from_buffer(array.data))
    except (TypeError, ValueError):
        return array.ctypes.data


def _allocate(shape: Shape, dtype: np.dtype[Any], size: int) -> Array:
    """An array that starts on a cache line; `size` counts bytes."""
    block = np.empty(size + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, block, -_address(block) % _ALIGNMENT)


def as_plain_array(value: ArrayLike) -> Array:
    """Unwraps the one-field records in which TensorFlow hands out quantized arrays."""
    array = np.asarray(value)
    fields = array.dtype.names
    return array[fields[0]] if fields and len(fields) == 1 else array


def _fit_input(value: ArrayLike, info: TensorInfo) -> Array:
    """Copies only what the code cannot read in place."""
    array = as_plain_array(value)
    if array.dtype != info.dtype:
        if array.dtype.kind in "cOSUMm":
            raise TypeError(f"input {info.name!r} must be {info.dtype}, got {array.dtype}")
        with np.errstate(invalid="ignore"):
            converted = array.astype(info.dtype, order="C")
        if info.dtype.kind in "biu" and not np.array_equal(converted, array):
            raise TypeError(f"input {info.name!r} has values that {info.dtype} cannot hold")
        return converted
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else array.copy()


def _check_output(array: Array, shape: Shape, info: TensorInfo) -> None:
    if not isinstance(array, np.ndarray) or array.dtype != info.dtype:
        found = getattr(array, "dtype", type(array).__name__)
        raise TypeError(f"output {info.name!r} needs an array of {info.dtype}, got {found}")
    if array.shape != shape:
        raise ValueError(f"output {info.name!r} needs the shape {shape}, got {array.shape}")
    if not array.flags.writeable:
        raise ValueError(f"the array for output {info.name!r} is read-only")


class _Api:
    """The typed entry points of a library."""

    def __init__(self, library: ctypes.CDLL) -> None:
        def bind(name: str, result: Any, *arguments: Any) -> Any:
            return ctypes.CFUNCTYPE(result, *arguments)((f"{PREFIX}_{name}", library))

        pointer, integer = ctypes.c_void_p, ctypes.c_int
        self.describe = bind("describe", ctypes.c_char_p)
        self.error = bind("error", ctypes.c_char_p, integer)
        self.create = bind("create", pointer, integer)
        self.destroy = bind("destroy", None, pointer)
        self.workspace_size = bind("workspace_size", ctypes.c_size_t, pointer)
        self.output_bound = bind("output_bound", integer, pointer, integer, pointer)
        self.run = bind("run_state", integer, *[pointer] * 7)
        self.state_size = bind("state_size", ctypes.c_size_t)
        self.reset = bind("reset", None, pointer)

    def check(self, status: int) -> None:
        if status:
            raise RunError(self.error(status).decode(errors="replace"))


class _TrueShapes:
    """Receives the sizes of the outputs that have only bounds before a call."""

    def __init__(self, outputs: list[TensorInfo]) -> None:
        self._shapes = {
            index: (ctypes.c_int64 * len(info.shape))()
            for index, info in enumerate(outputs)
            if info.bounded
        }
        self.pointers = (ctypes.c_void_p * len(outputs))()
        for index, shape in self._shapes.items():
            self.pointers[index] = ctypes.addressof(shape)

    def cut(self, arrays: list[Array]) -> list[Array]:
        """Views of what the last call has written."""
        results = list(arrays) if self._shapes else arrays
        for index, shape in self._shapes.items():
            results[index] = arrays[index].reshape(-1)[: math.prod(shape)].reshape(tuple(shape))
        return results


class _Session:
    """What one call at a time needs: a thread pool and a workspace."""

    def __init__(self, api: _Api, threads: int, outputs: list[TensorInfo]) -> None:
        self.shapes = _TrueShapes(outputs)
        self.process = os.getpid()
        self.context = api.create(threads)
        if not self.context:
            raise RunError(f"cannot create a context of {threads} threads")
        # At exit, another thread may still be running the model.
        weakref.finalize(self, api.destroy, self.context).atexit = False
        self._workspace: Array = np.empty(0, np.uint8)
        self._workspace_address = 0

    def reserve(self, size: int) -> int:
        if size > len(self._workspace) or not self._workspace_address:
            self._workspace = _allocate((size + 1,), self._workspace.dtype, size + 1)
            self._workspace_address = _address(self._workspace)
        return self._workspace_address


@dataclasses.dataclass(frozen=True)
class _Plan:
    """What follows from the shapes of the inputs."""

    dims: "ctypes.Array[ctypes.c_int64]"
    output_shapes: list[Shape]
    output_bytes: list[int]
    workspace_size: int


def _make_plan(
    api: _Api, inputs: list[TensorInfo], outputs: list[TensorInfo], shapes: tuple[Shape, ...]
) -> _Plan:
    sizes: list[int] = []
    for info, shape in zip(inputs, shapes, strict=True):
        pairs = list(zip(shape, info.shape, strict=False))
        if len(shape) != len(info.shape) or any(want not in (None, got) for got, want in pairs):
            raise ValueError(f"input {info.name!r} needs the shape {info.shape}, got {shape}")
        sizes += (got for got, want in pairs if want is None)
    dims = (ctypes.c_int64 * len(sizes))(*sizes)

    output_shapes, output_bytes = [], []
    for index, info in enumerate(outputs):
        result = (ctypes.c_int64 * len(info.shape))()
        api.check(api.output_bound(dims, index, result))
        output_shapes.append(tuple(result))
        output_bytes.append(math.prod(result) * info.dtype.itemsize)
    return _Plan(dims, output_shapes, output_bytes, api.workspace_size(dims))


@dataclasses.dataclass
class _BoundCall:
    """Keeps alive everything that `arguments` points to."""

    api: _Api
    run: Callable[..., int]
    session: _Session
    inputs: list[Array]
    outputs: list[Array]
    arguments: tuple[Any, ...] = ()

    def __call__(self) -> list[Array]:
        if status := self.run(*self.arguments):
            self.api.check(status)
        return self.session.shapes.cut(self.outputs)


class NativeFunction:
    """A loaded library. Any number of threads may call it at once."""

    def __init__(self, library: ctypes.CDLL, threads: int) -> None:
        self._api = _Api(library)
        description = json.loads(self._api.describe())
        if description["version"] != _API_VERSION:
            raise QatError(
                f"the qat tool makes version {description['version']} of the C API, "
                f"but this package calls version {_API_VERSION}"
            )
        self.inputs = [_read_tensor_info(entry) for entry in description["inputs"]]
        self.outputs = [_read_tensor_info(entry) for entry in description["outputs"]]
        self._layout = StateLayout(description["state"], self._api.state_size(), self._api.reset)
        self._threads = threads
        self._idle: list[_Session] = []
        self._input_pointers = ctypes.c_void_p * len(self.inputs)
        self._output_pointers = ctypes.c_void_p * len(self.outputs)
        self._plan = functools.lru_cache(maxsize=64)(
            functools.partial(_make_plan, self._api, self.inputs, self.outputs)
        )

    def __call__(
        self,
        values: Sequence[ArrayLike],
        out: Sequence[Array | None] | None = None,
        state: State | None = None,
    ) -> list[Array]:
        arrays = list(map(_fit_input, values, self.inputs))
        plan = self._plan(tuple([array.shape for array in arrays]))
        targets = self._choose_targets(plan, arrays, out)
        session = self._take_session()
        try:
            self._api.check(self._run(state, *self._make_arguments(session, plan, arrays, targets)))
            for index, array in enumerate(out or ()):
                if array is not None and array is not targets[index]:
                    array[...] = targets[index]
                    targets[index] = array
            return session.shapes.cut(targets)
        finally:
            self._idle.append(session)

    def bind(
        self, arrays: Sequence[Array], out: Sequence[Array] | None, state: State
    ) -> Callable[[], list[Array]]:
        for array, info in zip(arrays, self.inputs, strict=True):
            if _fit_input(array, info) is not array:
                raise ValueError(f"input {info.name!r} must be a contiguous {info.dtype} array")
        plan = self._plan(tuple([array.shape for array in arrays]))
        if out is None:
            dtypes = [info.dtype for info in self.outputs]
            out = list(map(_allocate, plan.output_shapes, dtypes, plan.output_bytes))
        targets = self._choose_targets(plan, list(arrays), out)
        if any(given is not target for given, target in zip(out, targets, strict=True)):
            raise ValueError("bound outputs must be contiguous and overlap no other array")
        session = _Session(self._api, self._threads, self.outputs)
        call = _BoundCall(
            self._api, functools.partial(self._run, state), session, [*arrays], targets
        )
        call.arguments = self._make_arguments(call.session, plan, call.inputs, targets)
        return call

    def _run(self, state: State | None, *arguments: Any) -> int:
        if state and self._layout.variables:
            return state.run(self._layout, self._api.run, *arguments)
        status: int = self._api.run(*arguments, None)
        return status

    def _choose_targets(
        self, plan: _Plan, inputs: list[Array], out: Sequence[Array | None] | None
    ) -> list[Array]:
        """The arrays that the code writes: the caller's where possible, or new ones."""
        given = [None] * len(self.outputs) if out is None else out
        if len(given) != len(self.outputs):
            raise ValueError(f"out needs {len(self.outputs)} arrays, got {len(given)}")
        targets: list[Array] = []
        taken = list(inputs)
        for array, info, shape, size in zip(
            given, self.outputs, plan.output_shapes, plan.output_bytes, strict=True
        ):
            if array is not None:
                _check_output(array, shape, info)
            if array is not None and _is_direct(array, taken):
                taken.append(array)
                targets.append(array)
            elif size < _ALIGNED_FROM_BYTES:
                targets.append(np.empty(shape, info.dtype))
            else:
                targets.append(_allocate(shape, info.dtype, size))
        return targets

    def _make_arguments(
        self, session: _Session, plan: _Plan, inputs: list[Array], outputs: list[Array]
    ) -> tuple[Any, ...]:
        return (
            session.context,
            plan.dims,
            self._input_pointers(*map(_address, inputs)),
            self._output_pointers(*map(_address, outputs)),
            session.shapes.pointers,
            session.reserve(plan.workspace_size),
        )

    def _take_session(self) -> _Session:
        try:
            # In the child of a fork, the parent's pools run on one thread.
            while (session := self._idle.pop()).process != os.getpid():
                pass
        except IndexError:
            return _Session(self._api, self._threads, self.outputs)
        return session


def _is_direct(output: Array, others: list[Array]) -> bool:
    """Whether the code can write straight into `output`."""
    flags = output.flags
    if not (flags.c_contiguous and flags.aligned):
        return False
    return not any(map(np.may_share_memory, others, itertools.repeat(output)))


def check_threads(threads: int) -> int:
    if not isinstance(threads, int) or not 1 <= threads <= 1024:
        raise ValueError(f"threads must be an integer from 1 to 1024, got {threads!r}")
    return threads
