"""A graph at one moment: the immutable form that the checker, the passes and the back ends read."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, repeat
from operator import attrgetter
from typing import Any, TypeVar

import attrs

from hipgraphs import hooks
from hipgraphs.errors import ArgumentError, GraphError
from hipgraphs.extension import native
from hipgraphs.graph.bulk import grouped
from hipgraphs.graph.op import Op
from hipgraphs.graph.origin import Origin
from hipgraphs.graph.params import Param, value_of
from hipgraphs.graph.source import Source
from hipgraphs.memory.allocation import Allocation, check_ordinal
from hipgraphs.memory.buffer import Buffer
from hipgraphs.memory.ranges import Access, Footprint

_GRAPH_LIBRARIES = ("torch", "cupy", "cuda", "hip", "rocm")
_BODIES, _SOURCE, _TOUCHES, _VALUES = map(attrgetter, ("bodies", "source", "touches", "values"))
_Match = TypeVar("_Match")
Path = tuple[int, ...]
"""Creation indices through child graphs. Below a conditional node comes the body's number, then the node's."""

EDGE_KINDS = {
    "default": (0, 0),
    "programmatic": (1, 1),
    "programmatic-at-launch": (1, 2),
    "launch-completion": (0, 2),
}
"""CUDA's (dependency type, from-port) for each kind of edge."""
# Each limit is far above what a driver can instantiate in useful time.
MAX_NODES = 4_000_000
"""Nodes in a graph, counting those of its child graphs once for each use."""

MAX_EDGES = 16_000_000

MAX_NESTING = 100
"""Levels of child graphs and conditional bodies."""

MAX_EXPANSION = 1000
"""Nodes counting each use, over distinct nodes, in a graph that is compared. One level of children cannot pass it."""


class Node:
    """A node of one graph, made by that graph.

    `name` is the name that it was given, or None. `index` is its place in creation order, and `origin`, if set, where
    it came from. `op` is what it does, for `Graph.add`; `op.operands` has a kernel's arguments. After `optimize`,
    `turns` has its place in the order that the graph was written in; a fused node has one place for each node that it
    replaced.
    """

    __slots__ = ("__weakref__", "index", "name", "op", "origin", "turns")

    def __init__(
        self, op: Op, name: str | None, index: int, origin: Origin | None = None, turns: tuple[int, ...] = ()
    ) -> None:
        self.op = op
        self.name = name
        self.index = index
        self.origin = origin
        self.turns = turns

    @property
    def kind(self) -> str:
        """The driver's type of node, such as "kernel", "memcpy", "child" or "conditional"."""
        return self.op.kind

    def __repr__(self) -> str:
        return describe(self.op, self.name, (self.index,))


def new_nodes(ops: Sequence[Op]) -> tuple[Node, ...]:
    if native is None:
        return tuple(map(Node, ops, repeat(None), range(len(ops))))
    nodes: tuple[Node, ...] = native.instances(
        Node, len(ops), {"op": list(ops), "index": list(range(len(ops)))}, {"turns": ()}
    )
    return nodes


def describe(op: Op | str, name: str | None, path: Path) -> str:
    """How messages name a node: `kernel 'sum' (#7)`. An unnamed kernel node goes by its function."""
    kind = op if isinstance(op, str) else op.kind
    function = getattr(getattr(op, "kernel", None), "name", None)
    label = f" {name!r}" if name is not None else f" {function}" if function else ""
    return f"{kind}{label} ({node_number(path)})"


def node_number(path: Path) -> str:
    return "#" + ".".join(map(str, path))


