"""A graph's edges were made for its first buffers. Others must not need edges that are not there."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

import attrs

from hipgraphs.errors import GraphError
from hipgraphs.graph.bulk import grouped
from hipgraphs.graph.inference.conflicts import missing_edges
from hipgraphs.graph.inference.early import awaits_end
from hipgraphs.graph.op import Op
from hipgraphs.graph.params import value_of
from hipgraphs.graph.snapshot import Path, Snapshot
from hipgraphs.graph.validation.lifetimes import Precedence
from hipgraphs.memory.buffer import Buffer
from hipgraphs.memory.ranges import Access, Ranges, Span, conflict

NodePair = tuple[Path, Path]
Move = tuple[Access, Access]
"""An access as it was, and as it is."""
_ANY_MEMORY, _NO_MEMORY = (0, 1 << 128, True), (0, 0, False)


def refuse_new_races(old: Snapshot, new: Snapshot, what: str) -> None:
    """`new` is `old` with other memory for `what`."""
    _refuse(new, what, _new_races_within(old, new, (), set()))


def _new_races_within(
    old: Snapshot, new: Snapshot, prefix: Path, seen: set[tuple[Snapshot, Snapshot]]
) -> Iterator[NodePair]:
    seen.add((old, new))
    before = {index: assumed_accesses(op) for index, op in enumerate(old.ops) if op is not new.ops[index]}
    yield from ((prefix + first, prefix + second) for first, second in _new_races(new, before))
    for index in before.keys() & new.nested:
        for earlier, (step, body) in zip(old.ops[index].bodies, new.body_paths(index), strict=False):
            # Any other graph has edges of its own.
            if earlier.nodes is body.nodes and (earlier, body) not in seen:
                yield from _new_races_within(earlier, body, prefix + step, seen)


def check_edits_for_races(graph: Snapshot) -> Snapshot:
    """The graph with its edges taken to be for the memory that it has now.

    Raises if `Graph.change` has given a node memory that needs an edge, and none has been added since.
    """
    levels = (graph, *graph.distinct_bodies) if graph.bodies else (graph,)
    if not (changed := [level for level in levels if level.wired_for]):
        return graph
    for level in changed:
        _refuse_changes(level)
    return graph.rewritten(lambda _, level: attrs.evolve(level, wired_for={}) if level.wired_for else level)


def unwired(graph: Snapshot) -> list[int]:
    """The changed nodes of this level if one of them lacks an edge, else none. `assemble` takes the list back."""
    try:
        _refuse_changes(graph)
    except GraphError:
        return sorted(graph.wired_for)
    return []


def _refuse_changes(graph: Snapshot) -> None:
    _refuse(graph, "a node that was changed", _new_races(graph, graph.wired_for))


def _refuse(graph: Snapshot, what: str, races: Iterable[NodePair]) -> None:
    for first, second in races:
        cause = f"the new buffer for {what} overlaps other memory of the graph"
        if any(_ANY_MEMORY in assumed_accesses(graph.op_at(path)) for path in (first, second)):
            cause = f"{what} may touch any memory of the graph"
        optimized = graph.node_at(first).turns and graph.node_at(second).turns
        raise GraphError(
            f"{cause}: {graph.describe(first)} and {graph.describe(second)} "
            "would touch the same bytes in no fixed order"
            + (
                ", or not in the one written. Add an edge between them before optimizing."
                if optimized
                else ". An edge between them fixes this."
            )
        )


def assumed_accesses(op: Op) -> list[Access]:
    """What a node's edges must allow for. Those of a captured node were chosen by its library."""
    footprint = op.footprint()
    return footprint.accesses + [_ANY_MEMORY] * (op.source is None and not footprint.complete)


def moves_of(before: list[Access], now: list[Access]) -> list[Move]:
    """A node lists its accesses in the order of its operands, so lists of one length are paired by position."""
    if _ANY_MEMORY in before:
        now = [access for access in now if access != _ANY_MEMORY]
        before = [access for access in before if access != _ANY_MEMORY]
    if len(before) == len(now):
        return list(zip(before, now, strict=True))
    kept = set(before)
    return [(access if access in kept else _NO_MEMORY, access) for access in now]


def unchanged_since(wired_for: list[Access], now: list[Access]) -> list[Access]:
    """What all of a node's edges allow for, if some were made when it touched `wired_for` and some `now`."""
    kept = [old if old == new else _NO_MEMORY for old, new in moves_of(wired_for, now)]
    return kept + [_ANY_MEMORY] * (_ANY_MEMORY in wired_for and _ANY_MEMORY in now)


def _new_races(graph: Snapshot, before: Mapping[int, list[Access]]) -> Iterator[NodePair]:
    """The pairs that lack an edge for two accesses which did not conflict when these nodes touched `before`.

    Accesses that did conflict, such as those to an atomic counter, were left unordered on purpose.
    """
    if not before:
        return
    accesses = [op.footprint().accesses for op in graph.ops]
    users: dict[Move, list[tuple[int, Access]]] = {}
    for index, now in enumerate(accesses):
        moves = (
            moves_of(before[index], assumed_accesses(graph.ops[index]))
            if index in before
            else zip(now, now, strict=True)
        )
        for move in moves:
            users.setdefault(move, []).append((index, move[1]))
    conflicts = list(_new_conflicts(users))
    if not conflicts:
        return
    # One linear search clears most graphs, and otherwise says where to look first.
    for index, _ in chain.from_iterable(found for move, found in users.items() if move[1] == _ANY_MEMORY):
        accesses[index] = [*accesses[index], _ANY_MEMORY]
    if not (suspects := {path[0] for race in _races(graph, accesses) for path in race}):
        return
    order = _WrittenOrder(graph)
    for moved, other in conflicts:
        for user in sorted(users[moved], key=lambda user: user[0] not in suspects):
            yield from order.races(user, users[other])


