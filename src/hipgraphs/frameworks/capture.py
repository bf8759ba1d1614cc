"""A call that was captured on stand-ins for its arrays, and all that is known of the memory that it touches."""

from __future__ import annotations

import gc
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import attrs

from hipgraphs.errors import CaptureError
from hipgraphs.frameworks.library import ALIGNMENT, Library, Pool, Span
from hipgraphs.frameworks.recording import Operation, Recording
from hipgraphs.frameworks.trees import builder, flatten, leaves, replaced, result_leaves
from hipgraphs.frameworks.words import SpanTable, Words, merged, overlap
from hipgraphs.graph.nodes import Alloc, Empty, KernelLaunch, Memcpy, Memset
from hipgraphs.memory.ranges import Ranges


class Call(NamedTuple):
    """`arrays` are those in the other fields, in order."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    attached: Any
    arrays: list[Any]
    names: list[str]

    def tree(self) -> tuple[Any, ...]:
        return self.args, self.kwargs, self.attached


@attrs.define(eq=False)
class Region:
    """Memory that is elsewhere on each call: inputs that overlap, or an allocation that results lie in."""

    name: str
    start: int
    end: int
    floating: bool
    array: int = -1
    """For an input, one of its arrays; which lies `offset` bytes after `start`."""
    offset: int = 0
    born: int = 0
    """For a result, the operation that allocated it."""
    make: Callable[[], Any] | None = None
    written: bool = False
    arrays: tuple[int, ...] = ()

    @property
    def span(self) -> Span:
        return self.start, self.end

    @property
    def nbytes(self) -> int:
        return self.end - self.start


def overlapping(spans: list[Span]) -> list[list[int]]:
    """The spans that are not empty, by their places, in groups that share bytes."""
    groups, reach = list[list[int]](), 0
    for place in sorted((p for p, (start, end) in enumerate(spans) if start < end), key=spans.__getitem__):
        if spans[place][0] >= reach:
            groups.append([])
        groups[-1].append(place)
        reach = max(reach, spans[place][1])
    return sorted(groups, key=min)


class Capture:
    """Runs the function's Python once, and none of its GPU work.

    `build` makes the result from a list: the call's arrays, an array for each of `outputs`, and then `views`, each
    of which is a function of that list.
    """

    def __init__(
        self,
        library: Library,
        function: Callable[..., Any],
        call: Call,
        pool: Pool,
        earlier: Capture | None,
        on_stale: Callable[[], object],
    ) -> None:
        self.library, self.pool = library, pool
        self.recording = recording = Recording(library.device, on_stale)
        recording.notes = earlier and earlier.recording.notes
        self.array_count, self.inputs = len(call.arrays), list[Region]()
        self.stand_ins: dict[Region, Any] = {}
        staged = self._stage(call, {region.start for region in earlier.inputs} if earlier else set())
        by_id = {id(array): stand_in for array, stand_in in zip(call.arrays, staged, strict=True)}
        tree = replaced(call.tree(), lambda leaf: by_id.get(id(leaf), leaf))
        before, collecting = _state_of(tree, library), gc.isenabled()
        gc.disable()  # a finalizer that frees memory or a graph would break the capture
        try:
            with recording.explaining(), library.capture(recording, pool):
                result = library.call(function, *tree)
        finally:
            library.attach(call.attached)
            if collecting:
                gc.enable()
        if _state_of(tree, library) != before:
            raise CaptureError(
                "the function changes a container that it was given, or an argument's shape, which a graph cannot "
                "repeat; return the new value instead"
            )
        self.graph, self.workspaces = recording.graph, list(library.workspaces)
        self.operations = recording.operations
        self.allocated = Ranges(span for operation in self.operations for span in operation.allocated)
        self.words = Words(self.graph)
        self._take_result(result, staged, tree)
        del result
        self.survivors = self._still_held()
        """Arrays that the call made, and that the program holds though the result has gone."""
        stand_ins = Ranges(map(library.span, self.stand_ins.values()))
        recording.kept += [memory for start, memory in recording.outside if not stand_ins.meet(start, start + 1)]
        recording.outside.clear()
        self._check_nodes()
        self._find_accesses()

    def _stage(self, call: Call, avoided: set[int]) -> list[Any]:
        """Stand-ins that overlap and are aligned as the arrays are, at addresses that differ from `avoided`."""
        library, spare = self.library, []
        spans = [library.span(array) for array in call.arrays]
        staged = [
            library.maker(a)() if span[0] == span[1] else None for a, span in zip(call.arrays, spans, strict=True)
        ]
        for group in overlapping(spans):
            start, end = spans[group[0]][0], max(spans[place][1] for place in group)
            lead = start % ALIGNMENT
            while (base := library.address(memory := library.new_bytes(lead + end - start)) + lead) in avoided:
                spare.append(memory)
            for place in group:
                array = call.arrays[place]
                staged[place] = library.stand_in(array, memory, lead + library.address(array) - start)
            first, name = min(group), " and ".join(call.names[place] for place in sorted(group))
            floating = all(library.is_floating(call.arrays[place]) for place in group)
            offset = library.address(call.arrays[first]) - start
            self.inputs.append(Region(name, base, base + end - start, floating, first, offset, arrays=tuple(group)))
            self.stand_ins[self.inputs[-1]] = memory
        return staged

    def _take_result(self, result: Any, staged: list[Any], tree: Any) -> None:
        library, places = self.library, {id(array): place for place, array in enumerate(staged)}
        named = [*result_leaves(result[0], "result", library.array_types), *leaves(result[1], "gradients")]
        arrays = {id(v): (name, v) for name, v in reversed(named) if isinstance(v, library.array_types)}
        self.values = [(name, repr(v)) for name, v in named if isinstance(v, int | float | complex | str | None)]
        self.outputs: list[Region] = []
        self.views: list[Callable[[list[Any]], Any]] = []
        made, viewed = dict[Span, list[Any]](), []
        for name, array in reversed(arrays.values()):
            start, end = span = library.span(array)
            if id(array) in places:
                continue
            if start == end:
                viewed.append((array, _ignoring(library.maker(array))))
            elif region := next((region for region in self.inputs if overlap(region.span, span)), None):
                offset = library.address(array) - region.start - region.offset
                viewed.append((array, _view(library.viewer(array), region.array, offset)))
            elif self.allocated.meet(start, end):
                born, block = next((n, block) for n, block in self._latest_first() if overlap(block, span))
                if block not in made:
                    self.outputs.append(Region(name, *block, library.is_floating(array), born=born))
                made.setdefault(block, []).append(array)
        for place, region in enumerate(self.outputs, len(staged)):
            first, *others = made[region.span]
            region.make = library.maker(first)
            if library.address(first) == region.start and library.span(first) == region.span:
                places[id(first)] = place
            else:
                region.make, others = _bytes_maker(library, region.nbytes), [first, *others]
            viewed += [(a, _view(library.viewer(a), place, library.address(a) - region.start)) for a in others]
        for array, view in viewed:
            places[id(array)] = len(staged) + len(self.outputs) + len(self.views)
            self.views.append(view)
        given = {id(leaf) for _, leaf in leaves(tree, "")}
        self.build = builder(result[0], places, given, library.array_types)
        self.build_attached = builder(result[1], places, given, library.array_types) if result[1] else None
        self.result_places = [place for place in places.values() if place >= len(staged)]

    def _latest_first(self) -> Iterator[tuple[int, Span]]:
        for number in reversed(range(len(self.operations))):
            yield from ((number, block) for block in reversed(self.operations[number].allocated))

    def _still_held(self) -> list[Span]:
        def held() -> list[Span]:
            return merged(span for span in self.library.spans_held(self.recording) if self.allocated.meet(*span))

        if not held():
            return []
        gc.collect()
        return held()

    def _check_nodes(self) -> None:
        for node, op in zip(self.graph.nodes, self.graph.ops, strict=True):
            where = str(node.origin or node)
            if isinstance(op, Memcpy) and "pageable" in (op.src.space, op.dst.space):
                raise CaptureError(f"{where} cannot be captured: it copies pageable host memory")
            if isinstance(op, Alloc):
                raise CaptureError(f"{where} cannot be captured: it allocates from the driver's stream-ordered pool")

    def _find_accesses(self) -> None:
        """Completes each operation's accesses from its nodes, and sums them up."""
        working = self.working = [operation for operation in self.operations if operation.nodes]
        for operation in working:
            operation.known &= all(_is_device_work(self.graph.ops[node]) for node in operation.nodes)
        unknown = [operation for operation in working if not operation.known]
        self.repeatable = all(self._is_repeatable(self.graph.ops[node]) for o in unknown for node in o.nodes)
        """Whether all that a launch changes is known, so that it can be undone."""
        if unknown:
            self._search_arrays(unknown)
        accesses = {access for operation in working for access in operation.accesses}
        for region in self.inputs:
            region.written = any(access[2] and overlap(access, region.span) for access in accesses)
        own = Ranges(region.span for region in self.inputs)
        self.outside = {a for a in accesses if not own.meet(a[0], a[1]) and not self.allocated.meet(a[0], a[1])}
        """The accesses to arrays that were there before the call, and were not given to it."""
        writers = {a[0]: o.origin for o in reversed(working) for a in o.accesses if a[2] and a in self.outside}
        spans = merged(access[:2] for access in self.outside if access[2])
        self.state = {span: f"the array that {str(writers[span[0]]) or 'a kernel'} writes" for span in spans}
        self.has_unknowns, hidden = bool(unknown), SpanTable(self.recording.hidden)
        for operation in (operation for operation in working if operation.known):
            operation.hidden = hidden.holding(self.addresses(operation.nodes))

    def _is_repeatable(self, op: Any) -> bool:
        if type(op) is KernelLaunch:
            return self.library.is_own_kernel(symbol_of(op))
        return _is_device_work(op)

    def _search_arrays(self, unknown: list[Operation]) -> None:
        """Nobody saw which arrays these were given, so their pointers are looked for among all that there are."""
        library, own = self.library, Ranges(region.span for region in self.inputs)
        arrays = [(library.span(array), array) for array in library.live_arrays()]
        arrays = [(span, array) for span, array in arrays if not own.meet(*span) and not self.allocated.meet(*span)]
        table, reached = SpanTable([*(span for span, _ in arrays), *(region.span for region in self.inputs)]), set()
        for operation in unknown:
            reached.update(table.holding(self.addresses(operation.nodes)))
            surely = table.holding(self.addresses(operation.nodes, leading=True))
            operation.accesses += [(*span, True) for span in surely]
        ranges = Ranges(reached)
        self.recording.kept += [array for span, array in arrays if ranges.meet(*span)]

    def addresses(self, nodes: range, *, leading: bool = False) -> list[int]:
        """All that could be one in these nodes."""
        words = self.words.leading(nodes) if leading else self.words.of(nodes)
        ops = (self.graph.ops[node] for node in nodes)
        copied = [buffer.address for op in ops if isinstance(op, Memcpy | Memset) for buffer in op.values]
        return [*self.words.values[words].tolist(), *copied]


def symbol_of(launch: Any) -> str:
    return str(getattr(launch.kernel, "symbol", launch.kernel.name))


def _is_device_work(op: Any) -> bool:
    if isinstance(op, Memcpy | Memset):
        return all(buffer.space == "device" for buffer in op.values)
    return isinstance(op, KernelLaunch | Empty)


def _state_of(tree: Any, library: Library) -> tuple[list[Hashable], list[int]]:
    key, arrays = list[Hashable](), list[Any]()
    flatten(tree, library, key, arrays)
    return key, [library.address(array) for array in arrays]


def _view(viewer: Callable[[Any, int], Any], place: int, offset: int) -> Callable[[list[Any]], Any]:
    return lambda arrays: viewer(arrays[place], offset)


def _ignoring(make: Callable[[], Any]) -> Callable[[list[Any]], Any]:
    return lambda arrays: make()


def _bytes_maker(library: Library, nbytes: int) -> Callable[[], Any]:
    return lambda: library.new_bytes(nbytes)
