"""What must be equal in two graphs for an executable of one to become the other without being made anew."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator

import attrs

from hipgraphs.graph.lifetimes import scratch_of
from hipgraphs.graph.nodes import Alloc, Child, Conditional, KernelLaunch, Memcpy, Memset, SetCondition
from hipgraphs.graph.op import Op
from hipgraphs.graph.snapshot import Snapshot
from hipgraphs.memory.buffer import Buffer

Fixed = tuple[str, Hashable]
"""The name and value of something that no update can change."""


@attrs.frozen(cache_hash=True)
class Key:
    wiring: Hashable
    nodes: tuple[tuple[Fixed, ...], ...]

    def difference(self, other: Key) -> tuple[int, str]:
        """How far two unequal keys agree, and the first thing in which they do not."""
        if len(self.nodes) != len(other.nodes):
            return 0, "node count"
        if self.wiring != other.wiring:
            return 1, "edges"
        index = next(index for index, node in enumerate(self.nodes) if node != other.nodes[index])
        pairs = zip(self.nodes[index], other.nodes[index], strict=False)
        name, ours, theirs = next((name, ours, theirs) for (name, ours), (_, theirs) in pairs if ours != theirs)
        if isinstance(ours, Key) and isinstance(theirs, Key):
            name = f"{name}: {ours.difference(theirs)[1]}"
        return 2 + 2 * index + (name != "node type"), name


def key_of(graph: Snapshot, vendors: Collection[str]) -> Key:
    cuda, hip, has_scratch = "cuda" in vendors, "hip" in vendors, Alloc in graph.op_types
    # Only a whole update can bring new scratch or conditional nodes, and some graphs can take none.
    ops = (op for _, _, op in graph.walk()) if has_scratch or graph.conditionals else ()
    patch_only = any((hip and _hip_cannot_update(op)) or (cuda and _cuda_cannot_update(op)) for op in ops)
    return _Rules(cuda, hip, has_scratch and (hip or patch_only), patch_only).key(graph)


@attrs.frozen
class _Rules:
    cuda: bool
    hip: bool
    fixed_scratch: bool
    patch_only: bool

    def key(self, graph: Snapshot) -> Key:
        wiring = graph.sources, graph.targets, frozenset(graph.edge_kinds.items()), graph.exit_order, graph.device
        return Key(wiring, tuple([tuple(self._fixed(op)) for op in graph.ops]))

    def _fixed(self, op: Op) -> Iterator[Fixed]:
        yield "node type", type(op).__name__
        if type(op) is KernelLaunch:
            config = op.config
            yield "kernel attributes", (config.cooperative, config.cluster, self.cuda and config.priority)
            yield "kernel launch bounds", self.hip and op.kernel.max_threads
        elif type(op) is Memset:
            yield "memset memory", op.dst.allocation.device
            yield "2D memset", op.is_2d and _values(op, without=() if self.hip else ("dst", "value"))
        elif type(op) is Memcpy:
            yield "memcpy memory", (op.direction, _memory(op.dst), _memory(op.src))
            yield "2D or 3D memcpy", (op.flat, self.cuda and not op.is_1d and _values(op))
            yield "memcpy of scratch", self.cuda and self.patch_only and bool(scratch_of(op)) and _values(op)
        elif type(op) is Conditional:
            yield "conditional form", (op.mode, len(op.bodies))
        elif type(op) is SetCondition and self.patch_only:
            yield "conditional node", _values(op)
        if self.fixed_scratch and not op.bodies:
            yield "scratch buffer", tuple(scratch.address for scratch in scratch_of(op))
        for body in op.bodies:
            yield op.kind, self.key(body)


def _cuda_cannot_update(op: Op) -> bool:
    return type(op) is Memset and op.dst.allocation.origin == "scratch"


def _hip_cannot_update(op: Op) -> bool:
    return type(op) is Child or (type(op) is Memset and op.is_2d)


def _values(op: Op, without: Collection[str] = ()) -> Hashable:
    return tuple(value for name, value in op.fields().items() if name not in without)


def _memory(buffer: Buffer) -> Hashable:
    allocation = buffer.allocation
    return allocation.space, allocation.device, allocation.pooled, allocation.origin == "scratch"
