"""Times the quantization ops against the machine's limit and against their peers.

    PYTHONPATH=python PATH=build/bin:$PATH python benchmarks/ops.py [memory|tensor|channel|cache]...

Everything runs on one thread. The contenders of a row take turns, and each figure is a minimum.
Needs clang, TensorFlow, ONNX Runtime and LiteRT.
"""

import argparse
import ctypes
import functools
import importlib.metadata
import math
import os
import platform
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
import qat_mlir
import tensorflow as tf
from op_peers import STAGES, Array, Call, bind_litert, bind_onnx_runtime
from qat_mlir import ops

CHANNELS = 64
LAYOUTS = {"per tensor": None, "first axis": 0, "last axis": 1}
rng = np.random.default_rng(0)


def race(
    calls: Sequence[Call],
    rounds: int,
    repeats: int = 1,
    clock: Callable[[], float] = time.perf_counter,
    turn_seconds: float = 0.002,
) -> list[float]:
    """The least time of each call, in seconds."""
    best = [math.inf] * len(calls)
    for _ in range(rounds):
        for index, call in enumerate(calls):
            # Quick calls run until their data and code are back in the caches.
            turn = clock()
            while (start := clock()) - turn < turn_seconds:
                for _ in range(repeats):
                    call()
                best[index] = min(best[index], (clock() - start) / repeats)
    return best


def aligned(count: int, dtype: Any) -> Array:
    size = count * np.dtype(dtype).itemsize
    block = np.zeros(size + 64, np.uint8)
    return block[-block.ctypes.data % 64 :][:size].view(dtype)


@functools.cache
def make_data(count: int, dtype: str) -> Array:
    data = aligned(count, dtype)
    data[:] = rng.standard_normal(count, np.float32) * (1 if dtype == "float32" else 20)
    return data


def lay_out(data: Array, axis: int | None) -> tuple[Array, Array]:
    """The data with its channels on `axis`, and the upper end of a symmetric range."""
    if axis is None:
        return data, np.array(3, np.float32)
    shape = (CHANNELS, -1) if axis == 0 else (-1, CHANNELS)
    return data.reshape(shape), np.linspace(2, 4, CHANNELS, dtype=np.float32)


def print_row(*cells: object) -> None:
    words = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("| " + " | ".join(words) + " |", flush=True)


