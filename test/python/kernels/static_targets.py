"""Links a compiled object into a program, and runs that on an emulated board or in Node.js."""

import functools
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

HERE = Path(__file__).parent
FIRMWARE = HERE.parents[2] / "examples" / "firmware"
# The example's, but with everything in one large memory.
LINKER_SCRIPT = """
SECTIONS {
  .vectors 0 : { KEEP(*(.vectors)) }
  .text %#x : { *(.text*) *(.rodata*) }
  .data : { *(.data*) }
  .bss : { bssStart = .; *(.bss* COMMON) bssEnd = .; }
  end = ALIGN(8);
  stackTop = ADDR(.text) + 16M;
  dataImage = 0; dataStart = 0; dataEnd = 0;
}
"""
WASI = """
const wasi = new (require("node:wasi").WASI)(
  { version: "preview1", preopens: { ".": "." }, returnOnExit: true });
const code = new WebAssembly.Module(require("node:fs").readFileSync("program"));
const imports = { wasi_snapshot_preview1: wasi.wasiImport };
process.exitCode = wasi.start(new WebAssembly.Instance(code, imports));
"""


@dataclass(frozen=True)
class StaticTarget:
    triple: str
    name: str
    compiler: tuple
    link_flags: tuple
    emulator: tuple
    memory: int = 0


def board(triple, cpu, memory, *machine):
    abi = "hard" if triple.endswith("hf") else "soft"
    compiler = ("arm-none-eabi-gcc", f"-mcpu={cpu}", f"-mfloat-abi={abi}")
    flags = ("--specs=nano.specs", "--specs=rdimon.specs", "-nostartfiles", "-Tboard.ld")
    flags += ("-Wl,--gc-sections,--entry=reset",)
    emulator = ("qemu-system-arm", "-M", *machine, "-nodefaults", "-display", "none")
    emulator += ("-semihosting", "-kernel", "program")
    return StaticTarget(triple, cpu, compiler, flags, emulator, memory)


STATIC_TARGETS = {
    "m0": board(
        *("thumbv6m-none-eabi", "cortex-m0", 0x2000_0000),
        *("microbit", "-global", f"nrf51-soc.sram-size={16 << 20}"),
    ),
    "m3": board("thumbv7m-none-eabi", "cortex-m3", 0x2100_0000, "mps2-an385"),
    "m4": board("thumbv7em-none-eabihf", "cortex-m4", 0x2100_0000, "mps2-an386"),
    "m4-soft": board("thumbv7em-none-eabi", "cortex-m4", 0x2100_0000, "mps2-an386"),
    "m7": board("thumbv7em-none-eabihf", "cortex-m7", 0x6000_0000, "mps2-an500"),
    "m55": board("thumbv8.1m.main-none-eabihf", "cortex-m55", 0x6000_0000, "mps3-an547"),
    "wasm": StaticTarget(
        *("wasm32-wasi", "generic", ("clang-22", "--target=wasm32-wasi", "--sysroot=/usr")),
        # A call with a wrong signature is otherwise only a warning.
        ("-Wl,--stack-first,--fatal-warnings,-z,stack-size=65536",),
        ("node", "--no-warnings", "-e", WASI),
    ),
}


def call(*command, cwd=None):
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, cwd=cwd, timeout=600)
    if done.returncode:
        raise RuntimeError(f"{command[0]} exited {done.returncode}: {done.stderr[:2000]}")
    return done.stdout


def require_tools(target):
    for tool in (target.compiler[0], target.emulator[0]):
        if not shutil.which(tool):
            pytest.skip(f"needs {tool}")


@functools.cache
def build_objects(target, folder):
    sources = [HERE / "static_runner.c", *[FIRMWARE / "startup.c"] * bool(target.memory)]
    objects = [folder / f"{source.stem}-{target.triple}-{target.name}.o" for source in sources]
    for source, path in zip(sources, objects, strict=True):
        call(*target.compiler, "-O1", "-c", source, "-o", path)
    return objects


def read_constant(header, name):
    found = re.search(rf"^#define MODEL_{name} (\d+)$", header.read_text(), re.M)
    return found and int(found[1])


def execute(target, folder, shared, dims, inputs, like):
    """Runs model.o, and holds it to the memory that its header states."""
    require_tools(target)
    (folder / "board.ld").write_text(LINKER_SCRIPT % target.memory)
    objects = [*build_objects(target, shared), "model.o"]
    call(*target.compiler, *target.link_flags, *objects, "-lm", "-o", "program", cwd=folder)
    sizes = [array.nbytes for array in (*inputs, *like)]
    numbers = np.array([len(inputs), len(like), len(dims), *sizes, *dims], np.int64)
    (folder / "job").write_bytes(b"".join(array.tobytes() for array in (numbers, *inputs)))
    call(*target.emulator, cwd=folder)

    with (folder / "result").open("rb") as result:
        workspace, stack = np.frombuffer(result.read(16), np.int64)
        outputs = [np.frombuffer(result.read(a.nbytes), a.dtype).reshape(a.shape) for a in like]
    stated = read_constant(folder / "model.h", "WORKSPACE_BYTES")
    assert stated == workspace or (stated is None and len(dims) > 0)
    assert stack <= read_constant(folder / "model.h", "STACK_BYTES")
    return outputs
