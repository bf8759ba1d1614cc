"""Keeping Ctrl-C and the collector out of work that must not stop half way."""

from __future__ import annotations

import gc
import signal
import threading
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any, Self

from hipgraphs.frameworks.guards.known import PACKAGE

_SIGNALS = [int(number) for number in signal.valid_signals()]


class Uninterrupted:
    """Signals are handled when the block ends. A finalizer would pollute a record, and could break a capture."""

    def __init__(self) -> None:
        self.interrupted = False
        self._handlers: dict[int, Any] = {}
        self._pending: list[int] = []
        self._deferring = self._inside = False

    def __enter__(self) -> Self:
        for number in _SIGNALS if threading.current_thread() is threading.main_thread() else ():
            if callable(handler := signal.getsignal(number)):
                left = getattr(handler, "__self__", None)  # by a signal that came as a section began or ended
                is_left = isinstance(left, Uninterrupted) and not left._inside
                self._handlers[number] = left._handlers[number] if is_left else handler  # type: ignore[union-attr]
                signal.signal(number, self._handle)
        self._deferring = self._inside = True
        self._collecting = gc.isenabled()
        gc.disable()
        return self

    def __exit__(self, *failure: object) -> None:
        if self._collecting:
            gc.enable()
        self._deferring = self._inside = False
        for number, handler in self._handlers.items():
            if signal.getsignal(number) == self._handle:
                signal.signal(number, handler)
        while self._pending:
            number = self._pending.pop()
            self._handlers[number](number, None)

    def call(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """The user's own code can be interrupted."""
        try:
            self._deferring = False
            return function(*args, **kwargs)
        finally:
            self._deferring = True

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self.interrupted = True
        if self._deferring or (self._inside and not self._pending and _is_in_callback(frame)):
            self._pending.append(number)
        else:
            self._handlers[number](number, frame)


def code_in_call(frame: FrameType | None) -> Iterator[CodeType]:
    """That of this frame and its callers, as far as the user's function that a section has called."""
    while frame is not None and frame.f_code is not Uninterrupted.call.__code__:
        yield frame.f_code
        frame = frame.f_back


def _is_in_callback(frame: FrameType | None) -> bool:
    while frame is not None and not frame.f_code.co_filename.startswith(PACKAGE):
        frame = frame.f_back
    return frame is not None and frame.f_code is not Uninterrupted.call.__code__
