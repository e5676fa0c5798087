"""Compiled code assumes nothing of the C library, the stack, the process or the sizes."""

import ctypes
import platform
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from function_builder import Function

# C99 and POSIX, and getauxval, which glibc, musl and Bionic all have.
LIBC = {
    *("calloc", "malloc", "free", "memcpy", "memset", "getauxval", "getpid", "sched_yield"),
    *("pthread_create", "pthread_join"),
    *(f"sem_{name}" for name in ("init", "destroy", "post", "wait", "trywait")),
}
# None of the three lacks sincos either.
LIBM = [
    "ceil",
    "cos",
    "erf",
    "exp",
    "exp2",
    "floor",
    "fma",
    "fmod",
    "ldexp",
    "log",
    "pow",
    "sin",
    "sincos",
    "tanh",
    "trunc",
]
UNARY = [
    "ceil",
    "cos",
    "erf",
    "exp",
    "floor",
    "log",
    "round_away",
    "round_even",
    "rsqrt",
    "sigmoid",
    "sin",
    "sqrt",
    "tanh",
    "trunc",
]


def output_of(*command):
    return subprocess.run(list(map(str, command)), check=True, capture_output=True).stdout


def make_convolution(side, channels, filters, dilation, batch=1):
    """The kernel gathers its patches, in far more room than a small stack has."""
    f = Function(0)
    shape = [batch, side, side, channels]
    x = f.argument(shape, dynamic=[0] * (batch > 1), data=np.ones(shape, np.float32))
    shape = [2, 2, channels, filters]
    weights = f.constant(shape, data=f.rng.integers(-2, 3, shape))
    result = [batch, side, side, filters]
    f.output(f.op("conv2d", [x, weights], result, strides=[1, 1], dilations=[dilation] * 2))
    return f


@pytest.mark.parametrize(("compiler", "libc"), [("cc", "gnu"), ("musl-gcc", "musl")])
@pytest.mark.parametrize("sizes", [(18, 256, 8, 2), (4, 2**16, 1, 1)])
def test_small_stacks_and_forks(harness, tmp_path, compiler, libc, sizes):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    f = make_convolution(*sizes)
    [expected] = harness.interpret(f)
    model, program = tmp_path / "model.o", tmp_path / "program"
    target = f"--target={platform.machine()}-linux-{libc}"
    output_of("qat", "compile", harness.write(f), "-o", model, target)
    counts = [f"-DINPUTS={f.data[0].size}", f"-DOUTPUTS={expected.size}"]
    source = Path(__file__).with_name("small_stack.c")
    output_of(compiler, source, model, *counts, f"-I{tmp_path}", "-lm", "-lpthread", "-o", program)
    # glibc gives the pool's threads as much stack as this limit.
    results = output_of("sh", "-c", 'ulimit -s 128 && exec "$0"', program)
    assert results == expected.tobytes() * 3


def test_each_thread_has_scratch_of_its_own(harness):
    f = make_convolution(18, 256, 8, 2, batch=7)
    f.data[0] = f.rng.integers(-9, 9, f.data[0].shape).astype(np.float32)
    harness.check(f)


@pytest.mark.parametrize("architecture", ["x86_64", "aarch64"])
def test_frames_are_small(harness, tmp_path, architecture):
    model, assembly = harness.write(make_convolution(18, 256, 8, 2)), tmp_path / "model.s"
    output_of("qat", "compile", model, "-o", assembly, f"--target={architecture}-linux-gnu")
    text = assembly.read_text()
    steps = [int(size) for size in re.findall(r"subq\s+\$(\d+), %r(?:sp|11)\b", text)]
    steps += [
        int(size) << (12 if pages else 0)
        for size, pages in re.findall(r"sub\s+\w+, sp, #(\d+)(, lsl #12)?", text)
    ]
    assert 0 < max(steps) <= 32 << 10


@pytest.mark.parametrize(
    ("target", "cpu"),
    [
        ("x86_64-linux-gnu", "x86-64"),
        ("x86_64-linux-musl", "x86-64"),
        ("x86_64-linux-android", "x86-64"),
        ("aarch64-linux-musl", "generic"),
        ("aarch64-linux-android", "generic"),
    ],
)
def test_only_portable_functions_are_called(harness, tmp_path, target, cpu):
    f = Function(0)
    for element in ("f32", "f64"):
        x, y = f.argument([1], element), f.argument([1], element)
        for name in UNARY:
            f.output(f.op(f"unary {name}", [x]))
        for name in ("floor_div", "floor_mod", "pow"):
            f.output(f.op(f"binary {name}", [x, y]))
        # LLVM knows special functions for these bases.
        for base in (2, 10):
            f.output(f.op("binary pow", [f.constant([], element, base), x], [1]))
        f.output(f.convert("cast", f.convert("cast", x, "f16"), "ui64"))
    model = tmp_path / "model.o"
    output_of("qat", "compile", harness.write(f), "-o", model, f"--target={target}", f"--cpu={cpu}")
    called = set(output_of("nm", "-uj", model).decode().split())
    assert "powf" in called
    assert called <= LIBC | {name + suffix for name in LIBM for suffix in ("", "f")}


@pytest.mark.parametrize("flags", [(), ("--no-vectorize",)])
def test_rounding_without_an_instruction(harness, flags):
    f = Function(0)
    for element, dtype in (("f32", np.float32), ("f64", np.float64)):
        whole = 2.0 ** np.finfo(dtype).nmant
        edges = [0, 0.25, 0.5, 1.5, 2.5, whole - 1.5, whole - 0.5, whole + 1, 2 * whole + 2, np.inf]
        data = np.array([*edges, np.nextafter(dtype(0.5), dtype(1)), np.nan], dtype)
        data = np.concatenate([data, -data])
        f.output(f.op("unary round_even", [f.argument(data.shape, element, data=data)]))
    harness.compile(f, "sse2", *flags)
    for got, data in zip(harness.execute(f, f.data, "sse2"), f.data, strict=True):
        assert got.tobytes() == np.rint(data).tobytes()


def make_per_sample(f):
    f.output(f.op("unary neg", [f.argument([2, 64], dynamic=[0])]))


def make_outer_sum(f):
    """Only the sum in between is large."""
    rows, columns = f.argument([2, 1], dynamic=[0]), f.argument([1, 2], dynamic=[1])
    pairs = f.op("binary add", [rows, columns], [2, 2], dynamic=[0, 1])
    f.output(f.op("reduce sum", [pairs], [], dynamic=[], axes=[0, 1]))


@pytest.mark.parametrize(
    ("make", "fitting", "wrapping"),
    [
        (make_per_sample, [2**30], [[2**56], [2**58], [2**58 + 1], [2**63 - 1]]),
        (make_outer_sum, [2**20] * 2, [[2**31] * 2, [2**32] * 2, [2**32 + 1, 2**32], [2**62, 1]]),
    ],
)
def test_sizes_that_overflow_are_refused(harness, make, fitting, wrapping):
    f = Function(0)
    make(f)
    library = ctypes.CDLL(harness.compile(f))
    library.model_workspace_size.restype = ctypes.c_size_t
    sizes = ctypes.c_int64 * 2
    assert library.model_workspace_size(sizes(*fitting)) > 0
    for dims in wrapping:
        assert library.model_workspace_size(sizes(*dims)) == 0
        assert library.model_output_shape(sizes(*dims), 0, sizes()) == 2
        assert library.model_run(None, sizes(*dims), None, None, sizes()) == 2
