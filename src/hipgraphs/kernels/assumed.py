"""What a compiler took for granted about an argument. A later value that breaks it would silently go wrong."""

from __future__ import annotations

from typing import Any

import attrs
from attrs.validators import deep_iterable, ge, instance_of, optional

from hipgraphs.errors import ArgumentError, GraphError
from hipgraphs.memory.buffer import Buffer
from hipgraphs.memory.dlpack import name_of

_SIZES: Any = optional(deep_iterable(instance_of(int)))


def _as_tuple(sizes: Any) -> Any:
    return None if sizes is None else tuple(sizes)


@attrs.frozen
class Assumed:
    multiple_of: int = attrs.field(default=1, validator=[instance_of(int), ge(1)])
    """Of an integer, or of a buffer's address."""
    value: int | float | None = attrs.field(default=None, validator=optional(instance_of((int, float))))
    shape: tuple[int, ...] | None = attrs.field(default=None, converter=_as_tuple, validator=_SIZES)
    strides: tuple[int, ...] | None = attrs.field(default=None, converter=_as_tuple, validator=_SIZES)
    """Given with `shape`. The buffer then need not be contiguous."""
    max_bytes: int | None = attrs.field(default=None, validator=optional(instance_of(int)))
    element: str | None = attrs.field(default=None, validator=optional(instance_of(str)))
    """The name of a dtype that NumPy lacks, such as bfloat16."""

    def __attrs_post_init__(self) -> None:
        if (self.shape is None) != (self.strides is None) or len(self.shape or ()) != len(self.strides or ()):
            raise ValueError("an assumed shape and its strides go together")

    def to_json(self) -> dict[str, Any]:
        return attrs.asdict(self, filter=lambda field, value: value != field.default)

    def check_number(self, number: Any) -> None:
        if self.value is not None and number != self.value:
            raise GraphError(f"the kernel was prepared for {self.value!r} here, not {number!r}; add a new node")
        if self.multiple_of > 1 and number % self.multiple_of:
            raise GraphError(
                f"the kernel was compiled for a multiple of {self.multiple_of} here, not {number!r}; "
                "add it with a Param for a number that changes"
            )

    def check_buffer(self, buffer: Buffer) -> None:
        name = name_of(buffer.dtype)
        if self.element not in (None, name) and name != _as_stored(self.element):
            raise ArgumentError(f"it points to {self.element}, but was given {buffer}")
        if buffer.address % self.multiple_of:
            raise GraphError(
                f"the kernel was compiled for an address that is a multiple of {self.multiple_of}, and {buffer} is at "
                f"{buffer.address:#x}; Triton's do_not_specialize_on_alignment lifts that"
            )
        if self.shape is not None and not self._has_form(buffer):
            raise GraphError(
                f"the kernel was given the shape {self.shape} and the strides {self.strides}, and {buffer} has the "
                f"strides {buffer.strides}; add a new node"
            )
        if self.max_bytes is not None and buffer.end - buffer.start > self.max_bytes:
            raise GraphError(f"the kernel was compiled for at most {self.max_bytes:,} bytes, and {buffer} has more")

    def _has_form(self, buffer: Buffer) -> bool:
        axes = zip(buffer.shape, buffer.strides, self.strides or (), strict=True)
        return buffer.shape == self.shape and all(new == old for count, new, old in axes if count > 1)


def _as_stored(element: str | None) -> str:
    """A file holds such a dtype as unsigned integers."""
    return "uint8" if element and element.startswith("float8") else "uint16"
