"""Running a host node's function, on a thread that must not call the driver or wait for it."""

from __future__ import annotations

import threading

from hipgraphs.errors import CallbackError, DeviceError
from hipgraphs.extension import native
from hipgraphs.graph.nodes import HostCall


class _ThreadState(threading.local):
    in_callback = False


this_thread = _ThreadState()


def mark_callback_thread(in_callback: bool) -> None:
    this_thread.in_callback = in_callback
    if native is not None:
        native.mark_callback_thread(in_callback)


def run_callback(call: HostCall, failures: list[Exception]) -> None:
    outer = this_thread.in_callback
    mark_callback_thread(True)
    try:
        assert call.fn is not None
        call.fn()
    except BaseException as error:
        if not failures:  # only the first is raised, and a loop could pile up millions
            failure = CallbackError(f"the host node's function {call.label} raised {error!r}; the graph ran on")
            failure.__cause__ = error
            failures.append(failure)
    finally:
        mark_callback_thread(outer)


def refuse_in_callback() -> None:
    if this_thread.in_callback:
        raise DeviceError("a host node's function cannot use the device; copy what it needs to pinned memory first")


def raise_failure(failures: list[Exception]) -> None:
    """Raise the first thing that went wrong in launched work since the last wait."""
    if failures:
        found = failures[:1]
        failures.clear()
        for failure in found:
            raise failure
