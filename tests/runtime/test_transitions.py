"""Whole updates, and `become`."""

import numpy as np
import pytest

import hipgraphs as hg
from tests.runtime.kernels import ONE, bump, put


def chain(y, values, order=None, names=True):
    """y[i] = values[i], one after another, with the nodes created in `order`."""
    g, order = hg.Graph(), order or range(len(values))
    nodes = {i: g.kernel(put, y[i:][:1], values[i], **ONE, after=(), name=f"put{i}" if names else None) for i in order}
    for i in range(1, len(values)):
        g.add_edge(nodes[i - 1], nodes[i])
    return g


def launched(exe, y, **values):
    y.write(0)
    exe.launch(**values)
    return y.numpy().tolist()


@pytest.mark.parametrize("method", ["update", "become"])
def test_names_nodes_and_disabling_follow_the_pairing(dev, method):
    y = dev.zeros(3, "i4")
    first = chain(y, [1, 2, 3])
    exe = first.instantiate(dev)
    exe.disable("put0")
    getattr(exe, method)(chain(y, [4, 5, hg.Param("last", 6)], order=[2, 0, 1], names=False))
    assert launched(exe, y) == [0, 5, 6]
    exe.change("put1", value=7)
    exe.enable(first["put0"])
    assert launched(exe, y, last=8) == [4, 7, 8]


def test_a_disabled_node_goes_by_its_name_where_the_pairing_would_swap_it(dev):
    y, old, new = dev.zeros(2, "i4"), hg.Graph(), hg.Graph()
    for g, order in ((old, (0, 1)), (new, (1, 0))):
        for i in order:
            g.kernel(put, y[i:][:1], i + 1, **ONE, name=f"put{i}")
    exe = old.instantiate(dev)
    exe.disable("put0")
    exe.update(new)
    assert launched(exe, y) == [0, 2]


def test_an_update_replaces_values_that_launches_gave(dev):
    y = dev.zeros(1, "i4")
    g = chain(y, [hg.Param("a", 1)])
    exe = g.instantiate(dev)
    for method in (exe.update, exe.become):
        assert (launched(exe, y, a=2), launched(exe, y, a=3)) == ([2], [3])
        method(g)
        assert launched(exe, y) == [1]


def test_become_takes_the_cheapest_way(dev):
    y = dev.zeros(12, "i4")
    exe = chain(y, range(10)).instantiate(dev)
    steps = [
        (list(range(10)), "nothing"),
        ([*range(9), 50], "patch"),
        (list(range(20, 30)), "update" if dev.kind == "cuda" else "patch"),
        (list(range(12)), "instantiate"),
    ]
    for values, method in steps:
        transition = exe.become(chain(y, values))
        assert (transition.method, launched(exe, y)[: len(values)]) == (method, values)
    assert "node-count" in transition.reason


def test_become_aligns_a_graph_that_was_built_in_another_order(dev):
    y = dev.zeros(2, "i4")

    def build(value, memset_first):
        g = hg.Graph()
        adders = [lambda: g.memset(y[:1], value), lambda: g.kernel(put, y[1:], value + 1, **ONE)]
        for adder in adders if memset_first else adders[::-1]:
            adder()
        return g

    exe = build(1, True).instantiate(dev)
    transition = exe.become(build(5, False))
    assert (transition.method, transition.verdict.code) == ("align", hg.UpdateResult.NODE_TYPE_CHANGED)
    assert launched(exe, y) == [5, 6]


def test_become_patches_inside_children_and_keeps_host_nodes(dev):
    y, calls = dev.zeros(1, "i4"), []

    def build(by):
        inner, g = hg.Graph(), hg.Graph()
        inner.kernel(bump, y, by, **ONE)
        g.child(inner)
        g.host(calls.clear)
        return g

    exe = build(1).instantiate(dev)
    assert exe.become(build(2)).method == "patch"
    calls.append("not called")
    garbage = [np.zeros(8) for _ in range(100)]
    assert (launched(exe, y), calls, len(garbage)) == ([2], [], 100)


def test_the_cpu_device_refuses_what_either_vendor_would():
    y = hg.device("cpu").zeros((4, 4), "u1")
    g = hg.Graph()
    g.memset(y[:, :2], 1)
    with pytest.raises(hg.UpdateError, match="on hip"):
        g.instantiate(hg.device("cpu")).update(g)
    assert g.instantiate(hg.device("cpu", driver="cuda")).update(g).safe


def test_a_seed_shakes_out_races():
    def outcomes(dev):
        y, g = dev.zeros(1, "i4"), hg.Graph()
        for value in (1, 2):
            g.kernel(put, y, value, **ONE, after=())
        exe = g.instantiate(dev)
        return [launched(exe, y)[0] for _ in range(20)]

    seeded = outcomes(hg.device("cpu", seed=1))
    assert (set(outcomes(hg.device("cpu"))), set(seeded)) == ({2}, {1, 2})
    assert outcomes(hg.device("cpu", seed=1)) == seeded
