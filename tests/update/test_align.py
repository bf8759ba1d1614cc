import contextlib
import itertools
import random

import numpy as np
import pytest

import hipgraphs as hg
from hipgraphs.graph.snapshot import assemble
from hipgraphs.testing.raw import RawProgram
from hipgraphs.update.align import aligned
from hipgraphs.update.profiles import PROFILES
from hipgraphs.update.sameness import same_graph, same_wiring
from tests.timing import cpu_seconds
from tests.update import shapes
from tests.update.shapes import ADD, FILL, INTS, NARROW, OTHER, PINNED, build, fill, numbered

BOTH = ("cuda", "hip")
SYMMETRIC = {
    "no edges": shapes.chains(300, 1),
    "fan": shapes.fan(298),
    "equal chains": shapes.chains(60, 5),
    "grid": shapes.grid(17),
    "complete layers": shapes.complete_layers(12, 6),
    "tree": shapes.tree(300),
    "butterfly": shapes.butterfly(5),
    "rings": shapes.rings(*[3] * 10, *[4] * 10, *range(5, 14)),
    "regular layers": shapes.regular_layers(random.Random(0), 30, 10),
}


def mixed(graph, label, **options):
    """Nodes that only some others can replace."""
    adders = [
        lambda: fill(graph, label, **options),
        lambda: fill(graph, label, cooperative=True, **options),
        lambda: fill(graph, label, NARROW, **options),
        lambda: fill(graph, label, block=128, **options),
        lambda: graph.memset(INTS, label, **options),
        lambda: graph.memcpy(PINNED, INTS, **options),
        lambda: graph.memcpy(INTS, PINNED, **options),
        lambda: graph.memcpy(OTHER[label:], INTS, width=4, height=2, **options),
        lambda: graph.empty(**options),
    ]
    return random.Random(label).choice(adders)()


def meaning(graph):
    return {node.op for node in graph.nodes}, {(a.op, b.op, graph.edge_kind(a, b)) for a, b in graph.edges}


def repaired(old, new, drivers=BOTH):
    result = hg.align(old, new, drivers)
    assert result is not None
    assert all(hg.check_update(old, result, driver).safe for driver in drivers)
    assert (len(result), meaning(result)) == (len(new), meaning(new))
    return result


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("driver", BOTH)
def test_shuffled_random_graphs_are_put_back(driver, named):
    rng = random.Random(f"{driver}{named}")
    for count in (*range(12), 30, 100, 300):
        shape = shapes.random_edges(rng, count)
        old = build(*shape, mixed, named=named)
        result = repaired(old, build(*shape, mixed, rng=rng, named=named), [driver])
        assert same_graph(old.snapshot(), result.snapshot())
        assert [node.name for node in result.nodes] == [node.name for node in old.nodes]


@pytest.mark.parametrize("shape", SYMMETRIC)
def test_symmetric_graphs_are_put_back(shape):
    rng, shape = random.Random(1), SYMMETRIC[shape]
    for add in ((), (mixed,)):
        old = build(*shape, *add)
        result = repaired(old, build(*shape, *add, rng=rng))
        assert same_wiring(old.snapshot(), result.snapshot()) and same_graph(old.snapshot(), result.snapshot())


@pytest.mark.parametrize("driver", BOTH)
def test_it_finds_an_order_exactly_when_trying_every_order_does(driver):
    rng, outcomes = random.Random(2), set()
    for _ in range(60):
        shapes_ = [shapes.random_edges(random.Random(rng.randrange(4)), 4) for _ in range(2)]
        labels = rng.sample(range(40), 4)
        others = [rng.choice([label, label, rng.choice(labels)]) for label in labels]
        old = build(*shapes_[0], lambda graph, i, labels=labels, **o: mixed(graph, labels[i], **o))
        new = build(*rng.choice(shapes_), lambda graph, i, labels=others, **o: mixed(graph, labels[i], **o), rng=rng)
        wiring, ops = [(a.index, b.index) for a, b in old.edges], [node.op for node in new.nodes]
        orders = (assemble(order, [None] * 4, wiring) for order in itertools.permutations(ops))
        exists = any(
            hg.check_update(old, order, driver).safe and meaning(hg.Graph.from_snapshot(order)) == meaning(new)
            for order in orders
        )
        assert (hg.align(old, new, driver) is not None) == exists
        outcomes.add(exists)
    assert outcomes == {False, True}


def test_names_decide_between_nodes_that_look_alike():
    old = build(*shapes.fan(5), numbered, named=True)
    new = build(*shapes.fan(5), lambda g, i, **o: fill(g, 6 - i, **o), rng=random.Random(0), named=True)
    assert [node.name for node in repaired(old, new).nodes] == [f"n{i}" for i in range(7)]


