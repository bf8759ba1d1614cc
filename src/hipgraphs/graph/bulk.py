"""Making a Python object for each node of a very large graph."""

from __future__ import annotations

import gc
from collections.abc import Callable
from typing import Any, TypeVar

_Result = TypeVar("_Result")


def uncollected(work: Callable[[], _Result]) -> _Result:
    """For work that makes many objects and no cycles, during which the collector would search the heap in vain."""
    if not gc.isenabled():
        return work()
    try:
        gc.disable()
        return work()
    finally:
        gc.enable()


def grouped(count: int, keys: Any, values: Any) -> list[list[int]]:
    groups: list[list[int]] = uncollected(lambda: [[] for _ in range(count)])
    for key, value in zip(keys, values, strict=True):
        groups[key].append(value)
    return groups
