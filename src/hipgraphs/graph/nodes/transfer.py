"""Memset and memcpy nodes, and the geometry that they take from views."""

from __future__ import annotations

from itertools import pairwise
from typing import Any, Literal

import attrs
import numpy as np

from hipgraphs.errors import ArgumentError, GraphError
from hipgraphs.graph.limits import MAX_BUFFER_BYTES
from hipgraphs.graph.op import Access, Op, strided_accesses
from hipgraphs.graph.params import Param, as_int, as_size, bounds_of, params_in, value_of
from hipgraphs.memory.allocation import HOST_SPACES
from hipgraphs.memory.buffer import Buffer
from hipgraphs.memory.dlpack import is_bits
from hipgraphs.memory.foreign import as_buffer
from hipgraphs.memory.strides import Axes, common_axes

Side = Literal["host", "device", "unified"]
"""The memory type that is declared to the driver for one side of a copy."""


class _Transfer(Op):
    """`stated` holds the arguments as the user gave them, so that a change derives the geometry again."""

    __slots__ = ()
    stated: dict[str, Any]

    @property
    def params(self) -> tuple[Param, ...]:
        return params_in(*self.stated.values())

    def arguments(self) -> dict[str, Any]:
        return dict(self.stated)


@attrs.frozen(eq=False)
class Memset(_Transfer):
    kind = "memset"
    stated: dict[str, Any] = attrs.field(repr=False)
    dst: Buffer
    pattern: int
    element_size: int
    width: int
    height: int
    pitch: int

    @classmethod
    def make(cls, dst: Any, value: Any, width: Any = None, height: Any = 1, pitch: Any = 0) -> Memset:
        dst, target = _operand("dst", dst, writes=True)
        if target.space == "pageable":
            raise GraphError(f"a GPU cannot set {target}; use device or pinned memory")
        pattern, element_size = _bit_pattern(value_of(value), target.dtype)
        stated = {"dst": dst, "value": value, "width": width, "height": height, "pitch": pitch}
        itemsize = target.dtype.itemsize
        if width is None:
            _no_geometry_without_width(height, pitch)
            axes = _forward(target)
            if len(axes) > 2:
                raise GraphError(f"{target} has {len(axes)} strided axes, and a memset has at most two")
            (row_bytes, _), (height, pitch) = (*axes, (1, 0))[:2]
        else:
            row_bytes = as_size("width", width, MAX_BUFFER_BYTES) * itemsize
            widest = bounds_of(width)[1] * itemsize
            height = as_int("height", height, 1, MAX_BUFFER_BYTES)
            pitch = _pitch("pitch", pitch, widest, height)
            _check_bounds("dst", target, [(widest, 1), (height, pitch)])
        if target.address % element_size or pitch % element_size:
            raise GraphError(f"the address and pitch must be multiples of the element size, {element_size}")
        return cls(stated, target, pattern, element_size, row_bytes // element_size, height, pitch)

    @property
    def is_2d(self) -> bool:
        return self.height > 1

    @property
    def operands(self) -> tuple[Any, ...]:
        return (self.dst,)

    def fields(self) -> dict[str, Any]:
        return {
            "dst": self.dst.address, "value": self.pattern, "element_size": self.element_size,
            "width": self.width, "height": self.height, "pitch": self.pitch,
        }  # fmt: skip

    def accesses(self) -> list[Access]:
        stated = self.stated["width"]
        widest = self.width * self.element_size if stated is None else bounds_of(stated)[1] * self.dst.dtype.itemsize
        return strided_accesses(self.dst.address, [(widest, 1), (self.height, self.pitch)], True)


@attrs.frozen(eq=False)
class Memcpy(_Transfer):
    """`width` bytes by `height` rows by `depth` slices, with slices `*_rows` rows apart.

    `flat` tells HIP's 1D copy node from its 3D one, which an imported graph may use for a single row too.
    """

    kind = "memcpy"
    stated: dict[str, Any] = attrs.field(repr=False)
    dst: Buffer
    src: Buffer
    width: int
    height: int
    depth: int
    dst_pitch: int
    src_pitch: int
    dst_rows: int
    src_rows: int
    dst_type: Side
    src_type: Side
    flat: bool

    @classmethod
    def make(
        cls,
        dst: Any,
        src: Any,
        width: Any = None,
        height: Any = 1,
        dst_pitch: Any = 0,
        src_pitch: Any = 0,
        slices: tuple[int, int, int] = (1, 0, 0),
        declared: tuple[Side, Side] | None = None,
        flat: bool | None = None,
    ) -> Memcpy:
        """Imports give `slices` as (depth, dst rows, src rows), and `declared` as (dst type, src type)."""
        dst, target = _operand("dst", dst, writes=True)
        src, source = _operand("src", src, writes=False)
        stated = {
            "dst": dst, "src": src, "width": width, "height": height, "dst_pitch": dst_pitch,
            "src_pitch": src_pitch, "slices": slices, "declared": declared, "flat": flat,
        }  # fmt: skip
        if width is None:
            _no_geometry_without_width(height, dst_pitch, src_pitch)
            width, height, dst_pitch, src_pitch, slices = _copy_geometry(target, source)
        else:
            width, widest = as_size("width", width, MAX_BUFFER_BYTES), bounds_of(width)[1]
            height = as_int("height", height, 1, MAX_BUFFER_BYTES)
            dst_pitch = _pitch("dst_pitch", dst_pitch, widest, height * slices[0])
            src_pitch = _pitch("src_pitch", src_pitch, widest, height * slices[0])
        depth, dst_rows, src_rows = slices
        dst_type, src_type = declared or (_side(target), _side(source))
        flat = height == depth == 1 if flat is None else flat
        copy = cls(
            stated, target, source, width, height, depth, dst_pitch, src_pitch, dst_rows, src_rows,
            dst_type, src_type, flat,
        )  # fmt: skip
        _check_bounds("dst", target, copy.layout(dst_pitch, dst_rows))
        _check_bounds("src", source, copy.layout(src_pitch, src_rows))
        if target.start < source.end and source.start < target.end and _overlaps_itself(copy):
            raise GraphError(f"dst {target} and src {source} overlap, and a GPU copies in no fixed order")
        return copy

    @property
    def is_1d(self) -> bool:
        return self.height == 1 and self.depth == 1

    @property
    def direction(self) -> str:
        return f"{self.src_type} to {self.dst_type}"

    @property
    def operands(self) -> tuple[Any, ...]:
        return self.dst, self.src

    def layout(self, pitch: int, rows: int) -> Axes:
        """One side's bytes at the largest allowed width."""
        stated = self.stated["width"]
        widest = self.width if stated is None else bounds_of(stated)[1]
        return [(widest, 1), (self.height, pitch), (self.depth, pitch * rows)]

    def fields(self) -> dict[str, Any]:
        return {
            "dst": self.dst.address, "src": self.src.address, "direction": self.direction,
            "width": self.width, "height": self.height, "depth": self.depth, "dst_pitch": self.dst_pitch,
            "src_pitch": self.src_pitch, "dst_rows": self.dst_rows, "src_rows": self.src_rows, "flat": self.flat,
        }  # fmt: skip

    def accesses(self) -> list[Access]:
        reads = strided_accesses(self.src.address, self.layout(self.src_pitch, self.src_rows), False)
        return reads + strided_accesses(self.dst.address, self.layout(self.dst_pitch, self.dst_rows), True)


def _operand(what: str, given: Any, *, writes: bool) -> tuple[Buffer | Param, Buffer]:
    try:
        buffer = as_buffer(value_of(given))
    except GraphError as error:
        raise type(error)(f"{what}: {error}") from None
    if buffer.start == buffer.end:
        raise GraphError(f"{what} {buffer} is empty")
    if writes and buffer.allocation.readonly:
        raise GraphError(f"{what} {buffer} is read-only")
    return (given if isinstance(given, Param) else buffer), buffer


def _side(buffer: Buffer) -> Side:
    return "host" if buffer.space in HOST_SPACES else "device"


def _no_geometry_without_width(height: Any, *pitches: Any) -> None:
    if height != 1 or any(pitches):
        raise GraphError("a height or a pitch needs a width too; leave all out to take them from the view")


def _forward(buffer: Buffer) -> Axes:
    axes = buffer.axes()
    for (count, stride), (_, outer_stride) in pairwise(axes):
        if outer_stride < count * stride:
            raise GraphError(f"{buffer} is transposed, reversed or broadcast; hipgraphs.ops.elementwise takes those")
    return axes


def _pitch(what: str, pitch: Any, row_bytes: int, rows: int) -> int:
    stated = as_int(what, pitch, 0, MAX_BUFFER_BYTES)
    if rows == 1:
        return 0
    if 0 < stated < row_bytes:
        raise GraphError(f"{what} is {stated:,} bytes, less than a row of {row_bytes:,}")
    return stated or int(row_bytes)


def _check_bounds(what: str, buffer: Buffer, axes: Axes) -> None:
    needed = 1 + sum((count - 1) * stride for count, stride in axes)
    available = buffer.end - buffer.address
    if needed > available:
        raise GraphError(f"out of bounds: it reaches {needed:,} bytes into {what} {buffer}, which has {available:,}")


def _copy_geometry(dst: Buffer, src: Buffer) -> tuple[int, int, int, int, tuple[int, int, int]]:
    if dst.nbytes != src.nbytes:
        raise GraphError(
            f"dst {dst} has {dst.nbytes:,} bytes and src {src} has {src.nbytes:,}; slice one, or give a width"
        )
    axes = common_axes(_forward(dst), _forward(src))
    if axes is not None and len(axes) <= 2:
        return axes[0][0], *(*axes, (1, 0, 0))[1], (1, 0, 0)
    if axes is not None and len(axes) == 3:
        (width, _, _), (height, dst_pitch, src_pitch), (depth, dst_slice, src_slice) = axes
        if dst_slice % dst_pitch == 0 and src_slice % src_pitch == 0:
            return (
                width,
                height,
                dst_pitch,
                src_pitch,
                (depth, dst_slice // dst_pitch, src_slice // src_pitch),
            )
    raise GraphError(f"no 3D copy fits the strides of {dst} and {src}; hipgraphs.ops.elementwise takes any")


def _overlaps_itself(copy: Memcpy) -> bool:
    runs = sorted(copy.accesses())
    if len(runs) != 2 * copy.height * copy.depth:
        return False  # too many rows to list; interleaved views are far likelier than a mistake
    return any(later[0] < earlier[1] for earlier, later in pairwise(runs))


def _bit_pattern(value: Any, dtype: np.dtype[Any]) -> tuple[int, int]:
    """The pattern and its size in bytes. A wide element can be set if it repeats a 4-byte pattern."""
    if not isinstance(value, int | float | complex | np.number | np.bool_):
        raise ArgumentError(f"the value is a number, not {type(value).__name__}")
    if value and is_bits(dtype):
        raise ArgumentError(f"NumPy cannot convert {value!r} to {dtype}; install ml_dtypes, or set a view of the bits")
    if dtype.kind in "iub" and not isinstance(value, int | np.integer | np.bool_):
        raise ArgumentError(f"dst holds {dtype}, but the value {value!r} is not an integer")
    if dtype.kind != "c" and isinstance(value, complex | np.complexfloating):
        raise ArgumentError(f"dst holds {dtype}, but the value {value!r} is complex")
    try:
        if dtype.kind == "b" and value not in (0, 1):
            raise OverflowError
        with np.errstate(over="raise"):
            data = np.array(int(value) if dtype.kind in "iu" else value, dtype).tobytes()  # type: ignore[arg-type]
    except (OverflowError, FloatingPointError, TypeError):
        raise GraphError(f"the value {value!r} is out of range for {dtype}") from None
    size = next(size for size in (4, 2, 1) if len(data) % size == 0)
    if data != data[:size] * (len(data) // size):
        raise GraphError(f"a memset repeats at most 4 bytes, which cannot make {value!r} as {dtype}; use a kernel")
    return int.from_bytes(data[:size], "little"), size
