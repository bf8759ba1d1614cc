"""Waiting for a GPU in a way that Ctrl-C can interrupt, which no driver call allows."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future


def gets_signals() -> bool:
    return threading.current_thread() is threading.main_thread()


def wait_on_new_thread(block: Callable[[], object]) -> None:
    """Where the extension, which keeps a thread ready, is not built."""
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
