"""A memset, a copy or a grid of size zero does nothing, and keeps its place in the graph."""

import numpy as np
import pytest

import hipgraphs as hg
from hipgraphs.memory.buffer import all_bytes
from hipgraphs.testing.arena import arena_on

pytestmark = pytest.mark.filterwarnings("error::hipgraphs.DriverWarning")
COUNT = hg.Kernel("__global__ void count(int* y, int step) { y[blockIdx.x] += step; }", "count")


def batch(memory, n, pinned):
    g = hg.Graph()
    g.memset(memory[0, :n], 5)
    g.memcpy(memory[1, :n], memory[0, :n])
    g.kernel(COUNT, memory[1, :n], 1, grid=n, block=1)
    g.memcpy(pinned[:n], memory[1, :n])
    return g


def check(exe, memory, pinned, n, /, **values):
    memory.write(np.zeros((2, 4), "i4"))
    pinned.write(np.zeros(4, "i4"))
    exe.launch(**values)
    assert memory.numpy().tolist() == [[value] * n + [0] * (4 - n) for value in (5, 6)]
    assert pinned.numpy().tolist() == [6] * n + [0] * (4 - n)


@pytest.mark.parametrize("how", ["update", "become"])
@pytest.mark.parametrize("sizes", [(0, 3, 0, 4), (2, 0, 1)])
def test_updates_to_and_from_an_empty_batch_work(dev, sizes, how):
    memory, pinned = dev.zeros((2, 4), "i4"), dev.zeros(4, "i4", space="pinned")
    exe = batch(memory, sizes[0], pinned).instantiate(dev)
    for n in sizes:
        assert getattr(getattr(exe, how)(batch(memory, n, pinned)), "method", "") != "instantiate"
        check(exe, memory, pinned, n)


@pytest.mark.parametrize("first", [0, 4])
def test_a_parameter_may_be_zero(dev, first):
    memory, pinned = dev.zeros((2, 4), "i4"), dev.zeros(4, "i4", space="pinned")
    g, n = hg.Graph(), hg.Param("n", first, range=(0, 4))
    g.memset(memory[0], 5, width=n)
    g.memcpy(memory[1], memory[0], width=4 * n)
    g.kernel(COUNT, memory[1], hg.Param("step", 7), grid=n, block=1)
    g.memcpy(pinned, memory[1], width=4 * n)
    assert len(g.edges) == 3
    exe = g.instantiate(dev)
    for size in (0, 0, 2, 2, 0, 4):
        check(exe, memory, pinned, size, n=size, step=1)


def test_every_way_to_be_empty_does_nothing_here_and_from_a_file(dev, tmp_path):
    a, b, g = dev.zeros((4, 4), "i4", name="a"), dev.array(np.ones((4, 4), "i4"), name="b"), hg.Graph()
    g.memset(a[:0, :2], 1)
    g.memset(a, 1, width=4, height=0)
    g.memset(a, 1, width=0, height=4, pitch=16)
    g.memcpy(a[:, :0], b[:0])
    g.memcpy(a, b, width=16, height=0)
    g.memcpy(a, b, width=0, height=4, dst_pitch=16, src_pitch=16)
    g.kernel(COUNT, a, 1, grid=(4, 0), block=1)
    hg.save(g, tmp_path / "g.json")
    loaded = hg.load(tmp_path / "g.json").bind({"a": a, "b": b})
    g.memcpy(dev.zeros(0, "i4"), np.zeros(0, "i4"))
    for graph in (g, hg.optimize(g), loaded):
        graph.instantiate(dev).launch()
    assert not a.numpy().any()


def test_empty_nodes_get_the_edges_of_full_ones_and_race_with_nothing(dev):
    def graph(n):
        g, inner, out = hg.Graph(), hg.Graph(), dev.zeros(8, "i4")
        scratch = g.alloc(8, "i4")
        g.memset(scratch[:n], 1)
        g.memset(scratch[4 : 4 + n], 1)
        inner.memcpy(out[:n], scratch[4:], width=4 * n)
        g.child(inner)
        g.free(scratch)
        g.memset(out[:n], 2, after=())
        return g

    empty, full = ([(a.index, b.index) for a, b in graph(n).edges] for n in (0, 4))
    assert empty == full and len(hg.find_races(graph(4))) == 1 and not hg.find_races(graph(0))
    graph(0).instantiate(dev).launch()


@pytest.mark.cuda
def test_an_empty_copy_keeps_its_kind_of_memory_and_an_empty_grid_its_attributes():
    dev = hg.device("cuda")
    pooled, out = all_bytes(arena_on(dev).blocks["pooled"]), dev.zeros(4, "i4")

    def graph(n):
        g = hg.Graph()
        g.memcpy(pooled[:16].view("i4")[:n], dev.zeros(4, "i4")[:n])
        g.kernel(COUNT, out, 1, grid=n, block=1, cluster=2)
        g.kernel(COUNT, out, 10, grid=n, block=1, cooperative=True)
        return g

    exe = graph(0).instantiate(dev)
    for n in (2, 0, 4):
        exe.update(graph(n))
        exe.launch()
    assert out.numpy().tolist() == [22, 22, 11, 11]
    arena_on(dev).collect()
