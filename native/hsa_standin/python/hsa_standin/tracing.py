"""What the pretend GPUs did, in the order that they did it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from hsa_standin.library import library


class Launch(NamedTuple):
    """A user kernel. `arguments` are the packed bytes, followed by any that the runtime adds."""

    symbol: str
    gpu: int
    queue: int
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared: int
    cooperative: bool
    arguments: bytes


class Copy(NamedTuple):
    """A copy. `extent` is the width in bytes, the height and the depth."""

    destination: int
    source: int
    extent: tuple[int, ...]


class Fill(NamedTuple):
    """A fill. The runtime may split one memset into several."""

    destination: int
    pattern: bytes
    extent: tuple[int, ...]


@contextmanager
def trace() -> Iterator[list[Launch | Copy | Fill]]:
    """Give a list that holds the block's events once it has ended. Synchronize inside the block."""
    events: list[Launch | Copy | Fill] = []
    library().standin_start_trace()
    try:
        yield events
    finally:
        events.extend(map(_parse, library().standin_finish_trace().decode().splitlines()))


def _parse(line: str) -> Launch | Copy | Fill:
    match line.split(" "):
        case ["kernel", symbol, gpu, queue, grid, block, shared, cooperative, arguments]:
            shape = _sizes(grid), _sizes(block), int(shared)
            return Launch(symbol, int(gpu), int(queue), *shape, cooperative == "1", bytes.fromhex(arguments))
        case ["copy", destination, source, extent]:
            return Copy(int(destination), int(source), _sizes(extent))
        case ["fill", destination, pattern, extent]:
            return Fill(int(destination), bytes.fromhex(pattern), _sizes(extent))
    raise ValueError(f"unknown trace event: {line}")


def _sizes(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split(",")))
