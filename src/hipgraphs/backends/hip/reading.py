"""What is particular to reading one of AMD's graphs. Its calls leave much out, so each graph is also dumped."""

from __future__ import annotations

import ctypes
import struct
from functools import cached_property
from typing import Any

import attrs

from hipgraphs.backends.gpu.queries import succeeds
from hipgraphs.backends.gpu.reading import SHARED_KINDS, GraphReader, OwnedGraph, Wiring
from hipgraphs.backends.gpu.reading_arguments import (
    block_in,
    declared_signature,
    from_block,
    from_pointers,
    plain_bytes,
)
from hipgraphs.backends.gpu.reading_memory import CopySide
from hipgraphs.backends.hip.backend import COPY_KINDS
from hipgraphs.errors import ArgumentError
from hipgraphs.formats.dump_labels import Label, number
from hipgraphs.formats.dump_syntax import clusters_of
from hipgraphs.formats.dumps import in_both_orders
from hipgraphs.graph.launch_config import imported_config
from hipgraphs.graph.nodes import Empty
from hipgraphs.graph.nodes.memcpy import Side
from hipgraphs.graph.op import Op
from hipgraphs.graph.snapshot import assemble
from hipgraphs.kernels.demangle import parameter_types
from hipgraphs.kernels.kernel import ImportedKernel
from hipgraphs.kernels.signature import Signature
from hipgraphs.memory.allocation import HOST_SPACES

_KERNEL_PARAMS = struct.Struct("<3I4x2Q3I4xQI4x")  # block, extra, function, grid, pointers, shared
_COPY_SIDE = struct.Struct("<8x5Q8xQ")  # x, y, z, address, pitch, rows
_COPY_PARAMS_SIZE = 160
_DIRECTIONS: dict[int, Any] = {kind: sides for sides, kind in COPY_KINDS.items()}
_COPIES_ONLY = 1 << 3  # a verbose dump prints each kernel's name into a buffer of fixed size
_ACCESS_POLICY_WINDOW, _COOPERATIVE, _MAX_THREADS = 1, 2, 0
_NO_PARAMETERS = Signature(())


