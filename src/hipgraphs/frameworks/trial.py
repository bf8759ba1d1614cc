"""Runs that leave no trace: all that they write is put back."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from hipgraphs.frameworks.capture import Call, Capture, Region
from hipgraphs.frameworks.library import Library, Span
from hipgraphs.frameworks.replay import Replay
from hipgraphs.frameworks.turns import turns_on

_ROUNDS, _IN_A_ROW = 7, 4
_TIMING_SECONDS = 0.25
_NAN_BYTE = 0xFF


class Checkpoint:
    """Copies of some memory as it is now."""

    def __init__(self, library: Library, spans: Sequence[Span]) -> None:
        self._turns, self.spans = turns_on(library.device), spans
        self.copies = [library.new_bytes(end - start) for start, end in spans]
        self._pairs = [
            (library.address(c), start, end - start) for c, (start, end) in zip(self.copies, spans, strict=True)
        ]
        self._turns.copy(self._pairs)

    def restore(self) -> None:
        self._turns.copy([(original, copy, nbytes) for copy, original, nbytes in self._pairs])


def span_in(region: Region, library: Library, arrays: list[Any]) -> Span:
    start = library.address(arrays[region.array]) - region.offset
    return start, start + region.nbytes


def written_by(replay: Replay, library: Library, call: Call) -> dict[Span, str]:
    """What a launch changes besides its results, with a name for each."""
    return replay.state | {span_in(region, library, call.arrays): region.name for region in replay.written_inputs}


@contextlib.contextmanager
def undone(library: Library, before: Checkpoint, call: Call) -> Iterator[None]:
    try:
        with library.generators_kept():
            yield
    finally:
        before.restore()
        library.attach(call.attached)


class Outcome(NamedTuple):
    arrays: list[Any]
    state: list[Any]


class Trial:
    """Compares graphs with the plain one, which copies everything and keeps the captured order."""

    def __init__(self, capture: Capture, call: Call, plain: Replay) -> None:
        self._capture, self._call, self._library = capture, call, capture.library
        self._turns, self._stream = turns_on(capture.library.device), capture.library.stream()
        self._before = Checkpoint(self._library, list(written_by(plain, self._library, call)))
        self._expected = self._outcome(plain, ())

    def can_poison(self, region: Region) -> bool:
        """Integers become zeros, which are safe as indices. If they are zeros already, that shows nothing."""
        if region.floating or region.make:
            return True
        zeros, library = self._library.new_bytes(region.nbytes), self._library
        self._turns.fill(library.address(zeros), 0, region.nbytes)
        return not library.same(Checkpoint(library, [span_in(region, library, self._call.arrays)]).copies[0], zeros)

    def agrees(self, replay: Replay, rebound: Sequence[Region]) -> bool:
        """With the old memory of what is rebound spoilt, so that a use which was not found shows."""
        found, expected = self._outcome(replay, rebound), self._expected
        pairs = zip([*found.arrays, *found.state], [*expected.arrays, *expected.state], strict=True)
        return all(self._library.same(a, b) for a, b in pairs)

    def _outcome(self, replay: Replay, rebound: Sequence[Region]) -> Outcome:
        capture, arrays = self._capture, list(self._call.arrays)

        def poison(arrays: list[Any]) -> None:
            for region in rebound:
                starts = [region.start]
                if region.make:  # an allocator may hand back the memory of the last run, with the right values
                    starts.append(self._library.address(arrays[capture.array_count + capture.outputs.index(region)]))
                for start in starts:
                    self._turns.fill(start, _NAN_BYTE * region.floating, region.nbytes)

        with undone(self._library, self._before, self._call):
            replay.run(arrays, self._stream, poison)
            after = Checkpoint(self._library, self._before.spans)
        return Outcome([arrays[place] for place in capture.result_places], after.copies)

    def microseconds(self, replays: Sequence[Replay]) -> list[float]:
        """The best time of each. A launch that changes state may not be safe twice, so it is undone each time."""
        count, best = 1 if self._before.spans else _IN_A_ROW, [float("inf")] * len(replays)
        deadline, wait = time.perf_counter() + _TIMING_SECONDS, self._turns.backend.stream_synchronize
        for _ in range(_ROUNDS):
            for place, replay in enumerate(replays):
                with undone(self._library, self._before, self._call):
                    wait(self._stream)
                    start = time.perf_counter()
                    for _ in range(count):
                        replay.run(list(self._call.arrays), self._stream)
                    wait(self._stream)
                    best[place] = min(best[place], (time.perf_counter() - start) / count * 1e6)
            if time.perf_counter() > deadline:
                break
        return best
