"""The graph that HIP is given: the user's, in a form that its runtime runs correctly.

Each difference answers a fault measured in 6.3, 6.4 or 7.2, and has a test that shows the fault.
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import attrs

from hipgraphs.backends.host_memory import run_memcpy
from hipgraphs.errors import DeviceError
from hipgraphs.graph.bulk import grouped
from hipgraphs.graph.nodes import Child, Empty, EventRecord, HostCall, KernelLaunch, Memcpy, Memset
from hipgraphs.graph.op import Op
from hipgraphs.graph.snapshot import Node, Path, Snapshot
from hipgraphs.kernels.kernel import Kernel
from hipgraphs.kernels.spinning import why_it_may_spin

MAX_SUCCESSORS = 4
"""6.x spreads a graph over four streams, and takes it that a node's fifth and later successors need not wait."""

Describe = Callable[[Path], str]
_EMPTY = Empty()
_FILL_SOURCE = """
extern "C" __global__ void hipgraphs_fill(unsigned long long address, unsigned pattern, unsigned element_size,
                                          unsigned long long width, unsigned long long height,
                                          unsigned long long pitch) {
  unsigned long long step = (unsigned long long)gridDim.x * blockDim.x;
  unsigned long long first = (unsigned long long)blockIdx.x * blockDim.x + threadIdx.x;
  for (unsigned long long i = first; i < width * height; i += step) {
    unsigned long long at = address + i / width * pitch + i % width * element_size;
    if (element_size == 4) *(unsigned*)at = pattern;
    else if (element_size == 2) *(unsigned short*)at = (unsigned short)pattern;
    else *(unsigned char*)at = (unsigned char)pattern;
  }
}
"""


class Guarded(NamedTuple):
    graph: Snapshot
    places: dict[Path, int]
    """Where each of the user's nodes is, but for child nodes."""


def guarded_op(op: Op, version: tuple[int, int], device: int) -> Op:
    if type(op) is KernelLaunch:
        if op.config.cooperative and version < (7, 0) and _blocks_may_meet(op):
            raise DeviceError(
                "HIP 6 runs a cooperative kernel of a graph as an ordinary one, whose blocks cannot wait for each "
                "other; install ROCm 7, or split the kernel at its barriers"
            )
        return op
    if isinstance(op, Memset) and (op.is_2d or version == (6, 4)):
        # A 2D memset can write past its rows. On 6.4 a memset's value stays in a buffer that later memsets reuse.
        return _fill(op)
    return _guarded_copy(op, version, device) if isinstance(op, Memcpy) else op


def _blocks_may_meet(op: KernelLaunch) -> bool:
    has_barrier = "this_grid" in (getattr(op.kernel, "source", None) or "") or why_it_may_spin(op.kernel)
    return bool(has_barrier and (op.config.params or math.prod(op.config.grid) > 1))


def _guarded_copy(op: Memcpy, version: tuple[int, int], device: int) -> Op:
    spaces = {op.dst.space, op.src.space}
    if spaces == {"pageable"}:  # the launching thread would copy, without waiting for the node's dependencies
        return HostCall(functools.partial(run_memcpy, op), label="memcpy")
    if not op.flat and version >= (6, 4) and _runs_on_peer(op, device):
        raise DeviceError(
            f"HIP runs a 2D or 3D copy from {op.src} to {op.dst} on another GPU, out of order with this graph; "
            f"copy through memory of device {device}"
        )
    if op.src.space == "pageable" and op.dst.space == "device":
        # From 6.4, a 1D node reads pageable memory at the launch, before earlier nodes have written it.
        op = attrs.evolve(op, flat=False)
    if spaces == {"pinned", "pageable"} or (not op.flat and "managed" in spaces):
        # Declared as host to host, the first is refused. As device to device, the second is done at instantiation.
        op = attrs.evolve(op, dst_type="unified", src_type="unified")
    return op


