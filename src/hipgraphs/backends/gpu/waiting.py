"""Waiting for a GPU in a way that Ctrl-C can interrupt, which no driver call allows."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future


def wait(block: Callable[[], object]) -> None:
    """Call `block`, on another thread if this is the one that signals go to."""
    if threading.current_thread() is not threading.main_thread():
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
