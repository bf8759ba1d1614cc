"""Graphs that could update each other still can once both are optimized."""

import random

import pytest

import hipgraphs as hg
from hipgraphs.graph.snapshot import assemble
from tests.passes.programs import CELL, add_instruction, chained, random_program
from tests.update import shapes


def random_pair(rng):
    """The same kinds of node and the same edges, with unrelated addresses, overlaps, sizes and values."""
    count, edges = rng.choice([shapes.random_edges(rng, 40), shapes.fan(20), shapes.chains(12, 3), shapes.tree(31)])
    kinds = rng.choices(["mix", "copy", "set", "empty"], [1, 3, 3, 1], k=count)

    def graph():
        memory, large = hg.placeholder(CELL * 8), hg.placeholder((2, 1 << 30))
        program = random_program(rng, 150, 8)

        def add(graph, label, **options):
            if kinds[label] == "empty":
                return graph.empty(**options)
            if kinds[label] == "copy" and rng.random() < 0.2:
                return graph.memcpy(large[0], large[1], **options)
            return add_instruction(graph, memory, rng.choice([i for i in program if i[0] == kinds[label]]), **options)

        return shapes.build(count, edges, add)

    return graph(), graph()


def reordered(graph, rng, driver):
    """A random order of nodes and edges, but for the orders that `driver` pairs by."""
    old, side = graph.snapshot(), int(driver == "cuda")
    edges = list(zip(old.sources, old.targets, strict=True))
    inner = {edge[1 - side] for edge in edges}
    order = shuffled(range(len(old.ops)), rng, lambda node: node if node in inner else -1)
    place = {node: index for index, node in enumerate(order)}
    edges = [(place[a], place[b]) for a, b in shuffled(edges, rng, lambda edge: edge[side])]
    return hg.Graph.from_snapshot(assemble([old.ops[node] for node in order], [None] * len(order), edges))


def shuffled(items, rng, group):
    """Items of one group keep their order."""
    queues = {}
    for item in items:
        queues.setdefault(group(item), []).append(item)
    return [queues[group(item)].pop(0) for item in rng.sample(list(items), len(items))]


def assert_interchangeable(a, b, driver):
    for verdict in (hg.check_update(a, b, driver), hg.check_update(b, a, driver)):
        assert verdict.safe, verdict


@pytest.mark.parametrize("driver", ["cuda", "hip"])
def test_graphs_that_only_this_driver_pairs(driver):
    for seed in range(40):
        rng = random.Random(seed)
        a, b = random_pair(rng)
        b = reordered(b, rng, driver)
        assert_interchangeable(a, b, driver)
        options = {"lanes": rng.choice([None, 1, 2, 5]), "fuse": rng.random() < 0.7, "driver": driver}
        assert_interchangeable(hg.optimize(a, **options), hg.optimize(b, **options), driver)


def test_graphs_built_in_one_order_on_both_drivers():
    for seed in range(25):
        a, b = (hg.optimize(graph, lanes=3) for graph in random_pair(random.Random(seed)))
        assert_interchangeable(a, b, "cuda")
        assert_interchangeable(a, b, "hip")


def test_loosened_graphs_whose_buffers_overlap_alike():
    for seed in range(10):
        program = random_program(random.Random(seed), 40, 20)
        a = chained(program, hg.placeholder(CELL * 20))
        b = chained(program, hg.placeholder(CELL * 30)[4 * seed :])
        for driver in ("cuda", "hip"):
            assert_interchangeable(hg.optimize(a, loosen=True), hg.optimize(b, loosen=True), driver)


def test_a_child_whose_edges_came_in_another_order():
    def parent(edges):
        graph = hg.Graph()
        graph.child(shapes.build(12, edges, shapes.numbered))
        return graph

    edges = shapes.fan(10)[1]
    a, b = parent(edges), parent(edges[::-1])
    assert_interchangeable(a, b, "hip")
    assert_interchangeable(hg.optimize(a, lanes=3), hg.optimize(b, lanes=3), "hip")
