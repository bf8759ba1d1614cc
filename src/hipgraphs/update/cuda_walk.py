"""How NVIDIA's driver pairs two graphs: breadth first, backwards from their exits."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from hipgraphs.graph.nodes import KernelLaunch
from hipgraphs.graph.op import Op
from hipgraphs.graph.snapshot import Snapshot
from hipgraphs.update import cuda_rules as rules
from hipgraphs.update.comparison import UNPAIRED, Comparison, labels
from hipgraphs.update.rule import Change, Finding
from hipgraphs.update.sameness import same_wiring

_Numbers = tuple[dict[int, list[int]], dict[int, list[int]]]
_NONE, _SEVERAL = -1, -2


def walk(pair: Comparison, first: tuple[int, int] = (0, 0)) -> Iterator[Finding]:
    """`first` is the number of the first conditional node at this level of each graph."""
    old, new = pair.old, pair.new
    numbers = (_numbered(old, first[0]), _numbered(new, first[1])) if old.bodies or new.bodies else ({}, {})
    if not pair.new_prefix:
        yield from _device_updatable(pair)
    if len(old.ops) != len(new.ops):
        yield from pair.at_graph(rules.NODE_COUNT, "nodes", len(old.ops), len(new.ops))
    elif same_wiring(old, new):
        pair.old_of = range(len(new.ops))
        found = {i: findings for i in pair.suspects() if (findings := [*_compare(pair, i, i, numbers)])}
        for index in visiting_order(new) if len(found) > 1 else found:
            yield from found.get(index, ())
    else:
        yield from _pair_from_exits(pair, numbers)


def _device_updatable(pair: Comparison) -> Iterator[Finding]:
    """The driver looks for these before all else, but only at the top level."""
    old, new = pair.old, pair.new
    if any(top := (_count_updatable(old.ops), _count_updatable(new.ops))):
        yield from pair.at_graph(rules.DEVICE_UPDATABLE, "device-updatable nodes", *top)
    if old.bodies or new.bodies:
        nested = [_count_updatable(rules.kernel_launches(*graph.bodies)) for graph in (old, new)]
        if any(nested):
            yield from pair.at_graph(rules.NESTED_UPDATABLE, "nested device-updatable nodes", *nested)


def _count_updatable(ops: Iterable[Op]) -> int:
    return len([op for op in ops if type(op) is KernelLaunch and op.config.device_updatable])


def visiting_order(graph: Snapshot) -> list[int]:
    order, seen, dependencies = list(reversed(graph.exits)), set[int](), graph.dependencies
    for index in order:
        for source in dependencies[index]:
            if source not in seen:
                seen.add(source)
                order.append(source)
    return order


def _pair_from_exits(pair: Comparison, numbers: _Numbers) -> Iterator[Finding]:
    old, new = pair.old, pair.new
    old_of, new_of = [UNPAIRED] * len(new.ops), [UNPAIRED] * len(old.ops)
    pair.old_of, queue = old_of, []
    for before, index in zip(reversed(old.exits), reversed(new.exits), strict=False):
        old_of[index], new_of[before] = before, index
        queue.append(index)
    if len(old.exits) != len(new.exits):
        change = Change("exits", labels(old, old.exits), labels(new, new.exits))
        if len(new.exits) > len(old.exits):
            yield from pair.at_node(rules.EXIT_COUNT, UNPAIRED, new.exits[-len(old.exits) - 1], [change])
        else:
            yield from pair.at_graph(rules.EXIT_COUNT, *change)

    old_ops, new_ops, (old_sole, old_several), (new_sole, new_several) = old.ops, new.ops, _split(old), _split(new)
    has_kinds, moved = bool(old.edge_kinds or new.edge_kinds), old.device != new.device
    for index in queue:
        before = old_of[index]
        a, b, old_source, source = old_ops[before], new_ops[index], old_sole[before], new_sole[index]
        alike = type(a) is KernelLaunch is type(b) and a.config is b.config and a.kernel is b.kernel and not moved
        if alike and not has_kinds and old_source >= 0 <= source and old_of[source] == UNPAIRED == new_of[old_source]:
            old_of[source], new_of[old_source] = old_source, source  # most nodes: a kernel after one other node
            queue.append(source)
            continue
        old_sources = old_several.get(before, ()) if old_source < 0 else (old_source,)
        sources = new_several.get(index, ()) if source < 0 else (source,)
        if len(old_sources) != len(sources):
            yield from pair.at_node(rules.DEPENDENCY_COUNT, before, index, pair.dependency_change(before, index))
        if not alike:
            yield from _compare(pair, before, index, numbers)
        in_order = len(old_sources) == len(sources)
        for old_source, source in zip(old_sources, sources):  # noqa: B905 (a keyword would double this loop's time)
            if has_kinds and (kind := old.edge_kind(old_source, before)) != new.edge_kind(source, index):
                change = Change("edge kind", kind, new.edge_kind(source, index))
                yield from pair.at_node(rules.EDGE_KIND, before, index, [change], source)
            if old_of[source] == UNPAIRED == new_of[old_source]:
                old_of[source], new_of[old_source] = old_source, source
                queue.append(source)
            elif old_of[source] != old_source and in_order:
                in_order, changes = False, pair.dependency_change(before, index)
                yield from pair.at_node(rules.DEPENDENCY_ORDER, before, index, changes, source)


def _split(graph: Snapshot) -> tuple[list[int], dict[int, list[int]]]:
    """Each node's only dependency, or a negative number; and the dependencies of those that have several.

    A list for every node, as in `Snapshot.dependencies`, would take as long to make as the walk does.
    """
    sole, several = [_NONE] * len(graph.ops), dict[int, list[int]]()
    for source, target in zip(graph.sources, graph.targets, strict=True):
        if sole[target] == _NONE:
            sole[target] = source
        elif sole[target] == _SEVERAL:
            several[target].append(source)
        else:
            several[target], sole[target] = [sole[target], source], _SEVERAL
    return sole, several


def _compare(pair: Comparison, before: int, index: int, numbers: _Numbers) -> Iterator[Finding]:
    old, new = pair.old, pair.new
    old_kind, kind = old.ops[before].kind, new.ops[index].kind
    if old_kind != kind:
        yield from pair.at_node(rules.NODE_TYPE, before, index, [Change("type", old_kind, kind)])
        return
    if kind == "kernel" and old.device != new.device:
        yield from pair.at_node(rules.KERNEL_DEVICE, before, index, [Change("device", old.device, new.device)])
    yield from pair.test(before, index)
    if not new.ops[index].bodies:
        return
    own, *firsts = zip(numbers[0].get(before, (0, 0)), numbers[1].get(index, (0, 0)), strict=False)
    if own[0] != own[1]:
        yield from pair.at_node(rules.CONDITIONAL_ORDER, before, index, [Change("earlier conditionals", *own)])
    for inner, first in zip(pair.bodies(before, index), firsts, strict=True):
        yield from walk(inner, first)


def _numbered(graph: Snapshot, first: int) -> dict[int, list[int]]:
    """For each conditional node, its number and then the first number in each of its bodies.

    The driver numbers them through the whole graph as they are lowered: those of one level, then those in its bodies.
    """
    numbers, following = {}, first + len(graph.conditionals)
    for number, index in enumerate(graph.conditionals, first):
        numbers[index] = [number]
        for body in graph.ops[index].bodies:
            numbers[index].append(following)
            following += _count_conditionals(body)
    return numbers


def _count_conditionals(graph: Snapshot) -> int:
    return len(graph.conditionals) + sum(map(_count_conditionals, graph.bodies))
