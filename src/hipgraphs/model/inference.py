"""The edges that follow from what nodes read and write, with none that is redundant."""

from __future__ import annotations

from typing import NamedTuple

from hipgraphs.model.ancestry import Ancestry
from hipgraphs.model.footprints import Footprints
from hipgraphs.model.op import Access

_WIDE_READ_SEGMENTS = 32
_MAX_WIDE_READS = 16


class _WideRead(NamedTuple):
    start: int
    end: int
    node: int
    writes_before: int


class Inference:
    """The history of one graph's nodes. A node whose accesses are unknown (None) is ordered against all.

    A read of very many segments is kept aside instead of being noted in each. If the next such read comes
    after it, only the writes in between matter, so a loop that fills a buffer and rereads it stays linear.
    """

    __slots__ = ("_barriers", "_footprints", "_wide_reads", "_writes_since", "ancestry")

    def __init__(self) -> None:
        self.ancestry = Ancestry()
        self._forget_all([])

    def _forget_all(self, barriers: list[int]) -> None:
        self._barriers = barriers
        self._footprints = Footprints()
        self._wide_reads: list[_WideRead] = []
        self._writes_since: list[tuple[int, int, int]] = []

    def note(self, accesses: list[Access] | None) -> None:
        """Add a node that has edges of its own, so that it may not come after what it conflicts with."""
        node = len(self.ancestry)
        self.ancestry.append(())
        self._spread_wide_reads(keep=0)
        if accesses is None:
            self._barriers.append(node)
        for start, end, writes in accesses or ():
            for segment in self._footprints.covering(start, end):
                (segment.writers if writes else segment.readers).append(node)

    def infer(self, accesses: list[Access] | None) -> list[int]:
        """Add a node, and return those that it must wait for."""
        ancestry = self.ancestry
        node = len(ancestry)
        if accesses is None:
            dependencies = sorted(ancestry.exits)
            ancestry.append(tuple(dependencies))
            self._forget_all([node])
            return dependencies
        conflicts, by_start = set(self._barriers), self._footprints.by_start
        wide: list[Access] = []
        for access in accesses:
            start, end, writes = access
            segment = by_start.get(start)
            if segment is None or segment.end != end:
                if writes or self._footprints.count(start, end) < _WIDE_READ_SEGMENTS:
                    self._touch_segments(start, end, writes, node, conflicts)
                else:
                    wide.append(access)
            elif writes:
                conflicts.update(segment.readers, segment.writers)
                segment.writers, segment.readers = [node], []
            else:
                conflicts.update(segment.writers)
                segment.readers.append(node)
        if wide or self._wide_reads:
            self._meet_wide_reads(accesses, wide, node, conflicts)
        conflicts.discard(node)
        dependencies = ancestry.latest(conflicts) if len(conflicts) > 1 else [*conflicts]
        ancestry.append(tuple(conflicts) if len(conflicts) < 16 else tuple(dependencies))
        return dependencies

    def _touch_segments(self, start: int, end: int, writes: bool, node: int, conflicts: set[int]) -> None:
        for segment in self._footprints.covering(start, end):
            conflicts.update(segment.writers)
            if writes:
                conflicts.update(segment.readers)
            else:
                segment.readers.append(node)
        if writes:
            self._footprints.overwrite(start, end, node)

    def _meet_wide_reads(self, accesses: list[Access], wide: list[Access], node: int, conflicts: set[int]) -> None:
        for start, end, writes in accesses:
            if writes:
                conflicts.update(read.node for read in self._wide_reads if read.start < end and start < read.end)
                self._writes_since.append((start, end, node))
        for start, end, _ in wide:
            if not self._follow_earlier_read(start, end, node, conflicts):
                self._add_writers(start, end, conflicts)
            self._wide_reads.append(_WideRead(start, end, node, len(self._writes_since)))
        self._spread_wide_reads(keep=_MAX_WIDE_READS)

    def _follow_earlier_read(self, start: int, end: int, node: int, conflicts: set[int]) -> bool:
        earlier = next((r for r in reversed(self._wide_reads) if start <= r.start and r.end <= end), None)
        if earlier is None or earlier.node == node:
            return False
        conflicts.update(
            writer for low, high, writer in self._writes_since[earlier.writes_before :] if low < end and start < high
        )
        self._add_writers(start, earlier.start, conflicts)
        self._add_writers(earlier.end, end, conflicts)
        conflicts.discard(node)
        if earlier.node not in conflicts and not self.ancestry.ancestors_among({earlier.node}, conflicts):
            return False
        self._wide_reads.remove(earlier)
        return True

    def _add_writers(self, start: int, end: int, conflicts: set[int]) -> None:
        for segment in self._footprints.covering(start, end) if start < end else ():
            conflicts.update(segment.writers)

    def _spread_wide_reads(self, keep: int) -> None:
        while len(self._wide_reads) > keep:
            read = self._wide_reads.pop(0)
            for segment in self._footprints.covering(read.start, read.end):
                segment.readers.append(read.node)
