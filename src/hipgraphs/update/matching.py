"""The search for a one-to-one match between two graphs that keeps every edge."""

from __future__ import annotations

from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from hipgraphs.update.partition import OutOfSteps, Partition

Hint = Callable[[int], Hashable]
"""Nodes with equal hints are matched where the edges allow it. None says nothing about a node."""


def match(partition: Partition, attempts: Sequence[Sequence[Hint]]) -> list[int] | None:
    """The new node for each old one, or None if there is no match.

    Hints can mislead, so each attempt has its own, and half of the steps that are left. The last has no hints and
    tries everything.
    """
    budget, mark = partition.budget, len(partition.cells)
    floor, nodes = budget.floor, partition.unsettled(range(2 * partition.count))
    for number, hints in enumerate(attempts):
        budget.floor = (budget.left + floor) // 2
        try:
            for hint in hints:
                _follow(partition, nodes, hint, _whole)
            if number == 0:
                for hint in (*reversed(hints), lambda _: 0):
                    _follow(partition, nodes, hint, _in_pairs)
            if _assign(partition, nodes) and _search(partition, nodes):
                return _settled(partition)
        except OutOfSteps:
            pass
        finally:
            budget.floor = floor
        partition.undo(mark)
    return _settled(partition) if _assign(partition, nodes, keep=False) and _search(partition, nodes) else None


def grouped_by(nodes: Iterable[int], key: Hint) -> Iterable[list[int]]:
    groups: dict[Hashable, list[int]] = {}
    for node in nodes:
        groups.setdefault(key(node), []).append(node)
    groups.pop(None, None)
    return groups.values()


def _settled(partition: Partition) -> list[int]:
    count = partition.count
    return [max(partition.cells[cell]) - count for cell in partition.cell_of[:count]]


def _whole(old: list[int], new: list[int]) -> Iterable[list[int]]:
    return [old + new] if len(old) == len(new) else []


def _in_pairs(old: list[int], new: list[int]) -> Iterable[list[int]]:
    return map(list, zip(old, new, strict=False))


def _follow(
    partition: Partition, nodes: list[int], hint: Hint, parts: Callable[[list[int], list[int]], Iterable[list[int]]]
) -> None:
    """Separates the nodes that share a cell and a hint, wherever that contradicts nothing so far."""
    cell_of, count, numbers = partition.cell_of, partition.count, dict[Hashable, int]()
    hints = {
        node: numbers.setdefault(value, len(numbers))
        for node in partition.unsettled(nodes)
        if (value := hint(node)) is not None
    }
    nodes, cells = list(hints), 0
    while cells < len(partition.cells):
        nodes, cells = partition.unsettled(nodes), len(partition.cells)
        partition.budget.spend(len(nodes))
        # An integer hashes sooner than a pair, and there are at most `count` cells.
        for group in grouped_by(nodes, lambda node: cell_of[node] + hints[node] * count):
            old = bisect_left(group, count)  # `nodes` ascends, so the old ones come first
            for part in parts(group[:old], group[old:]):
                cell = partition.cells[cell_of[part[0]]]
                if len(part) < len(cell) and cell.issuperset(part):
                    partition.separate(part)


def _assign(partition: Partition, nodes: list[int], keep: bool = True) -> bool:
    """Gives every node of each cell a partner that it can have, or shows that some must go without.

    Some rules are one-way, such as launch bounds, so taking the first partner that fits can strand another node,
    and backing out of that one choice at a time takes exponentially long.
    """
    cell_of = partition.cell_of
    for group in grouped_by(partition.unsettled(nodes), cell_of.__getitem__):
        if not partition.unsettled(group[:1]):
            continue
        partners = _partners(partition, *partition.sides(group[0]))
        if partners is None:
            return False
        for new, old in partners.items() if keep else ():
            if cell_of[old] == cell_of[new]:
                partition.separate([old, new])
    return True


def _partners(partition: Partition, olds: list[int], news: list[int]) -> dict[int, int] | None:
    """A perfect bipartite matching by augmenting paths, which tries only the pairs that it needs."""
    tried: dict[tuple[int, int], bool] = {}
    mark, free = len(partition.cells), OrderedDict.fromkeys(news)  # a dict is slow to start once its front is deleted
    old_of, new_of = dict[int, int](), dict[int, int]()

    def possible(old: int, new: int) -> bool:
        partition.budget.spend(1)
        if (old, new) not in tried:
            tried[old, new] = partition.separate([old, new])
            partition.undo(mark)
        return tried[old, new]

    for start in olds:
        queue, reached_from = [start], dict[int, int]()
        unreached: Iterable[int] = old_of
        for old in queue:
            end = next((new for new in free if possible(old, new)), None)
            if end is not None:
                break
            for new in unreached:
                if possible(old, new):
                    reached_from[new] = old
                    queue.append(old_of[new])
            unreached = [new for new in unreached if new not in reached_from]
        else:
            return None
        del free[end]
        while old != start:
            old_of[end], new_of[old], end = old, end, new_of[old]
            old = reached_from[end]
        old_of[end], new_of[start] = start, end
    return old_of


def _search(partition: Partition, nodes: list[int]) -> bool:
    """Settles every node, trying each candidate in turn and backing out of dead ends."""
    olds = [node for node in partition.unsettled(nodes) if node < partition.count]
    choices: list[tuple[int, int, Iterator[int]]] = []
    at = 0
    while at < len(olds):
        partition.budget.spend(1)
        if partition.unsettled(olds[at : at + 1]):
            choices.append((at, len(partition.cells), iter(partition.sides(olds[at])[1])))
            while choices:
                at, mark, candidates = choices[-1]
                partition.undo(mark)
                if any(partition.separate([olds[at], new]) for new in candidates):
                    break
                choices.pop()
            else:
                return False
        at += 1
    return True
