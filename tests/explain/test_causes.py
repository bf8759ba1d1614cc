"""A change planted in each of many blocks comes back as one cause, and any verdict fits the screen."""

import itertools
import random
import time

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import hipgraphs as hg
from hipgraphs.explain.cause import causes, one_line
from hipgraphs.explain.screen import columns
from tests.explain.captures import fits, top
from tests.update import recorded
from tests.update.shapes import INTS, OTHER, PINNED

quick = settings(max_examples=150, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
KERNELS = {
    name: hg.Kernel(f"__global__ void {name}(int* x, int value) {{}}", name)
    for name in ("norm", "project", "attend", "gate", "planted")
}
STEPS = ["norm", "project", "attend", "gate", "memset", "memcpy"]
PLANTS = {
    "add": ("node added", (), "{n} kernels are new, all alike: planted"),
    "remove": ("node removed", (), "{n} kernels are gone, all alike: planted"),
    "retype": ("changed", ("type",), "{n} kernels became empty nodes: planted"),
    "cooperative": ("changed", ("cooperative",), "{n} kernels changed cooperative: planted"),
    "direction": ("changed", ("direction",), "{n} memcpy nodes changed direction from device to device to"),
}


def add(graph, step, value, after):
    if step == "memset":
        return graph.memset(INTS, value, after=after)
    if step in ("memcpy", "download"):
        return graph.memcpy(OTHER if step == "memcpy" else PINNED, INTS, after=after)
    if step == "empty":
        return graph.empty(after=after)
    kernel = KERNELS["planted" if step == "cooperative" else step]
    return graph.kernel(kernel, INTS, value, grid=1, block=1, cooperative=step == "cooperative", after=after)


def model(blocks, block, at, step, *, seed=0, side=(), side_first=False):
    """`block` over and over, with `step` at `at` in each, and `side` as a branch beside it. Also where `step` is."""
    graph, values, places = hg.Graph(), random.Random(seed), []
    last = graph.empty()

    def branch(steps, node):
        for number, name in steps:
            node = add(graph, name, values.randrange(100), [node])
            places.extend([(node.index,)] * (number is None))
        return node

    main = [*enumerate(block[:at]), *[(None, step)] * bool(step), *enumerate(block[at:])]
    for _ in range(blocks):
        if not side:
            last = branch(main, last)
        elif side_first:
            other = branch(enumerate(side), last)
            last = graph.empty(after=[branch(main, last), other])
        else:
            last = graph.empty(after=[branch(main, last), branch(enumerate(side), last)])
    return graph, places


def planted(plant, blocks, block, at, side=(), reorder=False):
    before, after = {
        "add": (None, "planted"),
        "remove": ("planted", None),
        "retype": ("planted", "empty"),
        "cooperative": ("planted", "cooperative"),
        "direction": ("memcpy", "download"),
    }[plant]
    old, old_places = model(blocks, block, at, before, side=side)
    new, places = model(blocks, block, at, after, seed=1, side=side, side_first=reorder)
    return old, new, places or old_places


@quick
@given(
    plant=st.sampled_from(sorted(PLANTS)),
    blocks=st.integers(3, 40),
    block=st.lists(st.sampled_from(STEPS), min_size=1, max_size=8),
    at=st.integers(0, 8),
    side=st.lists(st.sampled_from(STEPS), max_size=3),
    reorder=st.booleans(),
)
def test_a_change_in_each_block_is_one_cause(plant, blocks, block, at, side, reorder):
    old, new, places = planted(plant, blocks, block, at, side, reorder)
    verdict, (what, fields, sentence) = hg.check_update(old, new, "cuda"), PLANTS[plant]
    found = [(cause.what, cause.fields, cause.paths) for cause in causes(verdict) if cause.rule]
    assert found == [(what, fields, places)], str(verdict)
    assert sentence.format(n=blocks) in top(verdict) and fits(str(verdict))


@pytest.mark.parametrize(("plant", "length"), [("add", 1), ("add", 40), ("remove", 7), ("retype", 7)])
def test_sequences_longer_than_a_window(plant, length):
    block = random.Random(0).choices(STEPS, k=length)
    old, new, places = planted(plant, 6000 // length, block, length // 2)
    assert [cause.paths for cause in causes(hg.check_update(old, new, "hip")) if cause.rule] == [places]


@pytest.mark.parametrize("plant", ["add", "retype"])
def test_a_hundred_thousand_nodes_take_seconds(plant):
    old, new, _ = planted(plant, 2500, [STEPS[step % 4] for step in range(38)] + ["memset"], 20)
    start = time.process_time()
    text = top(hg.check_update(old, new, "cuda"))
    assert time.process_time() - start < 15 and len(new) > 100_000
    assert PLANTS[plant][2].format(n="2,500") in text


def test_more_layers_are_one_cause():
    old, new = (model(blocks, STEPS, 0, None)[0] for blocks in (16, 24))
    assert "  48 nodes are new: norm, project, attend and 1 other (#97, #98 and 46 more)" in top(
        hg.check_update(old, new)
    )


def test_a_node_that_moved_is_not_blamed_on_those_that_it_shifted():
    old, new = (model(1, ["norm", "project", "attend"] * 5, at, "memset")[0] for at in (1, 12))
    verdict = hg.check_update(old, new, "hip")
    assert str(verdict).splitlines()[:3] == [
        "NODE_TYPE_CHANGED on hip",
        "  1 memset has moved (#13)",
        "    it was #2, it comes after attend",
    ]
    assert "The driver stops at kernel project (#2)" in str(verdict) and verdict.path == (2,)


def test_repeats_in_child_graphs_are_one_cause():
    old, new = hg.Graph(), hg.Graph()
    for graph, _ in itertools.product((old, new), range(5)):
        graph.child(model(1, STEPS, 2, "planted" if graph is new else None)[0])
    assert "5 kernels are new, all alike: planted (#0.3, #1.3 and 3 more)" in top(hg.check_update(old, new, "cuda"))


def test_the_author_of_a_node_is_told_to_change_it():
    old, new, _ = planted("cooperative", 4, STEPS, 0)
    assert "Launch both kernels the same way" in str(hg.check_update(old, new, "cuda"))


def test_one_line_leaves_out_values_that_differ_between_repeats():
    def fill(width):
        graph = hg.Graph()
        graph.memset(hg.placeholder(4096), 0, width=width, height=2, pitch=64)
        return graph

    assert {one_line(hg.check_update(fill(8), fill(width), "cuda")) for width in (16, 32)} == {"1 memset changed width"}
    graph, _ = model(1, ["norm"], 0, None)
    graph[1].name = "norm"
    assert "setter carries no attributes" in one_line(hg.check_change(graph, graph[1], driver="cuda", priority=1))


def assert_fits(old, new, driver):
    verdict = hg.check_update(old, new, driver)
    text, line = str(verdict), one_line(verdict)
    assert len(text.splitlines()) <= 24 and max(map(columns, [line, *text.split("\n")])) <= 120, text
    assert text.startswith(verdict.code.name) and line.isprintable() and text.replace("\n", "").isprintable()
    assert verdict.refusal is None or verdict.refusal.rule.summary[:30] in text
    assert text.splitlines()[0][:20] in str(hg.diff(old, new, driver))


NAMES = st.none() | st.text(max_size=5) | st.sampled_from(["x" * 400, "a long name " * 40, "層" * 90, "a\nb" * 30])


@quick
@given(
    pair=hg.testing.graph_pairs() | st.tuples(hg.testing.graphs(), hg.testing.graphs()),
    driver=st.sampled_from(["cuda", "hip", "hip-7.2", "hip-dev"]),
    names=st.lists(NAMES, min_size=1, max_size=5),
)
def test_any_verdict_fits_the_screen(pair, driver, names):
    for graph in pair:
        for (_, node, _), name in zip(graph.snapshot().walk(), itertools.cycle(names)):
            node.name, node.origin = name, (name and hg.Origin(name, name, 1, name)) or None
    assert_fits(*pair, driver)


@pytest.mark.parametrize("driver", ["cuda", "hip"])
def test_recorded_pairs_fit_the_screen(driver):
    for old, new in recorded.sample(driver, every=25):
        assert_fits(old, new, driver)
