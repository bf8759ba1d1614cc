"""A graph's edges by node, built only when edges are added by hand, to refuse duplicates and cycles."""

from __future__ import annotations

from collections.abc import Iterator, Sequence


class Wiring:
    __slots__ = ("_backward", "_forward", "_ordered", "_seen")

    def __init__(self) -> None:
        self._forward: dict[int, dict[int, None]] = {}
        self._backward: dict[int, dict[int, None]] = {}
        self._ordered = True
        self._seen = 0

    def catch_up(self, sources: Sequence[int], targets: Sequence[int]) -> None:
        for source, target in zip(sources[self._seen :], targets[self._seen :], strict=True):
            self._forward.setdefault(source, {})[target] = None
            self._backward.setdefault(target, {})[source] = None
            self._ordered &= source < target
        self._seen = len(sources)

    def has(self, source: int, target: int) -> bool:
        return target in self._forward.get(source, ())

    def reaches(self, start: int, goal: int) -> bool:
        """Searches from both ends in step, so it costs no more than the smaller side."""
        if start == goal or (self._ordered and start > goal):
            return start == goal
        below, above = {start}, {goal}
        searches = zip(_explore(self._forward, below), _explore(self._backward, above), strict=False)
        return any(down in above or up in below for down, up in searches) or goal in below or start in above


def _explore(neighbours: dict[int, dict[int, None]], seen: set[int]) -> Iterator[int]:
    queue = list(seen)
    for node in queue:
        for other in neighbours.get(node, ()):
            if other not in seen:
                seen.add(other)
                queue.append(other)
            yield other
