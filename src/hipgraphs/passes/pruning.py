"""Dropping the edges and empty nodes that order nothing."""

from __future__ import annotations

from hipgraphs.model.ancestry import Ancestry
from hipgraphs.model.op import Empty
from hipgraphs.passes.plan import Plan, Step, depth_first, successors_of

_MAX_SHORTCUTS = 16


def pruned(plan: Plan) -> Plan:
    plan = without_redundant_edges(plan)
    fewer = _without_joins(_without_forks(plan))
    return plan if fewer is plan else without_redundant_edges(fewer)


def without_redundant_edges(plan: Plan) -> Plan:
    """Only default edges count: a path through a programmatic edge does not wait for its first kernel to end."""
    ancestry, reduced = Ancestry(), []
    for step in plan:
        after = ancestry.latest(step.after) if len(step.after) > 1 else step.after
        ancestry.append(tuple(step.after if len(step.after) < _MAX_SHORTCUTS else after))
        reduced.append(step.with_after(after))
    return reduced


def _is_spare(step: Step) -> bool:
    return type(step.op) is Empty and step.name is None


def _without_forks(plan: Plan) -> Plan:
    """An empty node with at most one dependency hands that to its successors."""
    if not any(map(_is_spare, plan)):
        return plan
    stand_ins: dict[int, list[int]] = {}
    steps, pinned = [], _next_to_early_edges(plan)
    for index, step in enumerate(plan):
        after = list(dict.fromkeys(other for source in step.after for other in stand_ins.get(source, (source,))))
        if _is_spare(step) and len(after) <= 1 and index not in pinned:
            stand_ins[index] = after
        steps.append(step.with_after(after))
    return depth_first(steps, [index for index in range(len(plan)) if index not in stand_ins])


def _without_joins(plan: Plan) -> Plan:
    """One with at most one successor hands its dependencies to that. Any other saves edges, and stays."""
    if not any(map(_is_spare, plan)):
        return plan
    successors, pinned = successors_of(plan), _next_to_early_edges(plan)
    gone = {index for index, step in enumerate(plan) if _is_spare(step) and len(successors[index]) <= 1} - pinned
    steps, kept = list(plan), [index for index in range(len(plan)) if index not in gone]
    for index in kept:
        reached = list(plan[index].after)
        for source in reached:
            if source in gone:
                reached += plan[source].after
        steps[index] = plan[index].with_after([source for source in reached if source not in gone])
    return depth_first(steps, kept)


def _next_to_early_edges(plan: Plan) -> set[int]:
    """Nodes that may need to stay, since two kernels with a programmatic edge cannot have a default one too."""
    return {source for step in plan if step.early for source in step.after}
