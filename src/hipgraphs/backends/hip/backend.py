"""What is particular to AMD's runtime."""

from __future__ import annotations

import ctypes
import functools
import struct
from typing import Any

from hipgraphs.backends.compilers import hiprtc
from hipgraphs.backends.compilers.toolchain import Compiled
from hipgraphs.backends.gpu.backend import GpuBackend, NodeCall
from hipgraphs.backends.hip.program import GuardedProgram
from hipgraphs.backends.hip.segmented_program import SegmentedProgram
from hipgraphs.backends.hip.segments import needs_segments
from hipgraphs.backends.protocol import Program
from hipgraphs.errors import DeviceError
from hipgraphs.graph.launch_config import LaunchConfig
from hipgraphs.graph.nodes import KernelLaunch, Memcpy, Memset
from hipgraphs.graph.snapshot import Path, Snapshot
from hipgraphs.kernels.kernel import ImportedKernel, Kernel
from hipgraphs.memory.allocation import Space

COPY_KINDS = {("host", "host"): 0, ("host", "device"): 1, ("device", "host"): 2, ("device", "device"): 3}
_DEFAULT_COPY = 4
_COOPERATIVE = 2
_KERNEL_PARAMS_OFFSET = 48
_PORTABLE = _ATTACH_GLOBAL = 1


