"""Programs of a library that does not show its operators. The function itself is captured, and its Python undone.

That happens only while the guards of an eager call hold, so it is known to take the same path and to have no effect
that cannot be undone.
"""

from __future__ import annotations

from typing import Any

from hipgraphs.frameworks.graphs.capture import Recording, not_captured
from hipgraphs.frameworks.guards import steps
from hipgraphs.frameworks.guards.effects import changes, effects, undo
from hipgraphs.frameworks.guards.known import Refusal
from hipgraphs.frameworks.guards.state import State
from hipgraphs.frameworks.guards.steps import Roots
from hipgraphs.frameworks.guards.watch import Watch
from hipgraphs.frameworks.inputs import inputs_of
from hipgraphs.frameworks.library import CallProgram, Recorder
from hipgraphs.frameworks.record import following


class RerunRecorder(Recorder):
    """Any array that the call reaches may be written."""

    def finish(self, outputs: list[Any], names: list[str]) -> tuple[CallProgram, list[int]]:
        state, arrays = self.state, self.library.arrays
        spans = {step: arrays.span(state.values[step]) for step in state.arrays}
        used = [step for step, (start, end) in spans.items() if start < end]
        if not used and not outputs:
            raise Refusal("it uses no array on the GPU")
        reaches = {
            step: (spans[step][0] - (at := arrays.address(state.values[step])), spans[step][1] - at) for step in used
        }
        program = Rerun(self, used, names)
        program.inputs = inputs_of(arrays, state, reaches, used, fixed=used if self.may_follow_pointers() else ())
        program.holders = [self._holder(output, used) for output in outputs]
        return program, used

    def may_follow_pointers(self) -> bool:
        """Whether a kernel could reach an input through an address that is stored in another."""
        return False

    def _holder(self, output: Any, used: list[int]) -> int | None:
        """The input that a result is a view of."""
        span, (start, end) = self.library.arrays.span, self.library.arrays.span(output)
        spans = (span(self.state.values[step]) for step in used)
        return next((place for place, (low, high) in enumerate(spans) if low <= start < end <= high), None)


class Rerun(CallProgram):
    holders: list[int | None]

    def __init__(self, recorder: RerunRecorder, used: list[int], names: list[str]) -> None:
        state = recorder.state
        self.outputs, self.origins = names, []
        self._known, self._used, self._lines, self._guards = state.known, used, recorder.watch.lines, state.guards([])
        self._classes = {table.step for table in state.tables.values() if table.owner}
        self._setters = {(place.owner, place.field.get): place.field.set for place in state.places}

    def input_under(self, output: int, candidates: list[int]) -> int:
        if (place := self.holders[output]) is None:
            raise Refusal(f"{self.outputs[output]} reaches beyond the array that it is a view of")
        return place

    def run(self, arrays: list[Any], call: Roots, recording: Recording | None = None) -> list[Any]:
        assert recording is not None
        values = self._guards.values(call, in_capture=True)
        if isinstance(values, int):
            raise Refusal("another thread changed what it reads", passing=True)
        roots: list[Any] = [call[0], call[1], dict(call[2])]
        replaced: list[tuple[int, Any]] = []
        try:
            for step, array in zip(self._used, arrays, strict=True):
                self._replace(step, array, values, roots, replaced)
            return self._outputs((roots[0], roots[1], roots[2]), recording)
        finally:
            for step, value in reversed(replaced):
                self._put(step, value, values)

    def _outputs(self, call: Roots, recording: Recording) -> list[Any]:
        watch = Watch(state := State(self._known), strict=True)
        watch.on_program_line = recording.adapter
        state.add_call(call, "the function", ())
        try:
            with following(watch):
                result = call[0](*call[1], **call[2])
            if watch.refusal or not watch.lines <= self._lines:
                raise watch.refusal or not_captured("it takes another path in a capture", recording.running)
            outputs = effects(state, result, changes(state))[1]
            if len(outputs) != len(self.outputs):
                raise Refusal("it gives other results in a capture")
            return outputs
        finally:
            undo(state, changes(state))
            state.release()

    def _replace(
        self, step: int, value: Any, values: list[Any], roots: list[Any], replaced: list[tuple[int, Any]]
    ) -> None:
        """Puts the value wherever the step's own is found. A tuple that holds it is replaced in turn."""
        if (old := values[step]) is value:
            return
        aliases = (
            at for at, other in enumerate(self._guards.steps) if other.test == steps.ALIAS and other.expected == step
        )
        values[step] = value
        for at in (step, *aliases):
            fetch, parent, key = self._guards.steps[at][:3]
            if fetch == steps.ROOT:
                roots[key] = value
            elif fetch == steps.INDEX and isinstance(owner := values[parent], tuple):
                self._replace(
                    parent,
                    tuple.__new__(type(owner), (*owner[:key], value, *owner[key + 1 :])),
                    values,
                    roots,
                    replaced,
                )
            elif self._guards.steps[parent].fetch == steps.ROOT and self._guards.steps[parent].key == 2:
                roots[2][key] = value
            else:
                self._put(at, value, values)
                replaced.append((at, old))

    def _put(self, step: int, value: Any, values: list[Any]) -> None:
        fetch, parent, key = self._guards.steps[step][:3]
        if fetch in (steps.ITEM, steps.INDEX) and parent not in self._classes:
            (dict if fetch == steps.ITEM else list).__setitem__(values[parent], key, value)
        elif (setter := self._setters.get((parent, key))) is not None:
            setter(values[parent], value)
        else:
            raise Refusal(f"{self._guards.name(step)} is in a place where no other array can be put")
