"""What a driver knows of memory and devices that another library set up."""

from __future__ import annotations

import ctypes
import importlib
import struct
from typing import Any, NamedTuple

from hipgraphs.backends.gpu.backend import GpuBackend
from hipgraphs.memory.allocation import Space

_SPACES: dict[int, Space] = {1: "pinned", 2: "device"}
_CUDA_ATTRIBUTES = (2, 8, 9, 11, 12, 17)  # memory type, managed, ordinal, range start and size, pool


class Block(NamedTuple):
    """One of the driver's allocations."""

    address: int
    nbytes: int
    space: Space
    ordinal: int
    pooled: bool = False


def succeeds(backend: GpuBackend, function: str, *arguments: Any) -> bool:
    """For calls whose failure is an answer."""
    failed = backend.c_status(function, *arguments)
    if failed and backend.kind == "hip":
        backend.binding.hipGetLastError()  # or the next library to ask would take this error for its own
    return not failed


def block_at(backend: GpuBackend, address: int) -> Block | None:
    """None for pageable memory, and for any that this driver does not know."""
    with backend.current():
        return _cuda_block(backend, address) if backend.kind == "cuda" else _hip_block(backend, address)


def _cuda_block(backend: GpuBackend, address: int) -> Block | None:
    count = len(_CUDA_ATTRIBUTES)
    values = (ctypes.c_uint64 * count)()
    places = struct.pack(f"{count}P", *(ctypes.addressof(values) + 8 * at for at in range(count)))
    if not succeeds(
        backend, "PointerGetAttributes", count, struct.pack(f"{count}i", *_CUDA_ATTRIBUTES), places, address
    ):
        return None
    memory_type, managed, ordinal, start, nbytes, pool = values
    if memory_type not in _SPACES:
        return None
    space = "managed" if managed else _SPACES[memory_type]
    if space != "device":
        return Block(start, nbytes, space, backend.ordinal)
    return Block(start, nbytes, space, ordinal, bool(pool) or _is_mapped(backend, address))


def _is_mapped(backend: GpuBackend, address: int) -> bool:
    """Only memory from the virtual memory API has a handle."""
    handle = ctypes.c_uint64()
    found = succeeds(backend, "MemRetainAllocationHandle", ctypes.byref(handle), address)
    if found:
        backend.c_call("MemRelease", handle.value)
    return found


def _hip_block(backend: GpuBackend, address: int) -> Block | None:
    """HIP does not say whether memory is from a pool, and none of its rules asks."""
    attributes, start, nbytes = ctypes.create_string_buffer(64), ctypes.c_uint64(), ctypes.c_uint64()
    if not succeeds(backend, "PointerGetAttributes", attributes, address):
        return None
    memory_type, ordinal, managed = struct.unpack_from("2i16xi", attributes)
    if not managed and memory_type not in _SPACES:
        return None
    succeeds(backend, "MemGetAddressRange", ctypes.byref(start), ctypes.byref(nbytes), address)
    space = "managed" if managed else _SPACES[memory_type]
    return Block(start.value, nbytes.value, space, ordinal if space == "device" else backend.ordinal)


def current_ordinal(kind: str) -> int:
    """The calling thread's device, found without opening any. 0 if it has none."""
    module, function = ("cuda.bindings.driver", "cuCtxGetDevice") if kind == "cuda" else ("hip.hip", "hipGetDevice")
    try:
        status, ordinal = getattr(importlib.import_module(module), function)()
    except (ImportError, OSError, RuntimeError):  # opening the device will say what is missing
        return 0
    return 0 if int(status) else int(ordinal)
