"""A driver's getters as C functions that give the answers which native/trace wrote down."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from functools import partial
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from hipgraphs.backends import abi
from hipgraphs.trace.messages import Message

_Getter = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * 5)
_PARAMETERS = {
    "FuncGetAttribute": ("result", "key", "subject"),
    "FuncGetParamInfo": ("subject", "key", "result", "second word"),
    "GetFuncBySymbol": ("result", "subject"),
    "KernelGetFunction": ("result", "subject"),
    "MemGetAddressRange": ("result", "second word", "subject"),
    "MemRetainAllocationHandle": ("result", "subject"),
    "PointerGetAttributes": ("result", "subject"),
}
"""Of the getters that do not take a subject and then the place for the result."""


class Answers:
    """What was not written down fails, as it did in the driver. Pointers in an answer lead to copies held here."""

    def __init__(self, message: Message, kernel_params: Any, end_mark: int) -> None:
        self._message, self._kernel_params, self._end_mark = message, kernel_params, end_mark
        self._kept: list[object] = []

    def address_of(self, name: str) -> int:
        special: dict[str, Callable[..., bool]] = {
            "FuncGetName": self._name,
            "GraphDebugDotPrint": self._dump,
            "GraphGetEdges": partial(self._arrays, name, 3),
            "GraphGetNodes": partial(self._arrays, name, 1),
            "GraphKernelNodeGetParams": self._kernel,
            "GraphNodeGetDependencies": partial(self._arrays, name, 2 if self._message.vendor == "cuda" else 1),
            "MemRelease": lambda *_: True,
        }
        if self._message.vendor == "cuda":
            special["PointerGetAttributes"] = self._cuda_pointer
        answer = special.get(name) or partial(self._plain, name, _PARAMETERS.get(name, ("subject", "result")))

        def getter(*arguments: int) -> int:
            try:
                return 0 if answer(*arguments) else abi.Status.INVALID_VALUE
            except (OSError, ValueError):  # nothing can be raised through C
                return abi.Status.INVALID_VALUE

        self._kept.append(function := _Getter(getter))
        return ctypes.cast(function, ctypes.c_void_p).value or 0

    def _plain(self, name: str, parameters: tuple[str, ...], *arguments: int) -> bool:
        given = dict(zip(parameters, arguments, strict=False))
        data = self._message.get(name, given["subject"], given.get("key", 0))
        if data is not None and "second word" in given:
            return _write(given["result"], data[:8]) and _write(given["second word"], data[8:])
        return _write(given["result"], data)

    def _arrays(self, name: str, columns: int, subject: int, *arguments: int) -> bool:
        first = self._message.get(name, subject)
        for column, array in enumerate(arguments[:columns]):
            if array:
                _write(array, self._message.get(name, subject, column))
        return first is not None and _write(arguments[columns], _word(len(first) // 8))

    def _cuda_pointer(self, length: int, attributes: int, places: int, address: int, *_: int) -> bool:
        keys = (ctypes.c_int * length).from_address(attributes)
        wanted = zip(keys, (ctypes.c_uint64 * length).from_address(places), strict=True)
        return all(_write(place, self._message.get("PointerGetAttributes", address, key)) for key, place in wanted)

    def _name(self, result: int, function: int, *_: int) -> bool:
        name = self._message.get("FuncGetName", function)
        return name is not None and _write(result, _word(self._copy(name)))

    def _dump(self, graph: int, path: int, flags: int, *_: int) -> bool:
        dump = self._message.get("GraphDebugDotPrint", graph, flags)
        return dump is not None and Path(os.fsdecode(ctypes.string_at(path))).write_bytes(dump) > 0

    def _kernel(self, node: int, result: int, *_: int) -> bool:
        params = self._kernel_params.from_buffer_copy(self._message.get("GraphKernelNodeGetParams", node) or b"")
        if params.pointers:
            arguments = takewhile(bool, (self._message.get("argument", node, index) for index in count()))
            params.pointers = self._copy(b"".join(_word(self._copy(data or b"")) for data in arguments))
        block = self._message.get("arguments", node) or b""
        extra = abi.EXTRA_BUFFER, self._copy(block), abi.EXTRA_SIZE, self._copy(_word(len(block))), self._end_mark
        params.extra = self._copy(b"".join(map(_word, extra))) if params.extra else 0
        return _write(result, bytes(params))

    def _copy(self, data: bytes) -> int:
        self._kept.append(buffer := ctypes.create_string_buffer(data))
        return ctypes.addressof(buffer)


def _word(number: int) -> bytes:
    return number.to_bytes(8, "little")


def _write(address: int, data: bytes | None) -> bool:
    if data:
        ctypes.memmove(address, data, len(data))
    return data is not None
