"""DLPack's capsules and dtypes.

No capsule is made or consumed here. One that is only held keeps its memory alive and frees it by itself, and one that
NumPy made can be relabelled. So no deleter is written in Python, where it could be called at any moment.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
from typing import Any

import numpy as np

from hipgraphs.errors import ArgumentError

CPU, CUDA, CUDA_HOST, ROCM, ROCM_HOST, CUDA_MANAGED = 1, 2, 3, 10, 11, 13
VERSION = (1, 0)
_READ_ONLY = 1
_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
_NUMPY_DTYPES = {
    (_CODES[dtype.kind], 8 * dtype.itemsize): dtype
    for dtype in map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split())  # noqa: SIM905
}
_FLOAT8 = ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
_OTHER_DTYPES = {(4, 16): "bfloat16", (5, 32): "complex32"} | {
    (code, 8): f"float8_{name}" for code, name in enumerate(_FLOAT8, 7)
}


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context_and_deleter", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("tensor", Tensor),
    )


_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_IsValid", ctypes.pythonapi))
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def tensor_in(capsule: object) -> tuple[Tensor, bool]:
    """The capsule's own struct, and whether its memory is read-only."""
    if _is_named(capsule, b"dltensor"):
        return Tensor.from_address(_pointer(capsule, b"dltensor")), False
    if not _is_named(capsule, b"dltensor_versioned"):
        raise ArgumentError(f"its __dlpack__ gave {capsule!r}, not an unused DLPack capsule")
    managed = _Versioned.from_address(_pointer(capsule, b"dltensor_versioned"))
    if managed.major != VERSION[0]:
        raise ArgumentError(f"its __dlpack__ gave version {managed.major} of DLPack, not version {VERSION[0]}")
    return managed.tensor, bool(managed.flags & _READ_ONLY)


@functools.cache
def dtype_of(code: int, bits: int, lanes: int) -> np.dtype[Any]:
    """A type that NumPy lacks is ml_dtypes' if that is installed, or else one field, named for it, of its bits."""
    if lanes == 1 and (code, bits) in _NUMPY_DTYPES:
        return _NUMPY_DTYPES[code, bits]
    if lanes == 1 and (name := _OTHER_DTYPES.get((code, bits))):
        try:
            return np.dtype(getattr(importlib.import_module("ml_dtypes"), name))  # type: ignore[no-any-return]
        except (ImportError, AttributeError):
            return np.dtype([(name, f"u{bits // 8}")])
    if bits * lanes % 8 or not bits * lanes:
        raise ArgumentError(f"its elements have {bits * lanes} bits; view them as bytes")
    return np.dtype(f"V{bits * lanes // 8}")


def is_bits(dtype: np.dtype[Any]) -> bool:
    """Whether the dtype only stands in for a number's, so that NumPy cannot convert a value to it."""
    return len(dtype.names or ()) == 1 and name_of(dtype) in _OTHER_DTYPES.values()


def code_of(dtype: np.dtype[Any]) -> int:
    for (code, bits), known in (_NUMPY_DTYPES | _OTHER_DTYPES).items():
        if str(known) == name_of(dtype) and bits == 8 * dtype.itemsize:
            return code
    raise BufferError(f"DLPack has no dtype for {dtype}; export a .view() of plain numbers")


def name_of(dtype: np.dtype[Any]) -> str:
    return dtype.names[0] if dtype.names and len(dtype.names) == 1 else dtype.name
