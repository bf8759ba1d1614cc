"""Whether a device can run a graph, asked before any driver sees it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from hipgraphs.backends.protocol import Changes
from hipgraphs.errors import GraphError
from hipgraphs.graph.lifetimes import Precedence, gains_scratch, lifetimes_of, scratch_of
from hipgraphs.graph.nodes.child import Conditional, SetCondition, allocations_of
from hipgraphs.graph.nodes.transfer import Memcpy
from hipgraphs.graph.op import HostCall, Op, Opaque
from hipgraphs.graph.snapshot import Path, Snapshot
from hipgraphs.memory.allocation import Allocation
from hipgraphs.runtime.device import Device

Fault = tuple[Path, str]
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
    _check_structure(graph)
    return owners


def admit_changes(changes: Changes, graph: Callable[[], Snapshot]) -> None:
    """What cannot be told from a changed node alone. The whole graph is looked at only if the change could matter."""
    for path, (old, new) in changes.items():
        if gains_scratch(old, new) or isinstance(new, SetCondition) or (len(path) > 1 and _copies_pageable(new)):
            _check_structure(graph().replaced({path: op for path, (_, op) in changes.items()}))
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


def _check_structure(graph: Snapshot) -> None:
    for faults in (_scratch_faults(graph), _control_faults(graph, (), None, in_body=False)):
        for path, fault in faults:
            raise GraphError(f"{graph.describe(path)}: {fault}")


def _scratch_faults(graph: Snapshot) -> Iterator[Fault]:
    if not any(memory.origin == "scratch" for memory in graph.allocations):
        return
    forwards, backwards = Precedence(graph), Precedence(graph, backwards=True)
    for scratch, life in lifetimes_of(graph).items():
        buffer = f"the scratch buffer {scratch.name!r}" if scratch.name else "a scratch buffer"
        if not life.allocs:
            path = _user_at(graph, (life.users + life.frees)[0], scratch)
            yield path, f"it uses {buffer} that this graph does not allocate; scratch belongs to one graph"
        elif not life.frees:
            yield (life.allocs[0],), "its memory is never freed; add Graph.free after the last node that uses it"
        elif len(life.allocs) > 1 or len(life.frees) > 1:
            first, second = (life.allocs if len(life.allocs) > 1 else life.frees)[:2]
            yield (second,), f"{graph.describe((first,))} already does this for {buffer}"
        else:
            (alloc,), (free,) = life.allocs, life.frees
            for node in backwards.not_before([*life.users, free], alloc):
                fault = f"it can run before {graph.describe((alloc,))} has made {buffer} that it uses; add an edge"
                yield _user_at(graph, node, scratch), fault
            for node in forwards.not_before(life.users, free):
                fault = f"it can run after {graph.describe((free,))} has freed {buffer} that it uses; add an edge"
                yield _user_at(graph, node, scratch), fault


def _user_at(graph: Snapshot, index: int, scratch: Allocation) -> Path:
    """The node at or inside `index` that uses the buffer."""
    users = (path for path, _, op in graph.walk() if path[0] == index and not op.bodies and scratch in scratch_of(op))
    return next(users)


def _control_faults(graph: Snapshot, prefix: Path, loop: Conditional | None, *, in_body: bool) -> Iterator[Fault]:
    """`loop` is the node whose body this is, if that is a loop."""
    for index, op in enumerate(graph.ops if in_body and Memcpy in graph.op_types else ()):
        if _copies_pageable(op):
            yield (*prefix, index), "CUDA refuses a copy of pageable memory in a conditional body; use pinned memory"
    if loop or graph.conditionals or SetCondition in graph.op_types:
        yield from _flag_faults(graph, prefix, loop)
    for index in graph.nested:
        op = graph.ops[index]
        inner_loop = op if isinstance(op, Conditional) and op.mode == "while" else None
        for step, body in graph.body_paths(index):
            yield from _control_faults(body, prefix + step, inner_loop, in_body=in_body or op.kind == "conditional")


def _flag_faults(graph: Snapshot, prefix: Path, loop: Conditional | None) -> Iterator[Fault]:
    """Each conditional node comes after one node that reads its flag, and a loop's body has one more."""
    branches = {index: op for index in graph.conditionals if isinstance(op := graph.ops[index], Conditional)}
    wanted = {(op.state.address, op.mode, False): index for index, op in branches.items()}
    rereading = (loop.state.address, "while", True) if loop else None
    readers: dict[object, int] = {}
    for index, op in enumerate(graph.ops):
        if isinstance(op, SetCondition):
            key = op.state.address, op.mode, op.again
            if key in readers or (key not in wanted and key != rereading):
                yield (*prefix, index), "it reads the flag of a conditional node that is not there; remove it too"
            readers[key] = index
    if loop and rereading not in readers:
        yield prefix[:-1], "its body does not read the flag again; make loops with Graph.while_"
    order, copies = Precedence(graph), Counter(op.state.address for op in branches.values())
    for index, op in branches.items():
        reader = readers.get((op.state.address, op.mode, False))
        if reader is None or copies[op.state.address] > 1:
            yield (
                (*prefix, index),
                "no node reads its flag, as in any import; make it with Graph.if_, while_ or switch, and keep both",
            )
        elif reader not in graph.dependencies[index] and order.not_before([reader], index):
            yield (*prefix, index), f"it can run before node #{reader} has read its flag; add an edge"


def _copies_pageable(op: Op) -> bool:
    return isinstance(op, Memcpy) and "pageable" in (op.dst.space, op.src.space)
