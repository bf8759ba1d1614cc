"""A graph's event, once a device has it."""

from __future__ import annotations

import threading
from functools import partial

from hipgraphs.backends.callbacks import raise_failure
from hipgraphs.backends.protocol import Backend, Handle
from hipgraphs.errors import ArgumentError, GraphError
from hipgraphs.graph.nodes import Event

_first_use = threading.Lock()


class DeviceEvent:
    def __init__(self, backend: Backend, handle: Handle) -> None:
        self.backend = backend
        self.handle = handle
        self._destroy = partial(backend.destroy_event, handle)

    def synchronize(self) -> None:
        self.backend.event_synchronize(self.handle)
        raise_failure(self.backend.failures)

    def milliseconds_since(self, start: DeviceEvent) -> float:
        if (start.backend.kind, start.backend.ordinal) != (self.backend.kind, self.backend.ordinal):
            raise GraphError("the two events were recorded on different devices")
        return self.backend.milliseconds_between(start.handle, self.handle)

    def __del__(self) -> None:
        self.backend.finalizers.run(self._destroy)


class BorrowedEvent(DeviceEvent):
    """An imported graph's event."""

    def __init__(self, backend: Backend, handle: Handle, owner: object) -> None:
        super().__init__(backend, handle)
        self._owner = owner

    def __del__(self) -> None:
        """Whoever made the event destroys it."""


def event_handle(backend: Backend, event: Event) -> Handle:
    if not isinstance(event, Event):
        raise ArgumentError(f"expected a hipgraphs.Event, not {type(event).__name__}")
    with _first_use:
        if event.live is None:
            event.live = DeviceEvent(backend, backend.create_event(timing=True))
    assert isinstance(event.live, DeviceEvent)
    if event.live.backend.kind != backend.kind:
        raise GraphError(f"{event} is in use on a {event.live.backend.kind} device; make another for {backend.kind}")
    return event.live.handle
