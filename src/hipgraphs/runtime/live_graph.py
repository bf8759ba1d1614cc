"""The graph that an executable runs now. Changing a node takes time in proportion to that node, not the graph."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import accumulate, chain
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import attrs

from hipgraphs.errors import GraphError
from hipgraphs.graph.op import Op, allocations_of
from hipgraphs.graph.params import Param
from hipgraphs.graph.snapshot import Node, Path, Snapshot, describe
from hipgraphs.memory.allocation import Allocation
from hipgraphs.memory.buffer import Buffer
from hipgraphs.runtime.admission import Owners


class Ranges:
    """Ranges of addresses, as their starts in order and the furthest that any up to each reaches."""

    def __init__(self, ranges: Iterable[tuple[int, int]]) -> None:
        ordered = sorted(set(ranges))
        self._starts = [start for start, _ in ordered]
        self._reaches = list(accumulate((end for _, end in ordered), max))

    def meet(self, buffer: Buffer) -> bool:
        before = bisect_left(self._starts, buffer.end)
        return before > 0 and self._reaches[before - 1] > buffer.start


class FixedMemory(NamedTuple):
    """What buffers that are no parameter cover, at least what nodes write of that, and the parameters' buffers
    that have been found not to race with it."""

    used: Ranges
    written: Ranges
    harmless: set[object]


class LiveGraph:
    def __init__(self, graph: Snapshot, owners: Owners, disabled: frozenset[Path] = frozenset()) -> None:
        self.owners = owners
        self.disabled = disabled
        self._snapshot: Snapshot | None = graph
        self._wiring = attrs.evolve(graph, ops=(), nodes=())
        self._ops, self._nodes = list(graph.ops), list(graph.nodes)

    def snapshot(self) -> Snapshot:
        if self._snapshot is None:
            self._snapshot = attrs.evolve(self._wiring, ops=tuple(self._ops), nodes=tuple(self._nodes))
        return self._snapshot

    def alone(self, path: Path) -> tuple[Snapshot, Path]:
        """A graph of just the top node on `path`, and the path within that."""
        return Snapshot((self._ops[path[0]],), (self._nodes[path[0]],), (), ()), (0, *path[1:])

    def op_at(self, path: Path) -> Op:
        return self._ops[path[0]] if len(path) == 1 else Snapshot.op_at(*self.alone(path))

    def name_at(self, path: Path) -> str | None:
        return (self._nodes[path[0]] if len(path) == 1 else Snapshot.node_at(*self.alone(path))).name

    def describe(self, path: Path) -> str:
        return describe(self.op_at(path), self.name_at(path), path)

    @cached_property
    def places(self) -> WeakKeyDictionary[Node, list[Path]]:
        """A child graph that is used twice has its nodes in two places."""
        found: WeakKeyDictionary[Node, list[Path]] = WeakKeyDictionary()
        for path, node, _ in self.snapshot().walk():
            found.setdefault(node, []).append(path)
        return found

    @cached_property
    def named(self) -> dict[str, list[Path]]:
        found: dict[str, list[Path]] = {}
        for path, node, _ in self.snapshot().walk():
            if node.name is not None:
                found.setdefault(node.name, []).append(path)
        return {name: [path for path in paths if len(path) == 1] or paths for name, paths in found.items()}

    @cached_property
    def users(self) -> dict[str, list[Path]]:
        """For each parameter, the nodes that use it."""
        found: dict[str, list[Path]] = {}
        for path, _, op in self.snapshot().walk():
            for name in () if op.bodies or not op.params else {param.name: None for param in op.params}:
                found.setdefault(name, []).append(path)
        return found

    @cached_property
    def buffer_params(self) -> list[str]:
        return [name for name in self.users if isinstance(self.param(name).value, Buffer)]

    @cached_property
    def fixed_memory(self) -> FixedMemory:
        ops = [op for _, _, op in self.snapshot().walk() if not op.bodies]
        given = (op.arguments().values() if op.params and op.kind != "kernel" else op.operands for op in ops)
        used = Ranges((item.start, item.end) for item in chain.from_iterable(given) if type(item) is Buffer)
        written = Ranges((start, end) for op in ops for start, end, writes in op.accesses() or () if writes)
        return FixedMemory(used, written, set())

    def forget_fixed_memory(self) -> None:
        """A node has changed in more than its parameters' values."""
        self.__dict__.pop("fixed_memory", None)

    def param(self, name: str) -> Param:
        if name not in self.users:
            raise GraphError(f"the graph has no parameter {name!r}; it has: {', '.join(self.users) or 'none'}")
        return next(param for param in self.op_at(self.users[name][0]).params if param.name == name)

    def given(self, values: Mapping[str, Any]) -> dict[Path, Op]:
        """The ops that change when parameters take these values."""
        values = {name: self.param(name).given(values).value for name in values}
        changes = {}
        for path in dict.fromkeys(chain.from_iterable(self.users[name] for name in values)):
            try:
                changes[path] = self.op_at(path).given(values)
            except GraphError as error:
                raise type(error)(f"{self.describe(path)}: {error}") from None
        return changes

    @cached_property
    def _uses(self) -> Counter[Allocation]:
        return Counter(chain.from_iterable(map(allocations_of, self._ops)))

    def apply(self, changes: Mapping[Path, Op], owners: Owners) -> list[object]:
        """Returns what the graph no longer needs, and earlier launches may."""
        _ = self.places, self._uses  # both are made from the nodes as they were
        below: dict[int, dict[Path, Op]] = {}
        for path, op in changes.items():
            if _param_names(op) != _param_names(self.op_at(path)):
                self.__dict__.pop("users", None)
                self.__dict__.pop("buffer_params", None)
            below.setdefault(path[0], {})[(0, *path[1:])] = op
        self.owners |= owners
        dropped: list[object] = []
        unused: list[Allocation] = []
        for index, inner in below.items():
            old, op = self._ops[index], inner.get((0,)) or self.alone((index,))[0].replaced(inner).ops[0]
            # The user's node would keep the old op's memory alive.
            self._ops[index], self._nodes[index] = op, Node(op, self._nodes[index].name, index)
            before, after = allocations_of(old), allocations_of(op)
            if before != after:
                self._uses.update(after)
                self._uses.subtract(before)
                unused += before
            if old.kind not in ("kernel", "memset", "memcpy"):
                dropped.append(old)
        for allocation in dict.fromkeys(unused):
            if not self._uses[allocation]:
                del self._uses[allocation]
                dropped.append(self.owners.pop(allocation))
        self._snapshot = None
        return dropped


def _param_names(op: Op) -> list[str]:
    return [param.name for param in op.params]
