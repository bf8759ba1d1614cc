"""What is particular to reading one of NVIDIA's graphs."""

from __future__ import annotations

import ctypes
import struct
from functools import cached_property
from itertools import count, takewhile
from typing import Any, NamedTuple

import attrs

from hipgraphs.backends.gpu.queries import succeeds
from hipgraphs.backends.gpu.reading import SHARED_KINDS, GraphReader, OwnedGraph, Wiring
from hipgraphs.backends.gpu.reading_arguments import block_in, from_block, from_pointers, sized_signature
from hipgraphs.backends.gpu.reading_memory import CopySide
from hipgraphs.errors import ArgumentError, FormatError
from hipgraphs.formats.dump_labels import Label
from hipgraphs.formats.dump_syntax import clusters_of
from hipgraphs.formats.dumps import from_dump
from hipgraphs.graph.launch_config import imported_config
from hipgraphs.graph.nodes import Opaque
from hipgraphs.graph.nodes.memcpy import Side
from hipgraphs.graph.op import Op
from hipgraphs.graph.snapshot import EDGE_KINDS, Snapshot
from hipgraphs.kernels.demangle import parameter_types
from hipgraphs.kernels.kernel import ImportedKernel

_KERNEL_PARAMS = struct.Struct("<Q7I4x4Q")  # function, grid, block, shared; pointers, extra, CUkernel, context
_COPY_SIDE = struct.Struct("<3Q8xI4x2Q16x2Q")  # x, y, z; memory type; host and device addresses; pitch, rows
_SIDES: dict[int, Side] = {1: "host", 2: "device", 4: "unified"}
_KINDS_OF_EDGE = {struct.pack("3B5x", port, 0, type_): kind for kind, (type_, port) in EDGE_KINDS.items()}
_VERBOSE, _ORDER_ONLY = 1, 1 << 14
_COOPERATIVE, _CLUSTER, _PRIORITY, _DEVICE_UPDATABLE = 2, 4, 8, 13
_CARRIED = {
    1: "access policy window", 5: "cluster scheduling policy", 9: "memory sync domain map", 10: "memory sync domain",
    11: "preferred cluster size", 14: "shared memory carveout",
}  # fmt: skip
"""A node's other attributes. Programmatic serialization and events are not among them: capture makes those edges."""

_AS_ANY_CAPTURE = (5, 1)  # clusters spread out


class _Function(NamedTuple):
    kernel: ImportedKernel
    offsets: list[int]
    defaults: dict[int, bytes]


