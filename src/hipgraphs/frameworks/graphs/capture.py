"""One capture of a program: its graph, and for each operator its nodes, its memory and its place in the source."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs

from hipgraphs.backends.gpu.lowering import OwnedGraph
from hipgraphs.frameworks.guards.known import Refusal
from hipgraphs.graph.origin import Origin
from hipgraphs.graph.snapshot import Snapshot
from hipgraphs.memory.ranges import Access, Span
from hipgraphs.runtime.captures.capture import gpu_backend, read_graph
from hipgraphs.runtime.devices.device import Device

_NOWHERE = Origin()


def not_captured(cause: object, where: Origin = _NOWHERE) -> Refusal:
    first_line = str(cause).strip().partition("\n")[0]
    return Refusal(f"{where}: it could not be captured: {first_line}".removeprefix(": "))


@attrs.define(eq=False)
class Operation:
    """Unless it is `known`, its nodes may touch more than `accesses`. They also write all that it `allocated`."""

    origin: Origin
    nodes: range
    known: bool = False
    accesses: list[Access] = attrs.field(factory=list)
    allocated: list[Span] = attrs.field(factory=list)
    library_memory: list[Span] = attrs.field(factory=list)
    """A library's own memory that its nodes seem to point to."""
    preparing: str | None = None
    """Names the kernels with which it may start, each of which only prepares one of the operands that it reads."""


class Recording:
    """An adapter fills this in. Only a capture that follows an `earlier` one needs each operator's memory."""

    graph: Snapshot

    def __init__(self, device: Device, earlier: Recording | None = None, lanes: int = 1) -> None:
        self.device, self.earlier, self.lanes, self._backend = device, earlier, lanes, gpu_backend(device)
        self.operations: list[Operation] = []
        self.kept: list[object] = []
        """What the graph keeps alive."""
        self.library_allocations: list[Span] = []
        """Memory that outlives the call, and that no operator was seen to take."""
        self.workspaces: Sequence[Span] = ()
        """Scratch memory of the operators, in which nothing lasts from one operator to the next."""
        self.before_launch: Callable[[], object] | None = None
        self.is_stale: Callable[[], bool] | None = None
        """Says whether a library has freed something that the graph uses."""
        self.adapter: Any = None
        """The adapter's own notes."""
        self.running = _NOWHERE
        """The operator or the line that is being captured, which a failure is blamed on."""
        self._handle = self._nodes = 0

    @contextlib.contextmanager
    def capturing(self, stream: int, mode: int) -> Iterator[None]:
        backend = self._backend
        with backend.current():
            backend.c_call("StreamBeginCapture", stream, mode)
            try:
                self.begin(stream)
                yield
            finally:
                status, graph = backend.end_capture(stream)
                self.kept += [OwnedGraph(backend, graph)] if graph else []
        backend.check(status, "StreamEndCapture")
        self.read(graph)

    def begin(self, stream: int) -> None:
        """The stream's capture has begun."""
        status, graph = ctypes.c_int(), ctypes.c_uint64()
        name, more = ("StreamGetCaptureInfo", 3) if self.device.kind == "cuda" else ("StreamGetCaptureInfo_v2", 2)
        with self._backend.current():
            self._backend.c_call(name, stream, ctypes.byref(status), None, ctypes.byref(graph), *[None] * more)
        self._handle = graph.value

    def end_op(self, origin: Origin = _NOWHERE, *, launches: bool = False, **facts: Any) -> Operation:
        """The nodes since the last are one operation.

        Neither driver refuses a launch on another stream, which runs at once and is left out. So an operator that
        `launches` must have added a node.
        """
        count = ctypes.c_size_t(self._nodes)
        if not self._backend.succeeds("GraphGetNodes", self._handle, None, ctypes.byref(count)):
            raise Refusal(f"{origin}: it does something that the driver does not allow in a capture")
        if launches and count.value == self._nodes:
            raise Refusal(f"{origin}: it launches on another stream than the current one")
        nodes, self._nodes = range(self._nodes, count.value), count.value
        self.operations.append(Operation(origin, nodes, **facts))
        return self.operations[-1]

    def read(self, graph: int) -> None:
        """The capture has ended, with this graph."""
        self.graph = read_graph(self.device, graph, self.kept, {}).snapshot()
        if self._nodes < len(self.graph.ops):
            self.operations.append(Operation(_NOWHERE, range(self._nodes, len(self.graph.ops))))
        nodes = self.graph.nodes
        for operation in self.operations:
            for index in operation.nodes if operation.origin is not _NOWHERE else ():
                nodes[index].origin = operation.origin
