"""The memory in which a compiled model keeps its variables from call to call."""

import ctypes
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from qat_mlir._tools import QatError


class StateLayout(NamedTuple):
    """What a library says about its state."""

    variables: list[Any]
    size: int
    reset: Callable[[int], None]


class State:
    """The variables of one stream. Calls on it take turns."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._variables: list[Any] | None = None
        self._memory: ctypes.Array[ctypes.c_longdouble] | None = None
        self._has_failed = False

    def reset(self) -> None:
        with self._lock:
            self._variables = None
            self._has_failed = False

    def run(self, layout: StateLayout, function: Callable[..., int], *arguments: Any) -> int:
        """Calls `function` with the address of the state after `arguments`."""
        with self._lock:
            if self._has_failed:
                raise QatError("a call failed and left the state half written; call reset()")
            if self._variables is None:
                if self._memory is None or ctypes.sizeof(self._memory) < layout.size:
                    count = layout.size // ctypes.sizeof(ctypes.c_longdouble) + 1
                    self._memory = (ctypes.c_longdouble * count)()
                layout.reset(ctypes.addressof(self._memory))
                self._variables = layout.variables
            elif self._variables != layout.variables:
                raise QatError("the model keeps other variables for these shapes; call reset()")
            status = function(*arguments, self._memory)
            self._has_failed = status != 0
            return status
