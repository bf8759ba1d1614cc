"""Executables kept for reuse, for programs that build many graphs of a few forms."""

from __future__ import annotations

import contextlib
import threading
from collections import Counter, deque
from collections.abc import Iterator, Mapping

import attrs

from hipgraphs.checks import as_int
from hipgraphs.errors import ArgumentError, GraphError
from hipgraphs.graph.graph import Graph
from hipgraphs.graph.snapshot import snapshot_of
from hipgraphs.runtime.cache_key import Key, key_of
from hipgraphs.runtime.device import Device
from hipgraphs.runtime.executable import Executable

_EVICTIONS_REMEMBERED = 1024


@attrs.frozen
class CacheStats:
    """Each lease is a hit, a miss or a renewal: a match that had to be made anew, as HIP's leak makes necessary.

    `reasons` counts the misses: "empty", "in use", "evicted", or what differed from the nearest graph in the cache.
    """

    hits: int
    misses: int
    renewals: int
    evictions: int
    reasons: Mapping[str, int]


class ExecutableCache:
    """At most `capacity` idle executables on `device`. The one that has been idle longest goes first."""

    def __init__(self, device: Device, capacity: int = 32, *, priorities: bool = False) -> None:
        if not isinstance(device, Device):
            raise ArgumentError(f"expected a device from hipgraphs.device(), not {device!r}")
        self.device, self.capacity, self._priorities = device, as_int("capacity", capacity, 1, 2**31), priorities
        self._vendors = {profile.vendor for profile in device.backend.profiles}
        self._lock = threading.Lock()
        self._idle: dict[Key, list[Executable]] = {}
        self._by_age: dict[Executable, Key] = {}
        self._leased: Counter[Key] = Counter()
        self._evicted: deque[int] = deque(maxlen=_EVICTIONS_REMEMBERED)
        self._counts: Counter[str] = Counter()
        self._reasons: Counter[str] = Counter()

    @contextlib.contextmanager
    def lease(self, graph: Graph) -> Iterator[Executable]:
        """An executable that runs `graph`, for the caller alone until the block ends. Do not use it afterwards.

        It is out of the cache meanwhile, so nothing can evict it. Launches may still be in flight at the block's end.
        """
        key = key_of(snapshot_of(graph), self._vendors)
        with self._lock:
            exe = self._take(key)
            reason = "" if exe else self._why_missing(key)
            self._leased[key] += 1
        try:
            if exe is None:
                exe, outcome = Executable(graph, self.device, priorities=self._priorities), "misses"
            else:
                outcome = "renewals" if exe.become(graph).method == "instantiate" else "hits"
            with self._lock:
                self._counts[outcome] += 1
                self._reasons.update([reason] if reason else ())
            yield exe
        finally:
            self._end_lease(key, exe)

    def _take(self, key: Key, at: int = -1) -> Executable | None:
        if key not in self._idle:
            return None
        exe = self._idle[key].pop(at)
        del self._by_age[exe]
        if not self._idle[key]:
            del self._idle[key]
        return exe

    def _why_missing(self, key: Key) -> str:
        if key in self._leased:
            return "in use"
        if hash(key) in self._evicted:
            return "evicted"
        return max(map(key.difference, [*self._idle, *self._leased]), default=(0, "empty"))[1]

    def _end_lease(self, leased: Key, exe: Executable | None) -> None:
        key = None if exe is None else self._present_key(exe)
        unwanted = exe if key is None else None
        with self._lock:
            self._leased -= Counter([leased])
            if exe is not None and key is not None:
                self._idle.setdefault(key, []).append(exe)
                self._by_age[exe] = key
            if len(self._by_age) > self.capacity:
                oldest = next(iter(self._by_age.values()))
                unwanted = self._take(oldest, 0)
                self._evicted.append(hash(oldest))
                self._counts["evictions"] += 1
        if unwanted is not None:
            unwanted.close()

    def _present_key(self, exe: Executable) -> Key | None:
        """Its holder may have changed it. None if it is closed, or has disabled nodes, which would stay so."""
        try:
            with exe._exclusive() as instance:
                return None if instance.live.disabled else key_of(instance.live.snapshot(), self._vendors)
        except GraphError:
            return None

    @property
    def stats(self) -> CacheStats:
        with self._lock:
            counts = self._counts
            return CacheStats(
                counts["hits"], counts["misses"], counts["renewals"], counts["evictions"], dict(self._reasons)
            )

    def clear(self) -> None:
        """Close the idle executables, which frees the memory that only they keep alive."""
        with self._lock:
            idle, self._by_age, self._idle = self._by_age, {}, {}
        for exe in idle:
            exe.close()

    def __len__(self) -> int:
        return len(self._by_age)

    def __repr__(self) -> str:
        return f"<ExecutableCache of {len(self)} executables, at most {self.capacity}, on {self.device}>"
