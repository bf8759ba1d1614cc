"""One question to the driver about many things, in the extension where it is built."""

from __future__ import annotations

import ctypes
from array import array
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import accumulate, chain
from typing import Any

import numpy as np

from hipgraphs.backends import abi
from hipgraphs.backends.gpu.backend import GpuBackend
from hipgraphs.extension import native

SUBJECT, RESULT, SECOND_RESULT, RESULT_LIST, VARIANT = -1, -2, -3, -4, -5
"""Arguments that stand for each subject; for the address of its result, of the result's second word, and of a list
of just the result; and for each variant of the question."""

_MAX_RESULT_BYTES = 256


def call_each(
    backend: GpuBackend,
    function: str,
    arguments: tuple[int, ...],
    subjects: Any,
    size: int | Mapping[int, int],
    *,
    stop: bool = False,
    meanwhile: Callable[[], object] | None = None,
) -> tuple[np.ndarray[Any, Any], int]:
    """A row of `size` bytes for each subject, zero where the call failed, and the last failure.

    With a size for each variant, a row has their results one after the other. `stop` ends a row at a failure.
    `meanwhile` is called once, if possible while another thread asks the driver.
    """
    sizes = {0: size} if isinstance(size, int) else size
    subjects = array("Q", subjects) if type(subjects) is list else np.asarray(subjects, "u8")
    results, failure = np.zeros((len(subjects), sum(sizes.values())), "u1"), 0
    if native is not None:
        variants = array("Q", chain.from_iterable(sizes.items()))
        ask = partial(native.call_each, backend.address_of(function), arguments, variants, subjects, results, stop)
        if meanwhile is not None and (failure := ask(meanwhile, *backend.thread_setup())) is not None:
            return results, failure
        failure = ask()
    for row, subject in enumerate(subjects.tolist() if native is None else ()):
        for (variant, width), end in zip(sizes.items(), accumulate(sizes.values()), strict=True):
            result = np.zeros(_MAX_RESULT_BYTES, "u1")
            listed = ctypes.c_uint64(start := result.ctypes.data)
            meanings = {SUBJECT: subject, RESULT: start, SECOND_RESULT: start + 8, VARIANT: variant}
            meanings[RESULT_LIST] = ctypes.addressof(listed)
            status = backend.c_status(function, *(meanings.get(argument, argument) for argument in arguments))
            results[row, end - width : end], failure = 0 if status else result[:width], status or failure
            if status and stop:
                break
    if failure:
        backend.forget_error()
    if meanwhile is not None:
        meanwhile()
    return results, failure


def read_arguments(pointers: Any, extras: Any, layouts: tuple[bytes, ...], end_mark: int) -> Sequence[bytes]:
    """Each launch's argument block, from its list of pointers or its `extra` list. Gaps between arguments are zero."""
    if native is not None:
        return list(native.read_arguments(pointers, extras, layouts, end_mark))
    blocks = []
    for listed, extra, layout in zip(pointers.tolist(), extras.tolist(), layouts, strict=True):
        given, block = b"" if listed else block_in(extra, end_mark), b""
        for position, (offset, size) in enumerate(np.frombuffer(layout, "u4").reshape(-1, 2).tolist()):
            data = ctypes.string_at(_word(listed + 8 * position), size) if listed else given[offset : offset + size]
            block = block.ljust(offset, b"\0") + data.ljust(size, b"\0")  # a block may leave out its last padding
        blocks.append(block)
    return blocks


def block_in(extra: int, end_mark: int) -> bytes:
    """The argument block that an `extra` list points to."""
    entries: dict[int, int] = {}
    while extra and _word(extra) != end_mark:
        entries[_word(extra)], extra = _word(extra + 8), extra + 16
    return ctypes.string_at(entries[abi.EXTRA_BUFFER], _word(entries[abi.EXTRA_SIZE])) if entries else b""


def _word(address: int) -> int:
    return ctypes.c_uint64.from_address(address).value
