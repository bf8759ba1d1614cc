"""A model graph as a driver's graph: one node for each node, then the edges, all in the model's order."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Iterator
from itertools import groupby

import numpy as np

from hipgraphs.backends.events import event_handle
from hipgraphs.backends.extension import native
from hipgraphs.backends.gpu.backend import GpuBackend, NodeCall
from hipgraphs.backends.scratch import scratch_of, standing_in_for
from hipgraphs.errors import DeviceError, GraphError
from hipgraphs.graph.binding import mover
from hipgraphs.graph.launch_config import LaunchConfig
from hipgraphs.graph.nodes import (
    Alloc,
    Child,
    Empty,
    EventRecord,
    EventWait,
    Free,
    HostCall,
    KernelLaunch,
    Memcpy,
    Memset,
    NativeCall,
)
from hipgraphs.graph.op import Op
from hipgraphs.graph.snapshot import Path, Snapshot
from hipgraphs.kernels.kernel import ImportedKernel, Kernel
from hipgraphs.memory.allocation import Allocation
from hipgraphs.memory.buffer import Buffer

_PINNED_ALLOCATION = _DEVICE_LOCATION = 1
ALLOC_PARAMS = struct.Struct("<4I88x2Q")  # type, handle types, location type and id; then the size and the address


class Handles:
    """The driver's node for each path."""

    def __init__(self, top: list[int], nested: dict[Path, int]) -> None:
        self.top, self.nested = top, nested

    def __getitem__(self, path: Path) -> int:
        return self.top[path[0]] if len(path) == 1 else self.nested[path]

    def path_of(self, handle: int) -> Path | None:
        if handle in self.top:
            return (self.top.index(handle),)
        return next((path for path, other in self.nested.items() if other == handle), None)


