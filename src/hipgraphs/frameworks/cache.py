"""The records of one function or module, and when to make one, replay one, or turn to the call's parts."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import attrs

from hipgraphs.errors import CaptureError
from hipgraphs.frameworks.checking import checked
from hipgraphs.frameworks.graphs.pool import Pools
from hipgraphs.frameworks.graphs.replay import OperatorFailed
from hipgraphs.frameworks.graphs.runner import Overlap, Runner, Settings
from hipgraphs.frameworks.guards.known import Refusal
from hipgraphs.frameworks.guards.steps import Miss, Roots
from hipgraphs.frameworks.lending import lend_during_collections
from hipgraphs.frameworks.library import Library
from hipgraphs.frameworks.record import Record, one_at_a_time, record
from hipgraphs.frameworks.report import Variant
from hipgraphs.frameworks.signature import Signatures, described, named, parameter_names, shown

_MAX_SIGHTINGS = 1024
_AT_ONCE, _SOON_FOR_STATE, _SOON, _OFTEN = 2, 8, 32, 3
"""A call repeats if it comes again within so many calls, or so many times in all."""
_NEW_IN_A_ROW, _NEW_IN_A_ROW_TO_RAISE = 3, 8
_MAX_UNUSED, _PATIENCE, _MOST_WAITS = 8, 12, 64
# Credit is counted in eager calls. It bounds what is spent on records and graphs that never pay.
_CREDIT, _MAX_CREDIT, _OVERDRAFT = 24.0, 300.0, -1000.0
_RECORD, _BUILD, _HIT, _PYTHON = -8.0, -4.0, 1.0, 0.02


@attrs.frozen
class Options:
    reuse_outputs: bool = False
    fallback: bool = True
    check: bool = False
    lanes: int = 16
    max_graphs: int = 64


@attrs.define(eq=False)
class Shared:
    """What a graphed function has in common with its parts."""

    library: Library
    options: Options
    parts_of: Callable[[Cache], Any]
    """Gives what runs a call's Python with its modules graphed."""
    pools: Pools = attrs.field(factory=Pools)
    first_parts: weakref.WeakValueDictionary[Hashable, Cache] = attrs.field(factory=weakref.WeakValueDictionary)
    """For each class of module and signature, the part that was recorded first."""
    calls: int = 0
    replays: int = 0
    builds: int = 0


class Entry:
    """A record is new until its guards hold for a later call. Then it gets a runner, or else a refusal."""

    __slots__ = ("_arrays", "_quick", "inputs", "key", "match", "pause", "record", "refusal", "runner", "used")

    def __init__(self, made: Record, key: Hashable, now: int) -> None:
        self.record, self.key, self.used, self.match = made, key, now, made.guards.match
        self._arrays, self._quick = made.array_count, made.arrays.quick_check()
        self.inputs = len(made.program.inputs) if made.program else 0
        self.refusal = str(made.refusal) if made.refusal else None
        self.runner: Runner | None = None
        self.pause = 0
        """The call before which no graph is tried again."""

    def find(self, call: Roots) -> list[Any] | None:
        """What the guards find, if they hold."""
        found = self.match(*call)
        if type(found) is not list:
            return None
        arrays = found[: self._arrays]
        return found if self._quick(*arrays) or self.record.arrays.miss(arrays) is None else None

    def miss(self, call: Roots) -> Miss | None:
        found = self.match(*call)
        if isinstance(found, int):
            return self.record.guards.miss(found, call)
        return self.record.arrays.miss(found[: self.record.array_count])


