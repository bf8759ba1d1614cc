"""An executable on CUDA, whose driver cannot disable nodes of a graph that has a cooperative kernel.

A disabled cooperative kernel faults the GPU. So such a graph is instantiated with empty nodes in place of those that
are disabled, and made anew when that set changes.
"""

from __future__ import annotations

import attrs

from hipgraphs.backends.cuda.conditionals import ConditionalLowering
from hipgraphs.backends.gpu.backend import GpuBackend
from hipgraphs.backends.gpu.program import GpuProgram
from hipgraphs.backends.protocol import Changes, KernelSite
from hipgraphs.model.launch import KernelLaunch
from hipgraphs.model.op import Empty, Op
from hipgraphs.model.snapshot import Path, Snapshot
from hipgraphs.update.comparison import Comparison


class _Lowering(ConditionalLowering):
    has_cooperative = False

    def add_node(self, graph: int, op: Op, path: Path) -> int:
        self.has_cooperative |= _is_cooperative(op)
        return super().add_node(graph, op, path)


class _DefaultEdges(_Lowering):
    """No other kind can touch an empty node, and the default kind waits for the most."""

    def fill(self, graph: int, snapshot: Snapshot, prefix: Path) -> list[int]:
        return super().fill(graph, attrs.evolve(snapshot, edge_kinds={}), prefix)


class CudaProgram(GpuProgram):
    _first: _Lowering

    def __init__(self, backend: GpuBackend, graph: Snapshot, disabled: frozenset[Path], flags: int) -> None:
        cooperative = disabled and any(_is_cooperative(op) for _, _, op in graph.walk())
        self._emptied = disabled if cooperative else frozenset()
        graph = graph.replaced(dict.fromkeys(self._emptied, Empty()))
        super().__init__(backend, graph, flags, _DefaultEdges if cooperative else _Lowering)
        self.set_disabled(disabled)

    def set_disabled(self, disabled: frozenset[Path]) -> bool:
        if self._emptied or self._first.has_cooperative:
            return disabled == self._emptied
        return super().set_disabled(disabled)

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
