"""AMD's runtime over the stand-in, through hip-python alone, so that no back end can hide a fault."""

import contextlib
import ctypes

import hsa_standin
import numpy as np
import pytest

from hipgraphs.backends.compilers import hiprtc
from hipgraphs.kernels.kernel import Kernel

hip = pytest.importorskip("hip", reason="hip-python is not installed").hip
pytestmark = pytest.mark.standin

N = 256
SOURCE = """
__global__ void axpy(float* y, const float* x, float a, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}
__global__ void reverse(float* y) {
  extern __shared__ float staged[];
  staged[threadIdx.x] = y[threadIdx.x];
  __syncthreads();
  y[threadIdx.x] = staged[blockDim.x - 1 - threadIdx.x];
}
"""


def ok(results):
    assert results[0] == hip.hipError_t.hipSuccess
    return results[1] if len(results) > 1 else None


class Gpu:
    """One device, a stream on it, and what a test has made there."""

    def __init__(self, ordinal, cleanup):
        self.ordinal, self.cleanup = ordinal, cleanup
        ok(hip.hipSetDevice(ordinal))
        self.stream = self.new_stream()

    def own(self, handle, destroy):
        self.cleanup.callback(destroy, handle)
        return handle

    def new_stream(self):
        return self.own(ok(hip.hipStreamCreateWithFlags(hip.hipStreamNonBlocking)), hip.hipStreamDestroy)

    def array(self, values):
        address = int(self.own(ok(hip.hipMalloc(4 * N)), hip.hipFree))
        host = np.full(N, values, "f4")
        ok(hip.hipMemcpy(address, host, host.nbytes, hip.hipMemcpyKind.hipMemcpyHostToDevice))
        return address

    def read(self, address):
        ok(hip.hipDeviceSynchronize())
        host = np.empty(N, "f4")
        ok(hip.hipMemcpy(host, address, host.nbytes, hip.hipMemcpyKind.hipMemcpyDeviceToHost))
        return host

    def kernel_params(self, name, *arguments, grid=4, block=N // 4, shared=0):
        kernel = Kernel(SOURCE, name)
        arch = ok(hip.hipGetDeviceProperties(self.ordinal)).gcnArchName
        binary, symbol = hiprtc.compile_for_hip(kernel, arch)
        module = self.own(ok(hip.hipModuleLoadData(binary)), hip.hipModuleUnload)
        packed = ctypes.create_string_buffer(kernel.signature.pack(*arguments))
        pointers = np.array(kernel.signature.offsets, "u8") + ctypes.addressof(packed)
        self.own((packed, pointers), id)
        params = hip.hipKernelNodeParams()
        params.func = ok(hip.hipModuleGetFunction(module, symbol.encode()))
        params.gridDim.x, params.gridDim.y, params.gridDim.z = grid, 1, 1
        params.blockDim.x, params.blockDim.y, params.blockDim.z = block, 1, 1
        params.sharedMemBytes, params.kernelParams = shared, pointers.ctypes.data
        return params

    def graph(self):
        return self.own(ok(hip.hipGraphCreate(0)), hip.hipGraphDestroy)

    def launch(self, graph, stream=None):
        executable = self.own(ok(hip.hipGraphInstantiateWithFlags(graph, 0)), hip.hipGraphExecDestroy)
        ok(hip.hipGraphLaunch(executable, stream or self.stream))

    def run(self, name, *arguments, **geometry):
        graph = self.graph()
        ok(hip.hipGraphAddKernelNode(graph, None, 0, self.kernel_params(name, *arguments, **geometry)))
        self.launch(graph)
        ok(hip.hipStreamSynchronize(self.stream))


@pytest.fixture(params=[0, 1])
def gpu(request):
    with contextlib.ExitStack() as cleanup:
        yield Gpu(request.param, cleanup)
        ok(hip.hipDeviceSynchronize())
    ok(hip.hipSetDevice(0))
    assert hsa_standin.take_faults() == []


def test_a_graph_of_every_kind_of_node_gives_the_right_result(gpu):
    x, y, out, seen = gpu.array(np.arange(N)), gpu.array(-1), np.zeros(N, "f4"), []
    start, end = (gpu.own(ok(hip.hipEventCreate()), hip.hipEventDestroy) for _ in range(2))
    fill = hip.hipMemsetParams()
    fill.dst, fill.value, fill.elementSize, fill.width, fill.height = y, 0x3F800000, 4, N, 1
    callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: seen.append(out.copy()))
    host = (ctypes.c_void_p * 2)(ctypes.cast(callback, ctypes.c_void_p), None)
    to_host = hip.hipMemcpyKind.hipMemcpyDeviceToHost
    graph, last = gpu.graph(), []
    for add, *arguments in [
        (hip.hipGraphAddEventRecordNode, start),
        (hip.hipGraphAddMemsetNode, fill),
        (hip.hipGraphAddKernelNode, gpu.kernel_params("axpy", y, x, 2.0, N)),
        (hip.hipGraphAddKernelNode, gpu.kernel_params("reverse", y, grid=1, block=N, shared=4 * N)),
        (hip.hipGraphAddMemcpyNode1D, out, y, out.nbytes, to_host),
        (hip.hipGraphAddHostNode, hip.hipHostNodeParams.fromObj(ctypes.addressof(host))),
        (hip.hipGraphAddEventRecordNode, end),
    ]:
        last = [int(ok(add(graph, np.array(last, "u8") if last else None, len(last), *arguments)))]
    gpu.launch(graph)
    ok(hip.hipStreamSynchronize(gpu.stream))
    np.testing.assert_array_equal(seen, [1 + 2 * np.arange(N)[::-1]])
    assert ok(hip.hipEventElapsedTime(start, end)) > 0


