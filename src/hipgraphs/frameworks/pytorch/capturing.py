"""Beginning and ending PyTorch's captures."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from hipgraphs.backends import abi
from hipgraphs.backends.gpu.backend import GpuBackend
from hipgraphs.frameworks.library import Span
from hipgraphs.frameworks.pytorch.allocations import blocks
from hipgraphs.frameworks.recording import NOT_ALLOWED


class CaptureStream:
    """A stream to capture on. cuBLAS has a workspace for each, so two of them prove which words point to it."""

    def __init__(self, backend: GpuBackend) -> None:
        self._backend, self._device = backend, torch.device("cuda", backend.ordinal)
        # Blocking, so that a launch on the default stream is an error, and not left out of the graph.
        self.handle = backend.create_stream(blocking=True)
        self._stream = torch.cuda.ExternalStream(self.handle, self._device)
        self._pool = torch.cuda.graph_pool_handle()

    def workspaces(self, backward: bool) -> list[Span]:
        """Has them allocated in a pool that is never released, since PyTorch may free them while graphs live."""
        index = self._device.index
        with torch.cuda.stream(self._stream), torch.inference_mode(False), torch.enable_grad():
            torch._C._cuda_beginAllocateCurrentStreamToPool(index, self._pool)
            try:
                with torch.autocast("cuda", enabled=False):
                    self._multiply(backward)
            finally:
                torch._C._cuda_endAllocateToPool(index, self._pool)
        return blocks(self._device, self._pool)

    def _multiply(self, backward: bool) -> None:
        def products(*_: object) -> None:
            torch.addmm(square[0], square @ square, square)

        square = torch.zeros(16, 16, device=self._device, dtype=torch.float16)
        products()
        if backward:  # autograd's thread has workspaces of its own
            leaf = torch.zeros(1, device=self._device, requires_grad=True)
            (twice := leaf * 2).register_hook(products)
            twice.backward()

    @contextlib.contextmanager
    def capturing(self, graph: Any, pool: tuple[int, int], generators: Iterable[Any]) -> Iterator[None]:
        torch.cuda.synchronize(self._device)  # beginning resets the generators' state, which launches may be reading
        with torch.cuda.stream(self._stream):
            with torch.inference_mode(False):  # the generators' state must be usable in any mode
                for generator in generators:
                    graph.register_generator_state(generator)
                graph.capture_begin(pool=pool, capture_error_mode="thread_local")
            try:
                yield
                _end(graph)
            except BaseException:
                self._restart()
                with contextlib.suppress(RuntimeError):
                    _end(graph)
                raise
            finally:
                self._stream.synchronize()

    def check(self) -> None:
        """Raises if the capture could not end."""
        status = ctypes.c_int()
        self._backend.c_call("StreamIsCapturing", self.handle, ctypes.byref(status))
        if status.value == abi.CAPTURE_IS_INVALID:
            raise RuntimeError(NOT_ALLOWED)

    def _restart(self) -> None:
        """PyTorch cleans up only after a capture that ends well, so it is given an empty one to end."""
        backend = self._backend
        if graph := backend.end_capture(self.handle)[1]:
            backend.succeeds("GraphDestroy", graph)
        backend.succeeds("StreamBeginCapture", self.handle, abi.RELAXED_CAPTURE)


def _end(graph: Any) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The CUDA Graph is empty")
        graph.capture_end()


@functools.cache
def capture_stream(backend: GpuBackend, proving: bool) -> CaptureStream:
    return CaptureStream(backend)


def emptied(graph: Any, backend: GpuBackend) -> Any:
    """PyTorch advances its generators only in `replay`. With the nodes gone, that is all that it does."""
    handle, count = graph.raw_cuda_graph(), ctypes.c_size_t()
    backend.c_call("GraphGetNodes", handle, None, ctypes.byref(count))
    nodes = (ctypes.c_uint64 * count.value)()
    backend.c_call("GraphGetNodes", handle, nodes, ctypes.byref(count))
    for node in nodes:
        backend.c_call("GraphDestroyNode", node)
    graph.instantiate()
    return graph