class HipBackend(GpuBackend):
    kind = "hip"
    prefix = "hip"
    oldest_version = (6, 3)
    to_install = "ROCm 6.3 or newer"
    synchronize_call = "DeviceSynchronize"
    context_calls = ("GetDevice", "SetDevice")
    extra_offset = 16
    end_mark = 3
    grid_offset = 32

    def open(self) -> None:
        try:
            version = self.call_anywhere("RuntimeGetVersion")
        except DeviceError:
            raise
        except (RuntimeError, OSError) as error:
            raise DeviceError(
                "AMD's HIP runtime is not installed; install ROCm 6.3 or newer, in /opt/rocm or $ROCM_PATH"
            ) from error
        self.version = version // 10_000_000, version // 100_000 % 100
        self.require_version()
        count = self.call_anywhere("GetDeviceCount")
        if self.ordinal >= count:
            raise DeviceError(f"there is no hip:{self.ordinal}; the runtime has {count} devices")
        properties = self.call_anywhere("GetDeviceProperties", self.ordinal)
        self.name, self.arch, self.context = _text(properties.name), _text(properties.gcnArchName), self.ordinal

    def find_address(self, name: str) -> int:
        try:
            return ctypes.cast(self._library[name], ctypes.c_void_p).value or 0
        except AttributeError:
            raise DeviceError(f"AMD's HIP runtime has no {name}; install {self.to_install}") from None

    @functools.cached_property
    def _library(self) -> ctypes.CDLL:
        """The very file that hip-python loaded. hipGetProcAddress searches by name, and may find another or none."""
        inside = int(self.binding.hipGetErrorString(self.binding.hipError_t(0))[1])
        with open("/proc/self/maps", errors="surrogateescape") as maps:
            mappings = [line.rstrip("\n").split(maxsplit=5) for line in maps]
        return ctypes.CDLL(next(fields[5] for fields in mappings if inside < int(fields[0].split("-")[1], 16)))

    def describe_error(self, code: int) -> str:
        self.binding.hipGetLastError()  # or the next library to ask would take this error for its own
        error = self.binding.hipError_t(code)
        return f"{error.name} ({_text(self.binding.hipGetErrorString(error)[1])})"

    def reserve(self, nbytes: int, space: Space, pitched: tuple[int, int] | None) -> tuple[int, int, str]:
        if pitched:
            address, pitch = self.call("MallocPitch", *pitched)
            return int(address), pitch * pitched[1], "Free"
        if space == "pinned":
            return int(self.call("HostMalloc", nbytes, _PORTABLE)), nbytes, "HostFree"
        if space == "managed":
            return int(self.call("MallocManaged", nbytes, _ATTACH_GLOBAL)), nbytes, "Free"
        return int(self.call("Malloc", nbytes)), nbytes, "Free"

    def copy(self, dst: int, src: int, nbytes: int, stream: int) -> None:
        self.call("MemcpyAsync", dst, src, nbytes, self.binding.hipMemcpyKind(_DEFAULT_COPY), stream)

    def zero(self, dst: int, nbytes: int, stream: int) -> None:
        self.call("MemsetAsync", dst, 0, nbytes, stream)

    def compile(self, kernel: Kernel) -> Compiled:
        return hiprtc.compile_for_hip(kernel, self.arch)

    def kernel_struct(self, function: int, config: LaunchConfig) -> bytes:
        if config.cluster:
            raise DeviceError("HIP has no thread block clusters")
        if any(blocks * threads >= 2**32 for blocks, threads in zip(config.grid, config.block, strict=True)):
            raise DeviceError(f"on HIP, the grid {config.grid} times the block {config.block} must be below 2^32")
        return struct.pack("<3I12xQ3I12xI4x", *config.block, function, *config.grid, config.shared)

    def with_arguments(self, prototype: bytes, op: KernelLaunch) -> ctypes.Array[ctypes.c_char]:
        if not isinstance(op.kernel, ImportedKernel) or not op.kernel.unread_arguments:
            return super().with_arguments(prototype, op)
        params = ctypes.create_string_buffer(prototype)
        struct.pack_into("P", params, _KERNEL_PARAMS_OFFSET, op.kernel.unread_arguments)
        return params

    def kernel_attributes(self, config: LaunchConfig) -> list[tuple[int, bytes]]:
        """Priority is only a hint, and HIP's graph nodes do not take it."""
        return [(_COOPERATIVE, b"\1")] if config.cooperative else []

    def memset_call(self, op: Memset) -> NodeCall:
        params = struct.pack("<QI4x2QI4xQ", op.dst.address, op.element_size, op.height, op.pitch, op.pattern, op.width)
        return NodeCall("GraphAddMemsetNode", "GraphExecMemsetNodeSetParams", (params,))

    def memcpy_call(self, op: Memcpy) -> NodeCall:
        kind = COPY_KINDS.get((op.src_type, op.dst_type), _DEFAULT_COPY)
        if op.flat:
            arguments = op.dst.address, op.src.address, op.width, kind
            return NodeCall("GraphAddMemcpyNode1D", "GraphExecMemcpyNodeSetParams1D", arguments)
        source = op.src.address, op.src_pitch or op.width, 0, op.src_rows or op.height
        target = op.dst.address, op.dst_pitch or op.width, 0, op.dst_rows or op.height
        params = struct.pack("<32x4Q32x4Q3QI4x", *source, *target, op.width, op.height, op.depth, kind)
        return NodeCall("GraphAddMemcpyNode", "GraphExecMemcpyNodeSetParams", (params,))

    def add_edges(self, graph: int, sources: Any, targets: Any, kind: str) -> None:
        """HIP has only the default kind, which waits for more than any other."""
        self.c_call("GraphAddDependencies", graph, sources.ctypes.data, targets.ctypes.data, len(sources))

    def update_executable(self, executable: int, graph: int) -> tuple[int, int, int, int]:
        node, code = ctypes.c_uint64(), ctypes.c_int()
        status = self.c_status("GraphExecUpdate", executable, graph, ctypes.byref(node), ctypes.byref(code))
        self.binding.hipGetLastError()
        return status, code.value, node.value, 0

    def instantiate(self, graph: Snapshot, disabled: frozenset[Path], priorities: bool) -> Program:
        return (SegmentedProgram if needs_segments(graph) else GuardedProgram)(self, graph, disabled)


def _text(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


@functools.cache
def open_hip(ordinal: int) -> HipBackend:
    try:
        from hip import hip
    except ImportError as error:
        raise DeviceError("hip-python is not installed; it exists for Linux on x86-64") from error
    return HipBackend(hip, ordinal)
