"""What is particular to NVIDIA's driver."""

from __future__ import annotations

import ctypes
import functools
import math
import struct
from typing import Any

from hipgraphs.backends.compilers import nvrtc
from hipgraphs.backends.compilers.toolchain import Compiled
from hipgraphs.backends.cuda.program import CudaProgram
from hipgraphs.backends.gpu.backend import GpuBackend, NodeCall
from hipgraphs.backends.gpu.program import GpuProgram
from hipgraphs.errors import DeviceError
from hipgraphs.graph.launch_config import LaunchConfig
from hipgraphs.graph.nodes import KernelLaunch, Memcpy, Memset
from hipgraphs.graph.snapshot import EDGE_KINDS, Path, Snapshot
from hipgraphs.kernels.kernel import ImportedKernel, Kernel
from hipgraphs.memory.allocation import Space

_INTERFACE_VERSION = 12080  # fixes the signatures of the functions that are called by address
_MEMORY_TYPES = {"host": 1, "device": 2, "unified": 4}
_COOPERATIVE, _CLUSTER_DIMENSION, _PRIORITY = 2, 4, 8
_KERNEL_PARAMS_OFFSET = 40
_MAX_DYNAMIC_SHARED, _NON_PORTABLE_CLUSTERS = 8, 14
_PORTABLE_CLUSTER_BLOCKS = 8
_PORTABLE = _ATTACH_GLOBAL = 1


