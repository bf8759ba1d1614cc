"""Buffers as other libraries' arrays, without a copy. What is exported keeps the memory alive."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from hipgraphs.errors import GraphError
from hipgraphs.memory import dlpack

if TYPE_CHECKING:
    from hipgraphs.memory.buffer import Buffer

_HOST = (dlpack.CPU, 0)
_NO_WAITING = -1
_HAS_VERSIONED_CAPSULES = np.lib.NumpyVersion(np.__version__) >= "2.1.0"


def dlpack_device(buffer: Buffer) -> tuple[int, int]:
    """Pinned memory goes as the host's and managed as the device's, since PyTorch takes no other types."""
    allocation = buffer.readable()
    kind = allocation.home and allocation.home.kind
    if kind == "cpu" or allocation.space in ("pinned", "pageable"):
        return _HOST
    if kind is None:
        raise BufferError(f"{buffer} belongs to another library; export it from there")
    return dlpack.CUDA if kind == "cuda" else dlpack.ROCM, allocation.device


def to_dlpack(buffer: Buffer, stream: Any, max_version: Any, dl_device: Any, copy: bool | None) -> object:
    own, code = dlpack_device(buffer), dlpack.code_of(buffer.dtype)
    wanted = own if dl_device is None else (int(dl_device[0]), int(dl_device[1]))
    carrier = np.dtype("c16" if buffer.dtype.itemsize == 16 else f"u{buffer.dtype.itemsize}")
    if not copy and (wanted == own or (wanted == _HOST and buffer.space == "managed")):
        if buffer.allocation.home is not None and stream != _NO_WAITING:
            buffer.allocation.home.hand_over(stream)
        array = np.asarray(_Memory(buffer, carrier))
    elif wanted == _HOST and copy is not False:
        array = buffer.numpy().view(carrier).copy()
    else:
        raise BufferError(f"{buffer} is exported in place, or copied to the host; neither was asked for")
    capsule = array.__dlpack__(max_version=max_version) if _HAS_VERSIONED_CAPSULES else array.__dlpack__()
    tensor, _ = dlpack.tensor_in(capsule)
    tensor.code, (tensor.device_type, tensor.device_id) = code, wanted
    return capsule


def cuda_array_interface(buffer: Buffer) -> dict[str, Any]:
    """Libraries ask whether there is such an attribute, so a buffer that has none raises AttributeError."""
    allocation = buffer.allocation
    if allocation.home is None or allocation.closed or dlpack_device(buffer) == _HOST:
        raise AttributeError(f"{buffer} is not in a GPU's memory, so it has no __cuda_array_interface__")
    allocation.home.hand_over(None)
    buffer.lent = allocation.owner  # a consumer holds only the buffer, which may be closed meanwhile
    described = _interface(buffer, buffer.dtype, 0) | {"descr": buffer.dtype.descr, "stream": None}
    return described | {"strides": None} if buffer.contiguous else described


def to_numpy(buffer: Buffer, dtype: Any, copy: bool | None) -> np.ndarray[Any, Any]:
    if buffer.space != "device" and copy is not None:  # NumPy 1 takes no None
        return np.array(buffer.numpy(), dtype, copy=copy)
    if copy is False:
        raise GraphError(f"{buffer} is in device memory, so NumPy can have only a copy of it")
    return np.asarray(buffer.numpy(), dtype)


class _Memory:
    """Lets NumPy lay an array over memory that it never reads."""

    def __init__(self, buffer: Buffer, dtype: np.dtype[Any]) -> None:
        self.owner = buffer.allocation.owner
        self.__array_interface__ = _interface(buffer, dtype, dtype.itemsize)  # NumPy takes no null pointer


def _interface(buffer: Buffer, dtype: np.dtype[Any], if_empty: int) -> dict[str, Any]:
    data = buffer.address + buffer.allocation.host_offset if buffer.size else if_empty, buffer.allocation.readonly
    return {"version": 3, "data": data, "shape": buffer.shape, "strides": buffer.strides, "typestr": dtype.str}