class Cache:
    """`name` is how messages call the function. It holds neither the function nor anything that a call gave it."""

    def __init__(self, shared: Shared, name: str, *, is_part: bool = False) -> None:
        self.shared, self.name, self.is_part = shared, name, is_part
        self.entries: dict[Hashable, list[Entry]] = {}
        self.python: dict[str, int] = {}
        """How many calls ran as Python, for each of the latest reasons."""
        self.too_small = False
        self.python_in_a_row = 0
        self._saving_hooks = shared.library.saving_hooks
        self._signatures = Signatures(shared.library)
        self.parts: Any = None
        self._last: Entry | None = None
        self._previous: Entry | None = None
        self._sightings: dict[Hashable, tuple[int, int]] = {}
        self._credit, self._new_in_a_row, self._unused_in_a_row = _CREDIT, 0, 0
        self._changes_in_a_row = 0
        self._latest_miss: Miss | None = None
        self._parameters: list[str] | None = None
        self._notes: set[str] = set()
        self._last_key: tuple[Hashable, ...] = ()

    @property
    def variants(self) -> list[Variant]:
        runners = (entry.runner for entry in self._all() if entry.runner and entry.runner.replay)
        return [other.variant for runner in runners for other in runner.program.runners(runner) if other.replay]

    def _all(self) -> list[Entry]:
        return [entry for entries in list(self.entries.values()) for entry in entries]

    def call(self, call: Roots) -> Any:
        if self._saving_hooks():
            return self.shared.library.checkpoint().call(self, call)
        entry = self._last
        if entry is not None and (found := entry.find(call)) is not None:
            return self.replay(entry, found, call)
        return self.look_up(call, entry)

    def look_up(self, call: Roots, failed: Entry | None = None, region: Any = None) -> Any:
        """A `region` is told how the call runs, since it must run in that way again."""
        self._last = None
        if self._changes_in_a_row > _PATIENCE and self._changes_in_a_row % _SOON > _NEW_IN_A_ROW:
            self._changes_in_a_row += 1  # guards take time, so those that always fail are only tried now and then
            return self._in_python(next(reversed(self.python), None), call, descend=True)
        key = self._signatures.of(call)
        entries = self.entries.get(key, ())
        for entry in entries:
            if entry is not failed and (found := entry.find(call)) is not None:
                self._last, self._previous = entry if entry is self._previous else None, entry
                return self.replay(entry, found, call, region)
        miss = self._latest_miss = entries[0].miss(call) if entries else None
        self._changes_in_a_row += miss is not None and self.shared.options.fallback
        why = self._new_argument(key, call) if miss is None else str(miss)
        return self._miss(key, miss and miss.state, why, call, region)

    def replay(self, entry: Entry, found: list[Any], call: Roots, region: Any = None) -> Any:
        shared, made = self.shared, entry.record
        entry.used, self._changes_in_a_row = shared.calls, 0
        if entry.refusal is not None:
            return self.refused(entry.refusal, call)
        if entry.pause > shared.calls:
            return self._in_python(None, call)
        assert made.program is not None and made.effects is not None
        runner = entry.runner or self._runner(entry, call, region is not None)
        builds, refusal = runner.builds, None
        try:
            if shared.options.check and builds and region is None:
                outputs = checked(shared.library, runner, made, found, call)
            else:
                outputs = made.program.launch(runner, found[: entry.inputs], call)
        except Refusal as failure:
            refusal = failure.with_traceback(None)
        if refusal is not None:
            return self._failed(entry, refusal, call, region)
        if runner.builds == builds:
            runner.variant.hits += 1
            shared.replays += 1
            self._credit += _HIT
        else:
            shared.builds += 1
            self._credit += _BUILD
        self._unused_in_a_row = self.python_in_a_row = 0
        if self._new_in_a_row:
            self._new_in_a_row = min(self._new_in_a_row // 2, 2 * _NEW_IN_A_ROW)
        if region is not None:
            region.note(self, entry)
        if shared.options.check and builds and region is None:
            return outputs
        return made.effects.apply(found[made.array_count :], outputs)

    def _runner(self, entry: Entry, call: Roots, checkpointed: bool) -> Runner:
        shared, program, library = self.shared, entry.record.program, self.shared.library
        assert program is not None
        # What a forward pass keeps must outlast the other parts' launches, or it would be copied each time.
        owner = id(self) if program.kept and not checkpointed else None
        settings = Settings(
            shared.pools, owner, shared.options.lanes, shared.options.reuse_outputs and not self.is_part
        )
        given = named(self._names(call), call[1], call[2])
        entry.runner = Runner(library.arrays, program, settings, described(library, given, entry.key))
        self._evict([other for other in self._all() if other.runner], shared.options.max_graphs)
        return entry.runner

    def _failed(self, entry: Entry, refusal: Refusal, call: Roots, region: Any) -> Any:
        if isinstance(refusal, Overlap):
            self._last = self._previous = None
            for other in self.entries.get(entry.key, ()):  # one with more distances to keep may be made for this
                if other.record.arrays.tied > entry.record.arrays.tied and (found := other.find(call)) is not None:
                    return self.replay(other, found, call, region)
            return self._miss(entry.key, str(refusal), str(refusal), call, region)
        if isinstance(refusal, OperatorFailed):
            return self._in_python(str(refusal), call)
        if refusal.passing:
            entry.pause, self._credit = self.shared.calls + (_SOON if self._credit < 0 else 0), self._credit + _BUILD
            return self.refused(str(refusal), call, descend=False)
        entry.refusal, entry.runner = str(refusal), None
        return self.refused(entry.refusal, call)

    def _miss(self, key: Hashable, state: Hashable, why: str | None, call: Roots, region: Any) -> Any:
        now, sighting = self.shared.calls, (key, state)
        last, count = self._sightings.pop(sighting, (-_SOON - 1, 0))
        self._sightings[sighting] = now, count + 1
        if len(self._sightings) > _MAX_SIGHTINGS:
            self._sightings.pop(next(iter(self._sightings)), None)
        is_due = count > 0 and self._is_worth_a_record(now - last, count, state)
        if is_due and self.is_part and count < _MOST_WAITS and (first := self._awaited(key, call)):
            is_due, why = False, first._latest_miss and str(first._latest_miss)
        if is_due and one_at_a_time.acquire(blocking=False):
            try:
                with region.recording(self) if region else contextlib.nullcontext():
                    result, made = record(self.shared.library, call, self.name, self._names(call), self._notes)
            finally:
                one_at_a_time.release()
            self._keep(made, key, why)
            return result
        self._new_in_a_row += 1
        if self._new_in_a_row >= _NEW_IN_A_ROW_TO_RAISE and not self.shared.options.fallback:
            raise CaptureError(f"{self.name} cannot be a graph, since each call is new: {why}")
        refused = any(entry.refusal for entry in self.entries.get(key, [])[:1])
        return self._in_python(why, call, descend=refused or self._new_in_a_row > _NEW_IN_A_ROW)

    def _is_worth_a_record(self, distance: int, count: int, state: Hashable) -> bool:
        """For a call that was last seen so many calls ago, and so many times in all."""
        if distance <= _AT_ONCE and self._unused_in_a_row < _NEW_IN_A_ROW:
            return self._credit > _OVERDRAFT
        if self.parts is not None and self.parts.are_serving:  # there is less to gain
            return count >= _OFTEN**2 and self._credit > 0
        if state is not None:  # what the calls themselves change, such as a growing cache, comes back in each request
            return distance <= _SOON_FOR_STATE and self._credit > 0
        if count >= _OFTEN and len(self._sightings) <= self.shared.options.max_graphs:
            return self._credit > _OVERDRAFT
        return (distance <= _SOON or count >= _OFTEN**2) and self._credit > 0

    def _awaited(self, key: Hashable, call: Roots) -> Cache | None:
        """A like layer whose record is still to be tried, or has failed for something that layers share, as a cache."""
        first = self.shared.first_parts.setdefault((id(type(call[0].__self__)), key), self)
        entries, miss = first.entries.get(key), first._latest_miss
        if first is self or not entries or any(entry.runner or entry.refusal for entry in entries):
            return None
        is_in_doubt = not miss.name.startswith(first.name) if miss else self.shared.calls - entries[0].used < _AT_ONCE
        return first if is_in_doubt else None

    def _keep(self, made: Record, key: Hashable, why: str | None) -> None:
        self._credit = min(self._credit, _MAX_CREDIT) + _RECORD
        self._unused_in_a_row += 1
        self._count(why)
        if made.refusal is not None and made.refusal.passing:
            self._count(str(made.refusal))
            return
        entry = Entry(made, key, self.shared.calls)
        if self.is_part and made.program is not None and not made.program.is_worth_a_graph():
            entry.refusal, self.too_small = "it is too small to gain from a graph", True
        self.entries[key] = [entry, *self.entries.get(key, ())]
        if made.owner is not None:
            lend_during_collections(self)
        self._evict([other for other in self.entries[key] if not other.runner], _MAX_UNUSED)
        self._evict([other for other in self._all() if not other.runner], 4 * self.shared.options.max_graphs)
        if entry.refusal is not None:
            self._count(entry.refusal)
            if not self.shared.options.fallback:
                raise CaptureError(f"{self.name} cannot be a graph: {entry.refusal}")

    def _evict(self, entries: list[Entry], limit: int) -> None:
        if len(entries) > limit:
            self._drop(min(reversed(entries), key=lambda entry: entry.used))

    def _drop(self, dropped: Entry) -> None:
        self._last = self._previous = None
        if rest := [entry for entry in self.entries.pop(dropped.key, ()) if entry is not dropped]:
            self.entries[dropped.key] = rest

    def take_out_owned(self) -> list[Entry]:
        owned = [entry for entry in self._all() if entry.record.owner is not None]
        for entry in owned:
            self._drop(entry)
        return owned

    def refused(self, why: str, call: Roots, *, descend: bool = True) -> Any:
        if not self.shared.options.fallback:
            raise CaptureError(f"{self.name} cannot be a graph: {why}")
        self._unused_in_a_row = 0
        return self._in_python(why, call, descend=descend)

    def _in_python(self, why: str | None, call: Roots, *, descend: bool = False) -> Any:
        self._count(why)
        self._credit += _PYTHON
        self.python_in_a_row += 1
        function, args, kwargs = call
        if descend and self.shared.options.fallback:
            self.parts = self.parts or self.shared.parts_of(self)
            if self.parts is not None:
                return self.parts.call(call)
        if self.is_part or self.shared.options.lanes == 1:
            return function(*args, **kwargs)
        with self.shared.library.compiling():
            return function(*args, **kwargs)

    def _count(self, why: str | None) -> None:
        """A value that keeps changing has one line, with its latest change."""
        if why is not None:
            topic = why.partition(" was ")[0]
            before = next((old for old in list(self.python) if old.partition(" was ")[0] == topic), why)
            self.python[why] = self.python.pop(before, 0) + 1
            if len(self.python) > _MAX_UNUSED:
                self.python.pop(next(iter(self.python)), None)

    def _names(self, call: Roots) -> list[str]:
        if self._parameters is None:
            function = call[0]
            self._parameters = parameter_names(function.__self__ if self.is_part else function)
        return self._parameters

    def _new_argument(self, key: tuple[Hashable, ...], call: Roots) -> str | None:
        before, self._last_key = self._last_key, key
        given = named(self._names(call), call[1], call[2])
        for (name, _), old, new in zip(given, before, key, strict=False) if len(before) == len(key) else ():
            if old != new:
                return str(Miss(name, shown(old), shown(new)))
        return None
