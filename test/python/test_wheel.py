"""The wheel works in an empty environment outside the checkout."""

import re
import subprocess
import sys

from command_line import EXAMPLES

PROGRAM = """
import importlib.util, pathlib, sys
import numpy as np
import qat_mlir
from qat_mlir._tools import run_tool

assert importlib.util.find_spec("tensorflow") is None
assert pathlib.Path(qat_mlir.__file__).with_name("py.typed").exists()
examples = pathlib.Path(sys.argv[1])
model = qat_mlir.compile("int8.pb")
logits = model(np.load(examples / "test-pixels.npy") / np.float32(255))[0]
assert np.mean(logits.argmax(1) == np.load(examples / "test-labels.npy")) > 0.9
qat_mlir.export("int8.pb", "model.tflite")
assert pathlib.Path("model.tflite").read_bytes()[4:8] == b"TFL3"
assert b"qat.graph" in run_tool("qat-translate", "--import-graphdef", "int8.pb").stdout
"""


def test_wheel(tmp_path):
    def call(*words, **options):
        done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    call(EXAMPLES.parent / "scripts/package", tmp_path)
    (wheel,) = tmp_path.glob("qat_mlir-*.whl")
    assert re.search("manylinux_2_2[78]", wheel.name) and wheel.stat().st_size < 70e6
    scripts = tmp_path / "venv/bin"
    call(sys.executable, "-m", "venv", "venv")
    call(scripts / "pip", "install", "--no-compile", wheel)

    tools = list(tmp_path.glob("venv/lib/*/site-packages/qat_mlir/bin/*"))
    needed = set(re.findall(r"\blib([\w+]+)\.so", call("ldd", *tools)))
    assert len(tools) == 1 and needed <= {"c", "m", "dl", "pthread", "gcc_s"}

    # No compiler or linker is within reach.
    empty = {"env": {"PATH": str(scripts), "HOME": str(tmp_path)}}
    model, samples = EXAMPLES / "fashion-mobile.pb", EXAMPLES / "calibration.npy"
    call("qat", "quantize", model, "--input", samples, "-o", "int8.pb", **empty)
    call("python", "-c", PROGRAM, EXAMPLES, **empty)
    module = call("qat-translate", "--import-graphdef", "int8.pb", **empty)
    assert "qat.fake_quant" in call("qat-opt", "--qat-raise-quantizers", input=module, **empty)
    call("rm", "-r", "venv", wheel)
