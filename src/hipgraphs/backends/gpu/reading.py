"""A driver's graph as a model graph: the reverse of lowering, and the part that is the same for both vendors."""

from __future__ import annotations

import ctypes
import struct
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import ClassVar, NamedTuple

import attrs

from hipgraphs.backends.events import BorrowedEvent
from hipgraphs.backends.gpu.backend import GpuBackend
from hipgraphs.backends.gpu.lowering import ALLOC_PARAMS
from hipgraphs.backends.gpu.reading_arguments import as_argument, without_pointers
from hipgraphs.backends.gpu.reading_memory import GraphMemory
from hipgraphs.errors import ArgumentError, GraphError
from hipgraphs.formats.identity import SavedEvent
from hipgraphs.graph.launch_config import LaunchConfig
from hipgraphs.graph.limits import MAX_NESTING, MAX_NODES
from hipgraphs.graph.nodes import (
    Alloc,
    Child,
    Empty,
    EventRecord,
    EventWait,
    Free,
    HostCall,
    KernelLaunch,
    NativeCall,
    Opaque,
)
from hipgraphs.graph.nodes.kernel import kernel_launch
from hipgraphs.graph.op import Op
from hipgraphs.graph.snapshot import Snapshot, assemble
from hipgraphs.kernels.demangle import demangled
from hipgraphs.kernels.kernel import ImportedKernel
from hipgraphs.kernels.signature import Signature
from hipgraphs.memory.allocation import Home

SHARED_KINDS = (
    "kernel", "memcpy", "memset", "host", "child", "empty", "wait", "record", "ext-semas-signal", "ext-semas-wait",
    "alloc", "free",
)  # fmt: skip
"""The node types that both vendors number alike."""

MOVED_SCRATCH = "whether memory holds the address of an allocation node's block, which moves on instantiation"


class OwnedGraph:
    """A driver's graph, destroyed with this object. Libraries tie their resources to a graph's life."""

    def __init__(self, backend: GpuBackend, handle: int) -> None:
        self.handle = handle
        self._finalizers, self._destroy = backend.finalizers, partial(backend.call, "GraphDestroy", handle)

    def __del__(self) -> None:
        self._finalizers.run(self._destroy)


class Wiring(NamedTuple):
    """One graph's nodes in creation order, and all else about it that is not in them."""

    nodes: list[int]
    edges: list[tuple[int, int]]
    edge_kinds: Mapping[tuple[int, int], str] | None = None
    exit_order: list[int] | None = None


