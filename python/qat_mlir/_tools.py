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
    """A tool failed: `message` is what it said, and `command` repeats the failure."""

    def __init__(self, message: str, command: Sequence[str], status: int) -> None:
        super().__init__(message, command, status)
        self.message = message
        self.command = list(command)
        self.status = status

    def __str__(self) -> str:
        return f"{self.message}\ncommand: {shlex.join(self.command)}"


def find_tool(name: str) -> Path:
    """Looks in the installed package, then on PATH."""
    found = shutil.which(name, path=Path(__file__).parent / "bin") or shutil.which(name)
    if found is None:
        raise QatError(f"cannot find {name}: install qat-mlir, or put build/bin on PATH")
    return Path(found).absolute()


def run_tool(
    name: str, *arguments: str | os.PathLike[str], stdin: bytes = b""
) -> subprocess.CompletedProcess[bytes]:
    """Runs a tool to its end and returns what it wrote; raises ToolError if it fails."""
    command = [str(find_tool(name)), *(os.fspath(word) for word in arguments)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe) as process:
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
            message or f"{name} ended with status {done.returncode}", command, done.returncode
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
