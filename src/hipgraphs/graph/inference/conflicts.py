"""The edges that a graph lacks, given what its nodes touch.

Edge inference cannot answer this in linear time: between n writers and n readers that meet at one empty node, it
finds n * n edges.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence

from hipgraphs.graph.inference.ancestry import Ancestry
from hipgraphs.memory.ranges import Access

Range = tuple[int, int]
Edge = tuple[int, int]
_MAX_RECENT = 8


class _Log:
    """Nodes that touched some bytes in one way. Whatever comes after `witness` comes after all of `older`."""

    __slots__ = ("older", "recent", "witness")

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.recent: list[int] = []
        self.older: list[int] = []
        self.witness: int | None = None


class _Span:
    """A node of a segment tree: the readers and the writers of all of its bytes, and those of only some."""

    __slots__ = ("part", "whole")

    def __init__(self) -> None:
        self.whole = _Log(), _Log()
        self.part = _Log(), _Log()


def missing_edges(
    parents: Sequence[Sequence[int]], accesses: Sequence[list[Access]], early: Mapping[Edge, bool] | None = None
) -> Iterator[Edge]:
    """Nodes are numbered in a legal order. Each edge is found as if those before it had been added.

    `early` has the edges whose target may start once the source has started, and for each whether the target then
    waits for the source's end. A node at such an edge is searched as two: its start, and its work.
    """
    if not early:
        return _missing_edges(parents, accesses)
    split, starts, works = {node for edge in early for node in edge}, list[int](), list[int]()
    steps: list[tuple[int, list[int], list[Access]]] = []
    for node, sources in enumerate(parents):
        starts.append(len(steps))
        before = [(starts if (source, node) in early else works)[source] for source in sources]
        if node in split:
            steps.append((node, before, []))
            before = [starts[node], *(works[source] for source in sources if early.get((source, node)))]
        works.append(len(steps))
        steps.append((node, before, accesses[node]))
    nodes, parents, accesses = zip(*steps, strict=True)
    return ((nodes[source], nodes[target]) for source, target in _missing_edges(parents, accesses))


def _missing_edges(parents: Sequence[Sequence[int]], accesses: Sequence[list[Access]]) -> Iterator[Edge]:
    spans = _spans({(start, end) for runs in accesses for start, end, _ in runs})
    ancestry = Ancestry()
    for node, runs in enumerate(accesses):
        conflicting: list[_Log] = []
        for start, end, writes in runs:
            inside, around = spans[start, end]
            for logs in [span.part for span in inside] + [span.whole for span in inside + around]:
                conflicting += [log for log in (logs if writes else logs[1:]) if log.recent or log.older]
        conflicting, sources = list(dict.fromkeys(conflicting)), parents[node]
        doubted = _not_before(ancestry, {log.witness for log in conflicting if log.witness is not None}, sources)
        for log in conflicting:
            if log.witness in doubted:
                log.recent, log.older, log.witness = log.older + log.recent, [], None
        missing = sorted(_not_before(ancestry, {other for log in conflicting for other in log.recent}, sources))
        missing = missing and ancestry.latest(missing)
        yield from ((source, node) for source in missing)
        ancestry.append((*sources, *missing))
        for start, end, writes in runs:
            for span in spans[start, end][0] if writes else ():
                for log in span.whole + span.part:
                    log.clear()
        for log in conflicting:
            if len(log.recent) > _MAX_RECENT:
                _shorten(log, ancestry, node)
        for start, end, writes in runs:
            inside, around = spans[start, end]
            for logs in [span.whole for span in inside] + [span.part for span in around]:
                if node not in logs[writes].recent[-1:]:
                    logs[writes].recent.append(node)


def _not_before(ancestry: Ancestry, nodes: set[int], sources: Sequence[int]) -> set[int]:
    """Those of `nodes` that are neither one of `sources` nor an ancestor of one."""
    nodes = nodes.difference(sources)
    return nodes - ancestry.ancestors_among(nodes, sources) if nodes and sources else nodes


def _shorten(log: _Log, ancestry: Ancestry, follower: int) -> None:
    """`follower` comes after the whole log. The earliest node that does is the likeliest to precede others too."""
    log.recent = ancestry.latest(log.recent)
    if len(log.recent) > _MAX_RECENT // 2:
        wanted = {*log.recent} if log.witness is None else {*log.recent, log.witness}
        path = _path(ancestry, max(wanted), follower)
        first = bisect_left(path, True, hi=len(path) - 1, key=lambda node: not _not_before(ancestry, wanted, [node]))
        log.older += log.recent
        log.recent, log.witness = [], path[first]


def _path(ancestry: Ancestry, source: int, target: int) -> list[int]:
    following, queue = {target: target}, [target]
    for node in queue:
        if source in following:
            break
        for parent in ancestry.parents[node]:
            if parent >= source and parent not in following:
                following[parent] = node
                queue.append(parent)
    path = [source]
    while path[-1] != target:
        path.append(following[path[-1]])
    return path


def _spans(ranges: set[Range]) -> dict[Range, tuple[list[_Span], list[_Span]]]:
    """For each range, the few spans that make it up, and the larger ones that hold part of it.

    Each cluster of overlapping ranges has its own tree, and only spans that make up some range exist, so a buffer
    that is used whole, or whole and in slices, costs one or two spans for each access.
    """
    found = {}
    for cluster in _clusters(ranges):
        bounds = sorted({bound for pair in cluster for bound in pair})
        pieces = {pair: _pieces(bounds, *pair) for pair in cluster}
        made = {key: _Span() for inside, _ in pieces.values() for key in inside}
        for pair, (inside, around) in pieces.items():
            found[pair] = [made[key] for key in inside], [made[key] for key in around if key in made]
    return found


def _clusters(ranges: Iterable[Range]) -> list[list[Range]]:
    clusters: list[list[Range]] = []
    reach = 0
    for start, end in sorted(ranges):
        if start >= reach:
            clusters.append([])
        clusters[-1].append((start, end))
        reach = max(reach, end)
    return clusters


def _pieces(bounds: list[int], start: int, end: int) -> tuple[list[Range], list[Range]]:
    inside, around, pending = [], [], [(0, len(bounds) - 1)]
    for piece in pending:
        low, high = piece
        if start <= bounds[low] and bounds[high] <= end:
            inside.append(piece)
            continue
        around.append(piece)
        middle = (low + high) // 2
        if start < bounds[middle]:
            pending.append((low, middle))
        if end > bounds[middle]:
            pending.append((middle, high))
    return inside, around
