"""Recording what is put on a stream as a graph."""

from __future__ import annotations

import ctypes
from typing import Any, Self

from hipgraphs.backends.gpu.backend import RELAXED_CAPTURE
from hipgraphs.backends.gpu.queries import succeeds
from hipgraphs.backends.gpu.reading import OwnedGraph
from hipgraphs.errors import GraphError
from hipgraphs.graph.graph import Graph
from hipgraphs.graph.snapshot import Snapshot
from hipgraphs.runtime.device import Device
from hipgraphs.runtime.importing import Signatures, gpu_backend, parsed_signatures, read_graph
from hipgraphs.runtime.stream import Stream, stream_handle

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
        # Relaxed, so that libraries may allocate workspaces and load code, and other threads are left alone.
        with self._backend.current():
            self._backend.c_call("StreamBeginCapture", self.handle, RELAXED_CAPTURE)
        self._graph = None
        self.device.captures.add(self)
        return self

    def __exit__(self, failure: object = None, *details: object) -> None:
        backend, handle = self._backend, ctypes.c_uint64()
        self.device.captures.discard(self)
        try:
            with backend.current():
                end = backend.c_call if failure is None else lambda *call: succeeds(backend, *call)
                end("StreamEndCapture", self.handle, ctypes.byref(handle))
        finally:
            captured = OwnedGraph(backend, handle.value) if handle.value else None
            if captured is None and self._made_stream:  # HIP leaves the stream of a broken capture unusable
                self.close()
        if failure is None:
            self._graph = read_graph(self.device, handle.value, captured, self._signatures)

    def _release(self, handle: int) -> None:
        self._stream = None
