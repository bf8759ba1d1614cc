"""What each executable of the traced program holds, as far as memory allows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import attrs

from hipgraphs.graph.snapshot import Path, Snapshot
from hipgraphs.update import hip_rules
from hipgraphs.update.verdict import Verdict

MAX_NODES_HELD = 200_000
MAX_DESTROYED = 16
_NODES_PER_EXECUTABLE = 20  # what it costs to hold one at all


@attrs.define(eq=False)
class TracedGraph:
    """`name` is that of its file, if it is saved. `blamed` is the node at which the driver refused it."""

    name: str
    snapshot: Snapshot
    blamed: Path | None = None


class Handle(NamedTuple):
    process: int
    vendor: str
    address: int


@attrs.define(eq=False)
class TracedExecutable:
    """`number` counts instantiations. `changed` says that nodes were set one by one since it was given `graph`."""

    number: int
    handle: Handle
    flags: int
    graph: TracedGraph
    changed: bool = False
    destroyed: bool = False

    @property
    def cost(self) -> int:
        return self.graph.snapshot.total_nodes + _NODES_PER_EXECUTABLE


class Executables:
    """Past the limit, the destroyed are forgotten first, and then those that were used longest ago."""

    def __init__(self) -> None:
        self._live: dict[Handle, TracedExecutable] = {}
        self._destroyed: list[TracedExecutable] = []
        self._cost = 0

    def get(self, handle: Handle) -> TracedExecutable | None:
        return self._live.get(handle)

    def add(self, executable: TracedExecutable) -> None:
        self.forget(executable.handle)
        self._live[executable.handle] = executable
        self._cost += executable.cost
        while self._cost > MAX_NODES_HELD and self._destroyed:
            self._cost -= self._destroyed.pop(0).cost
        while self._cost > MAX_NODES_HELD and len(self._live) > 1:
            self.forget(next(iter(self._live)))

    def forget(self, handle: Handle) -> None:
        if executable := self._live.pop(handle, None):
            self._cost -= executable.cost

    def destroy(self, handle: Handle) -> None:
        if executable := self._live.pop(handle, None):
            executable.destroyed = True
            self._destroyed.append(executable)
        if len(self._destroyed) > MAX_DESTROYED:
            self._cost -= self._destroyed.pop(0).cost

    def like(self, new: TracedExecutable) -> Iterator[TracedExecutable]:
        """Those that an update might turn into `new`: the destroyed ones first, and the newest of each first."""
        wanted = _outline(new)
        return (old for old in [*self._destroyed[::-1], *reversed(self._live.values())] if _outline(old) == wanted)


def _outline(executable: TracedExecutable) -> tuple[object, ...]:
    graph = executable.graph.snapshot
    return executable.handle.process, executable.handle.vendor, executable.flags, graph.device, len(graph.ops)


def held_after(verdict: Verdict) -> Snapshot:
    """What an executable holds once the driver has done as `verdict` says. The next update is compared with that."""
    pair = verdict.comparison
    if verdict.safe:
        return pair.new
    if verdict.refusal is None:
        not_applied = {hazard.at[0] for hazard in verdict.hazards if hazard.rule is not hip_rules.REWIRED}
        written = [index for index in pair.new.order if index not in not_applied]
    elif any(hazard.rule is hip_rules.PARTIAL_WRITE for hazard in verdict.hazards):
        written = pair.new.order[: pair.new.order.index(verdict.refusal.at[0])]
    else:
        return pair.old
    return pair.old.replaced({(pair.old_of[i],): pair.new.ops[i] for i in written if not pair.new.ops[i].bodies})
