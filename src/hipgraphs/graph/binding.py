"""Putting other memory in the place of a graph's allocations."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from hipgraphs.errors import GraphError
from hipgraphs.graph.params import Param
from hipgraphs.graph.snapshot import Snapshot
from hipgraphs.memory.allocation import Allocation
from hipgraphs.memory.buffer import Buffer
from hipgraphs.memory.foreign import as_buffer


def placeholders_of(snapshot: Snapshot) -> dict[str, Buffer]:
    """Each placeholder as bytes, by its name, or else as `buffer<n>` for the graph's nth allocation."""
    found: dict[str, Buffer] = {}
    for number, allocation in enumerate(snapshot.allocations):
        if allocation.origin == "placeholder":
            name = allocation.name if allocation.name and allocation.name not in found else f"buffer{number}"
            found[name] = Buffer(allocation, 0, (allocation.nbytes,), np.dtype("u1"))
    return found


def bound(snapshot: Snapshot, buffers: Mapping[Any, Any]) -> Snapshot:
    named, used, moves = placeholders_of(snapshot), set(snapshot.allocations), {}
    for key, given in buffers.items():
        old = named.get(key) if isinstance(key, str) else key
        if not isinstance(old, Buffer) or old.allocation not in used:
            raise GraphError(f"the graph does not use {key!r}; its placeholders are: {', '.join(named) or 'none'}")
        new = as_buffer(given)
        # The padding after a pitched buffer's last row is part of its allocation, though not of the view.
        end = new.allocation.address + new.allocation.nbytes if new.allocation.pitched else new.end
        if end - new.address < old.allocation.nbytes:
            raise GraphError(f"{new} is too small for {key!r}, which has {old.allocation.nbytes:,} bytes")
        if not new.contiguous and not _strided_alike(old, new):
            raise GraphError(f"{new} is strided differently from {key!r}")
        moves[old.allocation] = new
    return snapshot.substituted(mover(moves))


def _strided_alike(old: Buffer, new: Buffer) -> bool:
    """A placeholder found by its name is plain bytes, so only its allocation knows the pitch."""
    rows = old.allocation.pitched
    if rows is None:
        return new.strides == old.strides
    return [stride for _, stride in new.axes()] == [1, old.allocation.nbytes // rows[1]]


def mover(moves: Mapping[Allocation, Buffer]) -> Callable[[Any], Any]:
    """A function for `substituted` that moves views of these allocations to where each buffer starts."""

    def move(item: Any) -> Any:
        if isinstance(item, Param) and isinstance(item.value, Buffer):
            return Param(item.name, move(item.value))
        if not isinstance(item, Buffer) or item.allocation not in moves:
            return item
        base = moves[item.allocation]
        return Buffer(base.allocation, base.offset + item.offset, item.shape, item.dtype, item.strides)

    return move
