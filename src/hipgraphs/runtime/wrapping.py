"""Finding the device that holds another library's array, and what kind of memory it is."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from hipgraphs.backends.gpu.backend import GpuBackend
from hipgraphs.backends.gpu.queries import block_at, current_ordinal
from hipgraphs.errors import DeviceError, GraphError
from hipgraphs.memory.buffer import Buffer
from hipgraphs.memory.foreign import ForeignArray, as_buffer, foreign_array
from hipgraphs.runtime import discovery
from hipgraphs.runtime.device import Device


def placed(array: ForeignArray) -> Buffer:
    """Where no driver can be asked, the array's own word stands, which is enough to check and draw a graph."""
    for device in _possible_homes(array):
        with contextlib.suppress(DeviceError):
            if (buffer := _known_to(device, array)) is not None:
                return buffer
    return array.buffer()


def wrap(device: Device, source: Any, name: str | None) -> Buffer:
    buffer = as_buffer(source) if isinstance(source, Buffer) else _borrowed(device, foreign_array(source))
    allocation = buffer.allocation
    kind = allocation.home and allocation.home.kind
    if kind != device.kind or (allocation.space == "device" and allocation.device != device.ordinal):
        raise GraphError(f"{buffer} belongs to {allocation.home or 'no open device'}, not to {device}")
    if buffer is not source:
        allocation.name = name
    return buffer


def _borrowed(device: Device, array: ForeignArray) -> Buffer:
    if device.kind == "cpu" and array.space != "device":  # host memory is this device's own
        return array._replace(space="device", ordinal=device.ordinal).buffer(device)
    if (buffer := _known_to(device, array)) is not None:
        return buffer
    nothing_to_find = array.space == "pageable" or (0 in array.shape and device.kind in array.vendors)
    return array.buffer(device) if nothing_to_find else placed(array)


def _possible_homes(array: ForeignArray) -> Iterator[Device]:
    """A device is opened only for memory that is said to be a GPU's."""
    yield from (device for device in discovery.open_devices() if device.kind in array.vendors or not array.vendors)
    for kind in array.vendors:
        with contextlib.suppress(DeviceError):
            yield discovery.device(f"{kind}:{current_ordinal(kind) if array.ordinal is None else array.ordinal}")


def _known_to(device: Device, array: ForeignArray) -> Buffer | None:
    start, end = array.bounds()
    if start == end or not isinstance(device.backend, GpuBackend) or not (block := block_at(device.backend, start)):
        return None
    if array.space == "pageable" and not block_at(device.backend, end - 1):  # only its start was pinned
        return None
    home = device if block.ordinal == device.ordinal else discovery.device(f"{device.kind}:{block.ordinal}")
    return array._replace(space=block.space, ordinal=block.ordinal).buffer(home, block.pooled)
