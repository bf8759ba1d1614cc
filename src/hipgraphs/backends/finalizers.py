"""Giving things back to a driver when Python drops them, which can be on any thread and at any moment."""

from __future__ import annotations

import contextlib
import ctypes
from collections import deque
from collections.abc import Callable

from hipgraphs.backends.callbacks import this_thread
from hipgraphs.errors import DeviceError


class Finalizers:
    """Finalizers reach this through their back end, because a module's globals are gone late in the exit."""

    def __init__(self, guard: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext) -> None:
        self._guard = guard
        self.stopped = False
        self._postponed: deque[Callable[[], object]] = deque()
        self._keep_forever = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))

    def run(self, release: Callable[[], object]) -> None:
        if self.stopped:  # at exit or after a fork: the process's end frees all, and work may still be running
            self._keep_forever(release)
        elif this_thread.in_callback:
            self._postponed.append(release)
        else:
            with contextlib.suppress(DeviceError), self._guard():  # a faulted device says so at its next use
                release()

    def catch_up(self) -> None:
        if not self._postponed:
            return
        with contextlib.suppress(IndexError):
            while self._postponed and not this_thread.in_callback:
                self.run(self._postponed.popleft())
