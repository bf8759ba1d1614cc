"""A disagreement as a small script that shows it again."""

from __future__ import annotations

from collections.abc import Sequence

from hipgraphs.testing.arena import arena_on
from hipgraphs.testing.building import build_pair
from hipgraphs.testing.plans import Case, Plan
from hipgraphs.testing.shrinking import shrink
from hipgraphs.testing.trial import Outcome, predict
from hipgraphs.testing.worker import Worker

_SCRIPT = '''\
"""The checker and a driver disagreed on this update. The script exits with 1 while they still do."""

from hipgraphs.testing.plans import Case, Plan, Step
from hipgraphs.testing.reproducer import reproduce

{comment}
old = {old}
new = {new}
case = Case(old, new, setter={case.setter}, priorities={case.priorities}, launched={case.launched})
raise SystemExit(reproduce(case, {arguments}))
'''


def shrunk(worker: Worker, case: Case, outcome: Outcome, seconds: float) -> tuple[Case, Outcome]:
    """A smaller case with the same kind of problem."""
    seen = {case: outcome}

    def still_fails(smaller: Case) -> bool:
        seen[smaller] = worker.try_one(smaller)
        return seen[smaller].symptom == outcome.symptom

    case = shrink(case, still_fails, seconds)
    return case, seen[case]


def script(case: Case, comment: str, device: str, without: Sequence[str] = ()) -> str:
    return _SCRIPT.format(
        comment="\n".join(f"# {ascii(line)[1:-1]}" for line in comment.splitlines()),
        old=_listed(case.old),
        new=_listed(case.new),
        case=case,
        arguments=repr(device) + (f", without={list(without)!r}" if without else ""),
    )


def _listed(plan: Plan) -> str:
    steps = "".join(f"        {step!r},\n" for step in plan.steps)
    rest = "".join(f"    {name}={value!r},\n" for name, value in plan._asdict().items() if value and name != "steps")
    return f"Plan(\n    steps=(\n{steps}    ),\n{rest})"


def reproduce(case: Case, device: str, without: Sequence[str] = ()) -> int:
    with Worker(device, without) as worker:
        outcome = worker.try_one(case)
    print(predict(case, build_pair(case, arena_on(None)), worker.driver, tuple(without)))
    print(
        f"{worker.description}:", f"disagrees. {outcome.problem}" if outcome.problem else f"agrees ({outcome.extent})"
    )
    return int(bool(outcome.problem))
