"""Cooperative and extended launches. Only a capture makes such a node, and no call of HIP tells that it is one.

A node's handle is the address of the runtime's object. Where that keeps these fields is found by capturing launches
with known values, so no version's layout is taken on trust.
"""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from hipgraphs.backends import abi
from hipgraphs.backends.gpu.backend import GpuBackend
from hipgraphs.kernels.kernel import Kernel

_STOP_EVENT, _COOPERATIVE, _PARTIAL_BLOCK = slice(0, 8), slice(12, 16), slice(16, 28)
_size_of = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_void_p)(("malloc_usable_size", ctypes.CDLL(None)))
_ZEROS = ctypes.create_string_buffer(1 << 16)
_ANY_ARGUMENTS = struct.pack("P", ctypes.addressof(_ZEROS)) * 4096


class Extras(NamedTuple):
    """Which kernel nodes have each. None if the runtime was not found to keep it."""

    stop_event: list[bool] | None
    cooperative: list[bool] | None
    partial_block: list[bool] | None


def extras_of(backend: GpuBackend, nodes: Sequence[int]) -> Extras:
    def read(place: range) -> list[bool]:
        return [any(ctypes.string_at(node + place.start, len(place))) for node in nodes]

    return Extras(*(read(place) if place else None for place in _places(backend)))


def capture_cooperative_node(backend: GpuBackend, graph: int, params: Any) -> int:
    """The attribute for that is stored and never used. A node's parameters can be set, and it stays cooperative."""
    node = _capture(backend, graph, functools.partial(_launch_cooperative, backend, params.function))
    backend.c_call("GraphKernelNodeSetParams", node, ctypes.byref(params))
    return node


@functools.cache
def _places(backend: GpuBackend) -> tuple[range | None, ...]:
    function = backend.function(Kernel("__global__ void hipgraphs_probe() {}", "hipgraphs_probe"))
    event = backend.create_event(timing=True)

    def launch_extended(stream: int) -> None:
        threads, block = (5, 6, 7), (4, 4, 4)
        backend.c_call("ExtModuleLaunchKernel", function, *threads, *block, 0, stream, _ANY_ARGUMENTS, 0, 0, event, 0)

    try:
        extended = _node_bytes(backend, launch_extended)
    finally:
        backend.destroy_event(event)
    start = extended.find(struct.pack("P", event))
    if start < 0:
        return None, None, None
    extended, cooperative = extended[start:], b""
    if backend.version >= (6, 4):  # before that it would not be captured, but run
        cooperative = _node_bytes(backend, functools.partial(_launch_cooperative, backend, function))[start:]
    fields = (
        _STOP_EVENT,
        _COOPERATIVE if (extended[_COOPERATIVE], cooperative[_COOPERATIVE]) == (bytes(4), b"\1\0\0\0") else None,
        _PARTIAL_BLOCK if extended[_PARTIAL_BLOCK] == struct.pack("3i", 1, 2, 3) else None,
    )
    return tuple(field and range(start + field.start, start + field.stop) for field in fields)


def _node_bytes(backend: GpuBackend, launch: Callable[[int], None]) -> bytes:
    graph = backend.c_create("GraphCreate", 0)
    try:
        node = _capture(backend, graph, launch)
        return ctypes.string_at(node, _size_of(node))
    finally:
        backend.c_call("GraphDestroy", graph)


def _launch_cooperative(backend: GpuBackend, function: int, stream: int) -> None:
    one = 1 | 1 << 32, 1  # a dim3, in the two registers that pass it
    backend.c_call("LaunchCooperativeKernel", function, *one, *one, _ANY_ARGUMENTS, 0, stream)


def _capture(backend: GpuBackend, graph: int, launch: Callable[[int], None]) -> int:
    """Adds the launch to the graph, with no edges."""
    stream, status, nodes = backend.stream_to_capture(), ctypes.c_int(), ctypes.POINTER(ctypes.c_uint64)()
    try:
        backend.c_call("StreamBeginCaptureToGraph", stream, graph, None, None, 0, abi.RELAXED_CAPTURE)
        try:
            launch(stream)
            found = ctypes.byref(nodes), ctypes.byref(ctypes.c_size_t())
            backend.c_call("StreamGetCaptureInfo_v2", stream, ctypes.byref(status), None, None, *found)
            return int(nodes[0])
        finally:
            backend.c_call("StreamEndCapture", stream, ctypes.byref(ctypes.c_uint64()))
    finally:
        backend.destroy_stream(stream)
