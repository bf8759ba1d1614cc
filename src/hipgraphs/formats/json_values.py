"""Numbers and dtypes as JSON, bit for bit."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from hipgraphs.errors import FormatError
from hipgraphs.formats.json_text import Members
from hipgraphs.kernels.signature import dtype_from_json, dtype_to_json
from hipgraphs.memory.buffer import as_dtype
from hipgraphs.memory.conversion import no_wrapping


def storable(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype itself or, for one that plain NumPy lacks, such as bfloat16, its bits."""
    try:
        if dtype_from_json(dtype_to_json(dtype)) == dtype:
            return dtype
    except TypeError:
        pass
    return np.dtype(f"{'u' if dtype.itemsize in (1, 2, 4, 8) else 'V'}{dtype.itemsize}")


def scalar_to_json(value: Any) -> Any:
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if not isinstance(value, np.generic) and (
        isinstance(value, int) or (type(value) is float and math.isfinite(value))
    ):
        return value
    array = np.asarray(value)
    dtype = storable(array.dtype)
    if dtype == array.dtype and dtype.kind in "biuf" and dtype.itemsize <= 8 and not np.isnan(array):
        return {"dtype": dtype.str, "value": array.item() if np.isfinite(array) else str(array.item())}
    return {"dtype": dtype_to_json(dtype), "bytes": array.tobytes().hex()}


def scalar_from_json(members: Members) -> Any:
    if "dtype" not in members:
        return bytes.fromhex(members.take("bytes", str))
    dtype = as_dtype(dtype_from_json(members.take("dtype")))
    if "bytes" in members:
        data = bytes.fromhex(members.take("bytes", str))
        if len(data) != dtype.itemsize or dtype.subdtype:
            raise FormatError(f"{len(data)} bytes are not one {dtype}")
        return np.frombuffer(data, dtype)[0]
    value = members.take("value")
    if dtype.kind == "f" and value in ("inf", "-inf"):
        return dtype.type(value)
    if type(value) not in {"b": (bool,), "i": (int,), "u": (int,), "f": (int, float)}.get(dtype.kind, ()):
        raise FormatError(f"the value is not a {dtype}")
    with np.errstate(over="ignore"), no_wrapping():
        return dtype.type(value)