class CudaReader(GraphReader):
    kinds = (*SHARED_KINDS, "batch-mem-op", "conditional")

    @cached_property
    def _functions(self) -> dict[int, _Function]:
        return {}

    @cached_property
    def _dumped(self) -> dict[int, Snapshot]:
        return {}

    def read(self, graph: int) -> Snapshot:
        """A clone shares the resources that libraries tie to a graph, so they outlast the source's handle."""
        snapshot, clone = super().read(graph), ctypes.c_uint64()
        with self.backend.current():
            if not isinstance(self.owner[0], OwnedGraph) and succeeds(
                self.backend, "GraphClone", ctypes.byref(clone), graph
            ):
                self.owner.append(OwnedGraph(self.backend, clone.value))
        return snapshot

    def wiring(self, graph: int, nodes: list[int]) -> Wiring:
        index = {node: position for position, node in enumerate(nodes)}
        kinds: dict[tuple[int, int], str] = {}
        for target, node in enumerate(nodes):
            for source, data in self._dependencies(node):
                if data not in _KINDS_OF_EDGE:
                    self.note(f"edges with the data {data.hex()}, which are taken to be default ones")
                kinds[index[source], target] = _KINDS_OF_EDGE.get(data, "default")
        exits = sorted(set(range(len(nodes))).difference(source for source, _ in kinds))
        return Wiring(nodes, list(kinds), kinds, self._oldest_first(graph, exits) if len(exits) > 1 else None)

    def _dependencies(self, node: int) -> list[tuple[int, bytes]]:
        length = ctypes.c_size_t()
        self.backend.c_call("GraphNodeGetDependencies", node, None, None, ctypes.byref(length))
        sources, data = (ctypes.c_uint64 * length.value)(), (ctypes.c_uint64 * length.value)()
        if length.value:
            self.backend.c_call("GraphNodeGetDependencies", node, sources, data, ctypes.byref(length))
        return [(source, word.to_bytes(8, "little")) for source, word in zip(sources, data, strict=True)]

    def _oldest_first(self, graph: int, exits: list[int]) -> list[int]:
        """A capture orders its exits as it joins its streams. Only a dump shows how."""
        dumped = list(next(iter(clusters_of(self.dump(graph, _ORDER_ONLY)).values())).nodes.values())
        return sorted(exits, key=lambda index: Label(dumped[index]).visit or 0, reverse=True)

    def other(self, graph: int, index: int, kind: str) -> Op:
        """No call gives a conditional node's bodies, so they come from a dump: enough to check, not to run."""
        if kind != "conditional":
            return Opaque(kind)
        if graph not in self._dumped:
            try:
                self._dumped[graph] = from_dump(self.dump(graph, _VERBOSE))
            except FormatError as error:
                return Opaque(kind, str(error))
            for unknown in self._dumped[graph].unknowns:
                self.note(f"inside conditional nodes, {unknown}")
        return self._dumped[graph].ops[index]

    def _kernel_params(self, node: int) -> tuple[bytes, int, list[int]]:
        """The struct; the function, though the node may have been given a library's CUkernel; the other fields."""
        params = self.params("GraphKernelNodeGetParams", node, _KERNEL_PARAMS.size)
        function, *fields = _KERNEL_PARAMS.unpack(params)
        return params, function or self.backend.c_create("KernelGetFunction", fields[-2]), fields

    def symbol(self, node: int) -> str:
        name = self.backend.c_create("FuncGetName", self._kernel_params(node)[1])
        return ctypes.string_at(name).decode(errors="replace")

    def kernel(self, node: int) -> Op:
        params, function, (gx, gy, gz, bx, by, bz, shared, pointers, extra, _, context) = self._kernel_params(node)
        if function not in self._functions:
            self._functions[function] = self._function(node, function, params)
        kernel, offsets, defaults = self._functions[function]
        block = b"" if pointers else block_in(extra, self.backend.end_mark)
        if block and not offsets:
            return Opaque("kernel", f"{kernel.name}, whose parameters the driver does not list")
        if context not in (0, self.backend.context):
            self.note("kernels in another context than the device's primary one")
        values = self._attributes(node)
        if carried := tuple((key, values[key]) for key in _CARRIED if values[key] != defaults[key]):
            kernel = attrs.evolve(kernel, attributes=carried)
        for key, value in carried:
            if (key, value[0]) != _AS_ANY_CAPTURE:
                self.note(f"the {_CARRIED[key]} of kernels, which is instantiated, but not checked or saved")
        if any(values[_DEVICE_UPDATABLE][:4]):
            self.note("kernels that the device can update: CUDA updates no graph with one, and here they are plain")
        (priority,), cluster = struct.unpack_from("i", values[_PRIORITY]), struct.unpack_from("3I", values[_CLUSTER])
        launch: Any = (gx, gy, gz), (bx, by, bz), shared, any(values[_COOPERATIVE][:4]), priority
        data = from_pointers(pointers, kernel.signature) if pointers else from_block(block, offsets, kernel.signature)
        return self.launch(kernel, data, imported_config(*launch, cluster if any(cluster) else None))

    def _function(self, node: int, function: int, params: bytes) -> _Function:
        if self.backend.call_anywhere("DeviceGetCount") > 1:  # with one GPU it has no effect
            self.note("kernels' hint for NVLink scheduling, which CUDA does not report, so it is not instantiated")
        symbol = self.symbol(node)
        layout = list(takewhile(bool, (self._parameter(function, position) for position in count())))
        offsets, sizes = [offset for offset, _ in layout], [size for _, size in layout]
        name, signature = self.named(symbol, function)
        if signature is None:
            signature = sized_signature(sizes, parameter_types(symbol))
        elif (stated := [parameter.size for parameter in signature.parameters]) != sizes:
            raise ArgumentError(f"the signature of {name} has parameters of {stated} bytes; the driver says {sizes}")
        kernel = ImportedKernel(name, signature, function, owner=self.owner, vendor="cuda")
        return _Function(kernel, offsets, self._default_attributes(params))

    def _parameter(self, function: int, position: int) -> tuple[int, ...]:
        """Its offset and size, or nothing past the last."""
        offset, size = ctypes.c_size_t(), ctypes.c_size_t()
        found = succeeds(self.backend, "FuncGetParamInfo", function, position, ctypes.byref(offset), ctypes.byref(size))
        return (offset.value, size.value) if found else ()

    def _attributes(self, node: int) -> dict[int, bytes]:
        """Zeros for one that this driver or GPU lacks."""
        values = {}
        for key in (_COOPERATIVE, _CLUSTER, _PRIORITY, _DEVICE_UPDATABLE, *_CARRIED):
            value = ctypes.create_string_buffer(64)
            succeeds(self.backend, "GraphKernelNodeGetAttribute", node, key, value)
            values[key] = value.raw
        return values

    def _default_attributes(self, params: bytes) -> dict[int, bytes]:
        """They depend on the GPU, so they are read from a new node."""
        graph, node = self.new_graph(), ctypes.c_uint64()
        if succeeds(self.backend, "GraphAddKernelNode", ctypes.byref(node), graph.handle, None, 0, params):
            return self._attributes(node.value)
        return dict.fromkeys(_CARRIED, bytes(64))

    def memset(self, node: int) -> Op:
        params = self.params("GraphMemsetNodeGetParams", node, 40)
        address, pitch, value, element_size, width, height = struct.unpack("<2Q2I2Q", params)
        return self.memory.memset(address, value, element_size, width, height, pitch)

    def memcpy(self, node: int) -> Op:
        params = self.params("GraphMemcpyNodeGetParams", node, 2 * _COPY_SIDE.size + 24)
        src, dst = (_copy_side(*_COPY_SIDE.unpack_from(params, at)) for at in (0, _COPY_SIDE.size))
        width, height, depth = struct.unpack_from("<3Q", params, 2 * _COPY_SIDE.size)
        return self.memory.memcpy(dst, src, width, height, depth, flat=height == depth == 1)


def _copy_side(x: int, y: int, z: int, memory_type: int, host: int, device: int, pitch: int, rows: int) -> CopySide:
    if memory_type not in _SIDES:
        return CopySide("device", 0)
    return CopySide(_SIDES[memory_type], host if _SIDES[memory_type] == "host" else device, pitch, rows, x, y, z)
