"""An executable on CUDA, whose driver's switch for disabling nodes is trusted only in the plainest case.

A disabled cooperative kernel faults the GPU, and a disabled memset has given wrong results. So the switch is used only
for kernels, in graphs with no cooperative kernel and only default edges. Any other graph is instantiated with empty
nodes in place of those that are disabled, and made anew when that set changes.
"""

from __future__ import annotations

import attrs

from hipgraphs.backends.cuda.conditionals import ConditionalLowering
from hipgraphs.backends.gpu.backend import GpuBackend
from hipgraphs.backends.gpu.program import GpuProgram
from hipgraphs.backends.protocol import Changes, KernelSite
from hipgraphs.graph.nodes import Empty, KernelLaunch
from hipgraphs.graph.op import Op
from hipgraphs.graph.snapshot import Path, Snapshot
from hipgraphs.update.comparison import Comparison


class _Lowering(ConditionalLowering):
    def __init__(self, backend: GpuBackend, snapshot: Snapshot) -> None:
        self.is_plain = True
        self.transfers: set[int] = set()
        super().__init__(backend, snapshot)

    def fill(self, graph: int, snapshot: Snapshot, prefix: Path) -> list[int]:
        self.is_plain &= not snapshot.edge_kinds
        return super().fill(graph, snapshot, prefix)

    def add_node(self, graph: int, op: Op, path: Path) -> int:
        self.is_plain &= not _is_cooperative(op)
        node = super().add_node(graph, op, path)
        if op.kind in ("memset", "memcpy"):
            self.transfers.add(node)
        return node


class _DefaultEdges(_Lowering):
    """No other kind can touch an empty node, and the default kind waits for the most."""

    def fill(self, graph: int, snapshot: Snapshot, prefix: Path) -> list[int]:
        return super().fill(graph, attrs.evolve(snapshot, edge_kinds={}), prefix)


class CudaProgram(GpuProgram):
    _first: _Lowering

    def __init__(self, backend: GpuBackend, graph: Snapshot, disabled: frozenset[Path], priorities: bool) -> None:
        self._emptied = disabled
        graph = graph.replaced(dict.fromkeys(disabled, Empty()))
        super().__init__(backend, graph, priorities, _DefaultEdges if disabled else _Lowering)

    def set_disabled(self, disabled: frozenset[Path]) -> bool:
        if self._emptied:
            return disabled == self._emptied
        trusted = self._first.is_plain and self._first.transfers.isdisjoint(map(self.handles.__getitem__, disabled))
        return (trusted or not disabled) and super().set_disabled(disabled)

    def update(self, pairing: Comparison, disabled: frozenset[Path]) -> bool:
        return not self._emptied and super().update(pairing, disabled)

    def renumber(self, pairing: Comparison) -> bool:
        return not self._emptied and super().renumber(pairing)

    def change(self, changes: Changes) -> bool:
        return super().change({path: ops for path, ops in changes.items() if path not in self._emptied})

    def kernel_site(self, path: Path, op: Op) -> KernelSite | None:
        return None if path in self._emptied else super().kernel_site(path, op)


def _is_cooperative(op: Op) -> bool:
    return type(op) is KernelLaunch and op.config.cooperative
