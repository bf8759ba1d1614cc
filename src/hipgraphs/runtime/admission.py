"""Whether a device can run a graph, asked before any driver sees it."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from hipgraphs.backends.protocol import Changes
from hipgraphs.errors import GraphError
from hipgraphs.graph.lifetimes import gains_scratch, scratch_of
from hipgraphs.graph.nodes import HostCall, Opaque, SetCondition
from hipgraphs.graph.op import Op, allocations_of
from hipgraphs.graph.snapshot import Snapshot
from hipgraphs.graph.validity import (
    check_structure,
    copies_pageable,
)
from hipgraphs.memory.allocation import Allocation
from hipgraphs.runtime.device import Device

Owners = dict[Allocation, object]
"""What keeps each allocation's memory alive, even if its buffer is closed."""


def admit(graph: Snapshot, device: Device) -> Owners:
    if graph.device != device.ordinal:
        raise GraphError(
            f"the graph was made for device {graph.device}, not {device}; make it with Graph(device={device.ordinal})"
        )
    owners = owners_of(graph.allocations)
    doubtful = graph.all_op_types & {HostCall, Opaque} or any(_memory_fault(memory, device) for memory in owners)
    for path, _, op in graph.walk() if doubtful else ():
        if not op.bodies and (fault := op_fault(op, device)):
            raise GraphError(f"{graph.describe(path)}: {fault}")
    check_structure(graph)
    return owners


def admit_changes(changes: Changes, graph: Callable[[], Snapshot]) -> None:
    """What cannot be told from a changed node alone. The whole graph is looked at only if the change could matter."""
    for path, (old, new) in changes.items():
        if gains_scratch(old, new) or isinstance(new, SetCondition) or (len(path) > 1 and copies_pageable(new)):
            check_structure(graph().replaced({path: op for path, (_, op) in changes.items()}))
            return


def owners_of(allocations: Iterable[Allocation]) -> Owners:
    return {allocation: allocation.owner for allocation in allocations}


def op_fault(op: Op, device: Device, admitted: Iterable[Allocation] = ()) -> str | None:
    if isinstance(op, Opaque):
        return "hipgraphs does not model this kind of node, so it can be checked but not run"
    if isinstance(op, HostCall) and op.fn is None:
        return f"its function {op.label} is known only by name; supply it before instantiating"
    if isinstance(op, HostCall) and scratch_of(op):
        return "a host function cannot reach scratch memory; copy what it needs to pinned memory"
    faults = (_memory_fault(memory, device) for memory in allocations_of(op) if memory not in admitted)
    return next(filter(None, faults), None)


def _memory_fault(memory: Allocation, device: Device) -> str | None:
    buffer = f"the buffer {memory.name!r}" if memory.name else "a buffer"
    if memory.closed:
        return f"it uses {buffer} that is closed"
    if memory.origin == "placeholder":
        return f"it uses {buffer} that is a placeholder, with no memory; give it some with Graph.bind"
    if memory.origin != "real" or memory.space == "pageable":
        return None
    if memory.home is None:
        return (
            f"it uses {buffer} in a GPU's memory, which the CPU device cannot reach" if device.kind == "cpu" else None
        )
    return None if memory.home.kind == device.kind else f"it uses {buffer} of {memory.home}, not of {device}"
