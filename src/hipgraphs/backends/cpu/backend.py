"""The CPU device: real memory and real kernels, with a GPU driver's rules for updates."""

from __future__ import annotations

import ctypes
import random

from hipgraphs.backends.callbacks import refuse_in_callback
from hipgraphs.backends.cpu.program import CpuProgram
from hipgraphs.backends.cpu.worker import WORKER, CpuEvent
from hipgraphs.backends.finalizers import Finalizers
from hipgraphs.backends.host_memory import HostMemory
from hipgraphs.backends.protocol import Backend, Handle
from hipgraphs.errors import GraphError
from hipgraphs.graph.snapshot import Path, Snapshot
from hipgraphs.memory.allocation import Space
from hipgraphs.memory.buffer import PLACEHOLDER_PITCH_ALIGNMENT
from hipgraphs.update.comparison import Profile


class CpuBackend(Backend):
    kind = "cpu"
    name = "the host's processor"

    def __init__(self, ordinal: int, profiles: tuple[Profile, ...], seed: int | None) -> None:
        self.ordinal = ordinal
        self.profiles = profiles
        self.failures = WORKER.failures
        self.finalizers = Finalizers()
        self._seed = seed

    def check_usable(self) -> None:
        refuse_in_callback()

    def allocate(self, nbytes: int, space: Space, pitched: tuple[int, int] | None = None) -> HostMemory:
        return HostMemory((pitched[0] + -pitched[0] % PLACEHOLDER_PITCH_ALIGNMENT) * pitched[1] if pitched else nbytes)

    def copy(self, dst: int, src: int, nbytes: int, stream: Handle) -> None:
        self.stream_synchronize(stream)
        ctypes.memmove(dst, src, nbytes)

    def zero(self, dst: int, nbytes: int, stream: Handle) -> None:
        self.stream_synchronize(stream)
        ctypes.memset(dst, 0, nbytes)

    def create_stream(self, blocking: bool) -> Handle:
        return 0

    def destroy_stream(self, stream: Handle) -> None:
        """All streams are the worker's one queue."""

    def hold_until_released(self, stream: Handle) -> bool:
        return False

    def is_capturing(self, stream: Handle) -> bool:
        return False

    def stream_done(self, stream: Handle) -> bool:
        return WORKER.finished >= WORKER.submitted

    def stream_synchronize(self, stream: Handle) -> None:
        WORKER.wait(WORKER.submitted)

    def synchronize(self, busy_stream: Handle | None) -> None:
        self.stream_synchronize(busy_stream)

    def stream_wait(self, stream: Handle, event: CpuEvent) -> None:
        """The record was submitted earlier, so it runs earlier."""

    def create_event(self, timing: bool) -> CpuEvent:
        return CpuEvent()

    def destroy_event(self, event: CpuEvent) -> None:
        """Python frees it."""

    def record(self, event: CpuEvent, stream: Handle) -> None:
        event.ticket = WORKER.submit(event.happen)

    def event_done(self, event: CpuEvent) -> bool:
        return WORKER.finished >= event.ticket

    def event_synchronize(self, event: CpuEvent) -> None:
        WORKER.wait(event.ticket)

    def milliseconds_between(self, start: CpuEvent, end: CpuEvent) -> float:
        if start.seconds is None or end.seconds is None:
            raise GraphError("both events must have been recorded")
        return 1000 * (end.seconds - start.seconds)

    def instantiate(self, graph: Snapshot, disabled: frozenset[Path], priorities: bool) -> CpuProgram:
        return CpuProgram(self, graph, disabled, None if self._seed is None else random.Random(self._seed))
