"""The commands that pip installs. Each hands its process over to the executable in the package."""

import os
import signal
import sys
from typing import NoReturn

from qat_mlir._tools import PACKAGED_TOOLS


def _become(name: str) -> NoReturn:
    # Python ignores this signal, and the executable would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(PACKAGED_TOOLS, [name, *sys.argv[1:]])


def qat() -> NoReturn:
    _become("qat")


def qat_opt() -> NoReturn:
    _become("qat-opt")


def qat_translate() -> NoReturn:
    _become("qat-translate")
