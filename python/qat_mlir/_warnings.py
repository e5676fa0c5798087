"""Warnings, which point at the caller of the package."""

import inspect
import os
import warnings


class QuantizationWarning(UserWarning):
    """Something was left in float, or may not behave as expected."""


def warn(message: str) -> None:
    package = os.path.dirname(__file__)
    level, frame = 1, inspect.currentframe()
    while frame and os.path.dirname(frame.f_code.co_filename) == package:
        level, frame = level + 1, frame.f_back
    warnings.warn(message, QuantizationWarning, stacklevel=level)


def pass_on_warnings(stderr: bytes) -> None:
    """Repeats each warning of a tool."""
    for line in stderr.decode(errors="replace").splitlines():
        if line.startswith("warning: "):
            warn(line.removeprefix("warning: "))
