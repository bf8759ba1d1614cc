"""One level of a graph in the form that the passes rewrite: numbered so that every edge points forward.

The numbering follows from how a driver pairs nodes, and from nothing else. Two graphs that can update each other
therefore have the same plan but for their ops, and whatever a pass decides from the plan, it decides for both.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import attrs

from hipgraphs.graph.bulk import grouped
from hipgraphs.graph.op import Op
from hipgraphs.graph.origin import Origin
from hipgraphs.graph.snapshot import Snapshot, assemble
from hipgraphs.graph.validation.aliasing import turns_of


@attrs.define(eq=False, weakref_slot=False)
class Step:
    """A node. `after` holds its default edges, and `early` those of other kinds, which need not wait for an end."""

    op: Op
    name: str | None = None
    after: list[int] = attrs.field(factory=list)
    early: tuple[tuple[int, str], ...] = ()
    origin: Origin | None = None
    turns: tuple[int, ...] = ()
    disabled: bool = False

    @property
    def sources(self) -> list[int]:
        return self.after + [source for source, _ in self.early] if self.early else self.after

    def with_after(self, after: list[int]) -> Step:
        if after == self.after:
            return self
        return Step(self.op, self.name, after, self.early, self.origin, self.turns, self.disabled)


Schedule = list[Step]


def plan_of(graph: Snapshot, ops: Sequence[Op], pairing_order: Iterable[int]) -> Schedule:
    steps = [
        Step(op, node.name, origin=node.origin, turns=turns)
        for op, node, turns in zip(ops, graph.nodes, turns_of(graph), strict=True)
    ]
    for index in graph.disabled:
        steps[index].disabled = True
    for source, target in zip(graph.sources, graph.targets, strict=True):
        if (source, target) not in graph.edge_kinds:
            steps[target].after.append(source)
    for (source, target), kind in graph.edge_kinds.items():
        steps[target] = attrs.evolve(steps[target], early=(*steps[target].early, (source, kind)))
    return depth_first(steps, list(pairing_order))


def depth_first(steps: Sequence[Step], preferred: Sequence[int]) -> Schedule:
    """The steps in `preferred`, renumbered. Each chain is followed to its end, and `preferred` breaks the ties."""
    successors: list[list[int]] = [[] for _ in steps]
    waiting = [0] * len(steps)
    for index in reversed(preferred):
        for source in steps[index].sources:
            successors[source].append(index)
            waiting[index] += 1
    order, ready = [], [index for index in reversed(preferred) if not waiting[index]]
    while ready:
        order.append(ready.pop())
        for successor in successors[order[-1]]:
            waiting[successor] -= 1
            if not waiting[successor]:
                ready.append(successor)
    place = dict(zip(order, range(len(order)), strict=True))
    return [
        Step(
            step.op,
            step.name,
            sorted({place[source] for source in step.after}),
            step.early and tuple(sorted((place[source], kind) for source, kind in step.early)),
            step.origin,
            step.turns,
            step.disabled,
        )
        for step in map(steps.__getitem__, order)
    ]


def snapshot_from(plan: Schedule, original: Snapshot) -> Snapshot:
    edges = [(source, index) for index, step in enumerate(plan) for source in step.sources]
    kinds = {(source, index): kind for index, step in enumerate(plan) for source, kind in step.early}
    ops, names, origins = [step.op for step in plan], [step.name for step in plan], [step.origin for step in plan]
    turns, disabled = [step.turns for step in plan], [index for index, step in enumerate(plan) if step.disabled]
    return assemble(ops, names, edges, kinds, original.device, None, original.unknowns, origins, turns, (), disabled)


def successors_of(plan: Schedule) -> list[list[int]]:
    successors: list[list[int]] = [[] for _ in plan]
    for index, step in enumerate(plan):
        for source in step.sources:
            successors[source].append(index)
    return successors


def levels(plan: Schedule) -> list[list[int]]:
    """The nodes by the length of the longest path that leads to them. No path joins two of one level."""
    depths: list[int] = []
    for step in plan:
        depths.append(1 + max(map(depths.__getitem__, step.sources), default=-1))
    return grouped(max(depths, default=-1) + 1, depths, range(len(plan)))
