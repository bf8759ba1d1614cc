"""Other libraries' arrays as buffers, without a copy."""

from __future__ import annotations

from typing import Any

import numpy as np

from hipgraphs.errors import ArgumentError, GraphError
from hipgraphs.model.allocation import Allocation
from hipgraphs.model.buffer import Buffer, as_dtype


def as_buffer(source: Any) -> Buffer:
    """`source` as an open buffer that keeps it alive."""
    if isinstance(source, Buffer):
        if source.allocation.closed:
            raise GraphError(f"{source} is closed")
        return source
    if isinstance(source, np.ndarray):
        return _host_buffer(source)
    if not isinstance(source, np.generic):
        try:
            return _host_buffer(np.asarray(memoryview(source)))
        except TypeError:
            pass
    raise ArgumentError(f"expected a buffer or an array, not {type(source).__name__}")


def _host_buffer(array: np.ndarray[Any, Any]) -> Buffer:
    dtype = as_dtype(array.dtype)
    start, end = np.lib.array_utils.byte_bounds(array)
    allocation = Allocation(start, end - start, "pageable", owner=array, readonly=not array.flags.writeable)
    return Buffer(allocation, array.ctypes.data - start, array.shape, dtype, array.strides)
