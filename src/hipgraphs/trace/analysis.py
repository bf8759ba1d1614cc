"""Following a traced program's calls, and holding each against the checker."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from itertools import islice
from typing import Any

import attrs

from hipgraphs.backends import abi
from hipgraphs.errors import DriverWarning, GraphError
from hipgraphs.explain.cause import one_line
from hipgraphs.trace.callers import caller_of
from hipgraphs.trace.executables import Executables, Handle, TracedExecutable, TracedGraph, held_after
from hipgraphs.trace.findings import Findings, Kind, SavedGraphs
from hipgraphs.trace.messages import Message
from hipgraphs.trace.recorded import read_recorded
from hipgraphs.update.check import check_update
from hipgraphs.update.comparison import Profile
from hipgraphs.update.profiles import find_profile, given
from hipgraphs.update.result import UpdateResult
from hipgraphs.update.verdict import Verdict

Row = dict[str, Any]

MAX_COMPARED, MAX_ALIGNED = 32, 4
"""How many earlier executables an instantiation is held against, as it is and aligned."""
_REFUSALS = {code.value: code for code in UpdateResult if code}
_KEEP_IT = "Keep the executable, and update it."
_TAKING_TURNS = "Update it instead, unless both are launched in turn: two executables may then be faster."
_BUILD_ALIKE = "The graphs differ in the order in which they were built. Build them alike, or use hipgraphs.align."
_CHANGED_SINCE = "Nodes of the executable were set one by one before this, and those changes are not followed."


class Analysis:
    """`log` is given a row for each of the "instantiations" and "updates", which are too many to keep."""

    def __init__(self, saved: SavedGraphs, log: Callable[[str, Row], None]) -> None:
        self.findings = Findings(saved)
        self.notes: dict[str, None] = {}
        self._saved, self._log = saved, log
        self._executables = Executables()
        self._graphs = self._instantiations = self._lost = 0

    def take(self, message: Message) -> None:
        if message.number("lost") > self._lost:  # any executable may have changed unseen
            self._lost, self._executables = message.number("lost"), Executables()
        handle = Handle(message.number("process"), message.vendor, message.number("executable"))
        match message.text("event"):
            case "instantiate":
                self._log("instantiations", self._instantiate(_Call(message, self.findings), handle))
            case "update":
                self._log("updates", self._update(_Call(message, self.findings), handle))
            case "change" if message.status:
                _Call(message, self.findings).failed()
            case "change" if executable := self._executables.get(handle):
                executable.changed = True
            case "destroy":
                self._executables.destroy(handle)

    def _instantiate(self, call: _Call, handle: Handle) -> Row:
        self._instantiations += 1
        row = call.row | {"executable": self._instantiations, "replaceable": None, "by_updating": None}
        if call.message.status != 0:
            return row | call.failed()
        self._executables.forget(handle)
        try:
            graph = self._read(call, row)
        except GraphError as error:
            return row | call.found("unchecked", str(error))
        new = TracedExecutable(self._instantiations, handle, call.message.number("flags"), graph)
        row |= self._replacement(call, new)
        self._executables.add(new)
        return row

    def _replacement(self, call: _Call, new: TracedExecutable) -> Row:
        profile = self._profile(call.message, new)
        verdicts = []
        for old in islice(self._executables.like(new), MAX_COMPARED):
            verdicts.append((old, check_update(old.graph.snapshot, new.graph.snapshot, profile)))
            if verdicts[-1][1].safe:
                return _replaceable(call, "update", old, new)
        for old, verdict in verdicts[:MAX_ALIGNED]:
            if verdict.alignable:
                return _replaceable(call, "aligned update", old, new)
        return {}

    def _update(self, call: _Call, handle: Handle) -> Row:
        answer, executable = call.answer, self._executables.get(handle)
        row = call.row | {"executable": executable and executable.number, "predicted": None, "safe": None}
        row = {"code": (UpdateResult.ERROR if answer is None else answer).name} | row
        if answer is None and call.message.status is not None:
            return row | call.failed()
        try:
            if executable is None:
                raise GraphError("the executable's graph is not known")
            new = self._read(call, row)
        except GraphError as error:
            self._executables.forget(handle)
            if answer is None:
                return row | call.failed()
            return row | call.found("refused" if answer else "unchecked", f"{answer.name}, but {error}")
        verdict = check_update(executable.graph.snapshot, new.snapshot, self._profile(call.message, executable))
        row |= {"predicted": verdict.code.name, "safe": verdict.safe if answer == verdict.code else None}
        row |= _judged(call, verdict, executable, new)
        self._follow(executable, new, verdict, answer)
        return row

    def _follow(self, old: TracedExecutable, new: TracedGraph, verdict: Verdict, answer: UpdateResult | None) -> None:
        if answer == verdict.code:
            held = held_after(verdict)
        else:
            held = new.snapshot if answer == UpdateResult.SUCCESS else old.graph.snapshot
        known = (graph for graph in (new, old.graph) if graph.snapshot is held)
        graph = next(known, TracedGraph(f"{new.name}-as-applied", held))
        self._executables.add(attrs.evolve(old, graph=graph, changed=old.changed and graph is not new))

    def _read(self, call: _Call, row: Row) -> TracedGraph:
        self._graphs += 1
        graph = TracedGraph(f"graph-{self._graphs:04}", *read_recorded(call.message))
        row |= {"nodes": graph.snapshot.total_nodes, "file": self._saved.offer(graph)}
        return graph

    def _profile(self, message: Message, executable: TracedExecutable) -> Profile:
        with warnings.catch_warnings(record=True, action="always", category=DriverWarning) as caught:
            profile = find_profile(message.driver, bool(executable.flags & abi.INSTANTIATE_USE_NODE_PRIORITY))
        self.notes |= dict.fromkeys(str(warning.message) for warning in caught)
        return given(profile, "device launch", bool(executable.flags & abi.INSTANTIATE_DEVICE_LAUNCH))


class _Call:
    """One call to the driver, and its findings as keys of its row."""

    def __init__(self, message: Message, findings: Findings) -> None:
        self.message, self._findings = message, findings
        self.caller = caller_of(message)
        self.row: Row = {
            "driver": message.driver, "process": message.number("process"), "status": message.status,
            "seconds": message.seconds, "caller": self.caller, "nodes": None, "file": None, "finding": None,
        }  # fmt: skip

    @property
    def answer(self) -> UpdateResult | None:
        """None if an update failed without a verdict, as on a bad handle, or never returned."""
        if self.message.status == 0:
            return UpdateResult.SUCCESS
        return _REFUSALS.get(self.message.number("result"))

    def found(
        self, kind: Kind, cause: str, explain: Callable[[], str] | None = None, graphs: tuple[TracedGraph, ...] = ()
    ) -> Row:
        group = self._findings.add(kind, self.row["driver"], cause, self.caller, self.message.seconds, explain, graphs)
        return {"finding": group.number}

    def failed(self) -> Row:
        function, status = self.message.text("function"), self.message.status
        if status is None:
            return self.found("unfinished", f"{function} never returned")
        return self.found("failed", f"{function} returned error {status}")


def _judged(call: _Call, verdict: Verdict, executable: TracedExecutable, new: TracedGraph) -> Row:
    kind: Kind
    answer, lead = call.answer, ""
    if answer is None:
        kind, lead = "unfinished", f"{call.message.text('function')} never returned. The checker says: "
    elif answer != verdict.code:
        blamed = new.blamed and f" at {new.snapshot.describe(new.blamed)}"
        kind, lead = "disagreement", f"The driver answered {answer.name}{blamed or ''}. The checker says: "
    elif verdict.safe:
        return {}
    else:
        kind = "unsafe" if answer == UpdateResult.SUCCESS else "refused"
    since = f"\n{_CHANGED_SINCE}" * executable.changed
    hazard = f", with the hazard {verdict.hazards[0].rule.id}" if verdict.hazards and not verdict.refusal else ""
    cause = f"{lead}{verdict.code.name} on {verdict.driver}{hazard}: {one_line(verdict)}"
    return call.found(kind, cause, lambda: f"{lead}{verdict}{since}", (executable.graph, new))


def _replaceable(call: _Call, how: str, old: TracedExecutable, new: TracedExecutable) -> Row:
    state = "had been destroyed" if old.destroyed else "was still alive"
    cause = f"An {how} of an executable that {state} would have been safe."
    lines = [cause, _KEEP_IT if old.destroyed else _TAKING_TURNS, *[_BUILD_ALIKE] * (how != "update")]
    found = call.found("replaceable", cause, lambda: "\n  ".join(lines), (old.graph, new.graph))
    return found | {"replaceable": how, "by_updating": old.number}
