"""Stopping after a phase and going on from its file gives what compiling in one go does."""

import pytest
from command_line import EXAMPLES, qat
from qat_mlir._tools import run_tool

PHASES = ["graph", "function", "integer", "kernels", "loops", "llvm"]
SAMPLES = EXAMPLES / "calibration.npy"


def succeed(*words):
    done = qat(*words)
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """The quantized example, and its library."""
    folder = tmp_path_factory.mktemp("phases")
    model, library = folder / "int8.pb", folder / "net.so"
    succeed("quantize", EXAMPLES / "fashion-mobile.pb", "--input", SAMPLES, "-o", model)
    succeed("compile", model, "-o", library)
    return model, library


@pytest.mark.parametrize("phase", PHASES)
def test_resuming_gives_the_same_library(example, phase, tmp_path):
    model, expected = example
    stopped, library = tmp_path / "stopped.mlir", tmp_path / "net.so"
    succeed("compile", model, f"--stop-after={phase}", "-o", stopped)
    assert f'qat.phase = "{phase}"' in stopped.read_text()
    run_tool("qat-opt", stopped, "-o", tmp_path / "verified.mlir")
    succeed("compile", stopped, "-o", library)
    assert library.read_bytes() == expected.read_bytes()
    assert library.with_suffix(".h").read_text() == expected.with_suffix(".h").read_text()


def test_the_integer_phase_can_be_read(example, tmp_path):
    succeed("compile", example[0], "--stop-after=integer", "-o", tmp_path / "integer.mlir")
    text = (tmp_path / "integer.mlir").read_text()
    ops = text[text.index("\nmodule") : text.index("\n} ")].splitlines()
    assert any("qat.requantize" in line for line in ops)
    assert max(map(len, ops)) <= 400
