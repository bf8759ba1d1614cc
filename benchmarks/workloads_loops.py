"""The solver and the decode loop, as graphs and as the same kernels launched one by one, by the host's clock."""

import ctypes
import struct

import numpy as np
from cuda.bindings import driver

from benchmarks.measure import interleave, timed
from benchmarks.report import OURS, Row, as_table
from examples import conjugate_gradient, decode
from hipgraphs.graph.params import Param

ONE_BY_ONE, UNTESTED = "one by one", "one by one, never testing"


class OneByOne:
    """A graph's kernels as plain `cuLaunchKernel` calls, with every argument converted beforehand."""

    def __init__(self, graph, device, stream):
        self._calls, self._blocks, self._positions = [], [], []
        for op in (node.op for node in graph.nodes):
            block, offsets = ctypes.create_string_buffer(op.packed), op.kernel.signature.offsets
            pointers = (ctypes.c_void_p * len(offsets))(*(ctypes.addressof(block) + offset for offset in offsets))
            function = driver.CUfunction(device.backend.function(op.kernel))
            shape = *op.config.grid, *op.config.block, op.config.shared
            self._calls.append((function, *shape, driver.CUstream(stream.handle), ctypes.addressof(pointers), 0))
            self._blocks.append((block, pointers))
            for argument, offset in zip(op.operands, offsets, strict=True):
                if isinstance(argument, Param) and argument.name == "position":
                    self._positions.append((block, offset))

    def launch(self, position=0):
        for block, offset in self._positions:
            struct.pack_into("i", block, offset, position)
        for call in self._calls:
            driver.cuLaunchKernel(*call)


def solver_row(device, side):
    b, stream = np.random.default_rng(0).standard_normal((side, side)), device.stream()
    solver = conjugate_gradient.Solver(device, device.array(b))
    whole, setup = solver.graph.instantiate(device), solver.setup.instantiate(device)
    step, on_host = OneByOne(solver.step, device, stream), device.empty((), "i4", space="pinned")
    unfinished, handle = on_host.numpy(), driver.CUstream(stream.handle)
    flag = on_host.address, driver.CUdeviceptr(solver.unfinished.address), 4, handle

    def as_graph():
        whole.launch(stream=stream)
        driver.cuStreamSynchronize(handle)

    def one_by_one():
        setup.launch(stream=stream)
        while True:
            driver.cuMemcpyDtoHAsync(*flag)
            driver.cuStreamSynchronize(handle)
            if not unfinished:
                return
            step.launch()

    def never_testing():
        setup.launch(stream=stream)
        for _ in range(iterations):
            step.launch()
        driver.cuStreamSynchronize(handle)

    as_graph()
    iterations, x = int(solver.iterations.numpy()), solver.x.numpy()
    assert conjugate_gradient.residual(x, b) < 2e-8
    ways = {OURS: as_graph, ONE_BY_ONE: one_by_one, UNTESTED: never_testing}
    for way in ways.values():
        way()
        assert solver.iterations.numpy() == iterations and np.array_equal(solver.x.numpy(), x)
    timings = interleave({name: timed(way) for name, way in ways.items()}, rounds=3, warm_up=0)
    row = Row(f"solver, {side} by {side}, {iterations:,} iterations", len(solver.step), timings)
    row.speed_up(ONE_BY_ONE)
    row.speed_up(UNTESTED)
    return row


def decode_row(device):
    weights, tokens, stream = decode.random_weights(), device.zeros(decode.CONTEXT + 1, "i4"), device.stream()
    graph = decode.decoder(device, weights, tokens)
    exe, step = graph.instantiate(device), OneByOne(graph, device, stream)

    def as_graph():
        for position in range(decode.CONTEXT):
            exe.launch(stream=stream, position=position)
        stream.synchronize()

    def one_by_one():
        for position in range(decode.CONTEXT):
            step.launch(position)
        stream.synchronize()

    ways = {OURS: as_graph, ONE_BY_ONE: one_by_one}
    for way in ways.values():
        tokens.write(0)
        way()
        decode.check(weights, tokens.numpy())
    row = Row(f"decoding {decode.CONTEXT} tokens", len(graph), interleave({k: timed(way) for k, way in ways.items()}))
    row.speed_up(ONE_BY_ONE)
    return row


def loops_report(device):
    return as_table([*(solver_row(device, side) for side in (64, 256, 1024)), decode_row(device)])
