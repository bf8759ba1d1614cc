"""A kernel's parameter list, and the block of bytes that holds one set of arguments."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from typing import Any

import attrs
import numpy as np

POINTER_SIZE = 8
_STRUCT_CODES = {
    "b1": "?", "i1": "b", "u1": "B", "i2": "h", "u2": "H", "i4": "i",
    "u4": "I", "i8": "q", "u8": "Q", "f2": "e", "f4": "f", "f8": "d",
}  # fmt: skip


@attrs.frozen
class Parameter:
    """One C parameter.

    For a pointer, `dtype` is the element type (the component type for `float4*`), or None where any buffer
    will do. Otherwise it is the value's type: a number, or a void or structured dtype for a struct or vector.
    """

    name: str
    dtype: np.dtype[Any] | None
    pointer: bool = False
    const: bool = False
    alignment: int = attrs.field()

    @alignment.default
    def _natural_alignment(self) -> int:
        return POINTER_SIZE if self.pointer or self.dtype is None else self.dtype.alignment

    @property
    def size(self) -> int:
        return POINTER_SIZE if self.pointer or self.dtype is None else self.dtype.itemsize

    @property
    def struct_code(self) -> str:
        if self.pointer or self.dtype is None:
            return "Q"
        return _STRUCT_CODES.get(self.dtype.str[1:], f"{self.size}s")


class Signature:
    """Parameters in order, each at its natural alignment: the layout that CUDA, HIP and the CPU share."""

    __slots__ = ("numbers_only", "offsets", "pack", "parameters", "pointers", "size")

    def __init__(self, parameters: Iterable[Parameter]) -> None:
        self.parameters = tuple(parameters)
        offsets, layout, end = [], "<", 0
        for parameter in self.parameters:
            padding = -end % parameter.alignment
            offsets.append(end + padding)
            layout += f"{padding}x{parameter.struct_code}" if padding else parameter.struct_code
            end += padding + parameter.size
        self.offsets = tuple(offsets)
        self.size = end
        self.pack = struct.Struct(layout).pack
        self.pointers = tuple((i, p.dtype, not p.const) for i, p in enumerate(self.parameters) if p.pointer)
        # struct rejects a bad number by itself, but takes anything as a bool and pads short bytes.
        self.numbers_only = "?" not in layout and "s" not in layout

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Signature) and self.parameters == other.parameters

    def __hash__(self) -> int:
        return hash(self.parameters)

    def __repr__(self) -> str:
        return f"Signature({self.parameters!r})"
