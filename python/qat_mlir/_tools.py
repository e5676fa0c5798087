"""Finds and runs the executables, which hold all of the compiler."""

import contextlib
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any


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


@contextlib.contextmanager
def model_file(model: Any) -> Iterator[Path]:
    """Yields a path under which the tools can read `model`.

    A model is a path, a GraphDef or MetaGraphDef (also serialized), a tf.Graph, or anything with
    a `save(path)` method that writes one of those files.
    """
    if isinstance(model, str | os.PathLike):
        yield Path(model).absolute()
        return
    if hasattr(model, "as_graph_def"):
        model = model.as_graph_def()
    if hasattr(model, "SerializeToString"):
        model = model.SerializeToString(deterministic=True)
    with tempfile.TemporaryDirectory(prefix="qat-") as folder:
        path = Path(folder, "model.pb")
        if isinstance(model, bytes):
            path.write_bytes(model)
        elif hasattr(model, "save"):
            model.save(path)
        else:
            raise TypeError(f"expected a path or a graph, got {type(model).__name__}")
        yield path
