"""Keys that are equal for nodes that are alike, to guess which node of one graph is which of another."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from hipgraphs.graph.nodes import KernelLaunch
from hipgraphs.graph.op import Op

_GRAPHS = ("graph", "bodies", "state")
_VALUES = (*_GRAPHS, "dst", "src", "value", "flag", "address", "event")


def work_key(op: Op) -> Hashable:
    """Equal for nodes that do the same, whatever order the graphs in them were built in."""
    if type(op) is KernelLaunch:
        config = op.config
        return form_key(op), op.packed, config.grid, config.shared
    return op.kind, _fields(op, _GRAPHS), _contents(op, work_key)


def form_key(op: Op) -> Hashable:
    """Equal for nodes that do the same with other addresses and values."""
    if type(op) is KernelLaunch:
        config = op.config
        return op.kernel, config.block, config.attributes
    memory = tuple((b.space, b.allocation.pooled, b.allocation.device) for b in op.values)
    return op.kind, _fields(op, _VALUES), memory, _contents(op, form_key)


def _fields(op: Op, without: tuple[str, ...]) -> Hashable:
    return tuple(_hashable(value) for name, value in op.fields().items() if name not in without)


def _hashable(value: object) -> Hashable:
    try:
        hash(value)
    except TypeError:  # a host node can call any object
        return id(value)
    return value


def _contents(op: Op, key: Callable[[Op], Hashable]) -> Hashable:
    return tuple((len(body.sources), sum(map(hash, map(key, body.ops)))) for body in op.bodies)
