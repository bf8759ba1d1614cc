"""The cache of executables."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hipgraphs as hg
from tests.hip.random_graphs import Memory, RandomGraph
from tests.runtime.kernels import ONE, put


def putting(y, *values, **options):
    g = hg.Graph()
    for value in values:
        g.kernel(put, y, value, **ONE, name="put", **options)
    return g


def launch(cache, graph):
    with cache.lease(graph) as exe:
        exe.launch()
        return exe


def test_a_hit_never_instantiates_and_gives_the_right_result(dev, monkeypatch):
    check_random_leases(dev, monkeypatch)


def test_the_same_holds_under_the_rules_of_cuda_alone(monkeypatch):
    check_random_leases(hg.device("cpu", driver="cuda"), monkeypatch)


def check_random_leases(dev, monkeypatch):
    memory, reference = Memory(dev), Memory(hg.device("cpu"))
    cache, rng, made = hg.ExecutableCache(dev, 8), random.Random(0), []
    instantiate = dev.backend.instantiate
    monkeypatch.setattr(dev.backend, "instantiate", lambda *args: made.append(1) or instantiate(*args))
    for step in range(100):
        recipe = step // 4 + rng.randrange(2), rng.randrange(1000)
        expected = reference.after(RandomGraph(reference, *recipe, most=12).graph.instantiate())
        before = len(made), cache.stats.misses
        with cache.lease(RandomGraph(memory, *recipe, most=12).graph) as exe:
            np.testing.assert_array_equal(memory.after(exe), expected, str(recipe))
        assert len(made) - before[0] == cache.stats.misses - before[1], recipe
    assert cache.stats.hits > 25 and cache.stats.renewals == 0 and len(cache) == 8


def test_statistics_say_why_it_missed(dev):
    y, cache, parent, other_parent = dev.zeros(1, "i4"), hg.ExecutableCache(dev, 3), hg.Graph(), hg.Graph()
    parent.child(putting(y, 1))
    other_parent.child(putting(y, 1, 2))
    graphs = [putting(y, 1), putting(y, 2), putting(y, 3, cooperative=True), putting(y, 1, 2)]
    for graph in [*graphs, putting(y, 2, 2, after=()), putting(y, 4), parent, other_parent]:
        launch(cache, graph)
    stats = cache.stats
    assert (stats.hits, stats.misses, stats.evictions, len(cache), y.numpy()) == (1, 7, 4, 3, 2)
    reasons = "empty", "kernel attributes", "node count", "edges", "evicted", "node type", "child: node count"
    assert stats.reasons == dict.fromkeys(reasons, 1)


def test_a_leased_executable_is_neither_shared_nor_evicted(dev):
    y, z, cache = dev.zeros(1, "i4"), dev.zeros(1, "i4"), hg.ExecutableCache(dev, 1)
    with cache.lease(putting(y, 1)) as held:
        assert launch(cache, putting(z, 2)) is not held
        launch(cache, putting(z, 3, 4))
        cache.clear()
        held.launch()
    assert (y.numpy(), z.numpy(), cache.stats.reasons["in use"]) == (1, 4, 1)


def test_threads_each_get_their_own_result(dev):
    cache = hg.ExecutableCache(dev, 2)

    def work(thread):
        y = dev.zeros(30, "i4")
        for i in range(30):
            launch(cache, putting(y[i:][:1], *[100 * thread + i] * (1 + i // 10)))
        return y.numpy().tolist() == list(range(100 * thread, 100 * thread + 30))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))
    assert cache.stats.hits + cache.stats.misses == 120 and cache.stats.hits and len(cache) <= 2


@pytest.mark.parametrize("misuse", ["disable", "close", "become", "set"])
def test_what_a_holder_did_does_not_reach_the_next(dev, misuse):
    y, cache = dev.zeros(1, "i4"), hg.ExecutableCache(dev)
    g = putting(y, hg.Param("a", 1))
    with cache.lease(g) as exe:
        arguments = {"disable": ["put"], "become": [putting(y, 7, 8)]}.get(misuse, [])
        getattr(exe, misuse)(*arguments, **({"a": 9} if misuse == "set" else {}))
    launch(cache, g)
    assert (y.numpy(), cache.stats.hits, cache.stats.renewals) == (1, misuse == "set", 0)


def test_mistakes_lose_nothing(dev):
    y, cache = dev.zeros(1, "i4"), hg.ExecutableCache(dev)
    first = launch(cache, putting(y, 1))
    with pytest.raises(hg.GraphError, match="placeholder"):
        launch(cache, putting(hg.placeholder(1, "i4"), 2))
    assert launch(cache, putting(y, 3)) is first
    with pytest.raises(hg.GraphError, match="capacity is 0"):
        hg.ExecutableCache(dev, 0)
    with pytest.raises(hg.ArgumentError, match="expected a device"):
        hg.ExecutableCache(8)