@attrs.frozen(eq=False, slots=False, repr=False)
class Snapshot:
    """Node `i` does `ops[i]`; edge `k` runs from `sources[k]` to `targets[k]`.

    Use positions and `ops`, never `nodes[i].index` or `.op`, which follow later changes to the graph.
    `edge_kinds` holds the edges that are not "default". `exit_order`, oldest first, is set only where an
    imported graph's exits are not in creation order. `unknowns` says what the graph's source did not show.
    """

    ops: tuple[Op, ...]
    nodes: tuple[Node, ...]
    sources: tuple[int, ...]
    targets: tuple[int, ...]
    edge_kinds: Mapping[tuple[int, int], str] = attrs.field(factory=dict)
    device: int = 0
    exit_order: tuple[int, ...] | None = None
    unknowns: tuple[str, ...] = ()
    imported: Any = None
    """The driver's graph that this was read from, which serves for as long as the two do the same."""
    wired_for: Mapping[int, list[Access]] = attrs.field(factory=dict)
    """For each node that was given other memory, what it touched when it got its edges."""
    disabled: frozenset[int] = frozenset()
    """The nodes that an executable starts by skipping, as the one that this graph came from did."""
    op_types: frozenset[type[Op]] = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        """Every use asks these, and for a small flat graph, finding them one by one would cost more than the use."""
        known = vars(self)
        known["op_types"] = types = frozenset(map(type, self.ops))
        if not any(map(_BODIES, types)):
            known.update(nested=(), conditionals=(), bodies=(), all_op_types=types)
            if not self.disabled:
                known["disabled_paths"] = self.disabled

    @cached_property
    def dependencies(self) -> list[list[int]]:
        """For each node, those that it waits for, in edge order."""
        return grouped(len(self.ops), self.targets, self.sources)

    @cached_property
    def successors(self) -> list[list[int]]:
        return grouped(len(self.ops), self.sources, self.targets)

    @cached_property
    def exits(self) -> tuple[int, ...]:
        """The nodes that nothing waits for, oldest first."""
        if self.exit_order is not None:
            return self.exit_order
        return tuple(sorted(set(range(len(self.ops))).difference(self.sources)))

    @cached_property
    def order(self) -> list[int]:
        """First in, first out: roots as created, then successors as their edges were added. Short on a cycle."""
        successors, waiting = self.successors, [0] * len(self.ops)
        for target in self.targets:
            waiting[target] += 1
        order = [index for index, count in enumerate(waiting) if not count]
        for index in order:
            for successor in successors[index]:
                waiting[successor] -= 1
                if not waiting[successor]:
                    order.append(successor)
        return order

    @cached_property
    def nested(self) -> tuple[int, ...]:
        """The nodes that hold graphs."""
        return tuple(index for index, op in enumerate(self.ops) if op.bodies)

    @cached_property
    def conditionals(self) -> tuple[int, ...]:
        return tuple(index for index in self.nested if self.ops[index].kind == "conditional")

    @cached_property
    def bodies(self) -> tuple[Snapshot, ...]:
        return tuple(body for index in self.nested for body in self.ops[index].bodies)

    @cached_property
    def distinct_bodies(self) -> tuple[Snapshot, ...]:
        """Each graph that it holds at any depth, once however often it is used."""
        found = list(seen := dict.fromkeys(self.bodies))
        for level in found:
            new = dict.fromkeys(body for body in level.bodies if body not in seen)
            found += new
            seen |= new
        return tuple(found)

    @cached_property
    def depth(self) -> int:
        return max((body.depth + 1 for body in self.bodies), default=0)

    @cached_property
    def total_nodes(self) -> int:
        return len(self.ops) + sum(body.total_nodes for body in self.bodies)

    @cached_property
    def all_op_types(self) -> frozenset[type[Op]]:
        return self.op_types.union(*(body.all_op_types for body in self.bodies))

    @cached_property
    def params(self) -> dict[str, Param]:
        return {param.name: param for param in chain.from_iterable(map(attrgetter("params"), self.ops))}

    @cached_property
    def footprint(self) -> Footprint:
        return Footprint.union([op.footprint() for op in self.ops])

    @cached_property
    def disabled_paths(self) -> frozenset[Path]:
        found: set[Path] = {(index,) for index in self.disabled}
        for step, body in chain.from_iterable(map(self.body_paths, self.nested)):
            found.update(step + path for path in body.disabled_paths)
        return frozenset(found)

    def with_disabled(self, paths: frozenset[Path]) -> Snapshot:
        """The same graph with just these nodes disabled."""
        if paths == self.disabled_paths:
            return self
        ops = list(self.ops)
        for index in self.nested:
            bodies = tuple(
                body.with_disabled(frozenset(path[len(step) :] for path in paths if path[: len(step)] == step))
                for step, body in self.body_paths(index)
            )
            ops[index] = ops[index].with_bodies(bodies)
        return attrs.evolve(self, ops=tuple(ops), disabled=frozenset(path[0] for path in paths if len(path) == 1))

    @cached_property
    def allocations(self) -> tuple[Allocation, ...]:
        """Each allocation used, here or in a body, in order of first use."""
        found: dict[Allocation, None] = {}
        holders = chain(self.ops, filter(None, map(_TOUCHES, self.ops)))
        for value in dict.fromkeys(chain.from_iterable(map(_VALUES, holders))):
            if type(value) not in (int, float) and type(value := value_of(value)) is Buffer:
                found[value.allocation] = None
        for body in self.bodies:
            found |= dict.fromkeys(body.allocations)
        return tuple(found)

    @cached_property
    def captures(self) -> tuple[Source, ...]:
        """The captured graphs that its nodes came from, here or in a body."""
        found = dict.fromkeys(map(_SOURCE, self.ops))
        for memory in self.allocations:
            if type(memory.owner) is Source:
                found[memory.owner] = None
        for body in self.bodies:
            found |= dict.fromkeys(body.captures)
        return tuple(filter(None, found))

    def share_memory_of(self, like: Snapshot) -> None:
        """Spares it the search for `allocations` and `captures`, which the caller knows to be those of `like`."""
        vars(self).update(allocations=like.allocations, captures=like.captures)

    def edge_kind(self, source: int, target: int) -> str:
        return self.edge_kinds.get((source, target), "default")

    def body_paths(self, index: int) -> list[tuple[Path, Snapshot]]:
        """The graphs that a node holds, each with the prefix of its nodes' paths."""
        op = self.ops[index]
        if op.kind == "child":
            return [((index,), op.bodies[0])]
        return [((index, number), body) for number, body in enumerate(op.bodies)]

    def walk(self, *, once: bool = False) -> Iterator[tuple[Path, Node, Op]]:
        """Every node, each followed by those of the graphs that it holds. With `once`, only a graph's first use."""
        return self._walk((), set() if once else None)

    def _walk(self, prefix: Path, seen: set[Snapshot] | None) -> Iterator[tuple[Path, Node, Op]]:
        if seen is not None:
            if self in seen:
                return
            seen.add(self)
        for index, op in enumerate(self.ops):
            yield (*prefix, index), self.nodes[index], op
            if op.bodies:
                for step, body in self.body_paths(index):
                    yield from body._walk(prefix + step, seen)

    def locate(self, path: Path) -> tuple[Snapshot, int]:
        """The graph that holds the node at `path`, and the node's position there."""
        graph, steps = self, iter(path[:-1])
        for index in steps:
            op = graph.ops[index]
            graph = op.bodies[0 if op.kind == "child" else next(steps)]
        return graph, path[-1]

    def is_node(self, path: Path | None) -> bool:
        """False for the whole graph, and for a conditional node's body."""
        graph, steps = self, list(path or ())
        while len(steps) > 1:
            op = graph.ops[steps.pop(0)]
            graph = op.bodies[0 if op.kind == "child" else steps.pop(0)]
        return bool(steps)

    def op_at(self, path: Path) -> Op:
        graph, index = self.locate(path)
        return graph.ops[index]

    def node_at(self, path: Path) -> Node:
        graph, index = self.locate(path)
        return graph.nodes[index]

    def find(self, node: Node | str) -> Path:
        """The path of a node, or of the one with this name. This graph's own nodes come before nested ones."""
        if not isinstance(node, Node | str):
            raise ArgumentError(f"expected a node or its name, not {type(node).__name__}")
        matches = [path for path, other, _ in self.walk() if node in (other, other.name)]
        path: Path = only_match([path for path in matches if len(path) == 1] or matches, node)
        return path

    def changed_op(self, path: Path, changes: Mapping[str, Any]) -> Op:
        try:
            return self.op_at(path).changed(**changes)
        except GraphError as error:
            raise type(error)(f"{self.describe(path)}: {error}") from None

    def describe(self, path: Path) -> str:
        if not self.is_node(path):
            return f"body {path[-1]} of {self.describe(path[:-1])}"
        return describe(self.op_at(path), self.node_at(path).name, path)

    def replaced(self, changes: Mapping[Path, Op]) -> Snapshot:
        """The same nodes and edges, with other ops at these paths."""
        ops, inner = list(self.ops), dict[int, dict[Path, Op]]()
        for path, op in changes.items():
            if len(path) == 1:
                ops[path[0]] = op
            else:
                inner.setdefault(path[0], {})[path] = op
        for index, below in inner.items():
            bodies = tuple(
                body.replaced({path[len(step) :]: op for path, op in below.items() if path[: len(step)] == step})
                for step, body in self.body_paths(index)
            )
            ops[index] = ops[index].with_bodies(bodies)
        return attrs.evolve(self, ops=tuple(ops)) if changes else self

    def substituted(self, replace: Callable[[Any], Any]) -> Snapshot:
        """A graph that is used in several places stays one graph."""
        substitution = replace if isinstance(replace, _Substitution) else _Substitution(replace)
        if self not in substitution.done:
            ops: list[Op] = []
            try:
                for op in self.ops:
                    ops.append(op.substituted(substitution if op.bodies else substitution.replace))
            except GraphError as error:
                raise type(error)(f"{self.describe((len(ops),))}: {error}") from None
            substitution.done[self] = attrs.evolve(self, ops=tuple(ops))
        return substitution.done[self]

    def rewritten(self, rewrite: Callable[[Snapshot, Snapshot], Snapshot]) -> Snapshot:
        """Each distinct graph in it, and last itself, becomes `rewrite(it, it with its bodies rewritten)`."""
        done: dict[Snapshot, Snapshot] = {}
        for level in sorted((*self.distinct_bodies, self), key=attrgetter("depth")):
            holders: dict[Path, Op] = {
                (index,): level.ops[index].with_bodies(bodies)
                for index in level.nested
                if (bodies := tuple(done[body] for body in level.ops[index].bodies)) != level.ops[index].bodies
            }
            done[level] = rewrite(level, level.replaced(holders))
        return done[self]

    def snapshot(self) -> Snapshot:
        return self

    def __repr__(self) -> str:
        return f"<graph of {len(self.ops)} nodes and {len(self.sources)} edges>"


