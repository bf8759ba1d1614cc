import copy
import gc
import random
import weakref

import networkx as nx
import numpy as np
import pytest

from hipgraphs.errors import ArgumentError, GraphError
from hipgraphs.graph.graph import Graph
from hipgraphs.graph.nodes import Empty, Event
from hipgraphs.graph.snapshot import assemble
from tests.model.examples import axpy, edges, floats


@pytest.fixture
def g():
    """a -> b -> c, where a and b are kernels."""
    graph, x = Graph(), floats()
    axpy(graph, x, x, name="a")
    axpy(graph, x, x, name="b")
    graph.memset(x, 0, name="c")
    return graph


def test_every_kind_of_node_keeps_its_name_and_place(g):
    g.memcpy(floats(), floats())
    g.empty()
    g.host(print)
    g.record(Event())
    g.wait(Event())
    last = g.child(Graph(), name="last")
    kinds = ["kernel", "kernel", "memset", "memcpy", "empty", "host", "record", "wait", "child"]
    assert [node.kind for node in g.nodes] == kinds
    assert g["last"] is g[8] is last
    assert repr(last) == "child 'last' (#8)"


def test_stated_edges_keep_their_order(g):
    g.empty(after=[g["c"], "a", g["b"]])
    g.host(print, after=())
    g.empty(after=g["a"])
    g.add_edge(g[4], "a")
    assert edges(g)[2:] == [(2, 3), (0, 3), (1, 3), (0, 5), (4, 0)]


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda g: g.empty(after=[Graph().empty()]), GraphError, r"empty \(#3\): .*another graph"),
        (lambda g: g.empty(after=g.copy().nodes), GraphError, "another graph"),
        (lambda g: g.empty(after=["a", g["a"]]), GraphError, "twice"),
        (lambda g: g.empty(after=[0]), ArgumentError, "not int"),
        (lambda g: g.empty(after="z"), GraphError, "no node 'z'"),
        (lambda g: g.empty(name=3), ArgumentError, "a name is a string"),
        (lambda g: g.host(3, name="h"), ArgumentError, "host 'h' .*a function"),
        (lambda g: g.record(None), ArgumentError, "record .*Event"),
        (lambda g: g.wait(1), ArgumentError, "wait .*Event"),
        (lambda g: g.child(Graph), ArgumentError, "must be a hipgraphs.Graph"),
        (lambda g: g.add_edge("c", "a"), GraphError, "memset 'c' .* kernel 'a' .*cycle"),
        (lambda g: g.add_edge("a", "a"), GraphError, "cycle"),
        (lambda g: g.add_edge("a", "b"), GraphError, "already"),
        (lambda g: g.add_edge("a", Graph().empty()), GraphError, "another graph"),
        (lambda g: g.add_edge("a", "c", kind="fast"), GraphError, "unknown kind"),
        (lambda g: g.add_edge("a", "c", kind="programmatic"), GraphError, "joins two kernels"),
        (lambda g: g.remove_edge("a", "c"), GraphError, "no edge"),
        (lambda g: g.remove("a", "z"), GraphError, "no node"),
        (lambda g: g.change("b", n=2**40), GraphError, r"kernel 'b' \(#1\): .*out of range"),
        (lambda g: g.change("b", args={9: 1}), ArgumentError, "no argument 9"),
        (lambda g: g.change("b", args=3), ArgumentError, "args is"),
        (lambda g: g.change("c", colour=1), ArgumentError, "no field 'colour'"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(g, mistake, error, message):
    before = [node.op for node in g.nodes], g.edges
    with pytest.raises(error, match=message):
        mistake(g)
    assert ([node.op for node in g.nodes], g.edges) == before


def test_a_shared_name_cannot_be_looked_up(g):
    g.empty(name="a")
    with pytest.raises(GraphError, match="2 nodes match 'a'"):
        g["a"]


def test_exactly_the_edges_that_close_a_cycle_are_refused():
    for seed in range(20):
        rng, g, known = random.Random(seed), Graph(), nx.empty_graph(12, nx.DiGraph)
        nodes = [g.empty() for _ in known]
        for a, b in rng.sample([(a, b) for a in known for b in known], 50):
            if nx.has_path(known, b, a):
                with pytest.raises(GraphError, match="cycle"):
                    g.add_edge(nodes[a], nodes[b])
            else:
                g.add_edge(nodes[a], nodes[b])
                known.add_edge(a, b)
        assert sorted(edges(g)) == sorted(known.edges)


def test_removal_renumbers_and_keeps_kinds_of_edges(g):
    first, last = g["a"], axpy(g, floats(), floats(), name="d")
    g.add_edge("b", "d", kind="programmatic")
    g.remove(first)
    g.remove_edge("b", "c")
    assert (edges(g), last.index, g.copy().edge_kind("b", "d")) == ([(0, 2)], 2, "programmatic")
    with pytest.raises(GraphError, match="was removed"):
        g.add_edge(first, last)


def test_a_change_keeps_the_edges_and_spares_earlier_snapshots(g):
    before = g.snapshot()
    g.change("b", a=5.0, args={3: 9}, grid=7)
    g.change("c", dst=floats(10))
    assert (g["b"].op.operands[2:], g["b"].op.config.grid, g["c"].op.width) == ((5.0, 9), (7, 1, 1), 10)
    assert (before.ops[1].operands[2:], edges(g)) == ((2.0, 4), [(0, 1), (1, 2)])


@pytest.mark.parametrize("duplicate", [Graph.copy, copy.copy, copy.deepcopy])
def test_a_copy_is_edited_apart_and_uses_the_same_memory(g, duplicate):
    other = duplicate(g)
    other.change("a", n=1)
    other.memset(g["c"].op.dst, 1)
    assert (len(g), g["a"].op.operands[3]) == (3, 4)
    assert edges(other) == [*edges(g), (2, 3)]


def test_closing_lets_go_of_memory():
    array = np.zeros(4, "f4")
    alive = weakref.ref(array)
    with Graph() as g:
        g.memcpy(array, floats())
        del array
        gc.collect(0)
        assert alive() is not None
    g.close()
    assert alive() is None
    for use in (g.empty, g.copy):
        with pytest.raises(GraphError, match="closed"):
            use()


def test_edges_past_the_limit_are_refused(g, monkeypatch):
    monkeypatch.setattr("hipgraphs.graph.graph.MAX_EDGES", 2)
    for attempt in (lambda: g.host(print), lambda: g.empty(after=[g["a"]]), lambda: g.add_edge("a", "c")):
        with pytest.raises(GraphError, match="limited to 2 edges"):
            attempt()
    assert (len(g), len(g.edges)) == (3, 2)


@pytest.mark.parametrize(
    ("pairs", "options", "message"),
    [
        ([(0, 1), (1, 0)], {}, "cycle"),
        ([(0, 2)], {}, "not there"),
        ([(0, 1), (0, 1)], {}, "twice"),
        ([(0, 1)], {"edge_kinds": {(0, 1): "fast"}}, "unknown edge kind"),
        ([(0, 1)], {"exit_order": [0]}, "exit order"),
    ],
)
def test_a_graph_assembled_at_once_is_checked(pairs, options, message):
    with pytest.raises(GraphError, match=message):
        assemble([Empty(), Empty()], [None, None], pairs, **options)
