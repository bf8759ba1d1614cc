"""Short names for long lists of nodes, so that no history is copied or searched again and again."""

from __future__ import annotations

from hipgraphs.graph.inference.ancestry import Ancestry

Nodes = tuple[int, ...]
"""A few nodes. A negative number stands for a bundle of them."""

MAX_LOOSE = 12


class Bundles:
    """Each bundle remembers a follower, which comes after all its members.

    A node that comes after the follower has no need to look inside.
    """

    __slots__ = ("_ancestry", "_followers", "_members", "_reduced")

    def __init__(self, ancestry: Ancestry) -> None:
        self._ancestry = ancestry
        self._members: dict[int, Nodes] = {}
        self._followers: dict[int, int] = {}
        self._reduced: set[int] = set()

    def _bundle(self, members: Nodes) -> int:
        bundle = ~len(self._members)
        self._members[bundle] = members
        return bundle

    def joined(self, nodes: Nodes, newest: int) -> Nodes:
        """`nodes` and one more. The newest stays loose, since it may not be in the ancestry yet."""
        if newest in nodes:
            return nodes
        return (*nodes, newest) if len(nodes) < MAX_LOOSE else (self._bundle(nodes), newest)

    def shortened(self, nodes: set[int], follower: int) -> Nodes:
        """`nodes` as a few, given a node that comes after all of them but itself."""
        if len(nodes) <= MAX_LOOSE:
            return tuple(nodes)
        bundle = self._bundle(tuple(nodes - {follower}))
        self._followers[bundle] = follower
        return (bundle, follower) if follower in nodes else (bundle,)

    def unpack(self, conflicts: set[int], node: int) -> None:
        """Replaces the bundles that `node` must wait for with those of their members that may matter."""
        bundles = [bundle for bundle in conflicts if bundle < 0]
        conflicts.difference_update(bundles)
        for bundle in bundles:
            follower = self._followers.get(bundle)
            if follower is None or not (follower == node or self._ancestry.leads_to(follower, conflicts)):
                conflicts.update(self._latest_members(bundle))
            self._followers[bundle] = node

    def _latest_members(self, bundle: int) -> Nodes:
        if bundle not in self._reduced:
            found, pending = set[int](), [bundle]
            for inner in pending:
                pending += [member for member in self._members[inner] if member < 0 and member not in found]
                found.update(self._members[inner])
            self._members[bundle] = tuple(self._ancestry.latest(sorted(node for node in found if node >= 0)))
            self._reduced.add(bundle)
        return self._members[bundle]
