"""Which nodes already come before which: the question behind dropping redundant edges."""

from __future__ import annotations

import heapq
from collections.abc import Collection

_SEARCH_BUDGET = 48
_MAX_LANDMARKS = 1024


class Ancestry:
    """A growing graph in which ancestors are found by a short search backwards.

    A search that runs long leaves a landmark, the full set of one node's ancestors as bits, at which later
    searches stop. That keeps long skip connections from making the whole quadratic.
    """

    __slots__ = ("_landmarks", "_ordered", "_parents", "exits")

    def __init__(self) -> None:
        self._parents: list[tuple[int, ...]] = []
        self._landmarks: dict[int, bytes] = {}
        self._ordered = True
        self.exits: dict[int, None] = {}

    def __len__(self) -> int:
        return len(self._parents)

    def append(self, parents: tuple[int, ...]) -> None:
        """Add a node. `parents` may include ancestors that no edge joins it to: they shorten searches."""
        exits = self.exits
        for parent in parents:
            if parent in exits:
                del exits[parent]
        exits[len(self._parents)] = None
        self._parents.append(parents)

    def link(self, sources: list[int], targets: list[int]) -> None:
        """Add edges between nodes that are already here."""
        added: dict[int, list[int]] = {}
        for source, target in zip(sources, targets, strict=True):
            added.setdefault(target, []).append(source)
            self._ordered &= source < target
            self.exits.pop(source, None)
        for target, parents in added.items():
            self._parents[target] += tuple(parents)
        if added and self._landmarks and not (self._ordered and min(added) > max(self._landmarks)):
            self._landmarks.clear()

    def latest(self, nodes: Collection[int]) -> list[int]:
        """Those of `nodes` that are no ancestor of another, in creation order."""
        kept = sorted(nodes)
        if len(kept) == 2 and kept[0] in self._parents[kept[1]]:
            return kept[1:]
        doubtful = {node for node in (kept[:-1] if self._ordered else kept) if node not in self.exits}
        found = self.ancestors_among(doubtful, kept) if doubtful else ()
        return [node for node in kept if node not in found] if found else kept

    def ancestors_among(self, wanted: set[int], starts: Collection[int]) -> set[int]:
        """Those of `wanted` that are an ancestor of one of `starts`."""
        missing, lowest = set(wanted), min(wanted) if self._ordered else -1
        queue, seen, steps = sorted(starts, reverse=True), set(starts), 0
        for node in queue:
            landmark = self._landmarks.get(node)
            if landmark is not None:
                missing = {other for other in missing if not _has_bit(landmark, other)}
            elif node > lowest:
                steps += len(self._parents[node])
                for parent in self._parents[node]:
                    missing.discard(parent)
                    if parent not in seen:
                        seen.add(parent)
                        queue.append(parent)
            if not missing:
                break
        if steps > _SEARCH_BUDGET + 4 * len(starts):
            self._leave_landmark(queue[0])
        return wanted - missing

    def _leave_landmark(self, start: int) -> None:
        if start in self._landmarks:
            return
        # Newest first, so that a landmark is met before the ancestors that it would spare visiting.
        bits, pending = bytearray(len(self._parents) // 8 + 1), [-start]
        inherited = b""
        while pending:
            node = -heapq.heappop(pending)
            if _has_bit(inherited, node):
                continue
            if node in self._landmarks:
                inherited = _union(inherited, self._landmarks[node])
                continue
            for parent in self._parents[node]:
                if not _has_bit(bits, parent):
                    bits[parent >> 3] |= 1 << (parent & 7)
                    heapq.heappush(pending, -parent)
        if len(self._landmarks) >= _MAX_LANDMARKS:
            del self._landmarks[next(iter(self._landmarks))]
        self._landmarks[start] = _union(inherited, bits)


def _union(left: bytes, right: bytes | bytearray) -> bytes:
    both = int.from_bytes(left, "little") | int.from_bytes(right, "little")
    return both.to_bytes(max(len(left), len(right)), "little")


def _has_bit(bits: bytes | bytearray, index: int) -> bool:
    return index >> 3 < len(bits) and bool(bits[index >> 3] >> (index & 7) & 1)
