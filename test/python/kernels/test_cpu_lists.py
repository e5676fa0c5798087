"""One library for several CPUs picks the best code that the CPU can run."""

import ctypes
import json
import platform
import subprocess

import numpy as np
import pytest
from function_builder import Function, Levels


def make_product(seed, weights=(200, 120)):
    f = Function(seed)
    x = f.argument([40, weights[0]], Levels(0, 255, 3))
    f.output(f.op("matmul", [x, f.constant(weights, Levels(-128, 127))], [40, weights[1]], "i32"))
    return f


def compile_for(harness, f, architecture, cpus, output="model.so"):
    path = harness.folder / output
    words = ["qat", "compile", harness.write(f), "-o", path, f"--target={architecture}"]
    return path, subprocess.run([*words, f"--cpu={cpus}"], capture_output=True, text=True)


@pytest.mark.parametrize(
    "architecture, names, cpus",
    [
        ("x86_64", "haswell,x86-64,znver4", ["sse2", "ssse3", "avx2"]),
        ("aarch64", "cortex-a53,neoverse-v1,cortex-a76", ["neon", "sdot", "i8mm"]),
    ],
)
def test_every_cpu_gets_the_same_bytes(harness, seed, architecture, names, cpus):
    f = make_product(seed)
    expected = harness.interpret(f)
    assert compile_for(harness, f, architecture, names)[1].returncode == 0
    for cpu in cpus:
        for threads in (1, 3):
            np.testing.assert_array_equal(harness.execute(f, expected, cpu, threads), expected)


def test_a_cpu_that_fits_none_is_refused(harness, seed):
    f = make_product(seed)
    compile_for(harness, f, "x86_64", "znver4,haswell")
    with pytest.raises(RuntimeError, match="this CPU lacks instructions"):
        harness.execute(f, harness.interpret(f), "sse2")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="loads code for x86-64")
def test_the_most_extensions_win(harness, seed):
    for number, names in enumerate(["x86-64,nehalem", "nehalem,x86-64"]):
        path, _ = compile_for(harness, make_product(seed), "x86_64", names, f"model{number}.so")
        describe = ctypes.CDLL(path)[f"model{number}_describe"]
        describe.restype = ctypes.c_char_p
        assert json.loads(describe())["cpu"] == "nehalem"


def test_equal_layouts_are_stored_once(harness, seed):
    f = make_product(seed, (1000, 512))
    path, _ = compile_for(harness, f, "x86_64", "x86-64,nehalem,sandybridge")
    assert 512_000 < path.stat().st_size < 600_000


@pytest.mark.parametrize(
    "target, names, message",
    [
        ("x86_64", "haswell,pentium9", "unknown CPU 'pentium9'"),
        ("x86_64", "haswell,", "a name is missing in --cpu=haswell,"),
        ("thumbv7em-none-eabihf", "cortex-m4,cortex-m7", "cannot ask which CPU it runs on"),
    ],
)
def test_refusals(harness, seed, target, names, message):
    path, done = compile_for(harness, make_product(seed), target, names, "model.o")
    assert done.returncode == 1 and message in done.stderr and not path.exists()
