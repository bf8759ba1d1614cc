"""The parameters of a kernel that came with no source.

A pointer is taken as eight plain bytes, since nothing says how far its memory reaches. Any array can replace it.
"""

from __future__ import annotations

import ctypes
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from hipgraphs.kernels import c_types
from hipgraphs.kernels.signature import POINTER_SIZE, Parameter, Signature

_BUILT_IN = c_types.INTEGER_WORDS | {"float", "double", "bool"}
_POINTER = re.compile(r"\*(?: const| restrict| volatile)*\Z")


def plain_bytes(name: str, size: int, alignment: int = 1) -> Parameter:
    return Parameter(name, np.dtype(f"V{size}"), alignment=alignment)


def without_pointers(signature: Signature) -> Signature:
    return Signature(plain_bytes(p.name, p.size, p.alignment) if p.pointer else p for p in signature.parameters)


def declared_parameter(position: int, c_type: str) -> Parameter | None:
    """None for a class or an enum, whose size a mangled name does not give."""
    if _POINTER.search(c_type):
        return plain_bytes(f"arg{position}", POINTER_SIZE, POINTER_SIZE)
    known = c_types.lookup(c_type.split()) if _BUILT_IN.issuperset(c_type.split()) else None
    return None if known is None else Parameter(f"arg{position}", known.value)


def declared_signature(declared: Sequence[str] | None) -> Signature | None:
    """The signature, if the mangled name gives all of it."""
    parameters = [declared_parameter(*numbered) for numbered in enumerate(declared or ())]
    return None if declared is None or None in parameters else Signature(filter(None, parameters))


def sized_signature(sizes: Sequence[int], declared: Sequence[str] | None) -> Signature:
    """Parameters of these sizes, with the types that the mangled name gives."""
    typed = declared if declared is not None and len(declared) == len(sizes) else [""] * len(sizes)
    parameters = (declared_parameter(*numbered) for numbered in enumerate(typed))
    return Signature(
        parameter if parameter and parameter.size == size else plain_bytes(f"arg{position}", size)
        for position, (parameter, size) in enumerate(zip(parameters, sizes, strict=True))
    )


def from_pointers(pointers: int, signature: Signature) -> list[bytes]:
    """Each argument's bytes, from a `kernelParams` list."""
    addresses = (ctypes.c_uint64 * len(signature.parameters)).from_address(pointers)
    return [ctypes.string_at(at, parameter.size) for at, parameter in zip(addresses, signature.parameters, strict=True)]


def from_block(block: bytes, offsets: Sequence[int], signature: Signature) -> list[bytes]:
    """A block may leave out the padding at the end of its last struct."""
    return [block[at : at + p.size].ljust(p.size, b"\0") for at, p in zip(offsets, signature.parameters, strict=True)]


def block_in(extra: int, end_mark: int) -> bytes:
    """The argument block that an `extra` list points to."""
    entries: dict[int, int] = {}
    while extra and (key := ctypes.c_uint64.from_address(extra).value) != end_mark:
        entries[key], extra = ctypes.c_uint64.from_address(extra + 8).value, extra + 16
    return ctypes.string_at(entries[1], ctypes.c_size_t.from_address(entries[2]).value) if entries else b""


def as_argument(parameter: Parameter, data: bytes) -> Any:
    assert parameter.dtype is not None
    return data if parameter.struct_code.endswith("s") else np.frombuffer(data, parameter.dtype)[0].item()
