"""The buffers that a program keeps coming back to, between which the extension may switch by itself.

Checking a new buffer takes far longer than the driver needs to set it. Buffers that were accepted together once are
fit again, as long as the graph and its other buffers stay as they are.
"""

from __future__ import annotations

import struct
from collections.abc import Mapping
from typing import Any, NamedTuple
from weakref import WeakSet

from hipgraphs.graph.nodes import KernelLaunch
from hipgraphs.graph.op import Op
from hipgraphs.graph.params import Param, params_in
from hipgraphs.graph.snapshot import Path
from hipgraphs.memory.buffer import Buffer
from hipgraphs.runtime.admission import Owners, owners_of
from hipgraphs.runtime.live_graph import LiveGraph

MAX_BINDINGS = 16


class Binding(NamedTuple):
    params: dict[str, Param]
    owners: Owners

    def gives(self, buffers: Mapping[str, Any]) -> bool:
        params = self.params
        return params.keys() == buffers.keys() and all(params[name].value is buffers[name] for name in params)

    def changes(self, live: LiveGraph) -> dict[Path, Op]:
        """The kernels with these buffers. Nothing is checked again, since a buffer may be closed by now."""
        paths = dict.fromkeys(path for name in self.params for path in live.users[name])
        return {path: self._rebound(live.op_at(path)) for path in paths}

    def _rebound(self, op: Op) -> KernelLaunch:
        assert isinstance(op, KernelLaunch)
        args, packed = [*op.operands], bytearray(op.packed)
        for position, arg in enumerate(args):
            if type(arg) is Param and arg.name in self.params:
                args[position] = self.params[arg.name]
                struct.pack_into("<Q", packed, op.kernel.signature.offsets[position], args[position].value.address)
        return KernelLaunch(op.kernel, tuple(args), op.config, bytes(packed), op.config.params + params_in(*args))


class Rotation:
    """Only a buffer that comes a second time is remembered, so that one that is used once is not kept alive."""

    def __init__(self) -> None:
        self.bindings: list[Binding] = []
        self._seen: WeakSet[Buffer] = WeakSet()

    def find(self, buffers: Mapping[str, Any]) -> Binding | None:
        return next((binding for binding in self.bindings if binding.gives(buffers)), None)

    def continues_with(self, buffers: Mapping[str, Any]) -> bool:
        """Whether these are old buffers, for the parameters that the bindings so far are for."""
        familiar = all(type(buffer) is Buffer and buffer in self._seen for buffer in buffers.values())
        return familiar and (not self.bindings or self.bindings[0].params.keys() == buffers.keys())

    def note(self, live: LiveGraph, buffers: Mapping[str, Any]) -> None:
        """`live` has just been given these."""
        if any(type(live.op_at(path)) is not KernelLaunch for name in buffers for path in live.users[name]):
            return
        if self.continues_with(buffers) and len(self.bindings) < MAX_BINDINGS and not self.find(buffers):
            owners = owners_of(buffer.allocation for buffer in buffers.values())
            self.bindings.append(Binding({name: live.param(name) for name in buffers}, owners))
        self._seen.update(buffer for buffer in buffers.values() if type(buffer) is Buffer)

    def offers(self) -> list[list[tuple[str, Buffer, object, int]]]:
        """As `Slots::offer` reads them."""
        return [
            [(name, param.value, param.value.allocation, param.value.address) for name, param in params.items()]
            for params, _ in self.bindings
        ]
