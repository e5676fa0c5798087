"""TensorFlow's quantization ops as native kernels on NumPy arrays, equal bit for bit.

The arguments are those of `tf.quantization`. Every function also takes:

- `out`: an array that receives the main result;
- `threads`: how many threads share a large array;
- `fused_multiply_add`: matches the builds of TensorFlow that fuse multiply and add.

A kernel is compiled once for each set of options and serves every shape and range.
"""

import functools
import math
import operator
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qat_mlir._cache import load_library
from qat_mlir._native import Array, NativeFunction, as_plain_array, check_threads

__all__ = [
    "Quantized",
    "dequantize",
    "fake_quant",
    "min_max",
    "quantize",
    "quantize_and_dequantize",
]

_CODE_TYPES = {"qint8": "i8", "quint8": "ui8", "qint16": "i16", "quint16": "ui16", "qint32": "i32"}
_CODES_OF_DTYPES = {np.dtype(name[1:]): name for name in _CODE_TYPES}
_MODES = {"MIN_COMBINED": "min_combined", "MIN_FIRST": "min_first", "SCALED": "scaled"}


class Quantized(NamedTuple):
    """Codes, and the range that they stand for."""

    output: Array
    output_min: Array
    output_max: Array


class _Layout(NamedTuple):
    """The types under which a kernel sees any data and its range."""

    sizes: str
    range: str
    axis: str

    def of(self, element: str) -> str:
        return f"tensor<{self.sizes}x{element}>"

    def range_of(self, element: str) -> str:
        return f"tensor<{self.range}{element}>"

    def attributes(self, *others: str, **flags: bool) -> str:
        names = [self.axis, *others, *(name for name, is_set in flags.items() if is_set)]
        return "{" + ", ".join(filter(None, names)) + "}"


# By rank: one range; channels last; channels between two other axes.
_LAYOUTS = {
    1: _Layout("?", "", ""),
    2: _Layout("?x?", "?x", "axis = 1 : si64"),
    3: _Layout("?x?x?", "?x", "axis = 1 : si64"),
}


def _compile(
    inputs: Sequence[str], op: str, outputs: Sequence[str], threads: int
) -> NativeFunction:
    """Compiles one op, whose operands are %input, %min and %max."""
    arguments = ", ".join(
        f'%{name}: {type} {{qat.name = "{name}"}}'
        for name, type in zip(("input", "min", "max"), inputs, strict=False)
    )
    results = ", ".join(f"%{index}" for index in range(len(outputs)))
    types = ", ".join(outputs)
    with tempfile.TemporaryDirectory(prefix="qat-") as folder:
        source = Path(folder, "kernel.mlir")
        source.write_text(
            f"func.func @kernel({arguments}) -> ({types}) {{\n"
            f"  {results} = {op}\n"
            f"  return {results} : {types}\n}}\n"
        )
        return NativeFunction(load_library(source, ["--arithmetic=float"]), check_threads(threads))


def _choose(name: str, value: str | bytes, choices: dict[str, str]) -> str:
    key = value.decode() if isinstance(value, bytes) else value
    if key not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, got {value!r}")
    return choices[key]


def _check_bits(num_bits: int, fewest: int, most: int) -> int:
    if not fewest <= operator.index(num_bits) <= most:
        raise ValueError(f"num_bits must be within [{fewest}, {most}], got {num_bits}")
    return int(num_bits)


def _dtype_name(dtype: Any, choices: Sequence[str]) -> str:
    """Reads a name, TensorFlow's dtype object, or NumPy's."""
    name = dtype if isinstance(dtype, str) else getattr(dtype, "name", None)
    name = name or getattr(dtype, "__name__", None)
    if name not in choices:
        raise TypeError(f"the dtype must be one of {', '.join(choices)}, got {dtype!r}")
    return str(name)


def _flatten(array: Array, axis: int | None) -> Array:
    """Gives the array the shape of one of the layouts."""
    if axis is None:
        return array.reshape(-1)
    if not -array.ndim <= axis < array.ndim:
        raise ValueError(f"an array of shape {array.shape} has no axis {axis}")
    axis %= array.ndim
    shape = math.prod(array.shape[:axis]), array.shape[axis], math.prod(array.shape[axis + 1 :])
    return array.reshape(shape[:2] if shape[2] == 1 else shape)


def _fit_range(bound: ArrayLike, data: Array) -> Array:
    array = np.asarray(bound)
    shape = data.shape[1:2]
    if array.ndim > 1 or array.size != math.prod(shape):
        raise ValueError(f"the range needs the shape {shape}, got {array.shape}")
    return array.reshape(shape)


