"""Events, and the nodes that record them and wait for them."""

from __future__ import annotations

from typing import Any, Protocol

import attrs

from hipgraphs.errors import ArgumentError, GraphError
from hipgraphs.graph.op import Op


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
        """Wait until the latest launched record has happened. Raises as `Device.synchronize` does."""
        if self.live is not None:
            self.live.synchronize()

    def milliseconds_since(self, start: Event) -> float:
        """Wait for both events, and return the time from the latest record of `start` to this one's.

        Raises `GraphError` if no device has used one of them, or if they are on different devices.
        """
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
