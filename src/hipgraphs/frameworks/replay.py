"""Running a capture on a call's own arrays. This is all that most calls do."""

from __future__ import annotations

import sys
import warnings
from bisect import bisect_left
from collections.abc import Callable, Collection
from typing import Any

from hipgraphs.errors import CaptureWarning
from hipgraphs.frameworks.capture import Capture, Region
from hipgraphs.frameworks.turns import turns_on
from hipgraphs.frameworks.wiring import parameter_name
from hipgraphs.graph.graph import Graph
from hipgraphs.memory.ranges import Ranges


class Replay:
    """The graph has a parameter for each region that is `rebound` and used. The others are copied."""

    def __init__(self, capture: Capture, graph: Graph, rebound: Collection[Region] = ()) -> None:
        library = capture.library
        self.graph, self._library, self._turns = graph, library, turns_on(library.device)
        self._address, self._before_launch = library.address, capture.recording.before_launch
        self._build, self._build_attached, self._views = capture.build, capture.build_attached, capture.views
        self._makers: list[Any] = [region.make for region in capture.outputs]
        self._count = capture.array_count
        self.reused: list[Any] | None = None

        def place(region: Region) -> int:
            return self._count + capture.outputs.index(region) if region.make else region.array

        names = {region: sys.intern(parameter_name(region, capture)) for region in rebound}
        self._bound = [(name, place(r), r.offset) for r, name in names.items() if name in graph.snapshot().params]
        self._values: dict[str, int] = {}
        inputs, outputs = ([r for r in rs if r not in rebound] for rs in (capture.inputs, capture.outputs))
        # A kernel that nobody describes may write to any input.
        self.written_inputs = [region for region in capture.inputs if region.written or capture.has_unknowns]
        written = [region for region in self.written_inputs if region not in rebound]
        self._copied_in, self._copied_out = (
            [(region.start, place(region), region.offset, region.nbytes) for region in regions]
            for regions in (inputs, written + outputs)
        )
        self._written = [array for region in capture.inputs if region.written for array in region.arrays]
        self.stand_ins = [capture.stand_ins[region] for region in inputs]
        self.state = capture.state
        effects = self.state, self.written_inputs, capture.survivors, self._before_launch, self._build_attached
        self.changes_nothing = capture.repeatable and not any(effects)
        self.exact = False
        """Whether a trial found that it gives the same bits on each run."""

        state = [*capture.state, *capture.survivors]
        unreadable, unwritable = Ranges(state), Ranges([*state, *(access[:2] for access in capture.outside)])
        self.guards = [
            (region.array, region.offset, region.nbytes, ranges.starts, ranges.reaches, region.name)
            for region in capture.inputs
            if (ranges := unwritable if region.written else unreadable).starts
        ]
        self._inputs = [(region.array, region.offset, region.nbytes) for region in capture.inputs]
        self._reused_ranges = Ranges(())
        self._launch: Callable[..., object] = lambda *stream, **values: None
        if len(graph):
            with warnings.catch_warnings():  # all that operators use is kept, so a stale word is padding
                warnings.simplefilter("ignore", CaptureWarning)
                self._launch = graph.instantiate(library.device, arrange=False).launch

    def reuse_outputs(self) -> None:
        self.reused = [make() for make in self._makers]
        self._reused_ranges = Ranges(map(self._library.span, self.reused))

    def conflict(self, arrays: list[Any]) -> str | None:
        """An input that the function also reaches in another way, while one of the two ways writes."""
        for place, offset, nbytes, starts, reaches, name in self.guards:
            start = self._address(arrays[place]) - offset
            if (before := bisect_left(starts, start + nbytes)) and reaches[before - 1] > start:
                return name
        return None

    def run(self, arrays: list[Any], stream: int, prepare: Callable[[list[Any]], object] | None = None) -> Any:
        """Adds the result's arrays to `arrays`."""
        address = self._address
        if self.reused is None or self._takes_own_result(arrays):
            for make in self._makers:
                arrays.append(make())
        else:
            arrays += self.reused
        if prepare is not None:
            prepare(arrays)
        if self._copied_in:
            self._turns.copy([(own, address(arrays[at]) - by, n) for own, at, by, n in self._copied_in])
        if self._before_launch is not None:
            self._before_launch()
        known, values = self._values, {}
        for name, place, offset in self._bound:
            if (value := address(arrays[place]) - offset) != known.get(name):
                values[name] = value
        try:
            self._launch(stream, **values)
            known.update(values)
        except BaseException:
            known.clear()
            raise
        if self._copied_out:
            self._turns.copy([(address(arrays[at]) - by, own, n) for own, at, by, n in self._copied_out])
        for place in self._written:
            self._library.mark_written(arrays[place])
        for view in self._views:
            arrays.append(view(arrays))
        if self._build_attached is not None:
            self._library.attach(self._build_attached(arrays))
        return self._build(arrays)

    def _takes_own_result(self, arrays: list[Any]) -> bool:
        """As in `x = step(x)`, where the result cannot go in the memory of the last."""
        for place, offset, nbytes in self._inputs:
            start = self._address(arrays[place]) - offset
            if self._reused_ranges.meet(start, start + nbytes):
                return True
        return False
