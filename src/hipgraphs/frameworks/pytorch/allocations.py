"""The memory that PyTorch's allocator gives out during a capture, operators' own temporaries included."""

from __future__ import annotations

import contextlib
import weakref
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from hipgraphs.errors import CaptureError
from hipgraphs.frameworks.library import Span
from hipgraphs.frameworks.recording import Operation
from hipgraphs.memory.ranges import Ranges

_MIB = 1 << 20
_LARGEST_SMALL = _MIB
_SEGMENTS = {"small_pool": 2 * _MIB, "large_pool": 20 * _MIB}
"""What the allocator takes from the driver at a time."""
_USABLE = {"small_pool": 0.6, "large_pool": 0.3}
"""The rest is lost between blocks."""
_MOST_HELD = 256 * _MIB


def blocks(device: Any, pool: tuple[int, int] | None = None) -> list[Span]:
    """Those in use, in one pool or in all."""
    return [
        (block["address"], block["address"] + block["size"])
        for segment in torch.cuda.memory_snapshot()
        if segment["device"] == device.index and pool in (None, segment["segment_pool_id"])
        for block in segment["blocks"]
        if block["state"] == "active_allocated"
    ]


def size_class(nbytes: int) -> str:
    return "small_pool" if nbytes <= _LARGEST_SMALL else "large_pool"


class Budget(NamedTuple):
    """The bytes that a capture may reserve, those of them for large blocks, and the most that it needs at once."""

    total: int
    large: int
    peaks: dict[str, int]


class Allocations:
    """Memory that is reused orders its users. So the latest is held back, as far as a budget allows."""

    def __init__(self, device: Any, budget: Budget | None) -> None:
        self._device, self._budget = device, budget
        self._existing = Ranges(blocks(device))
        self.outside: dict[int, Any] = {}
        """The storages that may have been there before."""
        self.seen: weakref.WeakSet[Any] = weakref.WeakSet()
        self._peaks = dict.fromkeys(_SEGMENTS, 0)
        self._recent: dict[str, OrderedDict[int, tuple[Any, int]]] = {name: OrderedDict() for name in _SEGMENTS}
        self._recent_bytes = dict.fromkeys(_SEGMENTS, 0)
        self._start = self._last = self._statistics()
        self._counts: list[tuple[Operation, int]] = []

    def _statistics(self) -> Any:
        return torch._C._cuda_memoryStats(self._device.index)

    def is_captured(self) -> bool:
        return bool(torch.cuda.is_current_stream_capturing())

    def budget(self, pool: tuple[int, int]) -> Budget:
        """For a second capture: twice the memory of this one. Each size of block gets a share by its traffic."""
        asked, reserved = {name: self._grown("requested_bytes", name, "allocated") for name in _SEGMENTS}, {}
        for name, size in _SEGMENTS.items():
            own = sum(s["total_size"] for s in _segments(pool) if name.startswith(s["segment_type"]))
            reserved[name] = min(own, -(-self._peaks[name] // size) * size)  # the pool may have served other shapes
        total, size = sum(reserved.values()), _SEGMENTS["large_pool"]
        more = total * asked["large_pool"] // max(1, sum(asked.values())) // size * size
        return Budget(2 * total, reserved["large_pool"] + more, self._peaks)

    def _grown(self, statistic: str, name: str, key: str = "current") -> int:
        return int(self._last[statistic][name][key] - self._start[statistic][name][key])

    def _limit(self, name: str) -> int:
        """Where large blocks have taken more than their share, the small ones get less."""
        if (budget := self._budget) is None:
            return 0
        small = budget.total - max(budget.large, self._grown("reserved_bytes", "large_pool"))
        room = (budget.large if name == "large_pool" else small) - budget.peaks[name]
        return min(max(0, int(_USABLE[name] * room)), _MOST_HELD)

    def close(self, operation: Operation, storages: Sequence[Any] = (), made: Sequence[Any] = ()) -> None:
        """The operation has made all the allocations since the last."""
        before, now = self._last, self._statistics()
        self._last = now
        self._counts.append((operation, _count(now) - _count(self._start)))
        for storage in storages:
            self.seen.add(storage)
            start = storage.data_ptr()
            if storage not in made and (self._existing.meet(start, start + 1) or not storage.resizable()):
                self.outside[id(storage)] = storage
            else:
                self._hold(storage, storage.nbytes())
        for name in self._peaks if storages else ():
            asked = now["requested_bytes"][name]["allocated"] - before["requested_bytes"][name]["allocated"]
            temporary = asked - sum(s.nbytes() for s in set(made) if s.is_cuda and size_class(s.nbytes()) == name)
            self._peaks[name] = max(self._peaks[name], self._grown("requested_bytes", name) + temporary)
            if 0 < temporary <= self._limit(size_class(temporary)) // 2:  # this takes the temporaries' place
                self._hold(torch.empty(temporary, dtype=torch.uint8, device=self._device), temporary)

    def _hold(self, memory: Any, nbytes: int) -> None:
        name, nbytes = size_class(nbytes), -(-nbytes // 512) * 512
        recent, limit = self._recent[name], self._limit(name)
        self._recent_bytes[name] += nbytes - recent.pop(id(memory), (None, 0))[1]
        recent[id(memory)] = memory, nbytes
        while self._recent_bytes[name] > limit:
            self._recent_bytes[name] -= recent.popitem(last=False)[1][1]

    @contextlib.contextmanager
    def traced(self) -> Iterator[None]:
        """Only the allocator's history shows what an operator allocates and frees again."""
        ours = not torch._C._cuda_isHistoryEnabled()
        if ours:
            torch.cuda.memory._record_memory_history("all", context=None, stacks="python")
        self._start = self._last = self._statistics()
        try:
            yield
            total = _count(self._statistics()) - _count(self._start)
            self._trace = torch.cuda.memory._snapshot()["device_traces"][self._device.index], total
        finally:
            for recent in self._recent.values():
                recent.clear()
            if ours:
                torch.cuda.memory._record_memory_history(None)

    def assign(self, pool: tuple[int, int]) -> Ranges:
        """Gives each operation its allocations, and returns them all."""
        trace, total = self._trace
        made = [(entry["addr"], entry["addr"] + entry["size"]) for entry in trace if entry["action"] == "alloc"]
        if len(made) < total:
            raise CaptureError("PyTorch's memory history is on, and too short for a capture; raise its max_entries")
        own, done = Ranges((s["address"], s["address"] + s["total_size"]) for s in _segments(pool)), 0
        made = made[len(made) - total :]
        for operation, count in self._counts:
            operation.allocated, done = [span for span in made[done:count] if own.meet(*span)], count
        return Ranges(span for span in made if own.meet(*span))


def _segments(pool: tuple[int, int]) -> list[Any]:
    return [segment for segment in torch.cuda.memory_snapshot() if segment["segment_pool_id"] == pool]


def _count(statistics: Any) -> int:
    return int(statistics["allocation"]["all"]["allocated"])
