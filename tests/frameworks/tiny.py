"""A small array library on the driver's own calls, with a caching allocator, and its adapter for `graphed`."""

import contextlib
import ctypes
import weakref
from collections import defaultdict

import numpy as np

import hipgraphs as hg
from hipgraphs.backends.gpu.lowering import OwnedGraph
from hipgraphs.frameworks.function import Graphed, Options
from hipgraphs.frameworks.library import Library
from hipgraphs.frameworks.recording import origin_of
from tests.interop.driver_calls import call, launch

SOURCE = """
struct Job { int n; float* y; const float* a; const float* b; float gain; unsigned long long stale; };
extern "C" __global__ void axpy(Job j) {
  if (threadIdx.x < j.n) j.y[threadIdx.x] = j.gain * j.a[threadIdx.x] + j.b[threadIdx.x];
}
extern "C" __global__ void bump(unsigned long long y, int n) { if (threadIdx.x < n) ((float*)y)[threadIdx.x] += 1; }
extern "C" __global__ void coded(Job j) {
  if (threadIdx.x < j.n) j.y[threadIdx.x] = j.a[threadIdx.x] + ((const float*)~j.stale)[threadIdx.x];
}
"""
JOB = np.dtype([("n", "i4"), ("y", "u8"), ("a", "u8"), ("b", "u8"), ("gain", "f4"), ("stale", "u8")], align=True)
AXPY = hg.Kernel(SOURCE, "axpy", signature=[JOB])
BUMP = hg.Kernel(SOURCE, "bump")
CODED = hg.Kernel(SOURCE, "coded", signature=[JOB])
BLOCK = 1024


class Heap:
    """Blocks of one size. The oldest free one is reused once more than `slack` are free."""

    def __init__(self, gpu, slack=0):
        self.gpu, self.slack, self.free, self.blocks = gpu, slack, [], []


class Storage:
    def __init__(self, heap):
        self.heap = heap
        if len(heap.free) <= heap.slack:
            heap.blocks.append(heap.gpu.empty(BLOCK))
            heap.free.insert(0, heap.blocks[-1])
        self.buffer = heap.free.pop(0)

    def __del__(self):
        self.heap.free.append(self.buffer)


class Array:
    """Contiguous floats."""

    dtype = "float32"

    def __init__(self, tiny, storage, address, size):
        self.tiny, self.storage, self.address, self.size, self.shape = tiny, storage, address, size, (size,)
        tiny.arrays.add(self)

    @property
    def span(self):
        return self.address, self.address + 4 * self.size

    def __getitem__(self, part):
        start, stop, _ = part.indices(self.size)
        self.tiny.operator("slice", [], [], lambda: None, values=(start, stop))
        return Array(self.tiny, self.storage, self.address + 4 * start, stop - start)

    def __add__(self, other):
        return self.tiny.axpy(1.0, self, other)

    def __iadd__(self, other):
        return self.tiny.axpy(1.0, self, other, out=self)

    def numpy(self):
        if self.tiny.recording:
            self.tiny.recording.refuse(origin_of("numpy"), "it needs values from the GPU on the host")
        self.tiny.gpu.synchronize()
        return self.tiny.gpu.download(self.address, 4 * self.size).view("f4")

    def tolist(self):
        return self.numpy().tolist()


