"""What a compiled model promises to the program that links it."""

import json
import platform
import subprocess
from pathlib import Path

import numpy as np
import pytest
from function_builder import Function, Levels

ALLOWED_IMPORTS = {
    *("calloc", "malloc", "free", "memcpy", "memset", "sched_yield", "getauxval", "getpid"),
    *("pthread_create", "pthread_join"),
    *(f"sem_{name}" for name in ("init", "destroy", "post", "wait", "trywait")),
    # Without SSE4.1 there is no instruction that rounds.
    "floorf",
}
EXPORTS = [
    *("create", "describe", "destroy", "error", "output_bound", "output_shape", "reset"),
    *("run", "run_sized", "run_state", "state_size", "workspace_size"),
]


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def make_network():
    f, levels = Function(0), Levels(0, 255, 7)
    x = f.convert("quantize", f.argument([2, 9, 9, 8], dynamic=[0]), levels)
    weights = f.constant([3, 3, 8, 8], Levels(-127, 127))
    sums = f.op("conv2d", [x, weights], element="i32", strides=[1, 1], dilations=[1, 1])
    y = f.op("unary sigmoid", [f.convert("dequantize", f.requantize([(sums, 1e5)], levels), "f32")])
    f.output(f.convert("quantize", y, Levels(0, 255, 0, 2**-8)))
    return f


def test_two_models_and_concurrent_calls(harness, tmp_path):
    first, second = Function(0), Function(0)
    first.output(first.op("unary neg", [first.argument([1], dynamic=[0])]))
    x = second.argument([3])
    second.output(second.op("binary add", [x, x]))
    for name, function in (("first", first), ("second", second)):
        output_of("qat", "compile", harness.write(function), "-o", tmp_path / f"{name}.o")
    source, program = Path(__file__).with_name("two_models.c"), tmp_path / "program"
    objects = [tmp_path / "first.o", tmp_path / "second.o"]
    flags = ["-std=c99", "-Wall", "-Werror", f"-I{tmp_path}", "-lm", "-lpthread"]
    output_of("cc", source, *objects, *flags, "-o", program)

    *lines, description = output_of(program).splitlines()
    assert lines == [
        "0 3 2 4 6",
        "the workspace is null",
        "the dynamic sizes do not fit the model",
        "1",
    ]
    assert json.loads(description)["version"] == 1
    assert json.loads(description)["inputs"] == [{"name": "x0:0", "shape": [3], "type": "float32"}]


@pytest.mark.parametrize("cpu", ["avx512-vnni", "avx2", "sse2", "sdot", "neon", "rvv256"])
def test_symbols(harness, cpu):
    listing = output_of("nm", "-D", harness.compile(make_network(), cpu))
    kinds = {line.split()[-1]: line.split()[-2] for line in listing.splitlines()}
    assert {name for name, kind in kinds.items() if kind == "U"} <= ALLOWED_IMPORTS
    assert [name for name, kind in kinds.items() if kind != "U"] == [f"model_{n}" for n in EXPORTS]


def test_every_cpu_gives_the_same_levels(harness, cpu):
    f, like = make_network(), [np.zeros([2, 9, 9, 8], np.uint8)]
    harness.compile(f)
    expected = harness.execute(f, like)
    harness.compile(f, cpu)
    np.testing.assert_array_equal(harness.execute(f, like, cpu), expected)
    assert len(np.unique(expected)) > 20


@pytest.mark.parametrize(
    ("built_for", "runs_on"),
    [("avx2", "sse2"), ("sdot", "neon"), ("rvv128", "rv64gc"), ("rvv256", "rvv128")],
)
def test_wrong_cpu_is_an_error(harness, built_for, runs_on):
    if platform.machine() != "x86_64":
        pytest.skip("needs both CPUs emulated")
    f = make_network()
    harness.compile(f, built_for)
    with pytest.raises(RuntimeError, match="exited 1: this CPU lacks instructions"):
        harness.execute(f, [np.zeros([2, 9, 9, 8], np.uint8)], runs_on)


def test_builds_are_reproducible(harness):
    assert (
        harness.compile(make_network()).read_bytes() == harness.compile(make_network()).read_bytes()
    )


@pytest.mark.parametrize("dims", [[3, 4], [-1, -1]])
def test_sizes_that_do_not_fit(harness, dims):
    f = Function(0)
    f.output(f.op("binary add", [f.argument([4], dynamic=[0]) for _ in "ab"]))
    harness.compile(f)
    with pytest.raises(RuntimeError, match="the dynamic sizes do not fit"):
        harness.execute(f, f.data[:1], dims=dims)


def test_failed_check_names_its_node(harness):
    f = Function(0)
    x = f.argument([2], "i1", data=np.array([True, False]))
    f.lines.append(f'qat.check {x.name}, "must hold" : {x.type} loc("gate")')
    f.output(x)
    harness.compile(f)
    with pytest.raises(RuntimeError, match="node 'gate': must hold"):
        harness.execute(f, f.data)


def test_header_has_scales_and_inert_names(harness, tmp_path):
    f = Function(0)
    f.output(f.argument([2], Levels(0, 255, 7, 0.25)))
    model = harness.write(f)
    model.write_text(model.read_text().replace("x0:0", "a*/\\0A#error"))
    output_of("qat", "compile", model, "-o", tmp_path / "net.so")
    macros = output_of("cc", "-E", "-dM", tmp_path / "net.h")
    assert "#define NET_INPUT0_SCALE 2.500000000e-01f" in macros
    assert "#define NET_OUTPUT0_ZERO_POINT 7" in macros
