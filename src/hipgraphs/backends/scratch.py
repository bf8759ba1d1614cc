"""Scratch memory for programs that do without the driver's allocation nodes."""

from __future__ import annotations

import numpy as np

from hipgraphs.backends.protocol import Backend
from hipgraphs.model.allocation import Allocation
from hipgraphs.model.binding import mover
from hipgraphs.model.buffer import Buffer
from hipgraphs.model.nested import Alloc, Free, allocations_of
from hipgraphs.model.op import Empty, Op


class OwnScratch:
    """Real memory for each scratch buffer, held for as long as the program is."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._moves: dict[Allocation, Buffer] = {}

    def relocated(self, op: Op) -> Op:
        if isinstance(op, Alloc | Free):
            return Empty()
        used = scratch_of(op)
        for scratch in used:
            if scratch not in self._moves:
                memory = self._backend.allocate(scratch.nbytes, "device")
                self._moves[scratch] = standing_in_for(scratch, memory.address, memory)
        return op.substituted(mover(self._moves)) if used else op


def scratch_of(op: Op) -> list[Allocation]:
    return [allocation for allocation in allocations_of(op) if allocation.origin == "scratch"]


def standing_in_for(scratch: Allocation, address: int, owner: object = None) -> Buffer:
    allocation = Allocation(address, scratch.nbytes, "device", scratch.device, owner=owner, name=scratch.name)
    return Buffer(allocation, 0, (scratch.nbytes,), np.dtype("u1"))
