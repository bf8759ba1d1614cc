"""A program that was captured, and the role of each block of memory that it touches."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from typing import Any

import attrs

from hipgraphs.frameworks.graphs.capture import Operation, Recording, not_captured
from hipgraphs.frameworks.graphs.pool import Pool
from hipgraphs.frameworks.guards.known import Refusal
from hipgraphs.frameworks.guards.steps import Roots
from hipgraphs.frameworks.library import Arrays, CallProgram, Input
from hipgraphs.graph.nodes import Alloc, Empty, KernelLaunch, Memcpy, Memset
from hipgraphs.graph.rebinding.pointers import WordIndex, could_be_pointers
from hipgraphs.graph.snapshot import Snapshot
from hipgraphs.memory.ranges import Ranges, Span, overlap

_WIDEST_ITEM = 16
View = Callable[[list[Any]], Any]


@attrs.define(eq=False)
class MovingRegion:
    """Memory that is elsewhere on each call: a group of inputs, or an allocation that results lie in.

    `place` is that of one of its arrays in a replay's list, which lies `offset` bytes after `start`.
    """

    name: str
    start: int
    end: int
    floating: bool
    place: int
    offset: int = 0
    written: bool = True
    memory: Any = None
    """For inputs, the static copy that was captured."""
    make: Callable[[], Any] | None = None
    """For a result, what allocates it."""

    @property
    def span(self) -> Span:
        return self.start, self.end

    @property
    def nbytes(self) -> int:
        return self.end - self.start


@attrs.frozen(eq=False, slots=False)
class ProgramCapture:
    """A replay has a list of the inputs, an array for each of `outputs`, and then what `views` make of that list.

    The program's results are at `places` in it.
    """

    library: Arrays
    program: CallProgram
    pool: Pool
    recording: Recording
    inputs: list[MovingRegion]
    outputs: list[MovingRegion]
    views: list[View]
    places: list[int]
    kept: list[Any]

    @property
    def graph(self) -> Snapshot:
        return self.recording.graph

    @functools.cached_property
    def words(self) -> WordIndex:
        return WordIndex(self.graph)

    @functools.cached_property
    def allocated(self) -> Ranges:
        return Ranges(span for operation in self.recording.operations for span in operation.allocated)

    @functools.cached_property
    def working(self) -> list[Operation]:
        """The operations that have nodes, each completed from them."""
        working = [operation for operation in self.recording.operations if operation.nodes]
        library = Ranges(self.recording.library_allocations)
        for operation in working:
            operation.known &= all(_is_device_work(self.graph.ops[node]) for node in operation.nodes)
            addresses = set(self.addresses(operation.nodes) if operation.known else ())
            operation.library_memory = sorted({span for at in addresses for span in library.meeting(at, at + 1)})
        return working

    @functools.cached_property
    def repeatable(self) -> bool:
        """Whether all that a launch changes is known, so that it can be undone."""
        ops = (self.graph.ops[node] for operation in self.working if not operation.known for node in operation.nodes)
        is_own = self.library.is_own_kernel
        return all(is_own(symbol_of(op)) if type(op) is KernelLaunch else _is_device_work(op) for op in ops)

    def addresses(self, nodes: range) -> list[int]:
        """All that could be one in these nodes."""
        ops = (self.graph.ops[node] for node in nodes)
        copied = [buffer.address for op in ops if isinstance(op, Memcpy | Memset) for buffer in op.values]
        words = self.words.values[self.words.of(nodes)]
        return [*words[could_be_pointers(words)].tolist(), *copied]


def captured(
    library: Arrays,
    program: CallProgram,
    arrays: list[Any],
    call: Roots,
    moving: Collection[int],
    pool: Pool,
    recording: Recording,
) -> ProgramCapture:
    """Runs none of the program's work. The `moving` groups get static copies, and the rest are used in place."""
    staged, inputs = _staged(library, program, arrays, moving)
    with library.capture(program, recording, pool):
        try:
            results = program.run(list(staged), call, recording)
        except Exception as error:
            if isinstance(error, (Refusal, *library.out_of_memory)):
                raise
            raise not_captured(error, recording.running) from error
    _check_nodes(recording.graph)
    count = len(results) - program.kept
    outputs, views, places = _results(library, program, staged, results[:count])
    kept = [library.unowned(array) for array in results[count:]]
    return ProgramCapture(library, program, pool, recording, inputs, outputs, views, places, kept)


