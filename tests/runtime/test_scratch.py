"""Scratch memory, and sizes that follow a parameter."""

import numpy as np
import pytest

import hipgraphs as hg
from hipgraphs.backends.scratch import plan_scratch
from tests.runtime.kernels import ONE, add, put
from tests.timing import cpu_seconds

N = 64
WIDE = {"grid": 1, "block": N}


def doubling(y, rounds, size=N):
    """Each round doubles `y` through a scratch buffer of its own."""
    g = hg.Graph()
    for number in range(rounds):
        scratch = g.alloc(size, "i4", name=f"t{number}")
        g.kernel(add, scratch[-N:], y, y, N, **WIDE, name=f"double{number}")
        g.memcpy(y, scratch[-N:])
        g.free(scratch, name=f"free{number}")
    return g


def result(exe, y):
    y.write(1)
    exe.launch()
    exe.launch()
    return set(y.numpy().tolist())


def test_scratch_serves_each_launch_and_each_update(dev):
    y = dev.zeros(N, "i4")
    g = doubling(y, 3)
    exe = g.instantiate(dev)
    assert result(exe, y) == {64}
    g.change("double0", b=dev.zeros(N, "i4"))
    assert exe.update(g).safe and result(exe, y) == {16}
    assert exe.become(doubling(y, 3, 5000)).method == ("update" if dev.kind == "cuda" else "instantiate")
    assert result(exe, y) == {64}
    exe.change("double1", b=dev.zeros(N, "i4"))
    assert result(exe, y) == {16}


def test_buffers_share_memory_only_if_their_users_are_ordered():
    y, z, both = hg.placeholder(N, "i4"), hg.placeholder(N, "i4"), hg.Graph()
    for node in doubling(y, 5).nodes + doubling(z, 5, 2 * N).nodes:
        both.add(node.op)
    assert plan_scratch(doubling(y, 5).snapshot())[1] == 4 * N
    assert plan_scratch(both.snapshot())[1] == 4 * N + 8 * N


def test_a_new_user_ends_the_sharing(dev):
    y, g = dev.zeros(1, "i4"), hg.Graph()
    a, b = g.alloc(1, "i4", name="a"), g.alloc(1, "i4", name="b")
    last = g.kernel(put, a, 1, **ONE, after=g.nodes)
    last = g.kernel(put, b, 20, **ONE, after=last)
    last = g.kernel(add, y, b, b, 1, **ONE, after=last, name="sum")
    g.free(a, after=last)
    g.free(b, after=last)
    exe = g.instantiate(dev)
    exe.change("sum", a=a)
    assert result(exe, y) == {21}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda g, t: g.remove("free0"), r"alloc 't0' \(#0\): .*never freed"),
        (lambda g, t: g.remove("t0"), "kernel 'double0' .*'t0' that this graph does not allocate"),
        (lambda g, t: g.free(t, name="again"), "free 'again' .*free 'free0' .* already"),
        (lambda g, t: g.memset(t, 0, name="late"), "memset 'late' .*after free 'free0'"),
        (lambda g, t: g.remove_edge("t0", "double0"), "kernel 'double0' .*before alloc 't0'"),
        (lambda g, t: g.host(print, reads=t), "host function cannot reach scratch"),
    ],
)
def test_a_wrong_lifetime_is_refused(dev, damage, message):
    g = doubling(dev.zeros(N, "i4"), 1)
    damage(g, g["t0"].op.buffer)
    with pytest.raises(hg.GraphError, match=message):
        g.instantiate(dev)


def test_a_change_or_a_new_buffer_cannot_use_scratch_outside_its_life(dev):
    y, inner = dev.zeros(N, "i4"), hg.Graph()
    g = doubling(y, 1)
    inner.kernel(add, y, y, hg.Param("more", dev.zeros(N, "i4")), N, **WIDE, name="late")
    g.child(inner, after="free0")
    exe, scratch = g.instantiate(dev), g["t0"].op.buffer
    for mistake in (lambda: exe.change("late", b=scratch), lambda: exe.launch(more=scratch)):
        with pytest.raises(hg.GraphError, match=r"kernel 'late' \(#4.0\): it can run after free 'free0'"):
            mistake()
    assert result(exe, y) == {4}


def test_a_parameter_can_go_to_scratch_memory_and_back(dev):
    y, ones, g = dev.zeros(N, "i4"), dev.array(np.ones(N, "i4")), hg.Graph()
    first, second = g.alloc(N, "i4", name="first"), g.alloc(N, "i4", name="second")
    filled = [g.memset(first, 10), g.memset(second, 100)]
    adding = g.kernel(add, y, y, hg.Param("more", ones), N, **WIDE, after=filled)
    for scratch in (first, second):
        g.free(scratch, after=adding)
    with g.instantiate(dev) as exe:
        for more in (first, second, first, ones, second):
            exe.launch(more=more)
        assert set(y.numpy()) == {221}


def test_checking_and_sharing_are_near_linear():
    cpu = hg.device("cpu")

    def seconds(rounds):
        g = doubling(cpu.zeros(N, "i4"), rounds)
        return cpu_seconds(lambda: g.copy().instantiate(cpu))

    assert seconds(1000) < 40 * seconds(100)


def test_one_executable_serves_every_size(dev):
    n = hg.Param("n", 1, range=(1, 40))
    filled, counted, copied = (dev.zeros(41, "i4") for _ in range(3))
    g = hg.Graph()
    g.memset(filled, 7, width=n)
    g.kernel(put, counted, 3, grid=(n + 1) // 2, block=1)
    g.memcpy(copied, dev.array(np.ones(40, "i4")), width=n * 4)
    exe = g.instantiate(dev)
    program = exe._program
    for size in [*range(1, 41), 5]:
        for buffer in (filled, counted, copied):
            buffer.write(0)
        exe.launch(n=size)
        assert [np.count_nonzero(b.numpy()) for b in (filled, counted, copied)] == [size, (size + 1) // 2, size]
    for size in (0, 41, -1):
        with pytest.raises(hg.GraphError, match="outside its range"):
            exe.launch(n=size)
    assert (exe.params, exe._program) == ({"n": 5}, program)
    with pytest.raises(hg.GraphError, match="out of bounds"):
        g.memset(filled, 0, width=n + 2)


def test_a_free_node_may_be_created_before_the_nodes_that_use_its_memory(dev):
    y, g, backwards = dev.zeros(1, "i4"), hg.Graph(), hg.Graph()
    scratch = g.alloc(1, "i4")
    g.memset(scratch, 7)
    g.memcpy(y, scratch)
    g.free(scratch)
    nodes = {node: backwards.add(node.op, after=()) for node in reversed(g.nodes)}
    for source, target in g.edges:
        backwards.add_edge(nodes[source], nodes[target])
    backwards.instantiate(dev).launch()
    assert y.numpy() == 7
