"""Python's side of the extension's launcher, which launches and sets parameters with no Python code at all."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from hipgraphs.backends.extension import native
from hipgraphs.backends.protocol import Program
from hipgraphs.errors import GraphError
from hipgraphs.graph.nodes import KernelLaunch
from hipgraphs.runtime.instance import Instance
from hipgraphs.runtime.rebinding import refuse_new_races
from hipgraphs.runtime.rotation import Rotation
from hipgraphs.runtime.slots import uses_of
from hipgraphs.runtime.stream import Stream, stream_handle

_NO_STREAM = object()


class _PythonLauncher:
    """What `Launcher` is where the extension is not built."""

    def launch(self: Any, /, stream: Any = None, **values: Any) -> None:
        """Set any parameters, then start the graph and return at once."""
        self._launch(stream, values)

    def set(self: Any, /, **values: Any) -> None:
        """Give parameters the values that later launches use."""
        self._set(values)

    if TYPE_CHECKING:

        def __getattr__(self, extension_method: str) -> Any: ...


if TYPE_CHECKING or native is None:  # noqa: SIM108 (mypy needs a plain alias)
    Launcher = _PythonLauncher
else:
    Launcher = native.Launcher


class FastPath(Launcher):
    """While armed, the extension owns the program and the newest values. `_exclusive` takes both back."""

    _instance: Instance | None = None

    def __init__(self, instance: Instance) -> None:
        self.device = instance.device
        self._lock = threading.RLock()
        self._connected: Program | None = None
        self._stream: object = _NO_STREAM
        self._rotation = Rotation()
        self._instance = instance

    @contextlib.contextmanager
    def _exclusive(self) -> Iterator[Instance]:
        self.device.backend.check_usable()
        with self._lock:
            instance = self._instance
            if instance is None:
                raise GraphError("the executable is closed")
            self._take_back()
            try:
                yield instance
            finally:
                if self._connect_to(instance.present) and self._instance is not None:
                    self._arm(self._stream, instance.stream, instance.event_to_record or 0)

    def _take_back(self) -> None:
        if self._connected is not None:
            self._connected.writes_left = self._disarm()

    def _connect_to(self, program: Program | None) -> bool:
        if native is None:
            return False
        if program is not None and program.hotline is None:
            program = None  # so that an earlier program, which had one, is let go
        if program is not self._connected:
            self._forget(None)
        self._connected = program
        if program is not None:
            self._connect(program.hotline, program.writes_left)
        return program is not None

    def _catch_up(self, instance: Instance) -> None:
        """Tell the graph the values that the extension has set. This comes before all that reads or changes it."""
        if self._connected is None or not (values := self._take_values()):
            return
        live, buffers = instance.live, _buffers_among(values)
        if binding := self._rotation.find(buffers):
            instance.retire(live.apply(binding.changes(live), binding.owners))
        live.apply(live.given({name: values[name] for name in values.keys() - buffers.keys()}), {})

    def _forget_params(self, params: Any = None) -> None:
        """The graph is about to change: in the nodes with these parameters, or anywhere."""
        self._end_rotation()
        self._forget_blocks(params)

    def _forget_blocks(self, params: Any) -> None:
        if self._connected is not None:
            for name in [None] if params is None else {param.name for param in params}:
                self._forget(name)

    def _end_rotation(self) -> None:
        if self._rotation.bindings and self._instance is not None:
            self._offer([])
            bindings, self._rotation.bindings = self._rotation.bindings, []
            self._instance.retire(bindings)

    def stand_down(self) -> None:
        """Stop launching on the last stream without looking at it."""
        with contextlib.suppress(GraphError), self._exclusive():
            self._stream = _NO_STREAM

    def _launch(self, stream: Any, values: dict[str, Any]) -> None:
        with self._exclusive() as instance:
            handle = stream_handle(instance.device, stream)
            if values:
                self._assign(instance, values)
            if instance.present is None:
                self._catch_up(instance)
            self._stream = _NO_STREAM
            instance.launch(handle)
            self._stream = stream
            if isinstance(stream, Stream):
                stream.launchers.add(self)

    def _set(self, values: dict[str, Any]) -> None:
        with self._exclusive() as instance:
            self._assign(instance, values)

    def _assign(self, instance: Instance, values: Mapping[str, Any]) -> None:
        plain = {name: v.item() if isinstance(v, np.integer | np.floating) else v for name, v in values.items()}
        buffers = _buffers_among(plain)
        if (not buffers or self._rotation.find(buffers)) and self._set_natively(instance, plain):
            return
        self._catch_up(instance)
        changes = instance.live.given(plain)
        refuse_new_races(instance.live, plain, changes)
        self._forget_blocks(param for op in changes.values() for param in op.params)
        if buffers and not self._rotation.continues_with(buffers):
            self._end_rotation()
        instance.patch(changes)
        if buffers and self._connected is not None:
            self._rotation.note(instance.live, buffers)
            self._offer(self._rotation.offers())

    def _set_natively(self, instance: Instance, values: dict[str, Any]) -> bool:
        if instance.present is None or not self._connect_to(instance.present):
            return False
        if not all(self._knows(name) or self._teach_param(instance, name) for name in values):
            return False
        try:
            return bool(self._set_disarmed(values))
        finally:
            self._take_back()

    def _teach_param(self, instance: Instance, name: str) -> bool:
        """Only a parameter that gives nothing but kernels' arguments and grids can be left to the extension."""
        self._catch_up(instance)
        live, uses = instance.live, []
        param = live.param(name)
        for path in live.users[name]:
            op = live.op_at(path)
            site = instance.program.kernel_site(path, op)
            found = uses_of(name, op, site) if site is not None and isinstance(op, KernelLaunch) else None
            if found is None:
                return False
            uses += found
        self._teach(name, param.range, uses)
        return True

    def _driver_failed(self, status: int, function: str) -> None:
        """Some nodes may have their new values, so the program goes, and the parameters stay as they were."""
        with self._exclusive() as instance:
            self._catch_up(instance)
            try:
                instance.device.backend.check(status, function)  # type: ignore[attr-defined]
            finally:
                instance.drop_program()


def _buffers_among(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if not isinstance(value, int | float)}
