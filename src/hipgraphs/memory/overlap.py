"""Exact answers on strided layouts of any size: whether two share a byte, and whether one lies within another."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy as np

from hipgraphs.memory.buffer import Buffer
from hipgraphs.memory.strides import Axes, merged_axes

_MAX_WORK = 100_000
_ROWS_AT_ONCE = 1 << 20


def share_bytes(first: int, first_axes: Axes, second: int, second_axes: Axes) -> bool:
    """Each is an address and its axes in bytes. A pair that is too hard to tell counts as sharing."""
    try:
        return np.shares_memory(_outline(first, first_axes), _outline(second, second_axes), max_work=_MAX_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _outline(address: int, axes: Axes) -> np.ndarray[Any, Any]:
    """An array for NumPy's overlap solver. It has no memory, and must never be read."""
    shape, strides = zip(*axes, strict=True)
    layout = {"shape": shape, "strides": strides, "typestr": "|u1", "data": (address or 1, True), "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=layout))


def lies_within(view: Buffer, axes: Axes) -> bool:
    """Whether rows that start at the view's address, and end within its span, avoid its gaps."""
    steps = sorted((abs(stride), count) for count, stride in zip(view.shape, view.strides, strict=True) if stride)[::-1]
    (run, _), *outer = merged_axes(tuple(n for _, n in steps), tuple(s for s, _ in steps), view.dtype.itemsize)
    (width, _), (height, pitch), (depth, slice_pitch) = (*axes, (1, 0))[:3]
    for first in range(0, height * depth if outer else 0, _ROWS_AT_ONCE):
        slices, rows = np.divmod(np.arange(first, min(first + _ROWS_AT_ONCE, height * depth)), height)
        offsets = view.address - view.start + rows * pitch + slices * slice_pitch
        for count, stride in reversed(outer):
            offsets -= np.minimum(offsets // stride, count - 1) * stride
        if offsets.max() + width > run:
            return False
    return True
