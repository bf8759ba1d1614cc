"""The best match between two sequences that keeps their order, in time that grows linearly with their length."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Keys = NDArray[np.int32]
"""A row for each way in which items can be alike, and a column for each item."""

GAP = 10
"""What an item with no partner costs, in the units of the gains."""

_WHOLE, _WINDOW = 3000, 1024


def common_runs(old: Keys, new: Keys, gains: Sequence[int]) -> list[tuple[int, int]]:
    """The pairs of positions that gain most. A pair gains `gains[k]` for each row `k` in which its keys are equal.

    Long sequences are matched a window at a time, of which the last quarter is matched again with the next. So the
    match can lose its place where a stretch longer than a window was removed and another added.
    """
    start = _equal_run(old, new)
    tail = _equal_run(old[:, start:][:, ::-1], new[:, start:][:, ::-1])
    old_end, new_end = old.shape[1] - tail, new.shape[1] - tail
    pairs, a, b = [(at, at) for at in range(start)], start, start
    while a < old_end and b < new_end:
        last = (old_end - a) * (new_end - b) <= _WHOLE**2
        rows, columns = (old_end - a, new_end - b) if last else (min(old_end - a, _WINDOW), min(new_end - b, _WINDOW))
        scores = _scores(old[:, a : a + rows], new[:, b : b + columns], gains)
        i, j = (rows, columns) if last else _way_out(scores, (old_end - a) - (new_end - b))
        found = _trace(scores, i, j)
        if not last and (settled := found[: len(found) * 3 // 4]) and sum(settled[-1]) > _WINDOW // 4:
            found, i, j = settled, settled[-1][0] + 1, settled[-1][1] + 1
        pairs += [(a + x, b + y) for x, y in found]
        a, b = a + i, b + j
    return pairs + [(old_end + step, new_end + step) for step in range(tail)]


def _equal_run(old: Keys, new: Keys) -> int:
    count = min(old.shape[1], new.shape[1])
    unequal = np.flatnonzero((old[:, :count] != new[:, :count]).any(axis=0))
    return int(unequal[0]) if len(unequal) else count


def _scores(old: Keys, new: Keys, gains: Sequence[int]) -> Keys:
    """At [i, j], the most that the first i old items and the first j new ones can gain."""
    gain = np.zeros((old.shape[1], new.shape[1]), np.int8)
    for before, after, amount in zip(old, new, gains, strict=True):
        gain += (before[:, None] == after).view(np.int8) * np.int8(amount)
    scores = np.zeros((old.shape[1] + 1, new.shape[1] + 1), np.int32)
    for above, row, gained in zip(scores, scores[1:], gain, strict=False):
        np.maximum.accumulate(np.maximum(above[:-1] + gained, above[1:]), out=row[1:])
    return scores


def _way_out(scores: Keys, surplus: int) -> tuple[int, int]:
    """Where on its far edges to leave a window. Gaps that the lengths make certain anyway count half."""
    rows, columns = scores.shape[0] - 1, scores.shape[1] - 1
    i = np.concatenate([np.full(columns + 1, rows), np.arange(rows + 1)])
    j = np.concatenate([np.arange(columns + 1), np.full(rows + 1, columns)])
    best = np.argmin(GAP * (i + j) - scores[i, j] + GAP // 2 * abs(surplus - (i - j)))
    return int(i[best]), int(j[best])


def _trace(scores: Keys, i: int, j: int) -> list[tuple[int, int]]:
    """Of equally good partners, each item gets the earliest."""
    pairs, score = [], scores.item
    while i and j:
        if score(i, j) == score(i - 1, j):
            i -= 1
        elif score(i, j) == score(i, j - 1):
            j -= 1
        else:
            i, j = i - 1, j - 1
            pairs.append((i, j))
    return pairs[::-1]