def _call(
    kernel: NativeFunction,
    shape: tuple[int, ...],
    data: Array,
    bounds: Sequence[ArrayLike],
    out: Array | None,
) -> list[Array]:
    """Runs a kernel on flattened `data`, and gives its first result `shape` again."""
    arguments = [data, *(_fit_range(bound, data) for bound in bounds)]
    if out is None:
        results = kernel(arguments)
        return [results[0].reshape(shape), *results[1:]]
    if getattr(out, "shape", None) != shape:
        raise ValueError(f"out must be an array of shape {shape}")
    flat = out.reshape(data.shape)
    results = kernel(arguments, [flat, *[None] * (len(kernel.outputs) - 1)])
    if not out.flags.c_contiguous:
        out[...] = flat.reshape(shape)
    return [out, *results[1:]]


@functools.cache
def _encoder(
    rank: int,
    code: str,
    mode: str,
    round_mode: str,
    narrow_range: bool,
    minimum_range: float,
    fused: bool,
    threads: int,
) -> NativeFunction:
    roundings = {"HALF_AWAY_FROM_ZERO": "half_away"}
    if _choose("mode", mode, _MODES) == "scaled":
        roundings["HALF_TO_EVEN"] = "half_even"
    layout = _LAYOUTS[rank]
    floats, codes, bound = layout.of("f32"), layout.of(_CODE_TYPES[code]), layout.range_of("f32")
    minimum = f"minimum_range = 0x{np.float32(minimum_range).view(np.uint32):08X} : f32"
    op = (
        f"qat.encode {_choose('mode', mode, _MODES)} %input range(%min, %max : {bound}, {bound}) "
        f"as !qat.{code} {_choose('round_mode', round_mode, roundings)} "
        f"{layout.attributes(minimum, narrow_range=narrow_range, fused=fused)} "
        f": {floats} -> {codes}, {bound}, {bound}"
    )
    return _compile([floats, bound, bound], op, [codes, bound, bound], threads)


def quantize(
    input: ArrayLike,
    min_range: ArrayLike,
    max_range: ArrayLike,
    T: Any,
    mode: str = "MIN_COMBINED",
    round_mode: str = "HALF_AWAY_FROM_ZERO",
    name: str | None = None,
    narrow_range: bool = False,
    axis: int | None = None,
    ensure_minimum_range: float = 0.01,
    *,
    out: Array | None = None,
    threads: int = 1,
    fused_multiply_add: bool = False,
) -> Quantized:
    """`QuantizeV2`. `T` is "qint8", "quint8", "qint16", "quint16", "qint32" or TensorFlow's object.

    The codes are plain NumPy integers.
    """
    array = np.asarray(input)
    data = _flatten(array, axis)
    if data.shape[1:2] == (1,):
        # TensorFlow gives a lone channel a scalar range.
        data = data.reshape(-1)
    kernel = _encoder(
        data.ndim,
        _dtype_name(T, list(_CODE_TYPES)),
        mode,
        round_mode,
        narrow_range,
        ensure_minimum_range,
        fused_multiply_add,
        threads,
    )
    return Quantized(*_call(kernel, array.shape, data, (min_range, max_range), out))


@functools.cache
def _decoder(
    rank: int, code: str, mode: str, narrow_range: bool, dtype: str, fused: bool, threads: int
) -> NativeFunction:
    modes = _MODES if dtype == "float32" else {"MIN_COMBINED": "min_combined"}
    layout = _LAYOUTS[rank]
    codes, bound = layout.of(_CODE_TYPES[code]), layout.range_of("f32")
    floats = layout.of("f32" if dtype == "float32" else "bf16")
    op = (
        f"qat.decode {_choose('mode', mode, modes)} %input range(%min, %max : {bound}, {bound}) "
        f"as !qat.{code} {layout.attributes(narrow_range=narrow_range, fused=fused)} "
        f": {codes} -> {floats}"
    )
    return _compile([codes, bound, bound], op, [floats], threads)