def test_misleading_names_give_way_to_the_structure():
    old = build(*shapes.tree(15), mixed, named=True)
    repaired(old, build(*shapes.tree(15), lambda g, i, name, after: mixed(g, i, name=f"n{14 - i}", after=after)))


def test_names_give_way_to_the_rules():
    old, new = hg.Graph(), hg.Graph()
    for graph, names in ((old, "ab"), (new, "ba")):
        graph.memcpy(PINNED, INTS, name=names[0], after=())
        graph.memcpy(OTHER, INTS, name=names[1], after=())
    assert [node.name for node in repaired(old, new).nodes] == ["b", "a"]


def test_nodes_that_do_the_same_work_are_matched_so_that_little_changes():
    shape = shapes.chains(20, 3)
    old = build(*shape, numbered)
    new = build(*shape, lambda g, i, **o: fill(g, -1 if i in (0, 31) else i, **o), rng=random.Random(3))
    pairs = zip(old.nodes, repaired(old, new).nodes, strict=True)
    assert [a.index for a, b in pairs if a.op.packed != b.op.packed] == [0, 31]


@pytest.mark.parametrize(("largest", "possible"), [(40, True), (41, False)])
def test_one_way_rules_get_the_only_assignment_that_works(largest, possible):
    kernels = [hg.Kernel(shapes.SOURCE, "fill", max_threads=bound) for bound in range(1, 41)]
    blocks, shape = [*range(1, 40), largest], shapes.chains(40, 2)
    old = build(*shape, lambda g, i, **o: fill(g, 0, kernels[i // 2] if i % 2 else FILL, **o))
    new = build(*shape, lambda g, i, **o: fill(g, 0, ADD, block=blocks[i // 2], **o), rng=random.Random(4))
    result = hg.align(old, new, "hip")
    assert (result and [node.op.config.threads for node in result.nodes[1::2]]) == (blocks if possible else None)


def nested(rng, value=0):
    def inner():
        return build(*shapes.tree(7), lambda g, i, **o: fill(g, i + value, **o), rng=rng)

    def holder(graph, label, **options):
        if label == 0:
            return graph.child(inner(), **options)
        return graph.child(build(*shapes.fan(label), lambda g, i, **o: g.child(inner(), **o), rng=rng), **options)

    return build(3, [], holder, rng=rng)


def test_children_are_aligned_at_every_depth():
    old, new = nested(None), nested(random.Random(5))
    assert not any(hg.check_all(old, new).values())
    assert same_graph(old.snapshot(), hg.align(old, new, list(PROFILES)).snapshot())


def test_a_changed_child_can_be_aligned_only_where_the_driver_applies_changes():
    old, new = nested(None), nested(random.Random(5), value=1)
    assert hg.check_update(old, hg.align(old, new, "cuda"), "cuda").safe
    assert hg.align(old, new, "hip") is None
    assert hg.align(old, new, BOTH) is None


def test_conditionals_and_their_bodies_are_aligned():
    def branching(rng, order):
        graph = hg.Graph()
        for size in order:
            body = build(*shapes.tree(size), mixed, rng=rng)
            graph.if_(INTS[:1], body, after=()) if size % 2 else graph.while_(INTS[:1], body, limit=3, after=())
        return graph

    old, new = branching(None, [5, 6, 7]), branching(random.Random(6), [6, 7, 5])
    result = hg.align(old, new, BOTH)
    for driver in BOTH:
        assert not hg.check_update(old, new, driver).safe and hg.check_update(old, result, driver).safe


def test_edge_kinds_are_kept_and_matter_only_to_cuda():
    old = build(3, [(0, 1, "programmatic"), (0, 2)], numbered)
    result = repaired(old, build(3, [(0, 1), (0, 2, "programmatic")], numbered))
    assert [node.op.operands[1] for node in result.nodes] == [0, 2, 1]
    plain = build(3, [(0, 2), (0, 1)], numbered)
    assert hg.align(old, plain, "cuda") is None
    repaired(old, plain, ["hip"])


def test_an_imported_order_of_exits_is_followed():
    new = build(2, [], lambda g, i, **o: g.empty(**o) if i else fill(g, **o))
    old = assemble([node.op for node in new.nodes], [None, None], [], exit_order=[1, 0])
    assert not hg.check_update(old, new, "cuda").safe
    assert repaired(old, new).snapshot().exit_order == (1, 0)


def test_other_shapes_cannot_be_aligned():
    assert hg.align(build(*shapes.fan(3)), build(*shapes.fan(4))) is None
    assert hg.align(build(*shapes.rings(3, 3)), build(*shapes.rings(6))) is None


def test_it_says_when_it_gives_up():
    old, new = build(*shapes.rings(*[3] * 8, 4, 4)), build(*shapes.rings(*[3] * 8, 8), rng=random.Random(7))
    with pytest.warns(RuntimeWarning, match="gave up after 1,000 steps"):
        assert hg.align(old, new, budget=1000) is None
    assert hg.check_update(old, hg.align(old, old, budget=1)).safe


def test_the_runtime_gets_the_new_graphs_own_nodes():
    old, new = (build(*shapes.tree(9), named=True, rng=rng) for rng in (None, random.Random(8)))
    result = aligned(old.snapshot(), new.snapshot(), [PROFILES["cuda"]])
    assert result.nodes == tuple(new[node.name] for node in old.nodes)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"driver": []}, "at least one"), ({"driver": "metal"}, "unknown driver"), ({"budget": 0}, "budget is 0")],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(hg.GraphError, match=message):
        hg.align(hg.Graph(), hg.Graph(), **arguments)


def test_ten_thousand_unnamed_nodes_take_at_most_twenty_builds():
    count, edges = shapes.repeated_layers(1000)
    new, sources = build(count, edges, rng=random.Random(9)), [[] for _ in range(count)]
    for source, target in edges:
        sources[target].append(source)

    def built():
        old, nodes = hg.Graph(), []
        for after in sources:
            nodes.append(old.kernel(FILL, INTS, 0, grid=1, block=1, after=[nodes[i] for i in after]))
        return old

    old, fresh = built(), [(built(), new.copy()) for _ in range(3)]
    assert cpu_seconds(lambda: hg.align(*fresh.pop(), BOTH)) < 20 * cpu_seconds(built)
    assert same_wiring(old.snapshot(), hg.align(old, new, BOTH).snapshot())


def real_nodes(gpu):
    ints, pinned = gpu.empty(16, "i4"), gpu.empty(16, "i4", space="pinned")
    adders = [
        lambda graph, label, **options: fill(graph, label, out=ints, **options),
        lambda graph, label, **options: graph.memset(ints, label, **options),
        lambda graph, label, **options: graph.memcpy(pinned, ints, **options),
        lambda graph, label, **options: graph.memcpy(ints, pinned, **options),
        lambda graph, label, **options: graph.empty(**options),
    ]
    return lambda graph, label, **options: random.Random(label).choice(adders)(graph, label, **options)


def test_the_real_driver_accepts_aligned_shuffles(gpu):
    rng, add, refused = random.Random(10), real_nodes(gpu), 0
    cases = [*(shapes.random_edges(rng, count) for count in (8, 30, 100, 300)), *SYMMETRIC.values()]
    for number, shape in enumerate(cases):
        old, new = (build(*shape, add, rng=order, named=number % 2) for order in (None, rng))
        result = hg.align(old, new, gpu.backend.profiles)
        with contextlib.closing(RawProgram(gpu, old.snapshot())) as program:
            assert program.try_update(result.snapshot()).code == hg.UpdateResult.SUCCESS
            refused += program.try_update(new.snapshot()).code != hg.UpdateResult.SUCCESS
    assert refused == len(cases)


def test_an_aligned_graph_computes_its_own_result(dev):
    out = dev.array(np.zeros(6, "i4"))

    def steps(scale):
        """Three chains that each store a number and then add to it."""
        return lambda g, i, **o: fill(g, scale * (i + 1), ADD if i % 2 else FILL, out[i // 2 :][:1], **o)

    executable = build(*shapes.chains(3, 2), steps(1)).instantiate(dev)
    executable.update(hg.align(executable, build(*shapes.chains(3, 2), steps(10), rng=random.Random(1)), BOTH))
    executable.launch()
    assert out.numpy().tolist() == [30, 70, 110, 0, 0, 0]


def test_a_wide_fan_with_one_misfit_is_given_up_in_linear_time():
    kernel = hg.Kernel("__global__ void k(int a) {}", "k")

    def seconds(width):
        old, new = hg.Graph(), hg.Graph()
        for index in range(width):
            old.kernel(kernel, index, grid=1, block=1)
            new.kernel(kernel, index, grid=1, block=1, cooperative=index == 7)
        assert hg.align(old, new, "cuda") is None
        return cpu_seconds(hg.align, old, new, "cuda")

    assert seconds(4000) < 4 * 16 * seconds(250)