class HipReader(GraphReader):
    kinds = (*SHARED_KINDS, "memcpy", "memcpy", "batch-mem-op")

    @cached_property
    def _labels(self) -> dict[int, Label]:
        return {}

    @cached_property
    def _functions(self) -> dict[int, tuple[ImportedKernel, bool]]:
        """Each kernel, and whether its signature is known."""
        return {}

    @cached_property
    def _argument_store(self) -> OwnedGraph:
        self.owner.append(graph := self.new_graph())
        return graph

    def wiring(self, graph: int, nodes: list[int]) -> Wiring:
        """The runtime lists nodes in pairing order, and a dump in creation order, with each one's successors."""
        if not nodes:
            return Wiring([], [])
        dumped = next(iter(clusters_of(self.dump(graph, _COPIES_ONLY)).values()))
        index = {name: position for position, name in enumerate(dumped.nodes)}
        edges = [(index[edge.source], index[edge.target]) for edge in dumped.edges]
        order = assemble([Empty()] * len(nodes), [None] * len(nodes), edges).order
        created = [node for _, node in sorted(zip(order, nodes, strict=True))]
        self._labels.update(zip(created, map(Label, dumped.nodes.values()), strict=True))
        places = {
            (source, node): position
            for node in created
            for position, source in enumerate(self.handles("GraphNodeGetDependencies", node))
        }
        return Wiring(created, in_both_orders(edges, [places[created[a], created[b]] for a, b in edges], len(nodes)))

    def symbol(self, node: int) -> str:
        return self._labels[node].launch()[0]

    def kernel(self, node: int) -> Op:
        params = self.params("GraphKernelNodeGetParams", node, _KERNEL_PARAMS.size)
        bx, by, bz, extra, function, gx, gy, gz, pointers, shared = _KERNEL_PARAMS.unpack(params)
        if function not in self._functions:
            self._functions[function] = self._function(self.symbol(node), function)
        if any(self._attribute(node, _ACCESS_POLICY_WINDOW)[8:16]):
            self.note("the access policy window of kernels, which HIP does not use")
        config = imported_config((gx, gy, gz), (bx, by, bz), shared, any(self._attribute(node, _COOPERATIVE)[:4]), 0)
        kernel, known = self._functions[function]
        signature, block = kernel.signature, b"" if pointers else block_in(extra, self.backend.end_mark)
        if known and pointers:
            return self.launch(kernel, from_pointers(pointers, signature), config)
        if known:
            if not len(block) - 16 < signature.size <= len(block):
                raise ArgumentError(f"the signature of {kernel.name} has {signature.size} bytes, its node {len(block)}")
            return self.launch(kernel, from_block(block, signature.offsets, signature), config)
        if block:
            whole = attrs.evolve(kernel, signature=Signature([plain_bytes("arguments", len(block))]))
            return self.launch(whole, [block], config)
        if pointers:
            self.note("the arguments of some kernels, whose sizes HIP does not give; state their signatures")
            self.memory.movable = self.memory.movable and not self.memory.unfreed
            kernel = attrs.evolve(kernel, unread_arguments=self._stored(params))
        return self.launch(kernel, [], config)

    def _function(self, symbol: str, function: int) -> tuple[ImportedKernel, bool]:
        """A node holds either a module's function, or the host's stub for a kernel that is linked in."""
        name, signature = self.named(symbol, function)
        signature = signature or declared_signature(parameter_types(symbol))
        linked = ctypes.c_uint64()
        is_stub = succeeds(self.backend, "GetFuncBySymbol", ctypes.byref(linked), function)
        bound = self.backend.c_create("FuncGetAttribute", _MAX_THREADS, linked.value if is_stub else function)
        kernel = ImportedKernel(name, signature or _NO_PARAMETERS, function, bound, self.owner, "hip")
        return kernel, signature is not None

    def _stored(self, params: bytes) -> int:
        """The runtime knows the sizes, so it can make a copy of the arguments that outlasts the source."""
        copy = self.backend.c_create("GraphAddKernelNode", self._argument_store.handle, None, 0, params)
        pointers: int = _KERNEL_PARAMS.unpack(self.params("GraphKernelNodeGetParams", copy, _KERNEL_PARAMS.size))[-2]
        return pointers

    def _attribute(self, node: int, key: int) -> bytes:
        """A node holds at most one attribute, and asking for another fails."""
        value = ctypes.create_string_buffer(64)
        succeeds(self.backend, "GraphKernelNodeGetAttribute", node, key, value)
        return value.raw

    def memset(self, node: int) -> Op:
        params = self.params("GraphMemsetNodeGetParams", node, 48)
        address, element_size, height, pitch, value, width = struct.unpack("<QI4x2QI4xQ", params)
        if height > 1:
            self.note("whether a 2D memset's memory came from hipMallocPitch; it is taken not to have")
            height = number(self._labels[node].brief()[1]) // (width * element_size)  # the slices of a 3D one too
        return self.memory.memset(address, value, element_size, width, height, pitch)

    def memcpy(self, node: int) -> Op:
        """The runtime's own call gives a 1D node's parameters only since 7, and before that stale bytes."""
        shown = self._labels[node].fields()
        flat = not any(map(number, shown["pitch"]))
        if flat and self.backend.version < (7, 0):
            self.note("the kind declared for each 1D copy, which is taken from where its memory is")
            src, dst = (CopySide(self._side_at(address), address) for address in map(number, shown["ptr"]))
            return self.memory.memcpy(dst, src, number(shown["Width"][0]), 1, 1, flat)
        params = self.params("GraphMemcpyNodeGetParams", node, _COPY_PARAMS_SIZE)
        width, height, depth, kind = struct.unpack_from("<3QI", params, 2 * _COPY_SIDE.size)
        sides = []
        for declared, at in zip(_DIRECTIONS.get(kind, ("unified", "unified")), (0, _COPY_SIDE.size), strict=True):
            x, y, z, address, pitch, rows = _COPY_SIDE.unpack_from(params, at)
            sides.append(CopySide(declared, address, pitch, rows, x, y, z))
        return self.memory.memcpy(sides[1], sides[0], width, height, depth, flat)

    def _side_at(self, address: int) -> Side:
        return "host" if self.memory.space_at(address) in HOST_SPACES else "device"
