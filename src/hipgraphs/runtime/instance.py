"""A driver's program and the graph that it runs, changed together or not at all.

The graph is the truth. A program that may have been left half changed is dropped, and made anew when next needed.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

from hipgraphs.backends.protocol import Answer, Handle, Program, Refused
from hipgraphs.errors import GraphError
from hipgraphs.graph.op import Op, allocations_of
from hipgraphs.graph.snapshot import Path, Snapshot
from hipgraphs.runtime.admission import admit, admit_changes, op_fault, owners_of
from hipgraphs.runtime.device import Device
from hipgraphs.runtime.disagreement import report_disagreement
from hipgraphs.runtime.live_graph import LiveGraph
from hipgraphs.update.check import check_update
from hipgraphs.update.profiles import find_profile
from hipgraphs.update.verdict import Verdict


class Instance:
    def __init__(self, graph: Snapshot, device: Device, priorities: bool) -> None:
        self.device, self.priorities = device, priorities
        self.profiles = tuple(
            find_profile(profile.name, priorities) if priorities else profile for profile in device.backend.profiles
        )
        self.live = LiveGraph(graph, admit(graph, device))
        self.stream = device.default_stream
        self.launched = False
        self._unreported: tuple[Verdict, Answer] | None = None
        # Recorded after each launch on another stream, which its owner may destroy at any time.
        self._launch_ended: Handle | None = None
        self.present: Program | None = self._instantiate(graph, frozenset())

    def _instantiate(self, graph: Snapshot, disabled: frozenset[Path]) -> Program:
        self.device.retirement.release_finished()
        return self.device.backend.instantiate(graph, disabled, self.priorities)

    @property
    def program(self) -> Program:
        if self.present is None:
            self.present = self._instantiate(self.live.snapshot(), self.live.disabled)
        return self.present

    @property
    def event_to_record(self) -> Handle | None:
        return None if self.stream == self.device.default_stream else self._launch_ended

    def launch(self, stream: Handle) -> None:
        backend, program = self.device.backend, self.program
        if stream != self.stream:
            self._move_to(stream)
        self.launched = True
        try:
            program.launch(stream)
        finally:  # Ctrl-C can stop a loop that the host drives, with work still in flight
            if self.event_to_record is not None:
                backend.record(self.event_to_record, stream)

    def _move_to(self, stream: Handle) -> None:
        """Launches share their buffers, so each waits for the one before, on whichever stream that was."""
        backend = self.device.backend
        self.device.uses_other_streams = True
        if self._launch_ended is None:
            self._launch_ended = backend.create_event(timing=False)
        if self.launched:
            if self.event_to_record is None:
                backend.record(self._launch_ended, self.stream)
            backend.stream_wait(stream, self._launch_ended)
        self.stream = stream

    def replace(self, live: LiveGraph, attempt: Callable[[Program], bool] | None) -> bool:
        """Run `live` from now on, through `attempt` if it works. Returns whether it did."""
        old = self.live, self.present and self.present.resources
        try:
            in_place = self._try(attempt, live.snapshot, live.disabled)
            self.live = live
        finally:
            self.retire(old)
        return in_place

    def patch(self, changes: Mapping[Path, Op]) -> None:
        live = self.live
        for path, op in changes.items():
            if fault := op_fault(op, self.device, live.owners):
                raise GraphError(f"{live.describe(path)}: {fault}")
        owners = owners_of(new for op in changes.values() for new in allocations_of(op) if new not in live.owners)
        pairs = {path: (live.op_at(path), op) for path, op in changes.items()}
        admit_changes(pairs, live.snapshot)
        self._try(lambda program: program.change(pairs), lambda: live.snapshot().replaced(changes), live.disabled)
        if dropped := live.apply(changes, owners):
            self.retire(dropped)
        self.report_refusal(stacklevel=5)

    def set_disabled(self, disabled: frozenset[Path]) -> None:
        self._try(lambda program: program.set_disabled(disabled), self.live.snapshot, disabled)
        self.live.disabled = disabled

    def _try(
        self, attempt: Callable[[Program], bool] | None, graph: Callable[[], Snapshot], disabled: frozenset[Path]
    ) -> bool:
        done, answer = False, None
        try:
            done = attempt is not None and self.present is not None and attempt(self.present)
        except Refused as refusal:  # by a setter that the checker found sound
            answer = refusal.answer
        finally:
            if not done and attempt is not None:
                self.drop_program()
        if not done:
            program = self._instantiate(graph(), disabled)
            self.drop_program()
            self.present = program
        if answer is not None:
            self._unreported = check_update(self.live.snapshot(), graph(), self.profiles[0]), answer
        return done

    def report_refusal(self, stacklevel: int) -> None:
        """Call it last, since a warning may be raised as an error."""
        unreported, self._unreported = self._unreported, None
        if unreported:
            report_disagreement(self.device, *unreported, stacklevel)

    def drop_program(self) -> None:
        program, self.present = self.present, None
        if program is not None:
            self.retire(program, program.close)

    def close(self) -> None:
        self.drop_program()
        self.retire(self.live)
        if self._launch_ended is not None:
            self.device.backend.destroy_event(self._launch_ended)

    def retire(self, held: object, finish: Callable[[], object] | None = None) -> None:
        retirement = self.device.retirement
        if not self.launched:
            if finish is not None:
                finish()
        elif self.event_to_record is None:
            retirement.after_stream(self.stream, held, finish)
        else:
            retirement.after_event(self.event_to_record, held, finish)
        retirement.release_finished()
