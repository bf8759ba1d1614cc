"""An executable on HIP: the guarded form of the user's graph, changed only in ways that the runtime gets right."""

from __future__ import annotations

import attrs

from hipgraphs.backends.gpu.backend import GpuBackend
from hipgraphs.backends.gpu.program import GpuProgram
from hipgraphs.backends.hip.workarounds import guard, guarded_op, needs_lead
from hipgraphs.backends.protocol import Answer, Changes, KernelSite, Refused
from hipgraphs.backends.scratch import OwnScratch
from hipgraphs.model.launch import KernelLaunch
from hipgraphs.model.nested import Alloc
from hipgraphs.model.op import HostCall, Op
from hipgraphs.model.snapshot import Path, Snapshot
from hipgraphs.update.check import check_update
from hipgraphs.update.comparison import Comparison

MIN_WRITES = 8192
WRITES_PER_NODE = 4
"""Each write to a node leaks device memory until the executable is destroyed, so writes are rationed."""


class GuardedProgram:
    def __init__(self, backend: GpuBackend, graph: Snapshot, disabled: frozenset[Path]) -> None:
        self._backend = backend
        self._take(graph, disabled)
        self._inner = GpuProgram(backend, self._flat())
        self.hotline = self._inner.hotline
        self.launch, self.close = self._inner.launch, self._inner.close
        self.writes_left = max(MIN_WRITES, WRITES_PER_NODE * len(self._ops))

    def _take(self, graph: Snapshot, disabled: frozenset[Path]) -> None:
        self._scratch = OwnScratch(self._backend) if Alloc in graph.op_types else None
        self.resources: object = self._scratch
        flat, self._places = guard(graph, disabled, self._rewritten)
        self._ops, self._wiring, self._disabled = list(flat.ops), attrs.evolve(flat, ops=()), disabled

    def _flat(self) -> Snapshot:
        return attrs.evolve(self._wiring, ops=tuple(self._ops))

    def _rewritten(self, op: Op) -> Op:
        return guarded_op(self._scratch.relocated(op) if self._scratch else op, self._backend.version)

    def update(self, pairing: Comparison, disabled: frozenset[Path]) -> bool:
        old = self._flat()
        if HostCall in old.op_types:
            self._wait_for_host_nodes()
        self._take(pairing.new, disabled)
        verdict = check_update(old, self._flat(), self._backend.profiles[0])
        self.writes_left -= len(self._ops)
        try:
            return verdict.safe and self.writes_left >= 0 and self._inner.update(verdict.comparison, frozenset())
        except Refused as refusal:
            blamed = (path for path, place in self._places.items() if (place,) == refusal.answer.path)
            raise Refused(Answer(refusal.answer.code, next(blamed, None))) from None

    def renumber(self, pairing: Comparison) -> bool:
        paths = dict(pairing.pairs())
        self._places = {paths[path]: place for path, place in self._places.items()}
        self._disabled = frozenset(paths[path] for path in self._disabled)
        return True

    def change(self, changes: Changes) -> bool:
        places = {self._places[path]: new for path, (_, new) in changes.items() if path not in self._disabled}
        inner: Changes = {(place,): (self._ops[place], self._rewritten(op)) for place, op in places.items()}
        self.writes_left -= len(inner)
        if self.writes_left < 0 or any(needs_lead(old) != needs_lead(new) for old, new in inner.values()):
            return False
        if any(isinstance(old, HostCall) for old, _ in inner.values()):
            self._wait_for_host_nodes()
        if not self._inner.change(inner):
            return False
        for (place,), (_, op) in inner.items():
            self._ops[place] = op
        return True

    def _wait_for_host_nodes(self) -> None:
        """A launch in flight reads a host node's function from the executable only when it gets there."""
        self._backend.synchronize(None)

    def set_disabled(self, disabled: frozenset[Path]) -> bool:
        return disabled == self._disabled

    def kernel_site(self, path: Path, op: Op) -> KernelSite | None:
        if path in self._disabled or not isinstance(op, KernelLaunch) or self._rewritten(op) is not op:
            return None
        return self._inner.kernel_site((self._places[path],), op)
