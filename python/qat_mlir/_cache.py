"""Compiles models to shared libraries, and keeps those on disk.

An entry is a library, then a zero, what the compiler said, and a checksum. It appears by an atomic
rename and never changes, so processes need no lock.
"""

import contextlib
import ctypes
import functools
import hashlib
import json
import os
import platform
import shutil
import tempfile
import time
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from qat_mlir._tools import find_tool, run_tool
from qat_mlir._warnings import pass_on_warnings

# Every library exports its C API under this prefix.
PREFIX = "model"
_LAYOUT_VERSION = 2
_CHECKSUM_BYTES = 4
_DEFAULT_MEGABYTES = 1024
_LONGEST_BUILD_SECONDS = 24 * 3600


def cache_folder() -> Path:
    if chosen := os.environ.get("QAT_CACHE_DIR"):
        return Path(chosen).absolute()
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home, "qat").absolute()


@functools.cache
def _describe_cpu() -> list[str]:
    """The CPU's model and extensions, since machines may share a home folder."""
    keys = ("model name", "flags", "CPU part", "Features")
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        return sorted({line for line in lines if line.startswith(keys)})
    return [platform.machine(), platform.node()]


def _describe_compiler() -> list[object]:
    """Tells every build apart, as a version number would not."""
    tool = find_tool("qat").resolve()
    status = tool.stat()
    return [str(tool), status.st_size, status.st_mtime_ns]


def _files_with_prefix(prefix: Path) -> list[Path]:
    siblings = prefix.parent.iterdir() if prefix.parent.is_dir() else ()
    return [path for path in siblings if path.name.startswith(prefix.name)]


def _find_sources(model: Path, checkpoint: Path | None) -> list[Path]:
    """Every file that the compiler may read for `model`."""
    if model.is_dir():
        files = [*model.iterdir(), *model.glob("variables/*")]
    else:
        files = _files_with_prefix(model.with_name(model.name.removesuffix(".meta")))
        files += model.parent.glob("variables/variables*")
    if checkpoint is not None:
        # The path of one of a checkpoint's files names the checkpoint too.
        files += _files_with_prefix(checkpoint.with_name(checkpoint.stem))
    return sorted(path for path in files if path.is_file())


def _make_key(settings: object, sources: Iterable[Path]) -> str:
    header = [_LAYOUT_VERSION, _describe_compiler(), _describe_cpu(), settings]
    digest = hashlib.sha256(json.dumps(header).encode())
    for path in sources:
        digest.update(json.dumps([path.name, path.stat().st_size]).encode())
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()


def _checksum(content: bytes | memoryview) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTES, "little")


def _read_messages(entry: Path) -> bytes | None:
    """None if the entry is damaged, since loading it would kill the process."""
    content = entry.read_bytes()
    end = len(content) - _CHECKSUM_BYTES
    if end <= 0 or content[end:] != _checksum(memoryview(content)[:end]):
        return None
    return content[content.rfind(0, 0, end) + 1 : end]


def _evict(folder: Path) -> None:
    """Deletes the libraries used longest ago; a process that has one loaded keeps it."""
    room = float(os.environ.get("QAT_CACHE_MEGABYTES", _DEFAULT_MEGABYTES)) * 2**20
    for path in folder.glob("qat-building-*"):
        # Only a process that was killed leaves these.
        with contextlib.suppress(OSError):
            if time.time() - path.stat().st_mtime > _LONGEST_BUILD_SECONDS:
                shutil.rmtree(path)
    entries = []
    for path in folder.glob("qat-" + "[0-9a-f]" * 64 + ".so"):
        with contextlib.suppress(OSError):
            entries.append((path.stat(), path))
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        room -= status.st_size
        if room < 0:
            with contextlib.suppress(OSError):
                path.unlink()


def _make_scratch(folder: Path) -> tempfile.TemporaryDirectory[str]:
    """A folder from which a rename reaches the cache, unless the cache is read-only."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(prefix="qat-building-", dir=folder)
    except OSError:
        return tempfile.TemporaryDirectory(prefix="qat-")


def _load_entry(entry: Path) -> tuple[ctypes.CDLL, bytes] | None:
    with contextlib.suppress(OSError):
        if (messages := _read_messages(entry)) is not None:
            library = ctypes.CDLL(str(entry))
            with contextlib.suppress(OSError):
                os.utime(entry)
            return library, messages
    return None


def _build_entry(
    entry: Path, model: Path, flags: Sequence[str], checkpoint: Path | None
) -> tuple[ctypes.CDLL, bytes]:
    if checkpoint is not None:
        flags = [*flags, f"--checkpoint={checkpoint}"]
    with _make_scratch(entry.parent) as scratch:
        built = Path(scratch, entry.name)
        done = run_tool(
            "qat", "compile", model, "-o", built, "--json", f"--prefix={PREFIX}", *flags
        )
        library = ctypes.CDLL(str(built))
        with contextlib.suppress(OSError):
            with built.open("ab") as file:
                file.write(b"\0" + done.stderr)
            with built.open("r+b") as file:
                file.write(_checksum(file.read()))
            built.replace(entry)
    _evict(entry.parent)
    return library, done.stderr


def load_library(model: Path, flags: Sequence[str], checkpoint: Path | None = None) -> ctypes.CDLL:
    """Loads what `qat compile` makes of `model` with `flags`, compiling it only if need be."""
    folder = cache_folder()
    settings = [model.name, checkpoint and checkpoint.name, *flags]
    entry = folder / f"qat-{_make_key(settings, _find_sources(model, checkpoint))}.so"
    library, messages = _load_entry(entry) or _build_entry(entry, model, flags, checkpoint)
    pass_on_warnings(messages)
    return library
