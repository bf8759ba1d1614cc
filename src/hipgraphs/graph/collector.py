"""Work that makes many objects and no cycles, during which the collector would only go through the heap in vain."""

from __future__ import annotations

import gc
from collections.abc import Callable
from typing import TypeVar

_Result = TypeVar("_Result")


def uncollected(work: Callable[[], _Result]) -> _Result:
    if not gc.isenabled():
        return work()
    try:
        gc.disable()
        return work()
    finally:
        gc.enable()
