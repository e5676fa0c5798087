"""Finds and runs the executables, which hold all of the compiler."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path


class QatError(Exception):
    """The base of the package's own exceptions."""


class ToolError(QatError):
    """A tool failed: `message` is what it said, and `command` repeats the failure.

    `output` is what it wrote to standard output.
    """

    def __init__(
        self, message: str, command: Sequence[str], status: int, output: bytes = b""
    ) -> None:
        super().__init__(message, command, status, output)
        self.output = output
        self.message = message
        self.command = list(command)
        self.status = status

    def __str__(self) -> str:
        return f"{self.message}\ncommand: {shlex.join(self.command)}"


# A wheel has one executable, which is the tool whose name it is run under.
PACKAGED_TOOLS = Path(__file__).absolute().parent / "bin" / "qat"


def find_tool(name: str) -> Path:
    """Looks in the installed package, then on PATH."""
    found = PACKAGED_TOOLS if PACKAGED_TOOLS.exists() else shutil.which(name)
    if found is None:
        raise QatError(f"cannot find {name}: install qat-mlir, or put build/bin on PATH")
    return Path(found).absolute()


def run_tool(
    name: str, *arguments: str | os.PathLike[str], stdin: bytes = b""
) -> subprocess.CompletedProcess[bytes]:
    """Runs a tool to its end and returns what it wrote; raises ToolError if it fails."""
    tool = find_tool(name)
    command = [str(tool) if tool.name == name else name, *(os.fspath(word) for word in arguments)]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, executable=tool, stdin=pipe, stdout=pipe, stderr=pipe
    ) as process:
        try:
            stdout, stderr = process.communicate(stdin)
        except BaseException:
            # Killing the tool, as subprocess.run does, would leave its unfinished files.
            process.terminate()
            process.wait()
            raise
    done = subprocess.CompletedProcess(command, process.returncode, stdout, stderr)
    if done.returncode:
        message = done.stderr.decode(errors="replace").strip()
        raise ToolError(
            message or f"{name} ended with status {done.returncode}",
            command,
            done.returncode,
            stdout,
        )
    return done


def tensor_name(name: str) -> str:
    """`node:port`, as the tools spell a tensor."""
    return name if ":" in name else f"{name}:0"


def spell_flags(**options: object) -> list[str]:
    """Flags of a command: one per entry of a list or mapping, and none for None."""
    flags = []
    for name, value in options.items():
        if isinstance(value, Mapping):
            value = [f"{key}={str(entry).lower()}" for key, entry in value.items()]
        for entry in value if isinstance(value, list | tuple) else [value]:
            if entry is not None:
                flags.append(f"--{name.replace('_', '-')}={entry}")
    return flags