def dequantize(
    input: ArrayLike,
    min_range: ArrayLike,
    max_range: ArrayLike,
    mode: str = "MIN_COMBINED",
    name: str | None = None,
    axis: int | None = None,
    narrow_range: bool = False,
    dtype: Any = "float32",
    *,
    T: Any = None,
    out: Array | None = None,
    threads: int = 1,
    fused_multiply_add: bool = False,
) -> Array:
    """`Dequantize`. The quantized type is `T`, or else follows from the dtype of `input`."""
    array = as_plain_array(input)
    if T is not None:
        code = _dtype_name(T, list(_CODE_TYPES))
    elif array.dtype in _CODES_OF_DTYPES:
        code = _CODES_OF_DTYPES[array.dtype]
    else:
        raise TypeError(f"no quantized type is stored as {array.dtype}; convert it, or give T")
    data = _flatten(array, axis)
    dtype = _dtype_name(dtype, ("float32", "bfloat16"))
    kernel = _decoder(data.ndim, code, mode, narrow_range, dtype, fused_multiply_add, threads)
    return _call(kernel, array.shape, data, (min_range, max_range), out)[0]


@functools.cache
def _fake_quantizer(
    rank: int,
    formula: str,
    num_bits: int,
    narrow_range: bool,
    fused: bool,
    threads: int,
    element: str = "f32",
    range_given: bool = True,
    signed_input: bool = False,
    rounding: str = "",
) -> NativeFunction:
    layout = _LAYOUTS[rank]
    data, bound = layout.of(element), layout.range_of(element)
    given = f"range(%min, %max : {bound}, {bound})" if range_given else ""
    flags = layout.attributes(narrow_range=narrow_range, signed_input=signed_input, fused=fused)
    op = f"qat.fake_quant {formula} %input {given} bits {num_bits} {rounding} {flags}"
    inputs = [data, bound, bound] if range_given else [data]
    return _compile(inputs, f"{op} : {data} -> {data}", [data], threads)


def fake_quant(
    inputs: ArrayLike,
    min: ArrayLike = -6,
    max: ArrayLike = 6,
    num_bits: int = 8,
    narrow_range: bool = False,
    name: str | None = None,
    *,
    axis: int | None = None,
    out: Array | None = None,
    threads: int = 1,
    fused_multiply_add: bool = False,
) -> Array:
    """`FakeQuantWithMinMaxVars` for a scalar range, and `...VarsPerChannel` for vectors.

    Channels lie along `axis`, by default the last.
    """
    array = np.asarray(inputs)
    if axis is None and np.ndim(min):
        axis = -1
    data = _flatten(array, axis)
    formula = "vars" if axis is None else "per_channel"
    bits = _check_bits(num_bits, 2, 16)
    kernel = _fake_quantizer(data.ndim, formula, bits, narrow_range, fused_multiply_add, threads)
    return _call(kernel, array.shape, data, (min, max), out)[0]


def quantize_and_dequantize(
    input: ArrayLike,
    input_min: ArrayLike = 0,
    input_max: ArrayLike = 0,
    signed_input: bool = True,
    num_bits: int = 8,
    range_given: bool = False,
    round_mode: str = "HALF_TO_EVEN",
    name: str | None = None,
    narrow_range: bool = False,
    axis: int | None = None,
    *,
    out: Array | None = None,
    threads: int = 1,
    fused_multiply_add: bool = False,
) -> Array:
    """`QuantizeAndDequantizeV2` to `V4`. Without `range_given`, the range is that of the data.

    A float64 array is computed as float64, and anything else as float32.
    """
    array = np.asarray(input)
    data = _flatten(array, axis)
    kernel = _fake_quantizer(
        data.ndim,
        "qdq",
        _check_bits(num_bits, 1, 61 if signed_input else 62),
        narrow_range,
        fused_multiply_add,
        threads,
        _float_element(input, array),
        range_given,
        signed_input,
        _choose("round_mode", round_mode, {"HALF_TO_EVEN": "half_even", "HALF_UP": "half_up"}),
    )
    return _call(kernel, array.shape, data, (input_min, input_max) if range_given else (), out)[0]


def _float_element(value: ArrayLike, array: Array) -> str:
    """Python's own floats count as float32, as they do in TensorFlow."""
    return "f64" if array.dtype == np.float64 and hasattr(value, "dtype") else "f32"


@functools.cache
def _measurer(rank: int, element: str, threads: int) -> NativeFunction:
    layout = _LAYOUTS[rank]
    data, bound = layout.of(element), layout.range_of(element)
    op = f"qat.min_max %input {'{axis = 1}' if layout.axis else ''} : {data} -> {bound}"
    return _compile([data], op, [bound, bound], threads)


def min_max(input: ArrayLike, axis: int | None = None, *, threads: int = 1) -> tuple[Array, Array]:
    """The extremes of the array, or of each channel along `axis`, in one pass. NaN is ignored."""
    array = np.asarray(input)
    data = _flatten(array, axis)
    low, high = _measurer(data.ndim, _float_element(input, array), threads)([data])
    return low, high