class CudaBackend(GpuBackend):
    kind = "cuda"
    prefix = "cu"
    oldest_version = (13, 0)
    to_install = "NVIDIA driver 580 or newer"
    synchronize_call = "CtxSynchronize"
    context_calls = ("CtxGetCurrent", "CtxSetCurrent")
    extra_offset = 48
    end_mark = 0
    grid_offset = 8

    def open(self) -> None:
        try:
            self.call_anywhere("Init", 0)
        except DeviceError:
            raise
        except (RuntimeError, OSError) as error:
            raise DeviceError("NVIDIA's driver (libcuda.so.1) is not installed") from error
        version = self.call_anywhere("DriverGetVersion")
        self.version = version // 1000, version % 1000 // 10
        self.require_version()
        count = self.call_anywhere("DeviceGetCount")
        if self.ordinal >= count:
            raise DeviceError(f"there is no cuda:{self.ordinal}; the driver has {count} devices")
        device, attributes = self.call_anywhere("DeviceGet", self.ordinal), self.binding.CUdevice_attribute
        self.name = self.call_anywhere("DeviceGetName", 256, device).partition(b"\0")[0].decode()
        self.arch = "sm_" + "".join(
            str(self.call_anywhere("DeviceGetAttribute", getattr(attributes, f"CU_DEVICE_ATTRIBUTE_{name}"), device))
            for name in ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR")
        )
        self.context = int(self.call_anywhere("DevicePrimaryCtxRetain", device))

    def find_address(self, name: str) -> int:
        address = int(self.call_anywhere("GetProcAddress", name.encode(), _INTERFACE_VERSION, 0)[0] or 0)
        if not address:
            raise DeviceError(f"NVIDIA's driver has no {name}; install {self.to_install}")
        return address

    def describe_error(self, code: int) -> str:
        error = self.binding.CUresult(code)
        return f"{error.name} ({(self.binding.cuGetErrorString(error)[1] or b'').decode()})"

    def reserve(self, nbytes: int, space: Space, pitched: tuple[int, int] | None) -> tuple[int, int, str]:
        if pitched:
            address, pitch = self.call("MemAllocPitch", *pitched, 16)
            return int(address), pitch * pitched[1], "MemFree"
        if space == "pinned":
            return int(self.call("MemHostAlloc", nbytes, _PORTABLE)), nbytes, "MemFreeHost"
        if space == "managed":
            return int(self.call("MemAllocManaged", nbytes, _ATTACH_GLOBAL)), nbytes, "MemFree"
        return int(self.call("MemAlloc", nbytes)), nbytes, "MemFree"

    def copy(self, dst: int, src: int, nbytes: int, stream: int) -> None:
        self.call("MemcpyAsync", dst, src, nbytes, stream)

    def zero(self, dst: int, nbytes: int, stream: int) -> None:
        self.call("MemsetD8Async", dst, 0, nbytes, stream)

    def compile(self, kernel: Kernel) -> Compiled:
        return nvrtc.compile_for_cuda(kernel, self.arch)

    def kernel_struct(self, function: int, config: LaunchConfig) -> bytes:
        if config.shared > self._shared_limit(function, config.shared):
            self.c_call("FuncSetAttribute", function, _MAX_DYNAMIC_SHARED, config.shared)
        if config.cluster and math.prod(config.cluster) > _PORTABLE_CLUSTER_BLOCKS:
            self.c_call("FuncSetAttribute", function, _NON_PORTABLE_CLUSTERS, 1)
        return struct.pack("<Q7I36x", function, *config.grid, *config.block, config.shared)

    def with_arguments(self, prototype: bytes, op: KernelLaunch) -> ctypes.Array[ctypes.c_char]:
        """A cooperative kernel takes its arguments only as a list of pointers. So no imported one's layout matters."""
        if not op.config.cooperative and not isinstance(op.kernel, ImportedKernel):
            return super().with_arguments(prototype, op)
        offsets = op.kernel.signature.offsets
        block = ctypes.create_string_buffer(prototype + bytes(8 * len(offsets)) + op.packed)
        pointers = ctypes.addressof(block) + len(prototype)
        struct.pack_into("P", block, _KERNEL_PARAMS_OFFSET, pointers)
        struct.pack_into(f"{len(offsets)}P", block, len(prototype), *(pointers + 8 * len(offsets) + o for o in offsets))
        return block

    def _shared_limit(self, function: int, wanted: int) -> int:
        """A kernel must opt in to more than 48 KiB of shared memory, its static part included."""
        return self.c_create("FuncGetAttribute", _MAX_DYNAMIC_SHARED, function) if wanted else 0

    def kernel_attributes(self, config: LaunchConfig) -> list[tuple[int, bytes]]:
        values = {
            _COOPERATIVE: config.cooperative and (1,),
            _PRIORITY: config.priority and (config.priority,),
            _CLUSTER_DIMENSION: config.cluster,
        }
        return [(attribute, struct.pack(f"<{len(value)}i", *value)) for attribute, value in values.items() if value]

    def memset_call(self, op: Memset) -> NodeCall:
        params = struct.pack("<2Q2I2Q", op.dst.address, op.pitch, op.pattern, op.element_size, op.width, op.height)
        return NodeCall("GraphAddMemsetNode", "GraphExecMemsetNodeSetParams", (params, self.context))

    def memcpy_call(self, op: Memcpy) -> NodeCall:
        params = (
            _copy_side(op.src_type, op.src.address, op.src_pitch, op.src_rows)
            + _copy_side(op.dst_type, op.dst.address, op.dst_pitch, op.dst_rows)
            + struct.pack("<3Q", op.width, op.height, op.depth)
        )
        return NodeCall("GraphAddMemcpyNode", "GraphExecMemcpyNodeSetParams", (params, self.context))

    def add_edges(self, graph: int, sources: Any, targets: Any, kind: str) -> None:
        dependency_type, port = EDGE_KINDS[kind]
        data = None if kind == "default" else struct.pack("3B5x", port, 0, dependency_type) * len(sources)
        self.c_call("GraphAddDependencies", graph, sources.ctypes.data, targets.ctypes.data, data, len(sources))

    def update_executable(self, executable: int, graph: int) -> tuple[int, int, int, int]:
        info = ctypes.create_string_buffer(24)
        status = self.c_status("GraphExecUpdate", executable, graph, info)
        code, node, from_node = struct.unpack("iPP", info)
        return status, code, node, from_node

    def instantiate(self, graph: Snapshot, disabled: frozenset[Path], priorities: bool) -> GpuProgram:
        return CudaProgram(self, graph, disabled, priorities)


def _copy_side(memory_type: str, address: int, pitch: int, rows: int) -> bytes:
    host, device = (address, 0) if memory_type == "host" else (0, address)
    return struct.pack("<32xI4x2Q16x2Q", _MEMORY_TYPES[memory_type], host, device, pitch, rows)


@functools.cache
def open_cuda(ordinal: int) -> CudaBackend:
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise DeviceError("cuda-bindings is not installed; install hipgraphs with its `cuda` extra") from error
    return CudaBackend(driver, ordinal)
