"""Taking an executable from one graph to another."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Literal

import attrs

from hipgraphs.backends.protocol import Program, Refused
from hipgraphs.errors import UpdateError
from hipgraphs.explain.verdicts import where
from hipgraphs.graph.nodes import EventRecord, EventWait, HostCall, KernelLaunch, Memcpy, Memset
from hipgraphs.graph.op import Op
from hipgraphs.graph.snapshot import Path, Snapshot
from hipgraphs.runtime.admission import admit
from hipgraphs.runtime.directory import Directory, carried_over
from hipgraphs.runtime.disagreement import report_disagreement
from hipgraphs.runtime.instance import Instance
from hipgraphs.runtime.live_graph import LiveGraph
from hipgraphs.update.align import aligned
from hipgraphs.update.check import check_update, setter_is_sound
from hipgraphs.update.comparison import Comparison
from hipgraphs.update.sameness import same_wiring, same_work
from hipgraphs.update.verdict import Verdict

Method = Literal["nothing", "patch", "update", "align", "instantiate"]

_PATCHED_SHARE = 0.2
"""On CUDA, a setter called from Python costs about what five nodes of a whole update do."""

_SETTABLE = (KernelLaunch, Memset, Memcpy, HostCall, EventRecord, EventWait)


@attrs.frozen
class Transition:
    """How `Executable.become` got there, and why. `verdict` is the driver's on the graph as it was given."""

    method: Method
    reason: str
    verdict: Verdict

    def __str__(self) -> str:
        return f"{self.method}: {self.reason}"


def checked_update(instance: Instance, directory: Directory, new: Snapshot) -> Verdict:
    verdict = _verdict(instance, new)
    if not verdict.safe:
        raise UpdateError(verdict)
    _update(instance, directory, verdict)
    return verdict


def become(instance: Instance, directory: Directory, new: Snapshot) -> Transition:
    old, verdict = instance.live.snapshot(), _verdict(instance, new)
    if new.device == old.device:
        pairing = verdict.comparison if verdict.safe else _place_for_place(old, new, verdict)
        if pairing and (done := _adopt(instance, directory, pairing, verdict)):
            return Transition(*done, verdict)
        reordered = None if pairing else aligned(old, new, instance.profiles)
        if reordered is not None:
            second = _verdict(instance, reordered)
            method, reason = _adopt(instance, directory, second.comparison, second) or ("instantiate", "")
            if method != "instantiate":
                method, reason = "align", f"it was built in another order ({_why(verdict)}); once aligned, {reason}"
            return Transition(method, reason, verdict)
    _replace(instance, directory, new, {}, None)
    return Transition("instantiate", f"no update is sound: {_why(verdict)}", verdict)


def _verdict(instance: Instance, new: Snapshot) -> Verdict:
    """The first verdict that is not safe, refusals before hazards; or else the first."""
    verdicts = [check_update(instance.live.snapshot(), new, profile) for profile in instance.profiles]
    return min(verdicts, key=lambda verdict: (verdict.safe, verdict.refusal is None))


def _why(verdict: Verdict) -> str:
    finding = verdict.refusal or verdict.hazards[0]
    return f"{finding.rule.id}{where(verdict.comparison.new, finding.at)}"


def _place_for_place(old: Snapshot, new: Snapshot, verdict: Verdict) -> Comparison | None:
    """A pairing of graphs that are wired alike at every level, if setters can do what a whole update cannot."""
    pairing = Comparison(old, new, verdict.comparison.profile)
    return pairing if _pair_in_place(pairing) else None


def _pair_in_place(pair: Comparison) -> bool:
    old, new = pair.old, pair.new
    if not same_wiring(old, new) or [*map(type, old.ops)] != [*map(type, new.ops)]:
        return False
    pair.old_of = range(len(new.ops))
    if any(len(old.ops[index].bodies) != len(new.ops[index].bodies) for index in new.nested):
        return False
    return all(_pair_in_place(inner) for index in new.nested for inner in pair.bodies(index, index))


def _adopt(
    instance: Instance, directory: Directory, pairing: Comparison, verdict: Verdict
) -> tuple[Method, str] | None:
    """Patch or update, whichever is sound and cheaper."""
    total = pairing.new.total_nodes
    # HIP's whole update is quadratic on real hardware, and leaks for every kernel, changed or not.
    must_patch = not verdict.safe or any(profile.vendor == "hip" for profile in instance.profiles)
    most = total if must_patch else max(1, int(total * _PATCHED_SHARE))
    changes: dict[Path, tuple[Op, Op]] = {}
    kept: dict[Path, Op] = {}
    if _collect_changes(instance, pairing, most, changes, kept):

        def patch(program: Program, live: LiveGraph) -> bool:
            return program.renumber(pairing) and program.change(changes) and program.set_disabled(live.disabled)

        if not _replace(instance, directory, pairing.new.replaced(kept), _moved(pairing), patch):
            return "instantiate", "the driver's executable could not take more changes soundly"
        return ("patch", f"{len(changes)} of {total} nodes changed") if changes else ("nothing", "no node changed")
    if not verdict.safe:
        return None
    if not _update(instance, directory, verdict):
        return "instantiate", "the driver's executable could not take the update soundly"
    return "update", "too many nodes changed to patch" if len(changes) > most else "a change has no sound setter"


def _collect_changes(
    instance: Instance, pair: Comparison, most: int, changes: dict[Path, tuple[Op, Op]], kept: dict[Path, Op]
) -> bool:
    """False if setters will not do. `kept` gets the unchanged host nodes, whose ops the driver points to."""
    old_ops = pair.old.ops
    for index, (before, op) in enumerate(zip(pair.old_of, pair.new.ops, strict=True)):
        old = old_ops[before]
        if op.bodies:
            same_form = op.kind == "child" or op.arguments()["state"] is old.arguments()["state"]
            if not same_form or not all(_collect_changes(instance, i, most, changes, kept) for i in pair.inner[index]):
                return False
        elif not same_work(old, op):
            changes[(*pair.new_prefix, index)] = old, op
            sound = isinstance(op, _SETTABLE) and all(setter_is_sound(old, op, p) for p in instance.profiles)
            if not sound or len(changes) > most:
                return False
        elif isinstance(op, HostCall) and op is not old:
            kept[(*pair.new_prefix, index)] = old
    return True


def _update(instance: Instance, directory: Directory, verdict: Verdict) -> bool:
    pairing, refusals = verdict.comparison, []

    def update(program: Program, live: LiveGraph) -> bool:
        try:
            return program.update(pairing, live.disabled)
        except Refused as refusal:
            refusals.append(refusal.answer)
            return False

    in_place = _replace(instance, directory, pairing.new, _moved(pairing), update)
    for answer in refusals:
        report_disagreement(instance.device, verdict, answer)
    return in_place


def _moved(pairing: Comparison) -> dict[Path, Path] | None:
    return None if isinstance(pairing.old_of, range) and not pairing.inner else dict(pairing.pairs())


def _replace(
    instance: Instance,
    directory: Directory,
    new: Snapshot,
    moved: Mapping[Path, Path] | None,
    attempt: Callable[[Program, LiveGraph], bool] | None,
) -> bool:
    old, live = instance.live, LiveGraph(new, admit(new, instance.device))
    live.disabled = carried_over(old, live, moved)
    in_place = instance.replace(live, attempt and (lambda program: attempt(program, live)))
    directory.follow(old, moved)
    instance.report_refusal(stacklevel=7)
    return in_place
