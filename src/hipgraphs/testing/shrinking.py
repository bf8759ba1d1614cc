"""Making a case that shows a disagreement as small as it can be."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from functools import partial

from hipgraphs.testing.plans import Case, Plan, Step

Edit = Callable[[Plan], Plan]


def shrink(case: Case, still_fails: Callable[[Case], bool], seconds: float) -> Case:
    """Takes each simplification that keeps the failure, until none does or the time is up."""
    deadline, improved = time.monotonic() + seconds, True
    tried = {case}
    while improved:
        improved = False
        for simplify in list(_simplifications(case)):
            if time.monotonic() > deadline:
                return case
            if (smaller := simplify(case)) not in tried and _is_whole(smaller):
                tried.add(smaller)
                if still_fails(smaller):
                    case, improved = smaller, True
    return case


def _is_whole(case: Case) -> bool:
    named = (step for _, level in case.old.levels() for step in level.steps if step.slot == case.setter)
    return not case.setter or any(step.kind != "empty" for step in named)


def _simplifications(case: Case) -> Iterator[Callable[[Case], Case]]:
    steps = case.old.all_steps() + case.new.all_steps()
    edges = dict.fromkeys(edge[:2] for plan in case[:2] for _, level in plan.levels() for edge in level.edges)
    edits: list[Edit] = [
        partial(Plan.without_step, slot=slot) for slot in sorted({s.slot for s in steps}, reverse=True)
    ]
    edits += [lambda plan: plan._replace(scratch=0), lambda plan: plan._replace(device=0)]
    edits += [partial(_without_edge, ends=ends) for ends in edges]
    edits += [partial(_reset, slot=step.slot, field="kind") for step in steps]
    edits += [
        partial(_reset, slot=step.slot, field=field)
        for step in steps
        for field, default in Step._field_defaults.items()
        if field not in ("kind", "bodies") and getattr(step, field) != default
    ]
    yield from (partial(_on_both, edit=edit) for edit in edits)
    yield lambda case: case._replace(launched=False)
    yield lambda case: case._replace(priorities=False)


def _on_both(case: Case, edit: Edit) -> Case:
    return case._replace(old=_throughout(case.old, edit), new=_throughout(case.new, edit))


def _throughout(plan: Plan, edit: Edit) -> Plan:
    steps = (step._replace(bodies=tuple(_throughout(body, edit) for body in step.bodies)) for step in plan.steps)
    return edit(plan._replace(steps=tuple(steps)))


def _without_edge(plan: Plan, ends: tuple[int, int]) -> Plan:
    return plan._replace(edges=tuple(edge for edge in plan.edges if edge[:2] != ends))


def _reset(plan: Plan, slot: int, field: str) -> Plan:
    def simpler(step: Step) -> Step:
        return Step(slot) if field == "kind" else step._replace(**{field: Step._field_defaults[field]})

    return plan._replace(steps=tuple(simpler(step) if step.slot == slot else step for step in plan.steps))
