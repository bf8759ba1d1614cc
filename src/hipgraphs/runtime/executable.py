"""A graph that is ready to launch."""

from __future__ import annotations

from typing import Any, Self

from hipgraphs.checks import Unique
from hipgraphs.errors import ArgumentError, GraphError, UpdateError
from hipgraphs.graph.graph import Graph
from hipgraphs.graph.op import Op
from hipgraphs.graph.snapshot import Node, Path, Snapshot, snapshot_of
from hipgraphs.passes.width import warn_if_wide
from hipgraphs.runtime import discovery
from hipgraphs.runtime.device import Device
from hipgraphs.runtime.directory import Directory, can_disable
from hipgraphs.runtime.fast_path import FastPath
from hipgraphs.runtime.instance import Instance
from hipgraphs.runtime.transition import Transition, become, checked_update
from hipgraphs.update.check import check_setter, setter_is_sound
from hipgraphs.update.verdict import Verdict


class Executable(FastPath, Unique):
    """Made by `Graph.instantiate`. It keeps alive all that it uses, and no failure leaves it half changed.

    A node is given by its name, or as a node of the present graph or of the first.
    """

    def __init__(self, graph: Graph, device: Device | None = None, *, priorities: bool = False) -> None:
        snapshot = snapshot_of(graph)
        if device is not None and not isinstance(device, Device):
            raise ArgumentError(f"expected a device from hipgraphs.device(), not {device!r}")
        self._directory = Directory()
        super().__init__(Instance(snapshot, device or _device_for(snapshot), bool(priorities)))
        if self.device.kind != "cpu":
            warn_if_wide(snapshot, stacklevel=4)

    def snapshot(self) -> Snapshot:
        with self._exclusive() as instance:
            self._catch_up(instance)
            return instance.live.snapshot()

    @property
    def graph(self) -> Graph:
        """A copy of the graph that the next launch would run."""
        with self._exclusive() as instance:
            copy = Graph.from_snapshot(self.snapshot())
            instance.live.places.update((node, [(node.index,)]) for node in copy.nodes)
            return copy

    @property
    def params(self) -> dict[str, Any]:
        """The present value of each parameter."""
        return {name: param.value for name, param in self.snapshot().params.items()}

    def update(self, new: Graph) -> Verdict:
        """Run `new` from now on, with its parameters' values.

        Raises `UpdateError`, before the driver is touched, unless the driver would accept it and get it right.
        """
        graph = snapshot_of(new, "the new graph")
        with self._exclusive() as instance:
            self._catch_up(instance)
            self._forget_params()
            return checked_update(instance, self._directory, graph)

    def become(self, new: Graph) -> Transition:
        """Run `new` from now on, by the cheapest sound way, and say which that was. It is never refused."""
        graph = snapshot_of(new, "the new graph")
        with self._exclusive() as instance:
            self._catch_up(instance)
            self._forget_params()
            return become(instance, self._directory, graph)

    def change(self, node: Node | str, /, **changes: Any) -> None:
        """Change one node, as `Graph.change` does. Raises `UpdateError` unless the driver would get that right."""
        with self._exclusive() as instance:
            self._catch_up(instance)
            live = instance.live
            path = self._directory.find(live, node)
            old = live.op_at(path)
            try:
                op = old.changed(**changes)
                _check_params(instance, path, op)
            except GraphError as error:
                raise type(error)(f"{live.describe(path)}: {error}") from None
            if op.bodies or op.kind in ("alloc", "free"):
                self._forget_params()
                checked_update(instance, self._directory, live.snapshot().replaced({path: op}))
                return
            for profile in instance.profiles:
                if not setter_is_sound(old, op, profile):
                    raise UpdateError(
                        check_setter(live.snapshot(), live.snapshot().replaced({path: op}), path, profile)
                    )
            self._forget_params(old.params + op.params)
            instance.patch({path: op})
            live.forget_fixed_memory()

    def disable(self, *nodes: Node | str) -> None:
        """Skip these kernel, memset or memcpy nodes. Their edges still hold, and updates leave them disabled."""
        self._switch(nodes, off=True)

    def enable(self, *nodes: Node | str) -> None:
        self._switch(nodes, off=False)

    def is_enabled(self, node: Node | str) -> bool:
        with self._exclusive() as instance:
            return self._directory.find(instance.live, node) not in instance.live.disabled

    def _switch(self, nodes: tuple[Node | str, ...], off: bool) -> None:
        with self._exclusive() as instance:
            self._catch_up(instance)
            live = instance.live
            paths = {self._directory.find(live, node) for node in nodes}
            for path in paths:
                if not can_disable(live.op_at(path)):
                    raise GraphError(f"{live.describe(path)}: only kernel, memset and memcpy nodes can be disabled")
            instance.set_disabled(live.disabled | paths if off else live.disabled - paths)

    def close(self) -> None:
        """Give up the executable. Launches in flight finish, and then its memory is released."""
        if self._instance is not None:
            self.device.backend.finalizers.run(self._close)

    def _close(self) -> None:
        with self._lock:
            self._take_back()
            self._forget_params()
            instance, self._instance, self._connected, self._stream = self._instance, None, None, None
            if instance is not None:
                instance.close()

    __del__ = close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{'closed ' if self._instance is None else ''}Executable on {self.device}>"


def _device_for(graph: Snapshot) -> Device:
    """The device that made the graph's memory, or else the best one."""
    homes = (memory.home for memory in graph.allocations if memory.space != "pageable")
    home = next((home for home in homes if isinstance(home, Device)), None) or discovery.device()
    return home if home.ordinal == graph.device else discovery.device(f"{home.kind}:{graph.device}")


def _check_params(instance: Instance, path: Path, op: Op) -> None:
    live = instance.live
    for param in op.params:
        if live.users.get(param.name, [path]) != [path] and not param.agrees_with(live.param(param.name)):
            raise GraphError(
                f"{param!r} disagrees with {live.param(param.name)!r}; one name has one value and one range"
            )
