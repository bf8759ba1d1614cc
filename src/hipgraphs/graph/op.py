"""What every kind of node has in common, and the kinds that touch no buffer."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import attrs

from hipgraphs.errors import ArgumentError, GraphError
from hipgraphs.graph.params import Expression, Param
from hipgraphs.memory.buffer import Buffer
from hipgraphs.memory.foreign import as_buffer

if TYPE_CHECKING:
    from hipgraphs.graph.snapshot import Snapshot

Access = tuple[int, int, bool]
"""The first address, the address past the last, and whether the bytes are written."""

MAX_EXACT_RUNS = 1024
"""A strided view with more separate runs of bytes than this counts as touching its gaps too."""


class Op:
    """What a node does. Immutable, and made by `make`, which validates."""

    __slots__ = ()
    kind: ClassVar[str]
    """The driver's node type. Two nodes can be paired only if this is equal."""

    if TYPE_CHECKING:

        @property
        def params(self) -> tuple[Param, ...]: ...
        @property
        def operands(self) -> tuple[Any, ...]:
            """Hashable values, among them every buffer and buffer parameter used outside `bodies`."""

        @property
        def bodies(self) -> tuple[Snapshot, ...]: ...

    else:
        params = operands = bodies = ()

    @classmethod
    def make(cls, *args: Any, **kwargs: Any) -> Self:
        return cls(*args, **kwargs)

    def arguments(self) -> dict[str, Any]:
        """What `make` needs to make this again."""
        return attrs.asdict(self, recurse=False)  # type: ignore[arg-type]

    def fields(self) -> dict[str, Any]:
        """What the driver is told, by name. Equal fields mean that an update has nothing to write."""
        return self.arguments()

    def accesses(self) -> list[Access] | None:
        """The bytes touched, for any allowed sizes; None if they could be any."""
        return None

    def changed(self, **changes: Any) -> Self:
        arguments = self.arguments()
        for name in changes.keys() - arguments.keys():
            raise ArgumentError(f"it has no field {name!r}; its fields are: {', '.join(arguments) or 'none'}")
        return self.make(**arguments | changes)

    def substituted(self, replace: Callable[[Any], Any]) -> Self:
        """This op with `replace` applied to every buffer and expression in it, bodies included."""
        if not (self.operands or self.params or self.bodies):
            return self
        return self.make(**{name: _substitute(value, replace) for name, value in self.arguments().items()})

    def given(self, values: Mapping[str, Any]) -> Self:
        """This op with other values for named parameters."""
        if not any(param.name in values for param in self.params):
            return self
        return self.substituted(lambda item: item.given(values) if isinstance(item, Expression) else item)


def _substitute(value: Any, replace: Callable[[Any], Any]) -> Any:
    if isinstance(value, tuple):
        return tuple(_substitute(item, replace) for item in value)
    if isinstance(value, Buffer | Expression):
        return replace(value)
    return value.substituted(replace) if hasattr(value, "substituted") else value


def strided_accesses(address: int, axes: list[tuple[int, int]], writes: bool) -> list[Access]:
    """The runs of bytes in a layout of (count, stride) axes whose first axis is one run."""
    width, starts, runs = axes[0][0], [address], 1
    for count, _ in axes[1:]:
        runs *= count
    if runs > MAX_EXACT_RUNS:
        reaches = [(count - 1) * stride for count, stride in axes[1:]]
        low, high = sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0)
        return [(address + low, address + high + width, writes)]
    for count, stride in axes[1:]:
        starts = [start + i * stride for i in range(count) for start in starts]
    return [(start, start + width, writes) for start in starts]


def all_accesses(parts: Iterable[list[Access] | None]) -> list[Access] | None:
    found: dict[Access, None] = {}
    for part in parts:
        if part is None:
            return None
        found.update(dict.fromkeys(part))
    return list(found)


def buffer_accesses(buffers: Iterable[Buffer], writes: bool) -> list[Access]:
    return [run for b in buffers if b.end > b.start for run in strided_accesses(b.address, b.axes(), writes)]


@attrs.frozen(eq=False)
class Empty(Op):
    kind = "empty"

    def accesses(self) -> list[Access]:
        return []


@attrs.frozen(eq=False)
class HostCall(Op):
    """`fn` is None where only its `label` is known, as in a graph read from a file."""

    kind = "host"
    fn: Callable[[], object] | None
    reads: tuple[Buffer, ...] | None = None
    writes: tuple[Buffer, ...] | None = None
    label: str = ""

    @classmethod
    def make(cls, fn: Any, reads: Any = None, writes: Any = None, label: str = "") -> HostCall:
        if not callable(fn) and not (fn is None and label):
            raise ArgumentError(f"it needs a function to call, not {type(fn).__name__}")
        label = label if fn is None else getattr(fn, "__name__", type(fn).__name__)
        if reads is None and writes is None:
            return cls(fn, label=label)
        return cls(fn, _as_buffers(reads), _as_buffers(writes), label)

    @property
    def operands(self) -> tuple[Buffer, ...]:
        return (self.reads or ()) + (self.writes or ())

    def fields(self) -> dict[str, Any]:
        return {"fn": self.fn or self.label}

    def accesses(self) -> list[Access] | None:
        if self.reads is None or self.writes is None:
            return None
        return buffer_accesses(self.reads, False) + buffer_accesses(self.writes, True)


@attrs.frozen
class NativeCall:
    """An imported host node's C function, and the pointer that it takes."""

    function: int
    data: int
    owner: object = attrs.field(default=None, eq=False, repr=False)

    @property
    def __name__(self) -> str:
        return f"{self.function:#x}"

    def __call__(self) -> None:
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self.function)(self.data)


def _as_buffers(given: Any) -> tuple[Buffer, ...]:
    if given is None:
        return ()
    return tuple(map(as_buffer, given if isinstance(given, tuple | list) else [given]))


class LiveEvent(Protocol):
    """An event as a device holds it."""

    @property
    def handle(self) -> int: ...
    def synchronize(self) -> None: ...
    def milliseconds_since(self, start: Any) -> float: ...


class Event:
    """A point in time that one graph or stream records and others wait for."""

    __slots__ = ("__weakref__", "live")

    def __init__(self) -> None:
        self.live: LiveEvent | None = None  # set by the first device that uses the event

    def synchronize(self) -> None:
        """Wait until the latest launched record has happened."""
        if self.live is not None:
            self.live.synchronize()

    def milliseconds_since(self, start: Event) -> float:
        if self.live is None or start.live is None:
            raise GraphError("both events must have been recorded")
        start.synchronize()
        self.synchronize()
        return self.live.milliseconds_since(start.live)

    def __repr__(self) -> str:
        return f"<event {id(self):#x}>"


def _check_event(op: Op, field: Any, event: Event) -> None:
    if not isinstance(event, Event):
        raise ArgumentError(f"it needs a hipgraphs.Event, not {type(event).__name__}")


@attrs.frozen(eq=False)
class EventRecord(Op):
    kind = "record"
    event: Event = attrs.field(validator=_check_event)


@attrs.frozen(eq=False)
class EventWait(Op):
    kind = "wait"
    event: Event = attrs.field(validator=_check_event)


@attrs.frozen(eq=False)
class Opaque(Op):
    """An imported node of a type that the model does not describe."""

    kind: str  # type: ignore[misc]
    detail: str = ""
