"""Every pass keeps a graph's results, on every device."""

import random

import numpy as np
import pytest

import hipgraphs as hg
from tests.passes.programs import CELL, chained, cluttered, inferred, interpret, random_bytes, random_program
from tests.runtime.kernels import ONE, bump, put, run

PASSES = {
    "prune": {"lanes": None, "fuse": False},
    "fold": {"lanes": 3, "fuse": False},
    "fuse": {"lanes": None},
    "loosen": {"lanes": None, "fuse": False, "loosen": True},
    "all": {"lanes": 2, "loosen": True, "driver": "cuda"},
}


def check_random_program(dev, options, seed):
    rng = random.Random(seed)
    cells = rng.choice([6, 40])
    program, data = random_program(rng, 40, cells), random_bytes(CELL * cells, seed)
    memory = dev.array(data)
    graph = chained(program, memory) if options.get("loosen") and seed % 2 else cluttered(program, memory, rng)
    optimized = hg.optimize(graph, **options)
    assert hg.find_races(optimized) == []
    assert len(optimized) < len(graph) or optimized.snapshot().sources != graph.snapshot().sources
    run(optimized, dev)
    assert np.array_equal(memory.numpy(), interpret(program, data)), f"seed {seed}"


@pytest.mark.parametrize("name", PASSES)
def test_random_programs(dev, name):
    for seed in range(40 if dev.kind == "cuda" else 8):
        check_random_program(dev, PASSES[name], seed)


@pytest.mark.parametrize("name", PASSES)
def test_random_programs_in_random_orders(name):
    for seed in range(100, 112):
        check_random_program(hg.device("cpu", seed=seed % 4), PASSES[name], seed)


def test_fused_copies_at_every_alignment(dev):
    cases = [(a, b, n) for a in (0, 1, 2, 4, 8, 15) for b in (0, 1, 4, 6, 15) for n in (1, 15, 16, 17, 99)]
    cases += [(3, 3, 70_001), (0, 1, 9_000)]
    starts = np.cumsum([0] + [(n + 48) // 16 * 16 for _, _, n in cases])
    before, source = random_bytes(starts[-1], 1), random_bytes(starts[-1], 2)
    dst, src, graph = dev.array(before), dev.array(source), hg.Graph()
    for start, (a, b, n) in zip(starts, cases, strict=False):
        graph.memcpy(dst[start + a : start + a + n], src[start + b : start + b + n])
        before[start + a : start + a + n] = source[start + b : start + b + n]
    optimized = hg.optimize(graph)
    assert [node.kind for node in optimized.nodes] == ["kernel", "kernel"]
    run(optimized, dev)
    assert np.array_equal(dst.numpy(), before)


def test_fused_memsets_keep_their_bit_patterns(dev):
    values = {"u1": 7, "i2": -2, "f2": 1.5, "f4": -0.1, "i8": -1, "f8": 0.0}
    buffers = {dtype: dev.array(np.full(5000, 3, dtype)) for dtype in values}
    graph = hg.Graph()
    for dtype, value in values.items():
        graph.memset(buffers[dtype][1:-2], value)
    optimized = hg.optimize(graph)
    assert len(optimized) == 1
    run(optimized, dev)
    for dtype, value in values.items():
        assert np.array_equal(buffers[dtype].numpy(), np.array([3, *[value] * 4997, 3, 3], dtype))


def test_children_loops_and_scratch(dev):
    program, data = random_program(random.Random(1), 30, 40), random_bytes(CELL * 40)
    memory, turns, out = dev.array(data), dev.zeros(1, "i4"), dev.zeros(6, "i4")
    body = hg.Graph()
    body.child(inferred(program, memory))
    body.kernel(bump, turns, -1, **ONE)
    graph = hg.Graph()
    graph.kernel(put, turns, 2, **ONE)
    graph.while_(turns, body, limit=10)
    scratch = graph.alloc(6, "i4")
    for place in range(6):
        graph.memset(scratch[place : place + 1], place)
        graph.memcpy(out[5 - place : 6 - place], scratch[place : place + 1])
    graph.free(scratch)
    optimized = hg.optimize(graph, lanes=2, loosen=True)
    assert optimized.snapshot().total_nodes < graph.snapshot().total_nodes - 10
    run(optimized, dev)
    assert np.array_equal(memory.numpy(), interpret(program * 2, data))
    assert out.numpy().tolist() == [5, 4, 3, 2, 1, 0]


def test_names_and_parameters_still_work(dev):
    y, other, graph = dev.zeros(8, "i4"), dev.zeros(1, "i4"), hg.Graph()
    for place in range(5):
        graph.memset(y[place : place + 1], 1)
    graph.memset(y[5:6], 2, name="optional")
    graph.memset(y[6:7], hg.Param("value", 3))
    graph.memset(hg.Param("target", y[7:8]), 4)
    with hg.optimize(graph).instantiate(dev) as exe:
        assert len(exe.graph) == 4
        exe.disable("optional")
        exe.launch(value=9, target=other)
    assert [*y.numpy(), *other.numpy()] == [1, 1, 1, 1, 1, 0, 9, 0, 4]


def test_an_optimized_graph_takes_new_addresses_and_sizes(dev):
    def copies(dst, src, size):
        graph = hg.Graph()
        for start in range(0, 6 * size, size):
            graph.memcpy(dst[start : start + size], src[start : start + size])
        return hg.optimize(graph)

    data = random_bytes(6 * 30_001)
    dst = dev.zeros(len(data))
    with copies(dev.zeros(96), dev.zeros(96), 16).instantiate(dev) as exe:
        exe.update(copies(dst, dev.array(data), 30_001))
        exe.launch()
    assert np.array_equal(dst.numpy(), data)
