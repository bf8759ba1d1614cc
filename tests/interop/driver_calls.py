"""What another library does with a driver, by the driver's own calls."""

import ctypes
import functools
import struct
from contextlib import contextmanager

import numpy as np

import hipgraphs as hg
from hipgraphs.backends.gpu.reading import OwnedGraph

SOURCE = """
struct Span { float* data; int n; };
__global__ void scale(float* y, const float* x, float a, int n) {
  if (threadIdx.x < n) y[threadIdx.x] = a * x[threadIdx.x];
}
extern "C" __global__ void shift(float* y, char unused, double by) { y[threadIdx.x] += by; }
__global__ void negate(Span span) { if (threadIdx.x < span.n) span.data[threadIdx.x] *= -1; }
__global__ void __launch_bounds__(64) narrow() {}
"""
SPAN = np.dtype([("data", "u8"), ("n", "i4")], align=True)
scale, shift, narrow = (hg.Kernel(SOURCE, name) for name in ("scale", "shift", "narrow"))
negate = hg.Kernel(SOURCE, "negate", signature=[SPAN])
GLOBAL_MODE = 0


def call(gpu, function, *arguments):
    with gpu.backend.current():
        gpu.backend.c_call(function, *arguments)


def create(gpu, function, *arguments):
    with gpu.backend.current():
        return gpu.backend.c_create(function, *arguments)


@functools.cache
def load(gpu, kernel):
    """A function in a module of its own, of which hipgraphs knows nothing."""
    binary, symbol = gpu.backend.compile(kernel)
    return create(gpu, "ModuleGetFunction", create(gpu, "ModuleLoadData", binary + b"\0"), symbol.encode())


def argument_list(kernel, args):
    """The packed block, and a `kernelParams` list that points into it."""
    block = ctypes.create_string_buffer(hg.Graph().kernel(kernel, *args, grid=1, block=1).op.packed)
    offsets = kernel.signature.offsets
    return block, (ctypes.c_uint64 * len(offsets))(*(ctypes.addressof(block) + offset for offset in offsets))


def launch(gpu, stream, kernel, *args, block=4, as_block=False, function=None):
    packed, pointers = argument_list(kernel, args)
    size = ctypes.c_size_t(kernel.signature.size)
    extra = (ctypes.c_uint64 * 5)(1, ctypes.addressof(packed), 2, ctypes.addressof(size), gpu.backend.end_mark)
    name = "LaunchKernel" if gpu.kind == "cuda" else "ModuleLaunchKernel"
    arguments = (None, extra) if as_block else (pointers, None)
    call(gpu, name, function or load(gpu, kernel), 1, 1, 1, block, 1, 1, 0, stream.handle, *arguments)


def fill(gpu, stream, buffer, byte=0):
    call(gpu, "MemsetD8Async", buffer.address, byte, buffer.nbytes, stream.handle)


def copy(gpu, stream, dst, src):
    name = "Memcpy{}to{}Async".format(*("D" if side.space == "device" else "H" for side in (src, dst)))
    call(gpu, name, dst.address, src.address, src.nbytes, stream.handle)


def follow(later, earlier):
    event = hg.Event()
    earlier.record(event)
    later.wait(event)


@contextmanager
def foreign_capture(gpu, stream):
    """A capture in the strictest mode, as PyTorch makes it. The list gets the driver's graph."""
    result, handle = [], ctypes.c_uint64()
    call(gpu, "StreamBeginCapture", stream.handle, GLOBAL_MODE)
    try:
        yield result
    finally:
        call(gpu, "StreamEndCapture", stream.handle, ctypes.byref(handle))
    result.append(OwnedGraph(gpu.backend, handle.value))


def nodes_of(gpu, graph):
    count = ctypes.c_size_t()
    call(gpu, "GraphGetNodes", graph, None, ctypes.byref(count))
    nodes = (ctypes.c_uint64 * count.value)()
    call(gpu, "GraphGetNodes", graph, nodes, ctypes.byref(count))
    return list(nodes)


def driver_verdict(gpu, old, new):
    """The driver's code, and the places in its own list of the nodes that it blames."""
    executable, nodes = create(gpu, "GraphInstantiateWithFlags", old, 0), nodes_of(gpu, new)
    with gpu.backend.current():
        status, code, *blamed = gpu.backend.update_executable(executable, new)
    call(gpu, "GraphExecDestroy", executable)
    assert status in (0, 910)
    return (code, *(nodes.index(node) if node else None for node in blamed)) if status else (0, None, None)


def predicted(verdict):
    """The same from the checker. HIP lists nodes in pairing order."""
    new = verdict.comparison.new
    listed = list(range(len(new.ops))) if verdict.driver == "cuda" else new.order
    return (verdict.code, *(path and listed.index(path[0]) for path in (verdict.path, verdict.from_path)))


def link_in(hip, binary, symbol):
    """Registers a kernel as hipcc does, and returns the host's stub for it."""
    target = f"hipv4-amdgcn-amd-amdhsa--{hip.backend.arch}".encode()
    header = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<4Q", 1, 4096, len(binary), len(target)) + target
    bundle = ctypes.create_string_buffer(header.ljust(4096, b"\0") + binary)
    wrapper = ctypes.create_string_buffer(struct.pack("2I2P", 0x48495046, 1, ctypes.addressof(bundle), 0))
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((bundle, wrapper)))  # the runtime uses both until the process ends
    library, stub, name = hip.backend._library, wrapper, symbol.encode()
    modules = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(("__hipRegisterFatBinary", library))(wrapper)
    library["__hipRegisterFunction"](ctypes.c_void_p(modules), stub, name, name, -1, *[None] * 5)
    return stub