class Tiny(Library):
    array_types = (Array,)
    gain = 1.0

    def __init__(self, gpu):
        self.gpu = self.device = gpu
        self.current, self.heap, self.recording = gpu.stream(), Heap(gpu), None
        self.arrays, self.stale, self.pools = weakref.WeakSet(), 0, weakref.WeakSet()
        self._workspaces = defaultdict(lambda: gpu.empty(BLOCK))
        self._streams = gpu.stream(), gpu.stream()
        self.address, self.stream = lambda array: array.address, lambda: self.current.handle

    def graphed(self, function, **options):
        return Graphed(function, Options(**options), self)

    def empty(self, size):
        storage = Storage(self.heap)
        array = Array(self, storage, storage.buffer.address, size)
        if self.recording and self.recording.capturing:
            self.recording.cut()
            self.recording.cut(allocated=[array.span])
        return array

    def array(self, values):
        array = self.empty(len(values))
        self.gpu.synchronize()
        self.gpu.upload(array.address, np.array(values, "f4"))
        return array

    def operator(self, name, reads, writes, run, values=None, preparing=None):
        if not (self.recording and self.recording.capturing):
            return run()
        self.recording.cut()
        run()
        accesses = [(*array.span, array in writes) for array in (*reads, *writes)]
        self.recording.cut(origin_of(name), known=True, accesses=accesses, values=values, preparing=preparing)
        self.recording.outside += [(a.address, a.storage) for a in (*reads, *writes) if a.storage.heap is not self.heap]

    def _axpy(self, size, out, gain, a, b):
        launch(self.gpu, self.current, AXPY, (size, out, a, b, gain, self.stale), block=64)

    def axpy(self, gain, a, b, out=None):
        out = out or self.empty(a.size)
        self.operator("axpy", [a, b], [out], lambda: self._axpy(a.size, out.address, gain, a.address, b.address), gain)
        return out

    def triple(self, a):
        """Through the stream's workspace, as cuBLAS does."""
        out, scratch = self.empty(a.size), self._workspaces[self.current].address

        def run():
            self._axpy(a.size, scratch, 1.0, a.address, a.address)
            self._axpy(a.size, out.address, 1.0, scratch, a.address)

        self.operator("triple", [a], [out], run)
        return out

    def plus_double(self, a, weight):
        """Its first kernel needs only the weight."""
        out, doubled = self.empty(a.size), self.empty(a.size)

        def run():
            self._axpy(a.size, doubled.address, 1.0, weight.address, weight.address)
            self._axpy(a.size, out.address, 1.0, doubled.address, a.address)

        self.operator("plus_double", [a, weight], [out, doubled], run, preparing="axpy")
        return out

    def clone(self, a):
        out = self.empty(a.size)
        arguments = out.address, a.address, 4 * a.size, self.current.handle
        self.operator("clone", [a], [out], lambda: call(self.gpu, "MemcpyDtoDAsync", *arguments))
        return out

    def coded_sum(self, a, b):
        """The kernel gets the address of `b` in a form that cannot be recognised."""
        out = self.empty(a.size)
        job = a.size, out.address, a.address, 0, 0, ~b.address % 2**64
        self.operator("coded", [a, b], [out], lambda: launch(self.gpu, self.current, CODED, job, block=64))
        return out

    def extension(self, a):
        """Adds one, and the adapter is not told."""
        launch(self.gpu, self.current, BUMP, a.address, a.size, block=64)

    def state(self):
        return self.gain

    def stream_owner(self):
        return self.current

    def span(self, array):
        return array.span

    def key(self, array, arrays):
        arrays.append(array)
        return array.size, array.address % 256

    def is_floating(self, array):
        return True

    def new_bytes(self, nbytes):
        return self.empty(nbytes // 4)

    def maker(self, array):
        size = array.size
        return lambda: self.empty(size)

    def viewer(self, array):
        size = array.size
        return lambda base, offset: Array(self, base.storage, base.address + offset, size)

    def same(self, a, b, *, exactly=True):
        return np.array_equal(a.numpy(), b.numpy(), equal_nan=True)

    def live_arrays(self):
        return iter(list(self.arrays))

    @contextlib.contextmanager
    def warm_up(self, recording):
        self.recording = recording
        try:
            yield
        finally:
            self.recording = None

    @contextlib.contextmanager
    def capture(self, recording, pool):
        pool.state = pool.state or Heap(self.gpu, slack=6)
        self.pools.add(pool.state)
        before, handle = (self.current, self.heap), ctypes.c_uint64()
        self.current, self.heap = self._streams[pool.proving], pool.state
        workspace = self._workspaces[self.current]
        self.workspaces = [(workspace.start, workspace.end)]
        call(self.gpu, "StreamBeginCapture", self.current.handle, 2)
        try:
            recording.begin(self.current.handle)
            with self.warm_up(recording):
                yield
        finally:
            call(self.gpu, "StreamEndCapture", self.current.handle, ctypes.byref(handle))
            recording.kept += OwnedGraph(self.gpu.backend, handle.value), pool
            self.current, self.heap = before
        recording.read(handle.value)
