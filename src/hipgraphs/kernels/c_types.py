"""The C, CUDA and HIP type names that a kernel's declaration may use, as NumPy dtypes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

INTEGER_WORDS = frozenset({"signed", "unsigned", "char", "short", "int", "long"})
VECTOR_COMPONENTS = {
    "char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4", "long": "i8",
    "ulong": "u8", "longlong": "i8", "ulonglong": "u8", "float": "f4", "double": "f8",
}  # fmt: skip
_SCALARS = {
    "float": "f4", "double": "f8", "bool": "?", "half": "f2", "__half": "f2", "_Float16": "f2",
    "size_t": "u8", "ssize_t": "i8", "ptrdiff_t": "i8", "intptr_t": "i8", "uintptr_t": "u8",
    "intmax_t": "i8", "uintmax_t": "u8", "uchar": "u1", "ushort": "u2", "uint": "u4", "ulong": "u8",
    **{f"{u}int{bits}_t": f"{u or 'i'}{bits // 8}" for u in ("", "u") for bits in (8, 16, 32, 64)},
}  # fmt: skip
_BFLOAT16 = ("__nv_bfloat16", "nv_bfloat16", "__hip_bfloat16", "hip_bfloat16")


class CType(NamedTuple):
    """`value` is the dtype when passed by value; `element` is that of a buffer, or None for any buffer."""

    value: np.dtype[Any]
    element: np.dtype[Any] | None
    alignment: int


def _scalar(code: str) -> CType:
    dtype = np.dtype(code)
    return CType(dtype, dtype, dtype.itemsize)


def _vector(code: str, length: int) -> CType:
    component = np.dtype(code)
    alignment = component.itemsize if length == 3 else min(component.itemsize * length, 16)
    return CType(np.dtype([(field, code) for field in "xyzw"[:length]]), component, alignment)


def _named_types() -> Iterator[tuple[str, CType]]:
    for name, code in _SCALARS.items():
        yield name, _scalar(code)
    for name, code in VECTOR_COMPONENTS.items():
        for length in (1, 2, 3, 4):
            yield f"{name}{length}", _vector(code, length)
    yield "dim3", _vector("u4", 3)
    for name in ("half2", "__half2"):
        yield name, _vector("f2", 2)
    for name in _BFLOAT16:  # NumPy has no such dtype: a value is its two bytes.
        yield name, CType(np.dtype("V2"), None, 2)


_NAMED = dict(_named_types())


def lookup(words: list[str]) -> CType | None:
    """The type that `words` spell, such as ["long", "unsigned", "int"], or None for an unknown one."""
    if words == ["char"]:
        return CType(np.dtype("i1"), None, 1)
    if words and INTEGER_WORDS.issuperset(words):
        size = 1 if "char" in words else 2 if "short" in words else 8 if "long" in words else 4
        return _scalar(f"{'u' if 'unsigned' in words else 'i'}{size}")
    return _NAMED.get(words[0]) if len(words) == 1 else None
