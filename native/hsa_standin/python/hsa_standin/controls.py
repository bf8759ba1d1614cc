"""Switches and counters of the pretend GPUs. Each applies to the whole process."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from ctypes import c_uint64
from typing import NamedTuple

from hsa_standin.library import library

_GPUS = range(2)
_HOST = -1
_ALL = 2**64 - 1


class MemoryUsage(NamedTuple):
    """What the runtime holds, its own pools and staging buffers included."""

    bytes: int
    allocations: int


def device_memory(gpu: int = 0) -> MemoryUsage:
    """Live memory on one GPU."""
    if gpu not in _GPUS:
        raise ValueError(f"the stand-in has GPUs {list(_GPUS)}, not {gpu}")
    return _memory_usage(gpu)


def host_memory() -> MemoryUsage:
    """Live pinned and managed memory."""
    return _memory_usage(_HOST)


def take_faults() -> list[str]:
    """The distinct faults since the last call: kernels that failed, or that had no CPU build to run."""
    text: bytes = library().standin_take_faults()
    return text.decode().splitlines()


@contextmanager
def failing_allocations(count: int | None = None, *, after: int = 0) -> Iterator[None]:
    """Let `after` device or pinned allocations succeed, then refuse `count` of them, or all."""
    library().standin_fail_allocations(after, _ALL if count is None else count)
    try:
        yield
    finally:
        library().standin_fail_allocations(0, 0)


def reversed_schedule() -> AbstractContextManager[None]:
    """Hold work until the host waits, then run the newest first. Synchronize inside the block."""
    return _switched_on(library().standin_set_reversed)


def paused() -> AbstractContextManager[None]:
    """Start no work, so that launches stay in flight. A wait inside the block lasts until it ends."""
    return _switched_on(library().standin_set_paused)


def kernels_skipped() -> AbstractContextManager[None]:
    """Retire user kernels without running them. Copies and fills still happen."""
    return _switched_on(library().standin_set_kernels_skipped)


@contextmanager
def _switched_on(switch: Callable[[bool], None]) -> Iterator[None]:
    switch(True)
    try:
        yield
    finally:
        switch(False)


def _memory_usage(gpu: int) -> MemoryUsage:
    size, count = c_uint64(), c_uint64()
    library().standin_memory_usage(gpu, size, count)
    return MemoryUsage(size.value, count.value)
