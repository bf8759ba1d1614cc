"""Times that hold still on a busy machine."""

import gc
import time


def cpu_seconds(work, *arguments):
    """The least of three runs. What other tests left is hidden from the garbage collector."""
    gc.freeze()
    try:
        return min(_once(work, arguments) for _ in range(3))
    finally:
        gc.unfreeze()


def _once(work, arguments):
    start = time.thread_time()
    work(*arguments)
    return time.thread_time() - start