def _new_conflicts(moves: Iterable[Move]) -> Iterator[tuple[Move, Move]]:
    by_span: dict[Span, list[Move]] = {}
    for move in moves:
        by_span.setdefault(move[1][:2], []).append(move)
    ranges = Ranges(by_span)
    for old, new in (move for move in moves if move[0] != move[1]):
        for other in chain.from_iterable(by_span[span] for span in ranges.meeting(*new[:2])):
            if conflict(new, other[1]) and not conflict(old, other[0]):
                yield (old, new), other


class _WrittenOrder:
    """Whether edges order two accesses: either way round, or after `optimize`, as they were written."""

    def __init__(self, graph: Snapshot) -> None:
        self._ops, self._turns = graph.ops, turns_of(graph)
        self._forwards, self._backwards = Precedence(graph), Precedence(graph, backwards=True)

    def races(self, user: tuple[int, Access], others: list[tuple[int, Access]]) -> Iterator[NodePair]:
        node, turn = user[0], self._turn(*user)
        earlier = [other[0] for other in others if other[0] != node and self._turn(*other) < turn]
        later = [other[0] for other in others if other[0] != node and self._turn(*other) > turn]
        yield from (((other,), (node,)) for other in self._forwards.not_before(earlier, node))
        yield from (((node,), (other,)) for other in self._backwards.not_before(later, node))

    def _turn(self, node: int, access: Access) -> int:
        turns = self._turns[node]
        pieces = range(len(turns) if len(turns) > 1 else 0)
        return turns[next((piece for piece in pieces if access in _of_piece(self._ops[node], piece)), 0)]


def unordered_pairs(graph: Snapshot, prefix: Path = (), clear: set[Snapshot] | None = None) -> Iterator[NodePair]:
    """The edges that the graph lacks, at every level. `clear` has the graphs that were found to lack none."""
    clear, count = set() if clear is None else clear, 0
    for first, second in _unordered(graph, [op.footprint().accesses for op in graph.ops]):
        count += 1
        yield prefix + first, prefix + second
    for step, body in chain.from_iterable(map(graph.body_paths, graph.nested)):
        for race in () if body in clear else unordered_pairs(body, prefix + step, clear):
            count += 1
            yield race
    clear.update(() if count else [graph])


def _unordered(graph: Snapshot, accesses: Sequence[list[Access]]) -> Iterator[NodePair]:
    order = _program_order(graph)
    place = dict(zip(order, range(len(order)), strict=True))
    parents = [[place[source] for source in graph.dependencies[index]] for index in order]
    kinds = graph.edge_kinds.items()
    early = {(place[a], place[b]): awaits_end(kind, graph.ops[a], graph.ops[b]) for (a, b), kind in kinds}
    for source, target in missing_edges(parents, [accesses[index] for index in order], early):
        yield (order[source],), (order[target],)


def _races(graph: Snapshot, accesses: Sequence[list[Access]]) -> Iterator[NodePair]:
    yield from _unordered(graph, accesses)
    if any(node.turns for node in graph.nodes):
        yield from _out_of_turn(graph, accesses)


def _out_of_turn(graph: Snapshot, accesses: Sequence[list[Access]]) -> Iterator[NodePair]:
    """The pairs that conflict, and that edges do not put in the order that they were written in."""
    turns = turns_of(graph)
    order = sorted((turn, index, piece) for index, own in enumerate(turns) for piece, turn in enumerate(own))
    places, parents, touched = grouped(len(turns), (), ()), [], []
    for place, (_, index, piece) in enumerate(order):
        parents.append([earlier for source in graph.dependencies[index] for earlier in places[source]])
        touched.append(accesses[index] if len(turns[index]) == 1 else _of_piece(graph.ops[index], piece))
        places[index].append(place)
    precedence = Precedence(graph)
    for source, target in missing_edges(parents, touched):
        # A path may lead through nodes that were written earlier or later than both.
        if (first := order[source][1]) != (second := order[target][1]) and precedence.not_before([first], second):
            yield (first,), (second,)


def _of_piece(op: Op, piece: int) -> list[Access]:
    """A fused kernel takes a destination, a source and a size for each."""
    given = op.values[3 * piece : 3 * piece + 2]
    return [(b.start, b.end, not at) for at, b in enumerate(map(value_of, given)) if type(b) is Buffer and b.size]


def turns_of(graph: Snapshot) -> list[tuple[int, ...]]:
    """Each node's places in the order that the graph was written in."""
    turns = [node.turns for node in graph.nodes]
    first = max(map(max, filter(None, turns)), default=-1) + 1
    for turn, index in enumerate(_program_order(graph), first):
        turns[index] = turns[index] or (turn,)
    return turns


def _program_order(graph: Snapshot) -> list[int]:
    """Creation order as far as the edges allow, since that is the order that the author had in mind."""
    waiting = list(map(len, graph.dependencies))
    ready, order = [index for index, count in enumerate(waiting) if not count], []
    while ready:
        order.append(heapq.heappop(ready))
        for successor in graph.successors[order[-1]]:
            waiting[successor] -= 1
            if not waiting[successor]:
                heapq.heappush(ready, successor)
    return order
