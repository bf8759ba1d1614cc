"""The graph that users build."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from hipgraphs.errors import GraphError
from hipgraphs.graph.binding import bound, placeholders_of
from hipgraphs.graph.nodes.child import Alloc, Child, Free, Mode, conditional
from hipgraphs.graph.nodes.kernel import kernel_launch, launch_config
from hipgraphs.graph.nodes.transfer import Memcpy, Memset
from hipgraphs.graph.op import Empty, Event, EventRecord, EventWait, HostCall, Op
from hipgraphs.graph.params import Expression
from hipgraphs.graph.structure import After, Structure
from hipgraphs.memory.allocation import Allocation
from hipgraphs.memory.buffer import Buffer, as_dtype
from hipgraphs.memory.strides import Shape, as_shape

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from hipgraphs.graph.snapshot import Node
    from hipgraphs.kernels.kernel import Kernel
    from hipgraphs.runtime.device import Device
    from hipgraphs.runtime.executable import Executable

Size = int | Expression


class Graph(Structure):
    """Nodes and edges in order, as plain data.

    Every node takes `name=` and `after=`. With `after` left out, edges follow from the bytes that nodes read
    and write; `after=[a, b]` gives exactly those, in that order; `after=()` makes a root.
    """

    def kernel(
        self,
        kernel: Kernel,
        *args: Any,
        grid: Size | Sequence[Size],
        block: int | Sequence[int],
        shared: int = 0,
        cooperative: bool = False,
        priority: int = 0,
        cluster: int | Sequence[int] | None = None,
        after: After = None,
        name: str | None = None,
    ) -> Node:
        """Launch `kernel`. A const pointer reads its whole buffer; any other also writes it."""
        try:
            op = kernel_launch(kernel, args, launch_config(grid, block, shared, cooperative, priority, cluster))
        except GraphError as error:
            raise self._blamed(error, "kernel", getattr(kernel, "name", None) if name is None else name) from None
        return self.add(op, after, name)

    def memset(
        self,
        dst: Any,
        value: Any,
        *,
        width: Size | None = None,
        height: int = 1,
        pitch: int = 0,
        after: After = None,
        name: str | None = None,
    ) -> Node:
        """Set elements of `dst`. Width is in elements and pitch in bytes; left out, they come from the view."""
        return self._add_new(Memset, after, name, dst, value, width, height, pitch)

    def memcpy(
        self,
        dst: Any,
        src: Any,
        *,
        width: Size | None = None,
        height: int = 1,
        dst_pitch: int = 0,
        src_pitch: int = 0,
        after: After = None,
        name: str | None = None,
    ) -> Node:
        """Copy bytes. Left out, the geometry comes from the views, in up to three dimensions."""
        return self._add_new(Memcpy, after, name, dst, src, width, height, dst_pitch, src_pitch)

    def empty(self, *, after: After = None, name: str | None = None) -> Node:
        """Do nothing: a place for edges to meet."""
        return self._add_new(Empty, after, name)

    def host(
        self,
        fn: Callable[[], object],
        *,
        reads: Any = None,
        writes: Any = None,
        after: After = None,
        name: str | None = None,
    ) -> Node:
        """Call `fn()` on a driver thread. Unless told which buffers it touches, inference assumes all."""
        return self._add_new(HostCall, after, name, fn, reads, writes)

    def record(self, event: Event, *, after: After = None, name: str | None = None) -> Node:
        return self._add_new(EventRecord, after, name, event)

    def wait(self, event: Event, *, after: After = None, name: str | None = None) -> Node:
        return self._add_new(EventWait, after, name, event)

    def child(self, graph: Graph, *, after: After = None, name: str | None = None) -> Node:
        """Run `graph`, as it is now, as one node."""
        return self._add_new(Child, after, name, graph)

    def if_(
        self,
        flag: Any,
        then: Graph,
        otherwise: Graph | None = None,
        *,
        after: After = None,
        name: str | None = None,
    ) -> Node:
        """Run `then` if the one integer in `flag` is not zero at that point, and `otherwise` if it is."""
        return self._add_conditional("if", flag, [then] if otherwise is None else [then, otherwise], 0, after, name)

    def while_(self, flag: Any, body: Graph, *, limit: int, after: After = None, name: str | None = None) -> Node:
        """Run `body` while the one integer in `flag` is not zero, at most `limit` times."""
        return self._add_conditional("while", flag, [body], limit, after, name)

    def switch(self, index: Any, cases: Sequence[Graph], *, after: After = None, name: str | None = None) -> Node:
        """Run the case that the one integer in `index` numbers, or none if there is no such case."""
        return self._add_conditional("switch", index, cases, 0, after, name)

    def alloc(
        self, shape: int | Shape, dtype: DTypeLike = "uint8", *, after: After = None, name: str | None = None
    ) -> Buffer:
        """Add an allocation node, and return its scratch memory, which lasts until `free`."""
        try:
            shape, dtype = as_shape(shape), as_dtype(dtype)
            if 0 in shape:
                raise GraphError(f"the shape {shape} is empty")
            memory = Allocation.modelled(math.prod(shape) * dtype.itemsize, "device", self.device, "scratch", name=name)
        except GraphError as error:
            raise self._blamed(error, "alloc", name) from None
        buffer = Buffer(memory, 0, shape, dtype)
        self._add_new(Alloc, after, name, buffer)
        return buffer

    def free(self, buffer: Buffer, *, after: After = None, name: str | None = None) -> Node:
        return self._add_new(Free, after, name, buffer)

    def _add_new(self, op_type: type[Op], after: After, name: str | None, *arguments: Any) -> Node:
        try:
            op = op_type.make(*arguments)
        except GraphError as error:
            raise self._blamed(error, op_type.kind, name) from None
        return self.add(op, after, name)

    def _add_conditional(self, mode: Mode, flag: Any, bodies: Any, limit: int, after: After, name: str | None) -> Node:
        """Adds the kernel that reads the flag, then the conditional node."""
        try:
            setter, branch = conditional(mode, flag, bodies, limit)
        except GraphError as error:
            raise self._blamed(error, mode, name) from None
        reader = self.add(setter, after)
        try:
            return self.add(branch, None if after is None else [reader], name)
        except GraphError:
            self.remove(reader)
            raise

    @property
    def placeholders(self) -> dict[str, Buffer]:
        """The buffers that still need memory, by name."""
        return placeholders_of(self.snapshot())

    def bind(self, buffers: Mapping[Any, Any]) -> Self:
        """A copy with other memory in place of some. Each key is a buffer of the graph, or a placeholder's name."""
        return self.from_snapshot(bound(self.snapshot(), buffers))

    def _repr_svg_(self) -> str:
        # Looked up by name, since pictures are a layer above this one.
        return str(importlib.import_module("hipgraphs.formats.pictures.drawing").draw(self).svg)

    def instantiate(self, device: Device | None = None, *, priorities: bool = False) -> Executable:
        """Make the graph, as it is now, ready to launch on `device`, by default the one that holds its memory.

        CUDA heeds kernels' priorities only with `priorities`, and then no update can change them.
        """
        # Looked up by name, so that the model works and stays pure without the runtime.
        make: type[Executable] = importlib.import_module("hipgraphs.runtime.executable").Executable
        return make(self, device, priorities=priorities)
