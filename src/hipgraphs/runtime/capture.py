"""Recording what is put on a stream as a graph."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from hipgraphs.backends import abi
from hipgraphs.backends.gpu.backend import GpuBackend
from hipgraphs.backends.gpu.lowering import OwnedGraph
from hipgraphs.errors import ArgumentError, DeviceError, GraphError
from hipgraphs.graph.graph import Graph
from hipgraphs.graph.snapshot import Snapshot
from hipgraphs.graph.source import Source
from hipgraphs.kernels.declaration import StatedSignature, parse_signature
from hipgraphs.kernels.signature import Signature
from hipgraphs.memory.allocators import own_pools
from hipgraphs.runtime.stream import Stream, stream_handle

if TYPE_CHECKING:
    from hipgraphs.backends.gpu.reading import GraphReader
    from hipgraphs.runtime.device import Device

Signatures = Mapping[str, StatedSignature]
_DEFAULT_STREAMS = (0, 1)


class Capture(Stream):
    """Made by `Device.capture`: a stream whose work inside a `with` block is not run, but becomes `graph`."""

    _handle = None

    def __init__(self, device: Device, stream: Any, signatures: Signatures | None) -> None:
        self._backend, self._signatures = gpu_backend(device), parsed_signatures(signatures)
        self._graph: Graph | None = None
        self._stream = device.stream() if stream is None else stream
        self._made_stream = stream is None
        super().__init__(device, stream_handle(device, self._stream))
        if self.handle in _DEFAULT_STREAMS:
            raise GraphError("a driver's default stream cannot be captured; give another stream, or none")

    @property
    def graph(self) -> Graph:
        if self._graph is None:
            raise GraphError("a capture has a graph only after its `with` block has ended without an error")
        return self._graph

    def snapshot(self) -> Snapshot:
        return self.graph.snapshot()

    def __enter__(self) -> Self:
        if self._backend.is_capturing(self.handle):
            raise GraphError("the stream is already being captured")
        for stream in (self, self._stream):
            if isinstance(stream, Stream):
                stream.recall_launchers()
        self._pools, self._allocating = list[object](), contextlib.ExitStack()
        # Relaxed, so that libraries may allocate workspaces and load code, and other threads are left alone.
        with self._backend.current():
            self._backend.c_call("StreamBeginCapture", self.handle, abi.RELAXED_CAPTURE)
        self._graph = None
        self.device.captures.add(self)
        self._allocating.enter_context(own_pools(self.device.ordinal, self._pools))
        return self

    def __exit__(self, failure: object = None, *details: object) -> None:
        backend, handle = self._backend, ctypes.c_uint64()
        self.device.captures.discard(self)
        self._allocating.close()
        pools, self._pools = self._pools, []
        try:
            with backend.current():
                end = backend.c_call if failure is None else backend.succeeds
                end("StreamEndCapture", self.handle, ctypes.byref(handle))
        finally:
            captured = OwnedGraph(backend, handle.value) if handle.value else None
            if captured is None and self._made_stream:  # HIP leaves the stream of a broken capture unusable
                self.close()
        if failure is None:
            self._graph = read_graph(self.device, handle.value, [captured, pools], self._signatures)

    def _release(self, handle: int) -> None:
        self._stream = None


def parsed_signatures(signatures: Signatures | None) -> dict[str, Signature]:
    if signatures is not None and not isinstance(signatures, Mapping):
        raise ArgumentError(f"signatures maps kernels' names to C parameter lists, unlike {signatures!r}")
    return {name: parse_signature(stated) for name, stated in (signatures or {}).items()}


def gpu_backend(device: Device) -> GpuBackend:
    if not isinstance(device.backend, GpuBackend):
        raise DeviceError("graphs are captured and imported on a GPU; on the CPU device, build one or load a file")
    return device.backend


def read_graph(device: Device, handle: int, kept: list[object], signatures: Mapping[str, Signature]) -> Graph:
    reader: type[GraphReader]
    if device.kind == "cuda":
        from hipgraphs.backends.cuda.reading import CudaReader as reader
    else:
        from hipgraphs.backends.hip.reading import HipReader as reader
    return Graph.from_snapshot(reader(gpu_backend(device), Source(device, kept), signatures).read(handle))