class Lowering:
    """Builds `graph` and owns it, with all else that the driver's nodes use. Call it under the back end's device."""

    def __init__(self, backend: GpuBackend, snapshot: Snapshot) -> None:
        self.backend = backend
        self.has_scratch = Alloc in snapshot.op_types
        self._moves: dict[Allocation, Buffer] = {}
        self._allocated: dict[Allocation, int] = {}
        self._nested: dict[Path, int] = {}
        self.graph = backend.c_create("GraphCreate", 0)
        try:
            self.handles = Handles(self.fill(self.graph, snapshot, ()), self._nested)
        except BaseException:
            self.destroy_graph()
            raise

    def destroy_graph(self) -> None:
        graph, self.graph = self.graph, 0
        if graph:
            self.backend.c_status("GraphDestroy", graph)

    def fill(self, graph: int, snapshot: Snapshot, prefix: Path) -> list[int]:
        backend = self.backend

        def add(index: int) -> int:
            try:
                return self.add_node(graph, snapshot.ops[index], (*prefix, index))
            except (DeviceError, GraphError) as error:
                raise type(error)(f"{snapshot.describe((index,))}: {error}") from None

        edges_added = 0
        if backend.kind == "cuda" and (snapshot.exit_order or _frees_before_use(snapshot)):
            # CUDA pairs exits by age, and no other nodes. It refuses a node whose memory already has a free node.
            inner = sorted(set(snapshot.sources), key=lambda index: (isinstance(snapshot.ops[index], Free), index))
            made = {index: add(index) for index in (*inner, *snapshot.exits)}
            handles = [made[index] for index in range(len(snapshot.ops))]
        elif native is None or self.has_scratch:
            handles = [add(index) for index in range(len(snapshot.ops))]
        else:
            call = backend.address_of("GraphAddKernelNode"), backend.extra_offset, backend.end_mark
            edges = ((), ()) if snapshot.edge_kinds else (snapshot.sources, snapshot.targets)
            handles, edges_added = native.add_nodes(
                *call, graph, snapshot.ops, *edges, KernelLaunch, self._plain_prototype, add
            )
        if edges_added < len(snapshot.sources):
            nodes = np.array(handles, np.uint64)
            sources, targets = (nodes[np.array(ends, np.intp)] for ends in (snapshot.sources, snapshot.targets))
            for kind, run in _runs_of_one_kind(snapshot, edges_added):
                backend.add_edges(graph, sources[run], targets[run], kind)
        if prefix:
            self._nested.update(((*prefix, index), handle) for index, handle in enumerate(handles))
        return handles

    def prototype(self, kernel: Kernel | ImportedKernel, config: LaunchConfig) -> bytes:
        return self.backend.kernel_struct(self.backend.function(kernel), config)

    def _plain_prototype(self, kernel: Kernel | ImportedKernel, config: LaunchConfig) -> bytes | None:
        """None sends the node to `add_node`, which sets attributes, and names the node in errors."""
        if isinstance(kernel, ImportedKernel):
            return None
        try:
            return None if self.backend.kernel_attributes(config) else self.prototype(kernel, config)
        except DeviceError:
            return None

    def add_node(self, graph: int, op: Op, path: Path) -> int:
        backend = self.backend
        if isinstance(op, Alloc):
            return self._allocate(op.buffer.allocation)
        if isinstance(op, Free):
            self._allocate(op.buffer.allocation)
            return backend.c_create("GraphAddMemFreeNode", graph, None, 0, self._moves[op.buffer.allocation].address)
        if isinstance(op, Empty):
            return backend.c_create("GraphAddEmptyNode", graph, None, 0)
        if isinstance(op, Child):
            return self._add_child(graph, op.graph, path)
        call = self.node_call(op)
        node = backend.c_create(call.add, graph, None, 0, *call.arguments)
        if isinstance(op, KernelLaunch):
            for attribute, value in (*backend.kernel_attributes(op.config), *carried_attributes(op)):
                backend.c_call("GraphKernelNodeSetAttribute", node, attribute, value.ljust(64, b"\0"))
        return node

    def can_set(self, op: Op) -> bool:
        """Whether `node_call` works now that the graph is built."""
        return not self.has_scratch or all(scratch in self._moves for scratch in scratch_of(op))

    def node_call(self, op: Op) -> NodeCall:
        backend = self.backend
        if self.has_scratch and (used := scratch_of(op)):
            for scratch in used:
                self._allocate(scratch)
            op = op.substituted(mover(self._moves))
        match op:
            case KernelLaunch():
                params = backend.with_arguments(self.prototype(op.kernel, op.config), op)
                return NodeCall("GraphAddKernelNode", "GraphExecKernelNodeSetParams", (params,))
            case Memset():
                return backend.memset_call(op)
            case Memcpy():
                return backend.memcpy_call(op)
            case HostCall(fn=NativeCall(function=function, data=data)):
                return NodeCall("GraphAddHostNode", "GraphExecHostNodeSetParams", (struct.pack("PP", function, data),))
            case HostCall():
                host = struct.pack("PP", ctypes.cast(backend.host_function, ctypes.c_void_p).value, id(op))
                return NodeCall("GraphAddHostNode", "GraphExecHostNodeSetParams", (host,))
            case EventRecord() | EventWait():
                node = f"Event{op.kind.title()}Node"
                return NodeCall(f"GraphAdd{node}", f"GraphExec{node}SetEvent", (event_handle(backend, op.event),))
        raise DeviceError(f"{backend.kind} cannot run this kind of node")

    def _add_child(self, graph: int, child: Snapshot, path: Path) -> int:
        """The driver copies a child graph, so it is filled afterwards: then the handles are those of the copy."""
        backend, inner = self.backend, ctypes.c_uint64()
        empty = backend.c_create("GraphCreate", 0)
        try:
            node = backend.c_create("GraphAddChildGraphNode", graph, None, 0, empty)
        finally:
            backend.c_status("GraphDestroy", empty)
        backend.c_call("GraphChildGraphNodeGetGraph", node, ctypes.byref(inner))
        self.fill(inner.value, child, path)
        return node

    def _allocate(self, scratch: Allocation) -> int:
        """The driver picks the address, so the node is made early if a node that uses the memory comes before it."""
        if scratch not in self._allocated:
            fields = _PINNED_ALLOCATION, 0, _DEVICE_LOCATION, self.backend.ordinal, scratch.nbytes, 0
            params = ctypes.create_string_buffer(ALLOC_PARAMS.pack(*fields))
            self._allocated[scratch] = self.backend.c_create("GraphAddMemAllocNode", self.graph, None, 0, params)
            self._moves[scratch] = standing_in_for(scratch, ALLOC_PARAMS.unpack_from(params)[-1])
        return self._allocated[scratch]


def carried_attributes(op: Op) -> tuple[tuple[int, bytes], ...]:
    return op.kernel.attributes if isinstance(op, KernelLaunch) and isinstance(op.kernel, ImportedKernel) else ()


def _frees_before_use(snapshot: Snapshot) -> bool:
    """Whether a free node comes, in creation order, before a node that uses its memory, as it can after `align`."""
    freed: set[Allocation] = set()
    for op in snapshot.ops if Free in snapshot.op_types else ():
        if freed.intersection(scratch_of(op)):
            return True
        if isinstance(op, Free):
            freed.add(op.buffer.allocation)
    return False


def _runs_of_one_kind(snapshot: Snapshot, start: int) -> Iterator[tuple[str, slice]]:
    """The edges from `start` on. CUDA gives all the edges of one call the kind of the first."""
    if not snapshot.edge_kinds:
        yield "default", slice(start, None)
        return
    for kind, run in groupby(map(snapshot.edge_kind, snapshot.sources[start:], snapshot.targets[start:])):
        end = start + len(list(run))
        yield kind, slice(start, end)
        start = end