def print_head(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    print_row(*columns)
    print("|" + "---|" * len(columns))


@functools.cache
def build_byte_movers() -> ctypes.CDLL:
    compiler = shutil.which("clang-22") or "clang"
    source = Path(__file__).with_name("move_bytes.c")
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/move_bytes.so"
        flags = ["-O3", "-march=native", "-mprefer-vector-width=512", "-Wno-psabi", "-shared"]
        subprocess.run([compiler, *flags, "-fPIC", source, "-o", library], check=True)
        return ctypes.CDLL(library)


def bind_byte_movers(data: Array, out: Array | None) -> list[Call]:
    """With and without streaming stores and prefetching."""
    move = build_byte_movers()[f"move_{data.itemsize}_to_{0 if out is None else out.itemsize}"]
    target = aligned(64, "int8") if out is None else out
    pointers = [array.ctypes.data_as(ctypes.c_void_p) for array in (data, target)]
    size = ctypes.c_size_t(data.nbytes)
    return [functools.partial(move, *pointers, size, variant) for variant in range(4)]


def compare_with_memory() -> None:
    count = 32 << 20
    floats, codes = (make_data(count, dtype) for dtype in ("float32", "int8"))
    to_floats, to_codes = (aligned(count, dtype) for dtype in ("float32", "int8"))
    modes = ("MIN_COMBINED", "MIN_FIRST", "SCALED")
    encode = functools.partial(ops.quantize, T="qint8")
    rows: list[tuple[str, Array, Array | None, Any, dict[str, Any]]] = [
        *((f"QuantizeV2 {m}", floats, to_codes, encode, {"mode": m}) for m in modes),
        *((f"Dequantize {m}", codes, to_floats, ops.dequantize, {"mode": m}) for m in modes),
        ("FakeQuantWithMinMaxVars", floats, to_floats, ops.fake_quant, {}),
        (
            "QuantizeAndDequantize",
            floats,
            to_floats,
            ops.quantize_and_dequantize,
            {"range_given": True},
        ),
        ("Minimum and maximum", floats, None, ops.min_max, {}),
    ]
    print_head(
        "32M elements: time over that of the quickest loop that only moves the bytes (target 1.2)",
        *("Op", "Loop, ms", *LAYOUTS),
    )
    for name, data, out, function, options in rows:
        movers, calls = bind_byte_movers(data, out), list[Call]()
        for axis in [None] if "MIN_FIRST" in name else LAYOUTS.values():
            x, top = lay_out(data, axis)
            call = functools.partial(function, x, axis=axis, **options)
            if out is not None:
                call = functools.partial(call, -top, top, out=out.reshape(x.shape))
            calls.append(call)
        # Calls this long are often preempted, which the thread's own clock leaves out.
        times = race(movers + calls, rounds=15, clock=time.thread_time)
        limit = min(times[: len(movers)])
        ratios = [seconds / limit for seconds in times[len(movers) :]]
        print_row(name, limit * 1e3, *ratios, *[""] * (len(LAYOUTS) - len(ratios)))


def bind_qat(
    op: str, data: Array, top: Array, axis: int | None, mode: str
) -> functools.partial[Any]:
    if op == "quantize":
        return functools.partial(ops.quantize, data, -top, top, "qint8", mode, axis=axis)
    if op == "dequantize":
        return functools.partial(ops.dequantize, data, -top, top, mode, axis=axis)
    return functools.partial(ops.fake_quant, data, -top, top, axis=axis)


def bind_tensorflow(op: str, data: Array, top: Array, axis: int | None, mode: str) -> Call:
    low, high, raw = tf.constant(-top), tf.constant(top), tf.raw_ops
    x = tf.constant(data, tf.qint8 if op == "dequantize" else tf.float32)
    codes = {
        "min_range": low,
        "max_range": high,
        "mode": mode,
        "axis": -1 if axis is None else axis,
    }
    if op == "quantize":
        return functools.partial(raw.QuantizeV2, input=x, T=tf.qint8, **codes)
    if op == "dequantize":
        return functools.partial(raw.Dequantize, input=x, **codes)
    if axis == 0:
        # The only fake quantizer of TensorFlow that takes this axis.
        bounds = {"input_min": low, "input_max": high, "num_bits": tf.constant(8)}
        return functools.partial(raw.QuantizeAndDequantizeV3, input=x, axis=0, **bounds)
    function = raw.FakeQuantWithMinMaxVarsPerChannel if axis else raw.FakeQuantWithMinMaxVars
    return functools.partial(function, inputs=x, min=low, max=high)


def make_input(op: str, count: int, axis: int | None) -> tuple[Array, Array]:
    return lay_out(make_data(count, "int8" if op == "dequantize" else "float32"), axis)


def compare_per_tensor() -> None:
    print_head(
        "1M elements, per tensor, default mode, each call allocates its result, µs",
        *("Op", "Moving the bytes", "qat", "TensorFlow", "Speed-up", "Target"),
    )
    for op, target in [("quantize", 15), ("dequantize", 8), ("fake_quant", 1)]:
        data, top = make_input(op, 1 << 20, None)
        calls = [bind(op, data, top, None, "MIN_COMBINED") for bind in (bind_qat, bind_tensorflow)]
        calls += bind_byte_movers(data, aligned(data.size, STAGES[op][-1]))
        ours, theirs, *limits = race(calls, 60)
        microseconds = (round(seconds * 1e6) for seconds in (min(limits), ours, theirs))
        print_row(op, *microseconds, theirs / ours, target)


def compare_per_channel() -> None:
    print_head(
        f"1M elements, {CHANNELS} channels, SCALED, µs",
        *("Op", "Axis", "qat", "TensorFlow", "ONNX Runtime", "LiteRT", "Speed-up", "Target"),
    )
    for op in ("quantize", "dequantize", "fake_quant"):
        for axis, name, target in [(0, "first", 1), (1, "last", 10)]:
            data, top = make_input(op, 1 << 20, axis)
            # ONNX Runtime and LiteRT reuse their results too.
            out = aligned(data.size, STAGES[op][-1]).reshape(data.shape)
            calls: list[Call] = [
                functools.partial(bind_qat(op, data, top, axis, "SCALED"), out=out),
                bind_tensorflow(op, data, top, axis, "SCALED"),
            ]
            calls += [bind(op, data, top / 127, axis) for bind in (bind_onnx_runtime, bind_litert)]
            times = race(calls, 30)
            microseconds = (round(seconds * 1e6) for seconds in times)
            print_row(op, name, *microseconds, min(times[1:]) / times[0], target)


def compile_scaled(op: str) -> Any:
    """A graph of one op on a vector of any length. As in XNNPACK, its range is fixed."""
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32 if op == "quantize" else tf.qint8, [None], "x")
        common = {"input": x, "min_range": -3, "max_range": 3, "mode": "SCALED", "name": "y"}
        if op == "quantize":
            tf.raw_ops.QuantizeV2(**common, T=tf.qint8, round_mode="HALF_TO_EVEN")
        else:
            tf.raw_ops.Dequantize(**common)
    return qat_mlir.compile(graph, outputs=["y"])


def compare_in_cache() -> None:
    print_head(
        "16K elements, per tensor, ties to even, less the time for 64 elements, µs",
        *("Op", "qat", "XNNPACK", "Speed-up", "Target"),
    )
    for op in ("quantize", "dequantize"):
        model, calls = compile_scaled(op), []
        for count in (16 << 10, 64):
            data, top = make_input(op, count, None)
            calls += [model.bind(data), bind_litert(op, data, np.array(top / 127), 0)]
        times = race(calls, 100, 50)
        ours, theirs = times[0] - times[2], times[1] - times[3]
        print_row(op, ours * 1e6, theirs * 1e6, theirs / ours, 1)


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    fields = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    cpu = fields.get("model name", platform.machine())
    if "cpu family" in fields:
        cpu += f" (family {fields['cpu family']}, model {fields['model']})"
    peers = {"ONNX Runtime": "onnxruntime", "LiteRT": "ai-edge-litert"}
    versions = (f"{name} {importlib.metadata.version(key)}" for name, key in peers.items())
    return f"{cpu}; TensorFlow {tf.__version__}, {', '.join(versions)}"


def main() -> None:
    tables = {
        "memory": compare_with_memory,
        "tensor": compare_per_tensor,
        "channel": compare_per_channel,
        "cache": compare_in_cache,
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", metavar="|".join(tables), help="by default all")
    chosen = parser.parse_args().tables or list(tables)
    if unknown := set(chosen) - set(tables):
        parser.error(f"there is no table {unknown.pop()!r}")
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    print(describe_machine())
    for name in chosen:
        tables[name]()


if __name__ == "__main__":
    main()
