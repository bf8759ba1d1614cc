"""A graph's edges were made for its first buffers. Another buffer must not need edges that are not there."""

from __future__ import annotations

from collections.abc import Mapping

from hipgraphs.errors import GraphError
from hipgraphs.graph.op import Op
from hipgraphs.graph.snapshot import Path
from hipgraphs.memory.buffer import Buffer
from hipgraphs.passes.races import find_races
from hipgraphs.runtime.live_graph import LiveGraph

_MAX_REMEMBERED = 1024


def refuse_new_races(live: LiveGraph, names: Mapping[str, object], changes: Mapping[Path, Op]) -> None:
    """`changes` are the ops that result from giving values to the parameters in `names`."""
    params = (param for op in changes.values() for param in op.params)
    rebound = {param.name: param.value for param in params if param.name in names and type(param.value) is Buffer}
    if not rebound:
        return
    buffers = {name: live.param(name).value for name in live.buffer_params} | rebound
    if not any(_could_race(live, name, buffers, changes) for name in rebound):
        return
    # Searching takes time in proportion to the graph, and programs come back to the same few buffers.
    harmless = live.fixed_memory.harmless
    binding = tuple((name, buffer.address, buffer.strides) for name, buffer in buffers.items())
    if binding in harmless:
        return
    graph = live.snapshot()
    known = {race.paths for race in find_races(graph, limit=None)}
    for race in find_races(graph.replaced(changes), limit=None):
        if race.paths not in known:
            raise GraphError(f"the new buffer for {', '.join(rebound)} overlaps other memory of the graph. {race}")
    if len(harmless) >= _MAX_REMEMBERED:
        harmless.clear()
    harmless.add(binding)


def _could_race(live: LiveGraph, name: str, buffers: Mapping[str, Buffer], changes: Mapping[Path, Op]) -> bool:
    buffer, fixed = buffers[name], live.fixed_memory
    if any(key != name and other.start < buffer.end and buffer.start < other.end for key, other in buffers.items()):
        return True
    if not fixed.used.meet(buffer):
        return False
    accesses = (access for op in changes.values() for access in op.accesses() or ())
    return fixed.written.meet(buffer) or any(
        writes and start < buffer.end and buffer.start < end for start, end, writes in accesses
    )
