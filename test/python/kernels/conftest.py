"""Runs a function on each kind of CPU, and holds it against the interpreter."""

import functools
import os
import platform
import shutil
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import static_targets
from static_targets import STATIC_TARGETS, call


@dataclass(frozen=True)
class Cpu:
    architecture: str
    name: str
    # Host flags that let the code run without an emulator.
    needs: tuple = ()
    emulated_as: str = ""

    @property
    def triple(self):
        return f"{self.architecture}-linux-gnu"


CPUS = {
    "host": Cpu(platform.machine(), "native"),
    "avx512-vnni": Cpu("x86_64", "cascadelake", ("avx512_vnni",)),
    "avx512": Cpu("x86_64", "skylake-avx512", ("avx512bw",)),
    "avx-vnni": Cpu("x86_64", "alderlake", ("avx_vnni",)),
    "avx2": Cpu("x86_64", "haswell", ("avx2",), "max"),
    "ssse3": Cpu("x86_64", "core2", ("ssse3",), "core2duo"),
    "sse2": Cpu("x86_64", "x86-64", ("emulate",), "qemu64"),
    "i8mm": Cpu("aarch64", "neoverse-v1", ("i8mm",), "max"),
    "sdot": Cpu("aarch64", "neoverse-n1", ("asimddp",), "max"),
    "neon": Cpu("aarch64", "cortex-a53", ("asimd",), "cortex-a53"),
    "rv64gc": Cpu("riscv64", "generic-rv64", (), "rv64"),
    "rvv128": Cpu("riscv64", "sifive-p670", ("emulate",), "rv64,v=true,vext_spec=v1.0,vlen=128"),
    "rvv256": Cpu("riscv64", "spacemit-x60", ("emulate",), "rv64,v=true,vext_spec=v1.0,vlen=256"),
}
# test_small_targets.py runs each of these. With QAT_TEST_ALL_CPUS=1, so does every kernel test.
SMALL = [*STATIC_TARGETS, "rv64gc", "rvv128", "rvv256"]
SPARED = [] if os.environ.get("QAT_TEST_ALL_CPUS") else sorted(set(SMALL) - {"m3", "wasm"})


@functools.cache
def build_runner(architecture, folder):
    runner = folder / f"runner-{architecture}"
    compiler = [shutil.which("clang-22") or "cc"]
    if architecture != platform.machine():
        compiler += [f"--target={architecture}-linux-gnu", "-fuse-ld=lld"]
    call(*compiler, Path(__file__).with_name("runner.c"), "-o", runner, "-ldl")
    return runner


def find_emulator(cpu):
    """The command that runs a program for `cpu`; skips the test if there is none."""
    flags = Path("/proc/cpuinfo").read_text().split()
    if cpu.architecture == platform.machine() and all(flag in flags for flag in cpu.needs):
        return []
    foreign = cpu.architecture != platform.machine()
    qemu = shutil.which(f"qemu-{cpu.architecture}")
    root = Path("/usr", cpu.triple)
    if not cpu.emulated_as or not qemu or (foreign and not root.exists()):
        pytest.skip(f"this machine can neither run nor emulate {cpu.name}")
    return [qemu, "-cpu", cpu.emulated_as, *(["-L", root] if foreign else [])]


class Harness:
    def __init__(self, folder, shared):
        self.folder, self.shared = folder, shared

    def write(self, function):
        path = self.folder / "model.mlir"
        path.write_text(str(function))
        return path

    def transform(self, function, *passes):
        return call("qat-opt", self.write(function), *passes)

    def interpret(self, function, *options):
        flags = list(options)
        for index, data in enumerate(function.data):
            np.save(self.folder / f"x{index}.npy", data)
            flags.append(f"--input=x{index}={self.folder}/x{index}.npy")
        paths = [self.folder / f"y{index}.npy" for index in range(len(function.results))]
        flags += [f"--output={path.stem}={path}" for path in paths]
        call("qat", "run", self.write(function), "--interpret", *flags)
        return [np.load(path) for path in paths]

    def compile(self, function, cpu="host", *flags):
        """Writes a shared library or, where there are none, an object."""
        target = (CPUS | STATIC_TARGETS)[cpu]
        library = self.folder / ("model.so" if cpu in CPUS else "model.o")
        call(
            *("qat", "compile", self.write(function), "-o", library, *flags),
            *(f"--target={target.triple}", f"--cpu={target.name}"),
        )
        return library

    def execute(self, function, like, cpu="host", threads=1, dims=None):
        """Runs the compiled library; `like` gives the types and shapes of its outputs."""
        if dims is None:
            dims = [a.shape[axis] for a in function.arguments for axis in sorted(a.dynamic)]
        if cpu in STATIC_TARGETS:
            target = STATIC_TARGETS[cpu]
            return static_targets.execute(
                target, self.folder, self.shared, dims, function.data, like
            )
        arrays = [np.array(dims, np.int64), *function.data, *map(np.zeros_like, like)]
        paths = [self.folder / f"tensor{index}" for index in range(len(arrays))]
        for array, path in zip(arrays, paths, strict=True):
            path.write_bytes(array.tobytes())
        emulator = find_emulator(CPUS[cpu])
        runner = build_runner(CPUS[cpu].architecture, self.shared)
        library = self.folder / "model.so"
        call(*emulator, runner, library, threads, paths[0], len(function.data), *paths[1:])
        return [
            np.frombuffer(path.read_bytes(), array.dtype).reshape(array.shape)
            for array, path in zip(like, paths[len(paths) - len(like) :], strict=True)
        ]

    def check(self, function, cpu="host", *flags):
        """Compiled code gives what the interpreter does, and the same bits on any threads."""
        if cpu in CPUS:
            find_emulator(CPUS[cpu])
        expected = self.interpret(function)
        self.compile(function, cpu, *flags)
        alone = self.execute(function, expected, cpu)
        together = self.execute(function, expected, cpu, threads=3) if cpu in CPUS else alone
        for (value, tolerance), want, got, again in zip(
            function.results, expected, alone, together, strict=True
        ):
            message = f"{value.name} of {self.folder / 'model.mlir'}"
            if tolerance:
                bound = tolerance * np.abs(want[np.isfinite(want)]).max(initial=0)
                np.testing.assert_allclose(got, want, rtol=0, atol=bound, err_msg=message)
            else:
                np.testing.assert_array_equal(got, want, err_msg=message, strict=True)
            assert got.tobytes() == again.tobytes(), message


@pytest.fixture
def harness(tmp_path, tmp_path_factory):
    return Harness(tmp_path, tmp_path_factory.getbasetemp())


@pytest.fixture(params=[name for name in CPUS | STATIC_TARGETS if name not in ["host", *SPARED]])
def cpu(request):
    return request.param


@pytest.fixture(params=SMALL)
def small_cpu(request):
    return request.param


@pytest.fixture
def seed(request):
    """Differs by test. QAT_TEST_SEED draws other cases."""
    return [int(os.environ.get("QAT_TEST_SEED", 0)), zlib.crc32(request.node.name.encode())]
