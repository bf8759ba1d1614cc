"""A value for one place in a kernel's argument bytes: checked, and as it is packed."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from hipgraphs.errors import ArgumentError, GraphError
from hipgraphs.kernels.signature import POINTER_SIZE, Parameter
from hipgraphs.memory.buffer import Buffer
from hipgraphs.memory.conversion import no_wrapping
from hipgraphs.memory.foreign import as_buffer, is_array


def write_argument(block: bytearray, offset: int, parameter: Parameter, value: Any) -> Any:
    """Returns the value as a node keeps it."""
    kept, packed = _pointer(parameter, value) if parameter.pointer else _by_value(parameter, value)
    struct.pack_into("<" + parameter.struct_code, block, offset, packed)
    return kept


def read_argument(block: bytes, offset: int, parameter: Parameter) -> Any:
    return struct.unpack_from("<" + parameter.struct_code, block, offset)[0]


def _reachable(array: Any) -> Buffer:
    buffer = as_buffer(array)
    if buffer.space == "pageable":
        raise ArgumentError(f"a GPU cannot reach {buffer}; copy it with device.array(), or use pinned memory")
    return buffer


def _pointer(parameter: Parameter, value: Any) -> tuple[Buffer | None, int]:
    if value is None:
        return None, 0
    buffer = _reachable(value)
    if parameter.dtype is not None and buffer.dtype != parameter.dtype:
        raise ArgumentError(f"it points to {parameter.dtype}, but was given {buffer}; .view() reinterprets")
    if parameter.assumed is not None:
        parameter.assumed.check_buffer(buffer)
    if not buffer.contiguous and not (parameter.assumed and parameter.assumed.strides):
        raise GraphError(f"{buffer} is not contiguous; pass .span() if the kernel knows the strides")
    if buffer.address % buffer.dtype.alignment:
        raise GraphError(f"{buffer} is not aligned to {buffer.dtype.alignment} bytes")
    if buffer.allocation.readonly and not parameter.const:
        raise GraphError(f"{buffer} is read-only, and the pointer is not const")
    return buffer, buffer.address


def _by_value(parameter: Parameter, value: Any) -> tuple[Any, Any]:
    dtype, code = parameter.dtype, parameter.struct_code
    assert dtype is not None
    if code.endswith("s"):
        if dtype == f"V{POINTER_SIZE}" and is_array(value) and not isinstance(value, np.ndarray):
            value = _reachable(value)  # an imported kernel's pointer
        packed = _raw_bytes(value, dtype)
        return (value if isinstance(value, Buffer) else packed), packed
    if not isinstance(value, int | float | np.bool_ | np.integer | np.floating):
        raise ArgumentError(f"it is a {dtype} number, but was given {value!r}")
    if dtype.kind != "f" and isinstance(value, float | np.floating):
        raise ArgumentError(f"it is {dtype}, but was given the float {value!r}")
    try:
        number = float(value) if dtype.kind == "f" else int(value)
        struct.pack("<" + code, number)
    except (OverflowError, struct.error):
        number = None
    if number is None or (dtype.kind == "b" and number not in (0, 1)):
        raise GraphError(f"{value!r} is out of range for {dtype}")
    if parameter.assumed is not None:
        parameter.assumed.check_number(number)
    return value, number


def _raw_bytes(value: Any, dtype: np.dtype[Any]) -> bytes:
    """A struct, a vector, or an imported kernel's argument, of which only the size is known."""
    if isinstance(value, Buffer):
        data = struct.pack("<Q", value.address)
    elif isinstance(value, bytes | bytearray):
        data = bytes(value)
    elif dtype.kind == "V" and dtype.names is None and dtype.subdtype is None:
        if not isinstance(value, np.generic | np.ndarray):
            raise ArgumentError(f"its type is unknown: give a NumPy scalar or bytes of size {dtype.itemsize}")
        data = value.tobytes()
    else:
        try:
            with no_wrapping():
                record = np.zeros(np.array(value, dtype.base).shape, dtype.base)  # so that its padding is zero
            record[...] = value
            data = record.tobytes()
        except (TypeError, ValueError, OverflowError) as error:
            raise ArgumentError(f"{value!r} is not a {dtype}: {error}") from None
    if len(data) != dtype.itemsize:
        raise ArgumentError(f"it takes {dtype.itemsize} bytes, but was given {len(data)}")
    return data