class GraphReader(ABC):
    """Reads one graph. Every op that refers to the source's memory or code keeps `source` alive."""

    kinds: ClassVar[tuple[str, ...]]

    def __init__(self, backend: GpuBackend, home: Home, source: object, signatures: Mapping[str, Signature]) -> None:
        self.backend = backend
        self.owner: list[object] = [source]
        self.memory = GraphMemory(backend, home, self.owner)
        self._signatures = signatures
        self._names: set[str] = set()
        self._unknowns: dict[str, None] = {}

    @abstractmethod
    def wiring(self, graph: int, nodes: list[int]) -> Wiring: ...
    @abstractmethod
    def symbol(self, node: int) -> str:
        """A kernel node's mangled name."""

    @abstractmethod
    def kernel(self, node: int) -> Op: ...
    @abstractmethod
    def memset(self, node: int) -> Op: ...
    @abstractmethod
    def memcpy(self, node: int) -> Op: ...

    def other(self, graph: int, index: int, kind: str) -> Op:
        return Opaque(kind)

    def read(self, graph: int) -> Snapshot:
        with self.backend.current():
            snapshot = self._level(graph, 0)
        for name in self._signatures.keys() - self._names:
            raise ArgumentError(f"a signature is given for {name!r}, but the graph has no kernel of that name")
        if Alloc in snapshot.op_types and self.memory.movable and not self.memory.unfreed:
            self.note(MOVED_SCRATCH)
        elif Alloc in snapshot.op_types:
            why = "its memory outlives the graph" if self.memory.movable else "a kernel may hold its address unseen"
            ops = tuple(Opaque(op.kind, why) if isinstance(op, Alloc | Free) else op for op in snapshot.ops)
            snapshot = attrs.evolve(snapshot, ops=ops)
        return attrs.evolve(snapshot, unknowns=tuple(self._unknowns))

    def note(self, unknown: str) -> None:
        self._unknowns[unknown] = None

    def _level(self, graph: int, depth: int) -> Snapshot:
        listed = self.handles("GraphGetNodes", graph)
        if depth > MAX_NESTING or len(listed) > MAX_NODES:
            raise GraphError(f"a graph is limited to {MAX_NODES:,} nodes, nested at most {MAX_NESTING} deep")
        nodes, edges, edge_kinds, exit_order = self.wiring(graph, listed)
        kinds = [self._kind(node) for node in nodes]
        # All at once, because each batch of new names costs a process.
        demangled([self.symbol(node) for node, kind in zip(nodes, kinds, strict=True) if kind == "kernel"])
        ops: list[Op] = [Empty()] * len(nodes)
        shape = assemble(ops, [None] * len(ops), edges, edge_kinds, self.backend.ordinal, exit_order)
        for index in shape.order:
            node, kind = nodes[index], kinds[index]
            if kind == "child":
                ops[index] = Child(self._level(self._result("GraphChildGraphNodeGetGraph", node), depth + 1))
            else:
                ops[index] = self._op(node, kind) or self.other(graph, index, kind)
            shape.nodes[index].op = ops[index]
        return attrs.evolve(shape, ops=tuple(ops))

    def _kind(self, node: int) -> str:
        number = self._result("GraphNodeGetType", node)
        return self.kinds[number] if number < len(self.kinds) else f"type-{number}"

    def _op(self, node: int, kind: str) -> Op | None:
        if kind == "kernel":
            return self.kernel(node)
        try:
            match kind:
                case "memset":
                    return self.memset(node)
                case "memcpy":
                    return self.memcpy(node)
                case "empty":
                    return Empty()
                case "host":
                    function, data = struct.unpack("2P", self.params("GraphHostNodeGetParams", node, 16))
                    return HostCall.make(NativeCall(function, data, self.owner))
                case "record" | "wait":
                    handle = self._result(f"GraphEvent{kind.title()}NodeGetEvent", node)
                    event = SavedEvent(f"{handle:#x}")
                    event.live = BorrowedEvent(self.backend, handle, self.owner)
                    return EventRecord(event) if kind == "record" else EventWait(event)
                case "alloc":
                    params = self.params("GraphMemAllocNodeGetParams", node, ALLOC_PARAMS.size)
                    *_, nbytes, address = ALLOC_PARAMS.unpack(params)
                    return Alloc(self.memory.allocate(address, nbytes))
                case "free":
                    return Free(self.memory.free(self._result("GraphMemFreeNodeGetParams", node)))
        except GraphError as error:  # a driver takes some nodes that the model refuses
            return Opaque(kind, str(error))
        return None

    def named(self, symbol: str, function: int) -> tuple[str, Signature | None]:
        """A kernel's name, and its signature if the caller stated it or hipgraphs loaded it."""
        name = demangled([symbol])[symbol]
        self._names |= {name, symbol}
        loaded = self.backend.loaded_kernel(function)
        signature = self._signatures.get(symbol, self._signatures.get(name, loaded.signature if loaded else None))
        return name, None if signature is None else without_pointers(signature)

    def launch(self, kernel: ImportedKernel, data: list[bytes], config: LaunchConfig) -> KernelLaunch:
        values = map(as_argument, kernel.signature.parameters, data)
        return kernel_launch(kernel, tuple(map(self.memory.argument, values)), config)

    def handles(self, function: str, subject: int) -> list[int]:
        """HIP and CUDA both give the length of a list when asked for it with no array."""
        count = ctypes.c_size_t()
        self.backend.c_call(function, subject, None, ctypes.byref(count))
        found = (ctypes.c_uint64 * count.value)()
        if count.value:
            self.backend.c_call(function, subject, found, ctypes.byref(count))
        return list(found)

    def params(self, function: str, node: int, size: int) -> bytes:
        params = ctypes.create_string_buffer(size)
        self.backend.c_call(function, node, params)
        return params.raw

    def _result(self, function: str, node: int) -> int:
        return int.from_bytes(self.params(function, node, 8), "little")

    def dump(self, graph: int, flags: int) -> str:
        """Some of a graph shows nowhere else."""
        with tempfile.NamedTemporaryFile("r", suffix=".dot", errors="replace") as file:
            self.backend.c_call("GraphDebugDotPrint", graph, file.name.encode(), flags)
            return file.read()

    def new_graph(self) -> OwnedGraph:
        return OwnedGraph(self.backend, self.backend.c_create("GraphCreate", 0))
