"""What is particular to reading one of AMD's graphs. Its calls leave much out, so each graph is also dumped."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import attrs
import numpy as np

from hipgraphs.backends import abi
from hipgraphs.backends.gpu.batches import block_in
from hipgraphs.backends.gpu.graph_memory import CopySide
from hipgraphs.backends.gpu.reading import GraphReader, Wiring, interned
from hipgraphs.backends.hip.special_launches import extras_of
from hipgraphs.formats.dump_labels import Label, number
from hipgraphs.formats.dump_syntax import clusters_of
from hipgraphs.formats.dumps import in_both_orders
from hipgraphs.graph.launch_config import imported_config
from hipgraphs.graph.nodes import Empty, Opaque
from hipgraphs.graph.nodes.memcpy import Side
from hipgraphs.graph.op import Op
from hipgraphs.graph.snapshot import assemble
from hipgraphs.kernels.attributes import ATTRIBUTES
from hipgraphs.kernels.imported import ImportedKernel, check_signature
from hipgraphs.kernels.signature import Parameter, Signature
from hipgraphs.memory.allocation import HOST_SPACES

_DIRECTIONS: dict[int, Any] = {kind: sides for sides, kind in abi.HIP_COPY_KINDS.items()}


class HipReader(GraphReader):
    kinds = abi.HIP_NODE_KINDS

    @cached_property
    def _labels(self) -> dict[int, Label]:
        return {}

    @cached_property
    def _ambiguous(self) -> set[int]:
        """The functions whose layout is not known, because modules give their name different ones."""
        return set()

    def wiring(self, graph: int) -> Wiring:
        """The runtime lists nodes in pairing order, and a dump in creation order, with each one's successors."""
        nodes = self.arrays("GraphGetNodes", graph)[0].tolist()
        if not nodes:
            return Wiring([], (), (), {})
        # A verbose dump prints each kernel's name into a buffer of fixed size.
        dumped = next(iter(clusters_of(self.dump(graph, abi.DumpFlag.HIP_COPIES)).values()))
        index = {name: position for position, name in enumerate(dumped.nodes)}
        edges = [(index[edge.source], index[edge.target]) for edge in dumped.edges]
        order = assemble([Empty()] * len(nodes), [None] * len(nodes), edges).order
        created = [node for _, node in sorted(zip(order, nodes, strict=True))]
        self._labels.update(zip(created, map(Label, dumped.nodes.values()), strict=True))
        places = {
            (source, node): position
            for node in created
            for position, source in enumerate(self.arrays("GraphNodeGetDependencies", node)[0].tolist())
        }
        edges = in_both_orders(edges, [places[created[a], created[b]] for a, b in edges], len(nodes))
        return Wiring(created, tuple(a for a, _ in edges), tuple(b for _, b in edges), {})

    def kernels(self, nodes: list[int], params: list[Any]) -> list[ImportedKernel]:
        return list(map(self._kernel, nodes, params))

    def _kernel(self, node: int, params: Any) -> ImportedKernel:
        """A node holds either a module's function, or the host's stub for a kernel that is linked in."""
        backend, function, linked = self.backend, params.function, ctypes.c_uint64()
        loaded = linked.value if backend.succeeds("GetFuncBySymbol", ctypes.byref(linked), function) else function
        symbol = self.symbol(node, loaded)
        bound = backend.c_create("FuncGetAttribute", abi.FunctionAttribute.MAX_THREADS, loaded)
        layouts, stated = backend.layouts(function, symbol), self.stated(symbol, function)
        if stated is not None:
            layouts = [check_signature(stated, symbol, *layouts, offsets=False)]
        if len(layouts) != 1:
            self._ambiguous.add(function)
        return interned(symbol, stated, function, bound, "hip", layouts[0] if len(layouts) == 1 else ())

    def symbol(self, node: int, function: int) -> str:
        """Not the dump's name, which later runtimes demangle and cut short."""
        name_of = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_void_p)(self.backend.address_of("KernelNameRef"))
        return str(name_of(function).decode(errors="replace"))

    def without_layout(self, node: int, op: Any, pointers: int, extra: int) -> Op:
        if op.kernel.handle not in self._ambiguous:
            return op  # type: ignore[no-any-return]
        if block := b"" if pointers else block_in(extra, self.backend.end_mark):
            stated = Signature([Parameter("arguments", np.dtype(f"V{len(block)}"))])
            kernel = attrs.evolve(op.kernel, stated=stated, layout=((0, len(block), False),))
            return attrs.evolve(op, kernel=kernel, packed=block)  # type: ignore[no-any-return]
        self.note("the arguments of kernels whose name several modules define differently; state their signatures")
        self.memory.movable = False
        # The runtime knows the sizes, so it can make a copy of the arguments that outlasts the source.
        self.source.kept.append(store := self.new_graph())
        params = self.params("GraphKernelNodeGetParams", node, abi.HipKernelParams)
        copy = self.backend.c_create("GraphAddKernelNode", store.handle, None, 0, params)
        unread = self.params("GraphKernelNodeGetParams", copy, abi.HipKernelParams).pointers
        return attrs.evolve(op, kernel=attrs.evolve(op.kernel, unread=unread))  # type: ignore[no-any-return]

    def launches(self, nodes: list[int]) -> list[Op]:
        ops: list[Any] = super().launches(nodes)
        if not nodes:
            return ops
        extras, can_cooperate = extras_of(self.backend, nodes), self.backend.version >= (7, 0)
        if can_cooperate and None in extras:
            self.note("whether kernels were launched cooperatively, with a partial block or with a stop event")
        for at in np.flatnonzero(extras.cooperative or ()):
            config = ops[at].config
            attributes = tuple((dict(config.attributes) | {"cooperative": True}).items())
            ops[at] = attrs.evolve(
                ops[at], config=imported_config(config.grid, config.block, config.shared, attributes)
            )
        clusters = self.attribute(nodes, *ATTRIBUTES["cluster"][:2]).view("u4")
        obstacles = {
            "it runs in clusters, which hipgraphs does not launch on HIP": (clusters > 1).any(axis=1).tolist(),
            "its last block is partial; launch a whole number of blocks": extras.partial_block,
            "it has a stop event; record the event after the launch": extras.stop_event,
            "it is cooperative, which takes HIP 7": None if can_cooperate else extras.cooperative,
        }
        for why, found in obstacles.items():
            for at in np.flatnonzero(found or ()):
                ops[at] = Opaque("kernel", f"{self._labels[nodes[at]].launch()[0]}: {why}")
        return ops

    def note_kernels(
        self, nodes: Sequence[int], params: np.ndarray[Any, Any], attributes: np.ndarray[Any, Any]
    ) -> None:
        if self.attribute(nodes, *ATTRIBUTES["access policy window"][:2])[:, 8:16].any():
            self.note("the access policy window of kernels, which HIP does not use")

    def memset(self, node: int, height: int | None = None) -> Op:
        params = self.params("GraphMemsetNodeGetParams", node, abi.HipMemsetParams)
        if params.height > 1:
            self.note("whether a 2D memset's memory came from hipMallocPitch; it is taken not to have")
            height = number(self._labels[node].brief()[1]) // (params.width * params.element_size)  # all of a 3D one
        return super().memset(node, height)

    def memcpy(self, node: int) -> Op:
        """The runtime's own call gives a 1D node's parameters only since 7, and before that stale bytes."""
        shown = self._labels[node].fields()
        flat = not any(map(number, shown["pitch"]))
        if flat and self.backend.version < (7, 0):
            self.note("the kind declared for each 1D copy, which is taken from where its memory is")
            src, dst = (CopySide(self._side_at(address), address) for address in map(number, shown["ptr"]))
            return self.memory.memcpy(dst, src, number(shown["Width"][0]), 1, 1, flat)
        params = self.params("GraphMemcpyNodeGetParams", node, abi.HipCopyParams)
        sides = zip(_DIRECTIONS.get(params.kind, ("unified", "unified")), (params.src, params.dst), strict=True)
        src, dst = (CopySide(declared, s.address, s.pitch, s.rows, s.x, s.y, s.z) for declared, s in sides)
        return self.memory.memcpy(dst, src, params.width, params.height, params.depth, flat)

    def _side_at(self, address: int) -> Side:
        return "host" if self.memory.space_at(address) in HOST_SPACES else "device"