@attrs.frozen(eq=False)
class _Substitution:
    """A function for `substituted`, and the graphs that it has been through."""

    replace: Callable[[Any], Any]
    done: dict[Snapshot, Snapshot] = attrs.field(factory=dict)

    def __call__(self, item: Any) -> Any:
        return self.replace(item)


def snapshot_of(graph: Any, what: str = "graph") -> Snapshot:
    """The present state of a graph, or of an executable. Another library's graph is imported."""
    if not hasattr(graph, "snapshot") and _is_foreign_graph(graph):
        graph = hooks.import_graph(graph)
    if not hasattr(graph, "snapshot") or isinstance(graph, type):
        raise ArgumentError(f"{what} must be a hipgraphs.Graph, not {type(graph).__name__}")
    snapshot: Snapshot = graph.snapshot()
    return snapshot


def comparable(graph: Any, what: str = "graph") -> Snapshot:
    """The snapshot of a graph that is to be compared with another, which visits every use of each child graph."""
    snapshot = snapshot_of(graph, what)
    if snapshot.nested and snapshot.total_nodes > MAX_EXPANSION:
        distinct = sum(len(level.ops) for level in (snapshot, *snapshot.distinct_bodies))
        if snapshot.total_nodes > MAX_EXPANSION * distinct:
            raise GraphError(
                f"{what} has {distinct:,} nodes, which its child graphs repeat to {snapshot.total_nodes:,}, and a "
                f"comparison takes at most {MAX_EXPANSION:,} times as many. Compare the child graphs, or use a loop"
            )
    return snapshot


