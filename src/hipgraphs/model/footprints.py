"""For every byte, the nodes that last wrote it and those that have read it since."""

from __future__ import annotations

from bisect import bisect_left, bisect_right


class Segment:
    """A range of bytes with one history."""

    __slots__ = ("end", "readers", "writers")

    def __init__(self, end: int, writers: list[int], readers: list[int]) -> None:
        self.end = end
        self.writers = writers
        self.readers = readers


class Footprints:
    """Disjoint segments, cut at the edges of the ranges that are asked for."""

    __slots__ = ("_starts", "by_start")

    def __init__(self) -> None:
        self._starts: list[int] = []
        self.by_start: dict[int, Segment] = {}

    def count(self, start: int, end: int) -> int:
        return bisect_left(self._starts, end) - bisect_left(self._starts, start)

    def covering(self, start: int, end: int) -> list[Segment]:
        """Segments that make up exactly this range."""
        segment = self.by_start.get(start)
        if segment is not None and segment.end == end:
            return [segment]
        self._cut(start)
        self._cut(end)
        first, last = bisect_left(self._starts, start), bisect_left(self._starts, end)
        starts, position = [], start
        for known in [*self._starts[first:last], end]:
            if position < known:
                self.by_start[position] = Segment(known, [], [])
                starts.append(position)
            if known < end:
                starts.append(known)
                position = self.by_start[known].end
        if len(starts) > last - first:
            self._starts[first:last] = starts
        return [self.by_start[known] for known in starts]

    def overwrite(self, start: int, end: int, writer: int) -> None:
        """Forget the history of a range: `writer` comes after all of it."""
        self._cut(start)
        self._cut(end)
        first, last = bisect_left(self._starts, start), bisect_left(self._starts, end)
        for known in self._starts[first:last]:
            del self.by_start[known]
        self._starts[first:last] = [start]
        self.by_start[start] = Segment(end, [writer], [])

    def _cut(self, address: int) -> None:
        at = bisect_right(self._starts, address)
        if at and self._starts[at - 1] < address:
            segment = self.by_start[self._starts[at - 1]]
            if address < segment.end:
                self.by_start[address] = Segment(segment.end, segment.writers[:], segment.readers[:])
                self._starts.insert(at, address)
                segment.end = address