@pytest.mark.parametrize("width", [3, 16])  # the runtime has other kernels for aligned rows
def test_rectangles_are_set_and_copied(gpu, width):
    x, y, host = gpu.array(np.arange(N)), gpu.array(0), np.zeros((4, 64), "u1")
    rows, expected = np.arange(N, dtype="f4").view("u1").reshape(-1, 32), np.zeros((16, 64), "u1")
    ok(hip.hipMemset2D(y + 32, 64, 7, width, 5))
    ok(hip.hipMemcpy2D(y, 64, x, 32, width, 4, hip.hipMemcpyKind.hipMemcpyDeviceToDevice))
    expected[:5, 32 : 32 + width], expected[:4, :width] = 7, rows[:4, :width]
    np.testing.assert_array_equal(gpu.read(y).view("u1"), expected.ravel())
    ok(hip.hipMemcpy2D(host, 64, x, 32, width, 4, hip.hipMemcpyKind.hipMemcpyDeviceToHost))
    np.testing.assert_array_equal(host[:, :32], expected[:4, :32])


def test_memory_is_copied_between_the_gpus(gpu):
    here = gpu.array(np.arange(N))
    other = Gpu(1 - gpu.ordinal, gpu.cleanup)
    there = other.array(0)
    ok(hip.hipMemcpyPeer(there, other.ordinal, here, gpu.ordinal, 4 * N))
    np.testing.assert_array_equal(other.read(there), np.arange(N))


def test_the_trace_shows_a_launch_and_skipped_kernels_write_nothing(gpu):
    x, y = gpu.array(1), gpu.array(5)
    with hsa_standin.trace() as events, hsa_standin.kernels_skipped():
        gpu.run("axpy", y, x, 2.0, N)
    (launch,) = [event for event in events if isinstance(event, hsa_standin.Launch)]
    assert (launch.gpu, launch.grid, launch.block) == (gpu.ordinal, (4, 1, 1), (N // 4, 1, 1))
    assert launch.arguments.startswith(Kernel(SOURCE, "axpy").signature.pack(y, x, 2.0, N))
    np.testing.assert_array_equal(gpu.read(y), 5)


def test_a_faulting_kernel_is_reported_once(gpu):
    gpu.run("axpy", 0, 0, 2.0, N)
    (fault,) = hsa_standin.take_faults()
    assert "axpy" in fault


def test_memory_is_counted_and_allocations_can_fail(gpu):
    size, before = 64 << 20, hsa_standin.device_memory(gpu.ordinal)
    with hsa_standin.failing_allocations(after=1):
        block = ok(hip.hipMalloc(size))
        assert hip.hipMalloc(size)[0] == hip.hipError_t.hipErrorOutOfMemory
    hip.hipGetLastError()
    assert hsa_standin.device_memory(gpu.ordinal) == (before.bytes + size, before.allocations + 1)
    ok(hip.hipFree(block))
    assert hsa_standin.device_memory(gpu.ordinal) == before


def test_paused_work_stays_in_flight(gpu):
    y = gpu.array(1)
    ok(hip.hipMemsetAsync(y, 1, 4 * N, gpu.stream))  # a stream's first use waits for the device
    with hsa_standin.paused():
        ok(hip.hipMemsetAsync(y, 0, 4 * N, gpu.stream))
        assert hip.hipStreamQuery(gpu.stream)[0] == hip.hipError_t.hipErrorNotReady
    np.testing.assert_array_equal(gpu.read(y), 0)


@pytest.mark.parametrize(("ordered", "winner"), [(False, 1), (True, 2)])
def test_the_reversed_schedule_exposes_a_missing_wait(gpu, ordered, winner):
    y, other = gpu.array(0), gpu.new_stream()
    event = gpu.own(ok(hip.hipEventCreate()), hip.hipEventDestroy)
    for stream in (gpu.stream, other):
        ok(hip.hipMemsetAsync(y, 0, 4 * N, stream))
    ok(hip.hipDeviceSynchronize())
    with hsa_standin.reversed_schedule():
        ok(hip.hipMemsetAsync(y, 1, 4 * N, gpu.stream))
        if ordered:
            ok(hip.hipEventRecord(event, gpu.stream))
            ok(hip.hipStreamWaitEvent(other, event, 0))
        ok(hip.hipMemsetAsync(y, 2, 4 * N, other))
        np.testing.assert_array_equal(gpu.read(y).view("u1"), winner)
