"""Waiting for a GPU in a way that Ctrl-C can interrupt, which no driver call allows."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future

_POLL_SECONDS = 0.005


def wait(block: Callable[[], object], is_done: Callable[[], bool] | None) -> None:
    """Call `block`: here if `is_done` soon says that it will return at once, and otherwise on another thread."""
    if threading.current_thread() is not threading.main_thread() or (is_done and _becomes_true(is_done)):
        block()
        return
    outcome: Future[object] = Future()

    def run() -> None:
        try:
            outcome.set_result(block())
        except Exception as error:
            outcome.set_exception(error)

    try:
        threading.Thread(target=run, name="hipgraphs-wait", daemon=True).start()
    except RuntimeError:  # no thread can start once the interpreter is exiting
        run()
    outcome.result()


def _becomes_true(is_done: Callable[[], bool]) -> bool:
    deadline = time.perf_counter() + _POLL_SECONDS
    while not is_done():
        if time.perf_counter() > deadline:
            return False
    return True
