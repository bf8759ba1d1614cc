"""A node in a few words, for pictures and listings."""

from __future__ import annotations

from hipgraphs.graph.nodes import (
    Alloc,
    Child,
    Conditional,
    Free,
    HostCall,
    KernelLaunch,
    Memcpy,
    Memset,
    Opaque,
    SetCondition,
)
from hipgraphs.graph.op import Op
from hipgraphs.graph.params import value_of
from hipgraphs.kernels.imported import ImportedKernel
from hipgraphs.kernels.names import short_name
from hipgraphs.memory.buffer import Buffer


def printable(text: str, keep: str = "") -> str:
    """With escapes for all that a terminal would obey, XML would refuse, or that would reorder the line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else c.encode("unicode_escape").decode() for c in text)


def cut(text: str, length: int) -> str:
    text = printable(text[: length + 1])
    return text if len(text) <= length else text[: length - 1] + "…"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def title(op: Op, name: str | None) -> str:
    if name is not None:
        return name
    if isinstance(op, KernelLaunch):
        return short_name(op.kernel.name).rpartition("::")[2]
    return op.mode if isinstance(op, Conditional) else "set condition" if isinstance(op, SetCondition) else op.kind


def details(op: Op) -> str:
    match op:
        case KernelLaunch():
            config = op.config
            if isinstance(op.kernel, ImportedKernel) and config.grid == config.block == (1, 1, 1) and not op.operands:
                return ""  # all that a plain dump leaves
            return f"grid {_sizes(config.grid)}, block {_sizes(config.block)}" + ", cooperative" * config.cooperative
        case Memset():
            size = _sizes((op.width * op.element_size, op.height))
            return f"{_named(op.dst)}{size} B = {value_of(op.stated['value'])}"
        case Memcpy():
            ends = (op.src, op.src_type), (op.dst, op.dst_type)
            route = " to ".join(buffer.allocation.name or declared for buffer, declared in ends)
            return f"{route}, {_sizes((op.width, op.height, op.depth))} B"
        case HostCall():
            return op.label
        case Child():
            return counted(op.graph.total_nodes, "node")
        case Conditional():
            return " / ".join(f"{body.total_nodes:,}" for body in op.bodies) + " nodes"
        case Alloc() | Free():
            return f"{_named(op.buffer)}{op.buffer.allocation.nbytes:,} B"
        case Opaque():
            return op.detail
    return ""


def _named(buffer: Buffer) -> str:
    return f"{buffer.allocation.name}, " if buffer.allocation.name else ""


def _sizes(sizes: tuple[int, ...]) -> str:
    while len(sizes) > 1 and sizes[-1] == 1:
        sizes = sizes[:-1]
    return "x".join(map(str, sizes))