def setter_runs_it(op: Op, version: tuple[int, int]) -> bool:
    """6.4's setter submits a copy to record its packet, and one that is not done by a kernel then really runs.

    Instantiation and a whole update record only a 1D copy that one GPU can do, and a 3D one within device memory.
    """
    if version != (6, 4) or not isinstance(op, Memcpy):
        return False
    sides = op.dst, op.src
    spaces, gpus = {side.space for side in sides}, {side.allocation.device for side in sides if side.space == "device"}
    return len(gpus) > 1 or ("pageable" in spaces if op.flat else spaces != {"device"})


def needs_lead(op: Op, device: int) -> bool:
    """Whether the node can run early unless an empty node comes just before it.

    On 6.x an event can be recorded before a dependency on another stream has finished. A copy on another GPU's stream
    does not wait for the kernel before it in a chain.
    """
    return type(op) is EventRecord or (type(op) is Memcpy and _runs_on_peer(op, device))


def guarded_lengths(graph: Snapshot) -> list[int]:
    """For each node, the most nodes that it adds to any way through the guarded graph."""
    lengths = [1 + needs_lead(op, graph.device) for op in graph.ops]
    for index in graph.nested:
        lengths[index] = 2 + sum(sum(guarded_lengths(body)) for body in graph.ops[index].bodies)
    for source, count in Counter(graph.sources).items():
        if count > MAX_SUCCESSORS:
            lengths[source] += int(math.log(count, MAX_SUCCESSORS))
    return lengths


def guard(
    graph: Snapshot,
    disabled: frozenset[Path],
    rewrite: Callable[[Op], Op],
    describe: Describe,
    version: tuple[int, int],
) -> Guarded:
    builder = _GuardedBuilder(disabled, rewrite, describe, graph.device)
    builder.inline(graph, ())
    builder.start_at_one_root()
    if version == (6, 4):
        builder.chain()
    else:
        builder.limit_successors()
    if version >= (7, 0):
        builder.end_at_one_exit()
        builder.skip_no_stream()
    return Guarded(builder.snapshot(), builder.places)


