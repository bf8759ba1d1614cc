"""A graph's edges were made for its first buffers. Another buffer must not need edges that are not there."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping

from hipgraphs.errors import GraphError
from hipgraphs.model.buffer import Buffer
from hipgraphs.model.op import Op
from hipgraphs.model.snapshot import Path
from hipgraphs.passes.races import find_races
from hipgraphs.runtime.live_graph import LiveGraph


def refuse_new_races(live: LiveGraph, names: Mapping[str, object], changes: Mapping[Path, Op]) -> None:
    """`changes` are the ops that result from giving values to the parameters in `names`."""
    params = (param for op in changes.values() for param in op.params)
    rebound = {param.name: param.value for param in params if param.name in names and type(param.value) is Buffer}
    if not rebound:
        return
    buffers = {name: live.param(name).value for name in live.buffer_params} | rebound
    if not any(_shares_memory(live, name, buffers) for name in rebound):
        return
    graph = live.snapshot()
    known = {race.paths for race in find_races(graph, limit=None)}
    for race in find_races(graph.replaced(changes), limit=None):
        if race.paths not in known:
            raise GraphError(f"the new buffer for {', '.join(rebound)} overlaps other memory of the graph. {race}")


def _shares_memory(live: LiveGraph, name: str, buffers: Mapping[str, Buffer]) -> bool:
    buffer = buffers[name]
    starts, furthest_ends = live.fixed_memory
    before = bisect_left(starts, buffer.end)
    if before and furthest_ends[before - 1] > buffer.start:
        return True
    return any(key != name and other.start < buffer.end and buffer.start < other.end for key, other in buffers.items())
