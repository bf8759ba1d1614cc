"""Measuring graphs, and waiting for them."""

import threading
import time

import pytest

import hipgraphs as hg
from tests.passes.test_shapes import independent
from tests.runtime.kernels import ONE, bump

churn = hg.Kernel(
    "__global__ void churn(unsigned* y, int n) { unsigned v = *y; while (n--) v = v * v + 12345u; *y = v; }", "churn"
)


def test_node_timings_follow_the_work_and_can_be_drawn(dev):
    y, graph = dev.zeros(3, "u4"), hg.Graph()
    long = graph.kernel(churn, y[:1], 4_000_000, **ONE)
    none = graph.kernel(churn, y[1:2], 0, **ONE, after=long)
    short = graph.kernel(churn, y[2:], 1_000_000, **ONE)
    timings = hg.time_nodes(graph, dev, repeats=5)
    assert list(timings) == graph.nodes
    assert timings[long] > max(timings[short], 1000) and timings[short] > timings[none] >= 0
    assert hg.draw(graph, timings=timings).svg != hg.draw(graph).svg


def test_best_lanes_gives_a_number_that_optimize_takes(dev):
    y = dev.zeros(1024 if dev.kind == "cuda" else 20, "i4")
    lanes = hg.best_lanes(independent(y), dev, repeats=3)
    assert len(hg.optimize(independent(y), lanes=lanes)) == len(y)
    assert y.numpy().tolist() == list(range(len(y)))
    assert lanes >= 4 or dev.kind != "cuda"


def test_timing_launches_once_more_than_it_repeats():
    y, graph = hg.device("cpu").zeros(1, "i4"), hg.Graph()
    graph.kernel(bump, y, 1, **ONE)
    hg.time_nodes(graph, repeats=3)
    assert y.numpy() == 4
    with pytest.raises(hg.GraphError, match="repeats"):
        hg.time_nodes(graph, repeats=0)


@pytest.mark.parametrize("waiter", ["device", "stream", "event"])
def test_waiting_releases_the_gil(dev, waiter):
    """The graph ends only when another Python thread has run, which starts once the wait has begun."""
    released, seen, event, graph = threading.Event(), [], hg.Event(), hg.Graph()
    graph.host(lambda: seen.append(released.wait(10)))
    graph.record(event)
    with dev.stream() as stream, graph.instantiate(dev) as exe:
        exe.launch(stream)
        start = time.perf_counter()
        threading.Timer(0.03, released.set).start()
        {"device": dev, "stream": stream, "event": event}[waiter].synchronize()
        assert seen == [True] and time.perf_counter() - start >= 0.03
