"""The buffers behind the addresses in a driver's graph."""

from __future__ import annotations

from bisect import bisect_right, insort
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from hipgraphs.backends.gpu.backend import GpuBackend
from hipgraphs.backends.gpu.queries import Block, block_at
from hipgraphs.errors import GraphError
from hipgraphs.graph.nodes import Memcpy, Memset
from hipgraphs.graph.nodes.memcpy import Side
from hipgraphs.memory.allocation import Allocation, Home, Space
from hipgraphs.memory.buffer import Buffer

_BYTE = np.dtype("u1")
_ADDRESS = attrgetter("address")


class CopySide(NamedTuple):
    """One side of a 3D copy. `x` is in bytes, and an address of 0 stands for a texture array or a symbol."""

    declared: Side
    address: int
    pitch: int = 0
    rows: int = 0
    x: int = 0
    y: int = 0
    z: int = 0


class GraphMemory:
    """Nodes must come in an order in which they could run, because a graph reuses the addresses that it frees."""

    def __init__(self, backend: GpuBackend, home: Home, owner: object) -> None:
        self._backend, self._home, self._owner = backend, home, owner
        self._blocks: dict[Block, Allocation] = {}
        self.unfreed: list[Allocation] = []
        self.movable = True
        """False if some use of scratch memory could not follow it to another address."""

    def allocate(self, address: int, nbytes: int) -> Buffer:
        scratch = Allocation(address, nbytes, "device", self._backend.ordinal, origin="scratch")
        insort(self.unfreed, scratch, key=_ADDRESS)
        return Buffer(scratch, 0, (nbytes,), _BYTE)

    def free(self, address: int) -> Buffer:
        if (scratch := self._scratch_at(address)) is None:
            raise GraphError("another graph allocated its memory")
        del self.unfreed[bisect_right(self.unfreed, address, key=_ADDRESS) - 1]
        return Buffer(scratch, 0, (scratch.nbytes,), _BYTE)

    def _scratch_at(self, address: int) -> Allocation | None:
        """A pointer just past the end counts."""
        at = bisect_right(self.unfreed, address, key=_ADDRESS)
        scratch = self.unfreed[at - 1] if at else None
        return scratch if scratch and address <= scratch.address + scratch.nbytes else None

    def argument(self, value: Any) -> Any:
        """A kernel's pointer to scratch memory as a buffer, and any other argument as it is."""
        if not self.unfreed or not isinstance(value, bytes | int):
            return value
        words = [value] if isinstance(value, int) else np.frombuffer(value, "u8", len(value) // 8).tolist()
        for address in words:
            if scratch := self._scratch_at(address):
                if isinstance(value, bytes) and len(value) == 8:
                    return Buffer(scratch, 0, (scratch.nbytes,), _BYTE)[address - scratch.address :]
                self.movable = False
        return value

    def space_at(self, address: int) -> Space:
        return self._view(address, 1, "pageable").space

    def memset(self, address: int, value: int, element_size: int, width: int, height: int, pitch: int) -> Memset:
        dst = self._view(address, (height - 1) * pitch + width * element_size, "device")
        whole_elements = dst[: len(dst) - len(dst) % element_size].view(f"u{element_size}")
        return Memset.make(whole_elements, value % 256**element_size, width, height, pitch)

    def memcpy(self, dst: CopySide, src: CopySide, width: int, height: int, depth: int, flat: bool) -> Memcpy:
        if not (dst.address and src.address):
            raise GraphError("it copies a texture array or a symbol")
        views, rows = [], []
        for side in (dst, src):
            rows.append(max(side.rows, height) if depth > 1 else side.rows * (height > 1))
            start = side.address + side.x + (side.y + side.z * side.rows) * side.pitch
            nbytes = ((depth - 1) * rows[-1] + height - 1) * max(side.pitch, width) + width
            views.append(self._view(start, nbytes, "device" if side.declared == "device" else "pageable"))
        slices, declared = (depth, rows[0], rows[1]), (dst.declared, src.declared)
        return Memcpy.make(views[0], views[1], width, height, dst.pitch, src.pitch, slices, declared, flat)

    def _view(self, address: int, nbytes: int, otherwise: Space) -> Buffer:
        """A view of the driver's whole allocation, so that saved graphs agree on which memory they share."""
        allocation = self._scratch_at(address)
        if allocation is None or address + nbytes > allocation.address + allocation.nbytes:
            block = block_at(self._backend, address) or Block(address, nbytes, otherwise, self._backend.ordinal)
            if not block.address <= address <= block.address + block.nbytes - nbytes:
                block = block._replace(address=address, nbytes=nbytes)
            if block not in self._blocks:
                self._blocks[block] = Allocation(
                    block.address, block.nbytes, block.space, block.ordinal, owner=self._owner, home=self._home,
                    pooled=block.pooled,
                )  # fmt: skip
            allocation = self._blocks[block]
        return Buffer(allocation, address - allocation.address, (nbytes,), _BYTE)