def spans_of(inputs: list[Input], addresses: list[int]) -> dict[int, Span]:
    """The bytes of each group."""
    spans: dict[int, Span] = {}
    for given, address in zip(inputs, addresses, strict=True):
        start, end = address + given.reach[0], address + given.reach[1]
        low, high = spans.get(given.group, (start, end))
        spans[given.group] = min(low, start), max(high, end)
    return spans


def _staged(
    library: Arrays, program: CallProgram, arrays: list[Any], moving: Collection[int]
) -> tuple[list[Any], list[MovingRegion]]:
    addresses, staged, regions = list(map(library.address, arrays)), list(arrays), []
    spans, members = spans_of(program.inputs, addresses), {group: list[int]() for group in sorted(moving)}
    for place, given in enumerate(program.inputs):
        members.get(given.group, []).append(place)
    for group, places in members.items():
        start, end = spans[group]
        lead = start % _WIDEST_ITEM if len(places) > 1 else 0
        base = library.address(memory := library.new_bytes(lead + end - start)) + lead
        for place in places:
            staged[place] = library.viewer(arrays[place])(memory, lead + addresses[place] - start)
        name = " and ".join(program.inputs[place].name for place in places)
        floating = all(library.is_floating(arrays[place]) for place in places)
        written = any(program.inputs[place].written for place in places)
        regions.append(
            MovingRegion(name, base, base + end - start, floating, group, addresses[group] - start, written, memory)
        )
    return staged, regions


def _results(
    library: Arrays, program: CallProgram, staged: list[Any], results: list[Any]
) -> tuple[list[MovingRegion], list[View], list[int]]:
    """Each is empty, or a view of an input, or in an allocation of its own."""
    owners, made = dict[Span, list[int]](), dict[Span, list[int]]()
    for place, array in enumerate(staged):
        owners.setdefault(library.allocation(array), []).append(place)
    viewed: dict[int, View] = {}
    for number, array in enumerate(results):
        span, allocation = library.span(array), library.allocation(array)
        if span[0] == span[1]:
            viewed[number] = _ignoring(library.maker(array))
        elif allocation in owners:
            place = program.input_under(number, owners[allocation])
            viewed[number] = _view(library, array, place, library.address(array) - library.address(staged[place]))
        else:
            made.setdefault(allocation, []).append(number)
    outputs, places = list[MovingRegion](), dict[int, int]()
    for place, (allocation, numbers) in enumerate(made.items(), len(staged)):
        first, make = results[numbers[0]], functools.partial(library.new_bytes, allocation[1] - allocation[0])
        region = MovingRegion(program.outputs[numbers[0]], *allocation, library.is_floating(first), place, make=make)
        if library.address(first) == allocation[0] and library.span(first) == allocation:
            region.make, places[numbers.pop(0)] = library.maker(first), place
        viewed |= {n: _view(library, results[n], place, library.address(results[n]) - region.start) for n in numbers}
        outputs.append(region)
    places |= {number: place for place, number in enumerate(viewed, len(staged) + len(outputs))}
    return outputs, list(viewed.values()), [places[number] for number in range(len(results))]


def _check_nodes(graph: Snapshot) -> None:
    for node, op in zip(graph.nodes, graph.ops, strict=True):
        if isinstance(op, Memcpy) and not _is_device_work(op):
            raise Refusal(f"{node.origin or node}: it copies host memory")
        if isinstance(op, Alloc):
            raise Refusal(f"{node.origin or node}: it allocates from the driver's stream-ordered pool")


def born(region: MovingRegion, capture: ProgramCapture) -> int:
    """The operation that allocated a result. For an input, the first."""
    numbered = reversed(list(enumerate(capture.recording.operations))) if region.make else ()
    return next((at for at, o in numbered if any(overlap(span, region.span) for span in o.allocated)), 0)


def symbol_of(launch: Any) -> str:
    return str(getattr(launch.kernel, "symbol", launch.kernel.name))


def _is_device_work(op: Any) -> bool:
    if isinstance(op, Memcpy | Memset):
        return all(buffer.space == "device" for buffer in op.values)
    return isinstance(op, KernelLaunch | Empty)


def _view(library: Arrays, array: Any, place: int, offset: int) -> View:
    viewer = library.viewer(array)
    return lambda arrays: viewer(arrays[place], offset)


def _ignoring(make: Callable[[], Any]) -> View:
    return lambda arrays: make()