def _is_foreign_graph(value: object) -> bool:
    return any(
        kind.__module__.partition(".")[0] in _GRAPH_LIBRARIES and "graph" in kind.__name__.lower()
        for kind in type(value).__mro__
    )


def only_match(matches: list[_Match], wanted: object) -> _Match:
    if len(matches) != 1:
        raise GraphError(f"{len(matches)} nodes match {wanted!r}" if matches else f"the graph has no node {wanted!r}")
    return matches[0]


def assemble(
    ops: Sequence[Op],
    names: Sequence[str | None],
    edges: Iterable[tuple[int, int]],
    edge_kinds: Mapping[tuple[int, int], str] | None = None,
    device: int = 0,
    exit_order: Sequence[int] | None = None,
    unknowns: Iterable[str] = (),
    origins: Iterable[Origin | None] = (),
    turns: Iterable[tuple[int, ...]] = (),
    unwired: Iterable[int] = (),
    disabled: Iterable[int] = (),
) -> Snapshot:
    """A whole graph at once, checked in linear time: for readers, importers and passes."""
    pairs = list(edges)
    snapshot = Snapshot(
        tuple(ops),
        tuple(Node(op, name, index) for index, (op, name) in enumerate(zip(ops, names, strict=True))),
        tuple(a for a, _ in pairs),
        tuple(b for _, b in pairs),
        {edge: kind for edge, kind in (edge_kinds or {}).items() if kind != "default"},
        check_ordinal(device),
        None if exit_order is None or list(exit_order) == sorted(exit_order) else tuple(exit_order),
        tuple(unknowns),
        wired_for={index: [] for index in unwired},
        disabled=frozenset(disabled),
    )
    for node, origin in zip(snapshot.nodes, origins, strict=False):
        node.origin = origin
    for node, own in zip(snapshot.nodes, turns, strict=False):
        node.turns = own
    if snapshot.total_nodes > MAX_NODES or len(pairs) > MAX_EDGES:
        raise GraphError(f"a graph is limited to {MAX_NODES:,} nodes and {MAX_EDGES:,} edges")
    for a, b in pairs:
        if not (0 <= a < len(ops) and 0 <= b < len(ops)):
            raise GraphError(f"the edge from #{a} to #{b} names a node that is not there")
    for index in snapshot.wired_for:
        if not 0 <= index < len(ops):
            raise GraphError(f"the unwired node #{index} is not there")
    for index in snapshot.disabled:
        if not (0 <= index < len(ops) and ops[index].can_be_disabled):
            raise GraphError(f"the disabled node #{index} is no kernel, memset or memcpy node of the graph")
    if len(set(pairs)) < len(pairs):
        raise GraphError("an edge is listed twice")
    if len(snapshot.order) < len(ops):
        stuck = min(set(range(len(ops))).difference(snapshot.order))
        raise GraphError(f"the edges make a cycle, at or before {snapshot.describe((stuck,))}")
    for kind in set(snapshot.edge_kinds.values()).difference(EDGE_KINDS):
        raise GraphError(f"unknown edge kind {kind!r}")
    if exit_order is not None and sorted(exit_order) != sorted(set(range(len(ops))).difference(snapshot.sources)):
        raise GraphError("the exit order does not list the graph's exits")
    return snapshot
