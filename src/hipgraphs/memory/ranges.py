"""The ranges of bytes that views cover."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from itertools import accumulate

from hipgraphs.memory.buffer import Buffer

Access = tuple[int, int, bool]
"""The first address, the address past the last, and whether the bytes are written."""
MAX_EXACT_RUNS = 1024
"""A strided view with more separate runs of bytes than this counts as touching its gaps too."""


def strided_accesses(address: int, axes: list[tuple[int, int]], writes: bool) -> list[Access]:
    """The runs of bytes in a layout of (count, stride) axes whose first axis is one run."""
    width, starts, runs = axes[0][0], [address], 1
    for count, _ in axes[1:]:
        runs *= count
    if not width:
        return []
    if runs > MAX_EXACT_RUNS:
        reaches = [(count - 1) * stride for count, stride in axes[1:]]
        low, high = sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0)
        return [(address + low, address + high + width, writes)]
    for count, stride in axes[1:]:
        starts = [start + i * stride for i in range(count) for start in starts]
    return [(start, start + width, writes) for start in starts]


def all_accesses(parts: Iterable[list[Access] | None]) -> list[Access] | None:
    found: dict[Access, None] = {}
    for part in parts:
        if part is None:
            return None
        found.update(dict.fromkeys(part))
    return list(found)


def buffer_accesses(buffers: Iterable[Buffer], writes: bool) -> list[Access]:
    return [run for b in buffers if b.end > b.start for run in strided_accesses(b.address, b.axes(), writes)]


class Ranges:
    """Ranges of addresses, as their starts in order and the furthest that any up to each reaches."""

    def __init__(self, ranges: Iterable[tuple[int, int]]) -> None:
        self._ranges = sorted(set(ranges))
        self.starts = [start for start, _ in self._ranges]
        self.reaches = list(accumulate((end for _, end in self._ranges), max))

    def meet(self, start: int, end: int) -> bool:
        before = bisect_left(self.starts, end)
        return before > 0 and self.reaches[before - 1] > start

    def meeting(self, start: int, end: int) -> list[tuple[int, int]]:
        nearby = self._ranges[bisect_right(self.reaches, start) : bisect_left(self.starts, end)]
        return [found for found in nearby if found[1] > start]
