"""What an edge promises when it lets a kernel start before the one that it comes from has ended."""

from __future__ import annotations

from hipgraphs.graph.nodes import KernelLaunch
from hipgraphs.graph.op import Op
from hipgraphs.graph.snapshot import EDGE_KINDS
from hipgraphs.kernels.imported import ImportedKernel
from hipgraphs.kernels.waiting import known_to_wait


def awaits_end(kind: str, source: Op, target: Op) -> bool:
    """Whether, across an edge of this kind, `target` does its work only after `source` has ended."""
    if kind == "default" or not (isinstance(source, KernelLaunch) and isinstance(target, KernelLaunch)):
        return True
    programmatic, _ = EDGE_KINDS[kind]
    # Between two imported kernels, the edge is the choice of the library that knows their code.
    imported = type(source.kernel) is type(target.kernel) is ImportedKernel
    return bool(programmatic) and (imported or known_to_wait(target.kernel))