@attrs.define
class _GuardedBuilder:
    disabled: frozenset[Path]
    rewrite: Callable[[Op], Op]
    describe: Describe
    device: int
    ops: list[Op] = attrs.field(factory=list)
    sources: list[int] = attrs.field(factory=list)
    targets: list[int] = attrs.field(factory=list)
    places: dict[Path, int] = attrs.field(factory=dict)

    def add(self, op: Op) -> int:
        self.ops.append(op)
        return len(self.ops) - 1

    def link(self, source: int, target: int) -> None:
        self.sources.append(source)
        self.targets.append(target)

    def snapshot(self) -> Snapshot:
        nodes = (Node(_EMPTY, None, 0),) * len(self.ops)
        return Snapshot(tuple(self.ops), nodes, tuple(self.sources), tuple(self.targets), {}, self.device)

    def inline(self, graph: Snapshot, prefix: Path) -> tuple[list[int], list[int]]:
        """Adds the graph. For each of its nodes, returns where edges go in and where they come out."""
        firsts, lasts = [], []
        for index, op in enumerate(graph.ops):
            path = (*prefix, index)
            first, last = self._inline_child(op.graph, path) if isinstance(op, Child) else self._add_node(op, path)
            firsts.append(first)
            lasts.append(last)
        self.sources += [lasts[source] for source in graph.sources]
        self.targets += [firsts[target] for target in graph.targets]
        return firsts, lasts

    def _add_node(self, op: Op, path: Path) -> tuple[int, int]:
        # On 6.x, a copy that the runtime itself has disabled no longer waits for its dependencies.
        try:
            op = _EMPTY if path in self.disabled else self.rewrite(op)
        except DeviceError as error:
            raise type(error)(f"{self.describe(path)}: {error}") from None
        lead = self.add(_EMPTY) if needs_lead(op, self.device) else None
        place = self.places[path] = self.add(op)
        if lead is None:
            return place, place
        self.link(lead, place)
        return lead, place

    def _inline_child(self, child: Snapshot, path: Path) -> tuple[int, int]:
        """Changes inside a child node are lost, and on 6.x its successors on other streams do not wait for it."""
        before = self.add(_EMPTY)
        firsts, lasts = self.inline(child, path)
        after = self.add(_EMPTY) if child.ops else before
        for index, dependencies in enumerate(child.dependencies):
            if not dependencies:
                self.link(before, firsts[index])
        for index in child.exits:
            self.link(lasts[index], after)
        return before, after

    def chain(self) -> None:
        """6.4 crashes at the launch of a fork if the graph's own streams share a hardware queue with the launch's.

        Which queue a stream gets depends on every other stream of the process. A chain that starts at the first node
        needs no stream of its own.
        """
        order = self.snapshot().order
        self.sources, self.targets = order[:-1], order[1:]

    def start_at_one_root(self) -> None:
        """7.2 can start a root while earlier work on the stream still runs, unless it is the first node."""
        roots = sorted(set(range(len(self.ops))).difference(self.targets))
        if roots in ([], [0]):
            return
        self.ops.insert(0, _EMPTY)
        self.places = {path: place + 1 for path, place in self.places.items()}
        self.sources = [source + 1 for source in self.sources] + [0] * len(roots)
        self.targets = [target + 1 for target in self.targets + roots]

    def end_at_one_exit(self) -> None:
        """7.2 can let later work on the stream start while one of several exits has yet to run."""
        exits = self.snapshot().exits
        if len(exits) > 1:
            self.sources += exits
            self.targets += [self.add(_EMPTY)] * len(exits)

    def skip_no_stream(self) -> None:
        """7.2 makes as many streams as the graph uses, and crashes at the launch if their numbers have a gap.

        It walks depth first from the root, and each further edge of a node takes the next number, even if its target
        has one already. With such edges last, the walk is the same and the numbers are consecutive.
        """
        if len(self.sources) == len(set(self.targets)):  # no node is reached twice
            return
        successors = grouped(len(self.ops), self.sources, self.targets)
        reached_from: dict[int, int] = {}
        pending = [(0, 0)]
        while pending:
            source, node = pending.pop()
            if node not in reached_from:
                reached_from[node] = source
                pending += [(node, target) for target in reversed(successors[node])]
        edges = sorted(zip(self.sources, self.targets, strict=True), key=lambda edge: reached_from[edge[1]] != edge[0])
        self.sources, self.targets = map(list, zip(*edges, strict=True))

    def limit_successors(self) -> None:
        """Fan out through a tree of empty nodes."""
        if len(set(self.sources)) + MAX_SUCCESSORS > len(self.sources):
            return
        pending = list(enumerate(grouped(len(self.ops), self.sources, self.targets)))
        self.sources, self.targets = [], []
        for source, successors in pending:
            if len(successors) > MAX_SUCCESSORS:
                shares = [successors[start::MAX_SUCCESSORS] for start in range(MAX_SUCCESSORS)]
                successors = [share[0] if len(share) == 1 else self.add(_EMPTY) for share in shares]
                pending += [(branch, share) for branch, share in zip(successors, shares, strict=True) if len(share) > 1]
            for target in successors:
                self.link(source, target)


def _runs_on_peer(copy: Memcpy, device: int) -> bool:
    """Whether the runtime moves the copy to the default stream of the one other GPU whose memory it uses."""
    sides = copy.dst, copy.src
    gpus = {side.allocation.device for side in sides if side.space == "device"}
    return len(gpus) == 1 and device not in gpus and (copy.flat or all(side.space != "pageable" for side in sides))


@functools.cache
def _fill_kernel() -> Kernel:
    return Kernel(_FILL_SOURCE, "hipgraphs_fill")


def _fill(op: Memset) -> KernelLaunch:
    args = op.dst.address, op.pattern, op.element_size, op.width, op.height, op.pitch
    return KernelLaunch.make(_fill_kernel(), args, min(-(-op.width * op.height // 1024), 4096), 256)
