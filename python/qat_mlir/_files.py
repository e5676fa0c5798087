"""Writes a file as the tools do: whole or not at all, and without destroying anything else."""

import contextlib
import errno
import os
import shutil
import stat
import tempfile
from pathlib import Path


def _copy_permissions(old: Path, new: Path) -> None:
    status = old.stat()
    # This includes access control lists.
    shutil.copystat(old, new)
    # Only root may give a file away, and only a member may choose a group.
    with contextlib.suppress(OSError):
        os.chown(new, status.st_uid, -1)
    try:
        os.chown(new, -1, status.st_gid)
    except OSError:
        # The writer's own group gets no more than everybody had.
        mode = stat.S_IMODE(status.st_mode)
        new.chmod(mode & (~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3))


def write_file(path: str | os.PathLike[str], content: bytes) -> None:
    """A file that is replaced keeps its owner and permissions, and a link is followed."""
    if os.path.exists(path) and not os.path.isfile(path):
        # A pipe or a device is written to, not replaced.
        Path(path).write_bytes(content)
        return
    target = Path(path).resolve()
    # A rename asks only the folder.
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))
    with tempfile.TemporaryDirectory(prefix=".qat-", dir=target.parent) as folder:
        draft = Path(folder, "draft")
        draft.write_bytes(content)
        if target.exists():
            _copy_permissions(target, draft)
            os.utime(draft)
        draft.replace(target)
