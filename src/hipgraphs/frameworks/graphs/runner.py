"""A program's graph through its life.

At first the graph is a plain chain. It copies the inputs that are expected to move, and uses the rest in place. An
input that moves after all costs a new capture, which runs no Python of the user's. Once the graph is hot it is tuned.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from hipgraphs.frameworks.graphs.analyze import ProgramCapture, captured, spans_of
from hipgraphs.frameworks.graphs.capture import Recording, not_captured
from hipgraphs.frameworks.graphs.lower import shape_of
from hipgraphs.frameworks.graphs.pool import Pools
from hipgraphs.frameworks.graphs.queue import queue_of
from hipgraphs.frameworks.graphs.replay import CpuReplay, Replay
from hipgraphs.frameworks.graphs.tune import tuned
from hipgraphs.frameworks.guards.known import Refusal
from hipgraphs.frameworks.guards.steps import Roots
from hipgraphs.frameworks.guards.watch import logger
from hipgraphs.frameworks.interrupts import Uninterrupted
from hipgraphs.frameworks.library import Arrays, CallProgram
from hipgraphs.frameworks.report import Variant
from hipgraphs.graph.graph import Graph
from hipgraphs.memory.ranges import Span

HOT = 32
"""After so many launches a graph is tuned, which takes about as long as they have saved."""
_MOST_COPIED_IN_VAIN = 1 << 20
_MOST_REMEMBERED = 64


class Settings(NamedTuple):
    """Graphs with one `owner` share a pool."""

    pools: Pools
    owner: Hashable
    lanes: int
    reuse_outputs: bool = False


class Overlap(Refusal):
    """These inputs need another record."""


class Runner:
    def __init__(
        self, library: Arrays, program: CallProgram, settings: Settings, key: str = "", hot: bool = False
    ) -> None:
        self.library, self.program, self.settings, self.queue = library, program, settings, queue_of(library.device)
        self.variant = Variant(key, Graph(), [], {}, 1, "")
        self.replay: Replay | CpuReplay | None = None
        self.builds, self.launches = 0, 3 * HOT * hot
        self._address, self._stream = library.address, library.stream
        self._moving = {given.group for given in program.inputs if given.moves}
        self._moving -= {given.group for given in program.inputs if given.fixed}
        self._moves = Counter[int]()
        self._written = {given.group for given in program.inputs if given.written}
        self._members: dict[int, list[int]] = {}
        for place, given in enumerate(program.inputs):
            self._members.setdefault(given.group, []).append(place)
        self._spans: dict[int, Span] = {}
        self._checked: list[int] = []
        self._first: ProgramCapture | None = None
        self._built_at: list[int] = []
        self._apart: set[tuple[int, ...]] = set()
        """Addresses that are known to fit. An allocator soon gives the same ones again."""

    def run(self, arrays: list[Any], call: Roots) -> list[Any]:
        """Extends `arrays`. Raises `Refusal` only before it has had any effect."""
        addresses = list(map(self._address, arrays))
        with self.queue.lock:
            if self._stream() != self.queue.stream:
                self.enter_stream()
            replay = self.replay
            try:
                if replay is None or replay.is_stale or self.launches == HOT or not self._fits(addresses):
                    replay = None  # its memory may be given back meanwhile
                    replay = self._prepare(arrays, addresses, call)
                if replay.pool.leases:
                    replay.pool.vacate()
                self.launches += 1
                return replay.run(arrays, addresses, call)
            except self.library.out_of_memory:
                self.forget()
        raise Refusal("there was no memory for its graph", passing=True)

    def enter_stream(self) -> None:
        if (stream := self._stream()) != self.queue.stream:
            self.queue.move_to(stream, self.library)

    def _fits(self, addresses: list[int]) -> bool:
        if self._written:
            return tuple(addresses) in self._apart
        return self._pinned(addresses) == self._expected and all(addresses)

    def forget(self) -> None:
        self.replay = self._first = None
        self._apart.clear()
        self._checked = []

    def _prepare(self, arrays: list[Any], addresses: list[int], call: Roots) -> Replay | CpuReplay:
        if 0 in addresses:
            raise Refusal(f"{self.program.inputs[addresses.index(0)].name} has no memory", passing=True)
        if self.replay is not None and self._pinned(addresses) != self._expected:
            self._note_moves(addresses)
        if self._written and self._moving and tuple(addresses) not in self._apart:
            self._check_overlap(addresses)
        if self.replay is not None and self.replay.is_stale and self.replay.is_stale():
            self.forget()  # an eager call makes again what has gone
            raise Refusal("a library freed something that its graph used", passing=True)
        if self.replay is None:
            self._guarded(self._build, arrays, addresses, call)
        elif self.launches == HOT and self._first is not None:
            self._tune(arrays, addresses, call)
        if len(self._apart) >= _MOST_REMEMBERED:
            self._apart.clear()
        self._apart.add(tuple(addresses))
        assert self.replay is not None
        return self.replay

    def _note_moves(self, addresses: list[int]) -> None:
        """Weights that are replaced once should not be copied or rebound for good."""
        places = zip(self.program.inputs, addresses, self._built_at, strict=True)
        self._moves.update({given.group for given, now, before in places if now != before} - self._moving)
        self._moving |= {group for group, count in self._moves.items() if count > 1}
        self.forget()

    def _check_overlap(self, addresses: list[int]) -> None:
        """Only the groups that have moved since the last check are compared with the rest."""
        inputs, before, spans = self.program.inputs, self._checked or [0] * len(addresses), self._spans
        moved = {given.group for given, now, old in zip(inputs, addresses, before, strict=True) if now != old}
        self._checked = []
        places = [place for group in moved for place in self._members[group]]
        spans.update(spans_of([inputs[place] for place in places], [addresses[place] for place in places]))
        for group in moved if moved <= self._moving else self._moving:
            (start, end), others = spans[group], spans if group in self._written else self._written
            for other in [other for other in others if spans[other][0] < end and start < spans[other][1]]:
                if other != group:
                    raise Overlap(f"{inputs[other].name} and {inputs[group].name} now overlap", passing=True)
        self._checked = addresses.copy()

    def _guarded(self, action: Callable[..., None], *args: Any) -> None:
        """A capture runs no code of the user's that has not run before, so any failure in it is the capture's."""
        with Uninterrupted():
            try:
                return action(*args)
            except Refusal as refusal:
                failure = Refusal(str(refusal), passing=refusal.passing)
            except self.library.out_of_memory:
                failure = Refusal("there was no memory for its graph", passing=True)
            except Exception as error:
                logger.debug("a capture failed", exc_info=True)
                failure = not_captured(error)
        raise failure  # outside the handlers, whose tracebacks hold the capture's memory

    def _build(self, arrays: list[Any], addresses: list[int], call: Roots) -> None:
        library, program, settings = self.library, self.program, self.settings
        self.forget()
        library.release_memory()
        pool = settings.pools.get(settings.owner, tuned=False)
        if library.device is None:
            self._use(CpuReplay(library, program, pool), [], {}, "its operators are replayed on the CPU")
        else:
            first = captured(library, program, arrays, call, self._moving, pool, Recording(library.device))
            names = [region.name for region in (*first.inputs, *first.outputs)]
            replay, note = Replay(first, Graph.from_snapshot(first.graph)), f"it is tuned after {HOT} launches"
            first.recording.kept += replay.static_inputs  # until its last launch has ended, on whichever stream
            self._use(replay, [], dict.fromkeys(names, "it is not tuned yet"), note)
            self._first = first
        pinned = [place for place, given in enumerate(program.inputs) if given.group not in self._moving]
        self._pinned: Callable[[list[int]], Any] = operator.itemgetter(*pinned) if pinned else len
        self._built_at, self._expected = addresses.copy(), self._pinned(addresses)
        self.builds += 1
        # A graph that was hot is tuned again at once, unless its inputs move too often for that to pay.
        self.launches = HOT - 1 if self.launches > 2 * HOT else 0

    def _tune(self, arrays: list[Any], addresses: list[int], call: Roots) -> None:
        try:
            self._guarded(self._try_tuning, arrays, addresses, call)
        except Refusal as refusal:
            self.variant.lanes_note = f"it could not be tuned, since {refusal}"
            self.variant.copied = dict.fromkeys(self.variant.copied, "it could not be tuned")
        self._first = None
        self.library.release_memory()
        if self.replay is None:
            self._guarded(self._build, arrays, addresses, call)

    def _try_tuning(self, arrays: list[Any], addresses: list[int], call: Roots) -> None:
        first, plain, settings = self._first, self.replay, self.settings
        assert first is not None and isinstance(plain, Replay)
        recording = Recording(first.recording.device, first.recording, settings.lanes)
        pool = settings.pools.get(settings.owner, tuned=True)
        for used in (pool, plain.pool):
            used.vacate()
        capture = captured(self.library, self.program, arrays, call, self._moving, pool, recording)
        recording.earlier = None
        replay, copied, note = tuned(capture, first, plain, arrays, call)
        still = [r for r in copied if not r.make and addresses[r.place] == self._built_at[r.place]]
        still = [r for r in still if not self._moves[r.place] and not self.program.inputs[r.place].is_argument]
        if sum(region.nbytes for region in still) > _MOST_COPIED_IN_VAIN:  # as a cache that a copy node writes
            self._moving -= {region.place for region in still}
            return self.forget()
        recording.kept += replay.static_inputs
        rebound = [region.name for region in (*capture.inputs, *capture.outputs) if region not in copied]
        return self._use(replay, rebound, {region.name: why for region, why in copied.items()}, note)

    def _use(self, replay: Replay | CpuReplay, rebound: list[str], copied: dict[str, str], note: str) -> None:
        if self.settings.reuse_outputs:
            replay.reuse_outputs()
        self.replay, variant = replay, self.variant
        variant.graph, variant.rebound, variant.copied, variant.lanes_note = replay.graph, rebound, copied, note
        variant.lanes = shape_of(replay.graph)[1] if self._first else 1
