"""Which node of one graph its author would call the same as which of another, however a driver pairs them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from difflib import SequenceMatcher

from hipgraphs.graph.op import Op
from hipgraphs.graph.snapshot import Path, Snapshot
from hipgraphs.update.align import match_by_edges
from hipgraphs.update.comparison import Comparison
from hipgraphs.update.likeness import work_key
from hipgraphs.update.matching import grouped_by
from hipgraphs.update.rule import Finding
from hipgraphs.update.sameness import same_wiring

_MAX_SEQUENCE = 300  # difflib takes cubic time on repeats

Keys = dict[int, Hashable]
Pairs = Iterable[tuple[int, int]]


def counterparts(old: Snapshot, new: Snapshot) -> dict[int, int]:
    """The old position for each new one that has one: by name, else by the edges, else by the order of the work."""
    old_names, new_names = ([node.name for node in graph.nodes] for graph in (old, new))
    if old_names == new_names and same_wiring(old, new):
        return {index: index for index in range(len(new.ops))}
    old_of = {b: a for a, b in _unique(dict(enumerate(old_names)), dict(enumerate(new_names)))}
    if len(old_of) < len(new.ops) and (new_of := match_by_edges(old, new)):
        by_edges = {b: a for a, b in enumerate(new_of)}
        if old_of.items() <= by_edges.items():
            return by_edges
    named = any(old_names) and any(new_names)

    def pair_rest(key: Callable[[Op], Hashable], *ways: Callable[[Keys, Keys], Pairs]) -> None:
        before, after = (
            {i: (named and graph.nodes[i].name, key(op)) for i, op in enumerate(graph.ops) if i not in paired}
            for graph, paired in ((old, set(old_of.values())), (new, set(old_of)))
        )
        for way in ways:
            for a, b in list(way(before, after)):  # type: ignore[arg-type]
                old_of[b] = a
                del before[a], after[b]

    pair_rest(work_key, _common_ends, _unique)
    pair_rest(_function, _common_ends, _common_runs, _in_order)
    if len(old.ops) == len(new.ops):
        taken = set(old_of.values())
        old_of |= {index: index for index in range(len(new.ops)) if index not in taken and index not in old_of}
    return old_of


def unmatched(old: Snapshot, new: Snapshot, old_of: dict[int, int]) -> tuple[list[int], list[int]]:
    """The removed nodes and the added ones."""
    return sorted(set(range(len(old.ops))).difference(old_of.values())), sorted(range(len(new.ops)) - old_of.keys())


def surplus(pair: Comparison, finding: Finding) -> tuple[list[Path], list[Path]]:
    """The paths of the removed and the added nodes, if the finding is about a graph's number of nodes."""
    if finding.old_at is None or all(change.field != "nodes" for change in finding.changes):
        return [], []
    old, new = pair.old.locate((*finding.old_at, 0))[0], pair.new.locate((*finding.at, 0))[0]
    removed, added = unmatched(old, new, counterparts(old, new))
    return [(*finding.old_at, index) for index in removed], [(*finding.at, index) for index in added]


def _function(op: Op) -> Hashable:
    return op.kind, getattr(getattr(op, "kernel", None), "name", None)


def _alike(old: Keys, new: Keys) -> Iterable[tuple[list[int], list[int]]]:
    new_groups = {new[group[0]]: group for group in grouped_by(new, new.get)}
    return [(group, new_groups.get(old[group[0]], [])) for group in grouped_by(old, old.get)]


def _unique(old: Keys, new: Keys) -> Pairs:
    return [(a[0], b[0]) for a, b in _alike(old, new) if len(a) == len(b) == 1]


def _in_order(old: Keys, new: Keys) -> Pairs:
    return [pair for a, b in _alike(old, new) for pair in zip(a, b, strict=False)]


def _common_ends(old: Keys, new: Keys) -> Pairs:
    pairs: list[tuple[int, int]] = []
    for ends in (zip(old, new, strict=False), zip(reversed(old), reversed(new), strict=False)):
        for a, b in ends:
            if old[a] != new[b] or len(pairs) == min(len(old), len(new)):
                break
            pairs.append((a, b))
    return pairs


def _common_runs(old: Keys, new: Keys) -> Pairs:
    if max(len(old), len(new)) > _MAX_SEQUENCE:
        return []
    olds, news = list(old), list(new)
    runs = SequenceMatcher(None, list(old.values()), list(new.values()), autojunk=False).get_matching_blocks()
    return [(olds[a + step], news[b + step]) for a, b, size in runs for step in range(size)]
