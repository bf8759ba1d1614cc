"""What PyTorch's and CuPy's caching allocators know, and the driver does not: which of their memory is in use."""

from __future__ import annotations

import contextlib
import gc
import sys
import weakref
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain
from typing import Any, Literal

Block = tuple[int, int, Literal["live", "owned", "freed"]]
"""An address, a size and a state. All of a graph's own pool is "owned", whether or not a tensor has it now."""

_NO_POOL = (0, 0)


class CachedBlocks:
    """The blocks of the libraries that the process has loaded, as they are now."""

    def __init__(self) -> None:
        torch = _caching_torch()
        self._segments = torch.cuda.memory_snapshot() if torch else ()

    @cached_property
    def _cupy(self) -> list[Block]:
        return list(_cupy_blocks())

    @cached_property
    def _blocks(self) -> list[Block]:
        return sorted([*_torch_blocks(self._segments), *self._cupy])

    def scalars(self) -> set[int]:
        """The addresses of PyTorch's tensors of one 64-bit word."""
        blocks = (block for segment in self._segments for block in segment["blocks"])
        return {block["address"] for block in blocks if block["requested_size"] == 8}

    def at(self, address: int) -> Block | None:
        index = bisect_right(self._blocks, address, key=lambda block: block[0])
        return self._blocks[index - 1] if index and address < sum(self._blocks[index - 1][:2]) else None

    def freed_among(self, ordered: list[int]) -> list[int]:
        unused = (s for s in self._segments if s["allocated_size"] < s["total_size"])
        freed = [block for block in chain(_torch_blocks(unused), self._cupy) if block[2] == "freed"]
        return [a for at, size, _ in freed for a in ordered[bisect_left(ordered, at) : bisect_left(ordered, at + size)]]


@contextlib.contextmanager
def own_pools(ordinal: int, kept: list[object]) -> Iterator[None]:
    """What this thread allocates meanwhile is never given to later arrays, for as long as `kept` lives."""
    with contextlib.ExitStack() as stack:
        if torch := _caching_torch():
            torch._C._cuda_beginAllocateCurrentThreadToPool(ordinal, pool := torch.cuda.graph_pool_handle())
            stack.callback(torch._C._cuda_endAllocateToPool, ordinal, pool)
            kept.append(holder := set[None]())
            weakref.finalize(holder, torch._C._cuda_releasePool, ordinal, pool).atexit = False
        if (cupy := sys.modules.get("cupy")) and cupy.cuda.get_allocator() == cupy.get_default_memory_pool().malloc:
            kept.append(pool := cupy.cuda.MemoryPool())
            stack.enter_context(cupy.cuda.using_allocator(pool.malloc))
        yield


def _caching_torch() -> Any:
    torch = sys.modules.get("torch")
    return torch if torch and torch.cuda.is_initialized() and torch.cuda.get_allocator_backend() == "native" else None


def _torch_blocks(segments: Iterable[Any]) -> Iterator[Block]:
    for segment in segments:
        if segment["segment_pool_id"] != _NO_POOL:
            yield segment["address"], segment["total_size"], "owned"
            continue
        for block in segment["blocks"]:
            yield block["address"], block["size"], "live" if block["state"] == "active_allocated" else "freed"


def _cupy_blocks() -> Iterator[Block]:
    """CuPy has no public list. Since 14, a device's pool shows the free chunks of each stream for debugging."""
    cupy = sys.modules.get("cupy")
    held = gc.get_referents(cupy.get_default_memory_pool()) if cupy is not None else ()
    for pool in (pool for pools in held if type(pools) is tuple for pool in pools):
        arenas = [found for found in gc.get_referents(pool) if type(found) is dict]
        for stream in [key for found in arenas for key in found] if hasattr(pool, "_debug_arena_get_index") else ():
            for _, chunk in pool._debug_arena_get_index(stream):
                yield chunk.mem.ptr + chunk.offset, chunk.size, "freed"
