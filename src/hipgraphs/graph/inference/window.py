"""Ancestry among a graph's newest nodes, as bits: a constant cost a node however tangled the edges are."""

from __future__ import annotations

from collections.abc import Collection, Sequence

REACH = 5120
"""The window holds at least this many of the newest nodes, and at most twice as many, in about 10 MB of bits."""


class Window:
    """Follows only edges from an older node to a newer one. It is filled when asked, since most graphs never ask."""

    __slots__ = ("_ancestors", "_first", "_parents")

    def __init__(self, parents: Sequence[Sequence[int]]) -> None:
        self._parents = parents
        self._first = 0
        self._ancestors: list[int] = []  # with the node itself; places and bits both count from `_first`

    def first(self) -> int:
        """The oldest node that it covers."""
        count = len(self._parents)
        return 0 if count <= 2 * REACH else ((count - 1) // REACH - 1) * REACH

    def backlog(self) -> int:
        """At most how many nodes it must take in before it can answer."""
        return min(len(self._parents) - self._first - len(self._ancestors), 2 * REACH)

    def forget_from(self, node: int) -> None:
        del self._ancestors[max(0, node - self._first) :]

    def ancestors_among(self, wanted: Collection[int], starts: Collection[int]) -> set[int]:
        """None of `wanted` is older than `first()`."""
        first = self.first()
        if gone := first - self._first:
            self._first, self._ancestors = first, [bits >> gone for bits in self._ancestors[gone:]]
        ancestors = self._ancestors
        for node in range(first + len(ancestors), len(self._parents)):
            bits = 1 << node - first
            for parent in self._parents[node]:
                if first <= parent < node:
                    bits |= ancestors[parent - first]
            ancestors.append(bits)
        bits, found, later = 0, set(), sorted(starts)
        for node in sorted(wanted, reverse=True):
            while later and later[-1] > node:
                if (start := later.pop()) not in found:
                    bits = bits | ancestors[start - first] if bits else ancestors[start - first]
            if bits >> node - first & 1:
                found.add(node)
        return found
