"""Reordering a graph so that the drivers pair its nodes with the right ones of another."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import attrs

from hipgraphs.checks import as_int
from hipgraphs.errors import GraphError
from hipgraphs.graph.bulk import uncollected
from hipgraphs.graph.graph import Graph
from hipgraphs.graph.nodes import KernelLaunch, Opaque
from hipgraphs.graph.op import Op
from hipgraphs.graph.snapshot import Snapshot, comparable
from hipgraphs.update import cuda_rules, hip_rules
from hipgraphs.update.comparison import Comparison, Profile
from hipgraphs.update.matching import Hint, grouped_by, match
from hipgraphs.update.partition import Adjacency, Budget, OutOfSteps, Partition
from hipgraphs.update.profiles import find_profile
from hipgraphs.update.sameness import form_key, same_work, work_key

BASE_STEPS = 1_000_000
STEPS_PER_ITEM = 100
"""For each node and each edge of the new graph. Fans, chains, trees, grids and complete layers need fewer than 30.

What needs more is parts that differ though all their nodes look alike from nearby, as in Cai-Fürer-Immerman graphs.
"""
_STEPS_PER_RULE_TEST = 4


def align(
    old: Graph | Any,
    new: Graph | Any,
    driver: str | Profile | Sequence[str | Profile] = "hip",
    *,
    priorities: bool = False,
    budget: int | None = None,
) -> Graph | None:
    """A copy of `new` with its nodes and edges reordered so that updating `old` is safe, or None if no order is.

    `old`, `driver`, `priorities` and the errors are as for `check_update`. Given several drivers, the result is safe on
    all. The search looks at no more than `budget` nodes and edges, by default a million and 100 for each that `new`
    has; if that is not enough, it gives a `RuntimeWarning` and returns None.

    Children and bodies are reordered too. Where there is a choice, it pairs equal names first, then equal kernels and
    shapes, then equal arguments. The search can take exponential time if many nodes look alike, so name the nodes.
    """
    before, after = comparable(old, "old"), comparable(new, "new")
    drivers = driver if isinstance(driver, Sequence) and not isinstance(driver, str) else [driver]
    profiles = [find_profile(name, priorities) for name in drivers]
    if not profiles:
        raise GraphError("align needs at least one driver")
    steps = default_budget(after) if budget is None else as_int("budget", budget, 1, 2**63)
    try:
        result = _safe_order(before, after, profiles, steps)
    except OutOfSteps:
        warnings.warn(
            f"align gave up after {steps:,} steps, because too many nodes look alike. A safe order may exist: "
            "name the nodes, or pass a larger budget=.",
            RuntimeWarning,
            stacklevel=2,
        )
        return None
    return None if result is None else Graph.from_snapshot(result)


def aligned(old: Snapshot, new: Snapshot, profiles: Sequence[Profile]) -> Snapshot | None:
    """`align` for snapshots, silent when it gives up. The result holds the `Node` objects of `new`."""
    try:
        return _safe_order(old, new, profiles, default_budget(new))
    except OutOfSteps:
        return None


def match_by_edges(old: Snapshot, new: Snapshot) -> list[int] | None:
    """The new node for each old one, if the graphs have the same shape, whatever a driver would say to the pairs."""
    try:
        return _Aligner((), Budget(default_budget(new))).match(old, new, False)
    except OutOfSteps:
        return None


def default_budget(graph: Snapshot) -> int:
    return BASE_STEPS + STEPS_PER_ITEM * _items(graph)


def _items(graph: Snapshot) -> int:
    return len(graph.ops) + len(graph.sources) + sum(map(_items, graph.bodies))


def _safe_order(old: Snapshot, new: Snapshot, profiles: Sequence[Profile], steps: int) -> Snapshot | None:
    def is_safe(graph: Snapshot) -> bool:
        return not any(any(profile.walk(Comparison(old, graph, profile))) for profile in profiles)

    try:
        result = uncollected(lambda: _Aligner(profiles, Budget(steps)).graph(old, new, False))
    except OutOfSteps:
        if is_safe(new):
            return new
        raise
    return next((graph for graph in (result, new) if graph is not None and is_safe(graph)), None)


class _Aligner:
    """Where `frozen` is set, the driver does not apply changes, so nodes match only if they do the same."""

    def __init__(self, profiles: Sequence[Profile], budget: Budget) -> None:
        self._profiles = profiles
        self._budget = budget
        self._edge_kinds_count = any(cuda_rules.EDGE_KIND in profile.active for profile in profiles)
        self._children_freeze = any(hip_rules.CHILD_STALE in profile.active for profile in profiles)
        self._bodies: dict[tuple[Snapshot, Snapshot, bool], Snapshot | None] = {}

    def match(self, old: Snapshot, new: Snapshot, frozen: bool) -> list[int] | None:
        count = len(old.ops)
        if count != len(new.ops) or len(old.sources) != len(new.sources):
            return None
        ops, nodes = old.ops + new.ops, old.nodes + new.nodes
        partition = Partition(
            count,
            _relations(old, new, frozen or self._edge_kinds_count),
            lambda a, b: self._fits(old.ops[a], new.ops[b], frozen),
            self._budget,
        )
        if not partition.start(grouped_by(range(2 * count), lambda node: ops[node].kind)):
            return None
        hints: list[Hint] = [lambda n: nodes[n].name, lambda n: form_key(ops[n]), lambda n: work_key(ops[n])]
        return match(partition, [hints, hints[1:], hints[1:2], []])

    def graph(self, old: Snapshot, new: Snapshot, frozen: bool) -> Snapshot | None:
        new_of = self.match(old, new, frozen)
        if new_of is None:
            return None
        place = dict(zip(new_of, range(len(new_of)), strict=True))
        placed = [new.ops[index] for index in new_of]
        for index in old.nested:
            placed[index] = self._with_aligned_bodies(old.ops[index], placed[index], frozen)
        return attrs.evolve(
            new,
            ops=tuple(placed),
            nodes=tuple([new.nodes[index] for index in new_of]),
            sources=old.sources,
            targets=old.targets,
            edge_kinds={(place[a], place[b]): kind for (a, b), kind in new.edge_kinds.items()},
            exit_order=old.exit_order,
            wired_for={place[index]: accesses for index, accesses in new.wired_for.items()},
            disabled=frozenset(place[index] for index in new.disabled),
        )

    def _fits(self, old: Op, new: Op, frozen: bool) -> bool:
        if frozen and not new.bodies:
            return same_work(old, new)
        if type(old) is KernelLaunch is type(new) and old.config is new.config and old.kernel is new.kernel:
            return True
        self._budget.spend(_STEPS_PER_RULE_TEST)
        for profile in self._profiles if type(old) is type(new) is not Opaque else ():
            if any(rule.test and rule.test(old, new) for rule in profile.tests.get(("update", new.kind), ())):
                return False
        return not (new.bodies and self._profiles) or None not in self._aligned_bodies(old, new, frozen)

    def _aligned_bodies(self, old: Op, new: Op, frozen: bool) -> list[Snapshot | None]:
        if len(old.bodies) != len(new.bodies):
            return [None]
        frozen = frozen or (new.kind == "child" and self._children_freeze)
        keys = [(a, b, frozen) for a, b in zip(old.bodies, new.bodies, strict=True)]
        for key in keys:
            if key not in self._bodies:
                self._bodies[key] = self.graph(*key)
        return [self._bodies[key] for key in keys]

    def _with_aligned_bodies(self, old: Op, new: Op, frozen: bool) -> Op:
        return new.with_bodies(tuple(filter(None, self._aligned_bodies(old, new, frozen))))


def _relations(old: Snapshot, new: Snapshot, with_kinds: bool) -> list[Adjacency]:
    """The successors and the dependencies of both graphs' nodes, and the same again for each special kind of edge."""
    count = len(old.ops)
    relations = [
        old.successors + [[count + node for node in nodes] for nodes in new.successors],
        old.dependencies + [[count + node for node in nodes] for nodes in new.dependencies],
    ]
    for wanted in dict.fromkeys([*old.edge_kinds.values(), *new.edge_kinds.values()]) if with_kinds else ():
        relations += [[[] for _ in range(2 * count)] for _ in range(2)]
        for first, graph in ((0, old), (count, new)):
            for (source, target), kind in graph.edge_kinds.items():
                if kind == wanted:
                    relations[-2][first + source].append(first + target)
                    relations[-1][first + target].append(first + source)
    return relations
