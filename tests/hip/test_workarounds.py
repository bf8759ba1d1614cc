"""Each fault that the guarded graph works around: the raw runtime shows it, and hipgraphs does not.

A scenario takes the way to instantiate, and returns whether the result was right.
"""

import itertools
import random
import signal
import threading
import time

import hsa_standin
import numpy as np
import pytest

import hipgraphs as hg
from hipgraphs.backends.hip import segments
from tests.hip.raw import EVERY_VERSION, Raw, guarded, launch_newest_first, needs_version, status_in_a_child
from tests.interop.driver_calls import call, create
from tests.runtime.kernels import ONE, add, bump, count, nothing, put

pytestmark = pytest.mark.standin
FAULTS, CRASHES = {}, {}
put_at = hg.Kernel("__global__ void put_at(unsigned long long y, int v) { ((int*)y)[blockIdx.x] = v; }", "put_at")


def fault(*versions, among=FAULTS):
    def register(scenario):
        among[scenario] = versions or EVERY_VERSION
        return scenario

    return register


def zeros(shape=1, space="device", ordinal=0):
    return hg.device(f"hip:{ordinal}").zeros(shape, "i4", space=space)


class Relay:
    """A graph whose first node writes 21. `arrives` says whether a last node, added after another, can read that."""

    def __init__(self, fork=True):
        self.g, self.x, self.y = hg.Graph(), zeros(), zeros()
        self.first = self.g.kernel(put, self.x, 21, **ONE)
        if fork:  # so that the next successor is on another of the runtime's streams
            self.g.kernel(nothing, **ONE, after=self.first)

    def read(self, after):
        return self.g.kernel(add, self.y, self.x, self.x, 1, **ONE, after=after)

    def arrives(self, exe):
        launch_newest_first(exe)
        return self.y.numpy() == 42


@fault("6.4")  # and 6.3, where it shows only now and then
def a_sixth_successor_waits(instantiate):
    g, x, y = hg.Graph(), zeros(), zeros()
    first = g.kernel(bump, x, 1, **ONE)
    g.kernel(nothing, **ONE, after=[first, g.kernel(nothing, **ONE, after=first)])
    for _ in range(3):
        g.kernel(nothing, **ONE, after=first)
    g.kernel(add, y, y, x, 1, **ONE, after=first)
    launch_newest_first(instantiate(g), times=2)
    return y.numpy() == 1 + 2


@fault("6.3", "6.4")
def a_node_waits_for_a_child(instantiate):
    g, inner, x, y = hg.Graph(), hg.Graph(), zeros(), zeros()
    inner.kernel(put, x, 21, **ONE)
    child = g.child(inner)
    g.kernel(nothing, **ONE, after=child)
    g.kernel(add, y, x, x, 1, **ONE, after=child)
    launch_newest_first(instantiate(g))
    return y.numpy() == 42


@fault("7.2")
def a_second_root_waits_for_the_launch_before(instantiate):
    g, x, y = hg.Graph(), zeros(), zeros()
    last = g.kernel(add, y, x, x, 1, **ONE, after=())
    g.add_edge(g.kernel(nothing, **ONE, after=()), last)
    g.add_edge(g.kernel(bump, x, 1, **ONE, after=()), last)
    exe = instantiate(g)
    with hsa_standin.trace() as events:
        launch_newest_first(exe, times=2)
    return ["add" in event.symbol for event in events] == [False, False, True] * 2


@fault("7.2")
def later_work_waits_for_every_exit(instantiate):
    g, reader, x, y = hg.Graph(), hg.Graph(), zeros(), zeros()
    root, exits = g.empty(), [g.empty(after=())] + [g.kernel(count, x, **ONE, after=()) for _ in range(8)]
    for start, branch in enumerate([g.empty(after=root) for _ in range(4)]):
        for node in exits[start::4]:
            g.add_edge(branch, node)
    reader.kernel(add, y, x, x, 1, **ONE)
    exe, reader = instantiate(g), guarded(reader)
    with hsa_standin.reversed_schedule():
        exe.launch()
        reader.launch()
        exe.device.backend.synchronize(None)
    return y.numpy() == 16


def an_event_is_recorded_after_all_of_its_dependencies(instantiate):
    dev, g, reader, event, x, y = hg.device("hip"), hg.Graph(), hg.Graph(), hg.Event(), zeros(), zeros()
    nodes = [g.kernel(put, x, 21, **ONE, after=()) if n == 3 else g.kernel(nothing, **ONE, after=()) for n in range(6)]
    nodes += [g.record(hg.Event(), after=()), g.record(event, after=())]
    for a, b in [(0, 1), (1, 2), (0, 3), (3, 4), (2, 4), (1, 5), (0, 5), (2, 6), (4, 6), (3, 7), (1, 7)]:
        g.add_edge(nodes[a], nodes[b])
    reader.kernel(add, y, x, x, 1, **ONE)
    exe, reader = instantiate(g), guarded(reader)
    with dev.stream() as stream, hsa_standin.reversed_schedule():
        exe.launch()
        stream.wait(event)
        reader.launch(stream)
        dev.backend.synchronize(None)
    return y.numpy() == 42


@fault("6.3", "6.4")
def a_disabled_copy_passes_its_dependencies_on(instantiate):
    relay = Relay()
    relay.read(relay.g.memcpy(zeros(), zeros(), after=relay.first, name="off"))
    exe = instantiate(relay.g)
    exe.disable("off")
    return relay.arrives(exe)


LOST_EDGES = [*FAULTS]


def copy_runs_between_its_neighbours(instantiate, src, dst, view):
    """`src` and `dst` are 4 by 4 integers. In one chain, a node fills the one, and a node reads the other."""
    g, end, expected = hg.Graph(), zeros((4, 4)), np.zeros((4, 4))
    if src.space == "pageable":
        filled = g.kernel(put_at, src.address, 7, grid=16, block=1)  # the stand-in can reach it
    else:
        filled = g.kernel(put, src, 7, grid=16, block=1)
    copy = g.memcpy(dst[view], src[view], after=filled)
    if dst.space == "pageable":
        g.host(lambda: np.copyto(seen, array), after=copy)
        seen, array = np.zeros((4, 4)), dst.numpy()
    else:
        g.kernel(add, end, dst, zeros(16), 16, **ONE, after=copy)
    launch_newest_first(instantiate(g))
    expected[view] = 7
    return np.array_equal(seen if dst.space == "pageable" else end.numpy(), expected)


ROW, BOX = np.s_[1], np.s_[1:3, 1:3]


@fault("6.4", "7.2")
def a_copy_from_pageable_memory_waits(instantiate):
    return copy_runs_between_its_neighbours(instantiate, zeros((4, 4), "pageable"), zeros((4, 4)), ROW)


@fault()
def a_copy_within_pageable_memory_waits(instantiate):
    return copy_runs_between_its_neighbours(instantiate, zeros((4, 4), "pageable"), zeros((4, 4), "pageable"), BOX)


@fault()
def pinned_memory_is_copied_to_pageable(instantiate):
    try:
        return copy_runs_between_its_neighbours(instantiate, zeros((4, 4), "pinned"), zeros((4, 4), "pageable"), ROW)
    except hg.DeviceError as error:
        assert "hipGraphAddMemcpyNode1D failed" in str(error)
        return False


@fault("6.4", "7.2")
def a_2d_copy_of_managed_memory_runs_at_launch(instantiate):
    return copy_runs_between_its_neighbours(instantiate, zeros((4, 4)), zeros((4, 4), "managed"), BOX)


@fault()
def a_copy_from_another_gpu_waits(instantiate):
    return copy_runs_between_its_neighbours(instantiate, zeros((4, 4), ordinal=1), zeros((4, 4), "pageable"), ROW)


@fault()
def a_2d_memset_stays_in_its_rows(instantiate):
    g, image = hg.Graph(), zeros((4, 16))
    g.memset(image[:3, :3], 5)
    launch_newest_first(instantiate(g))
    return image.numpy().sum() == 45


@fault("6.4")
def a_memset_keeps_its_value(instantiate):
    g, other, y = hg.Graph(), hg.Graph(), zeros(4)
    g.memset(y, 5)
    other.memset(zeros(4), 9)
    exe, bystander = instantiate(g), Raw(other)
    for _ in range(4500):
        bystander.update(other)
    launch_newest_first(exe)
    return y.numpy().tolist() == [5] * 4


@fault()
def a_launch_in_flight_keeps_its_host_function(instantiate):
    g, calls, gate = hg.Graph(), [], threading.Event()
    g.host(lambda: gate.wait(0.05))
    g.host(lambda: calls.append("old"), name="call")
    exe = instantiate(g)
    exe.launch()
    exe.change("call", fn=lambda: calls.append("new"))
    gate.set()
    exe.device.synchronize()
    return calls == ["old"]


def setting_a_copy_does_not_run_it(instantiate, src="pageable", dst="device", view=BOX):
    sides = [zeros((4, 4), space.replace("peer", "device"), int(space == "peer")) for space in (src, dst, dst)]
    (source, old, new), g, expected = sides, hg.Graph(), np.zeros((4, 4))
    source.write(7)
    g.memcpy(old[view], source[view], name="copy")
    exe = instantiate(g)
    exe.change("copy", dst=new[view])
    for ordinal in range(2):
        hg.device(f"hip:{ordinal}").backend.synchronize_device()
    early = new.numpy().any()
    launch_newest_first(exe)
    expected[view] = 7
    return not early and not old.numpy().any() and np.array_equal(new.numpy(), expected)


fault("6.4")(setting_a_copy_does_not_run_it)
SPACES = ("device", "pinned", "managed", "pageable")
ROUTES = [*itertools.product(SPACES, SPACES), *itertools.permutations(("peer", "device", "pageable"), 2)]


@pytest.mark.parametrize("view", [ROW, BOX], ids=["1D", "2D"])
def test_no_kind_of_copy_runs_when_it_is_set(view):
    assert [route for route in ROUTES if not setting_a_copy_does_not_run_it(guarded, *route, view)] == []


def test_setting_a_copy_keeps_the_values_that_the_extension_has_set():
    g, x, y = hg.Graph(), zeros(), zeros()
    g.memcpy(x, hg.Param("batch", np.int32([0])))
    g.kernel(put, y, hg.Param("v", 0), **ONE)
    exe = guarded(g)
    for step in range(1, 4):
        exe.set(v=step)
        exe.launch(batch=np.int32([-step]))
        assert (x.numpy(), y.numpy()) == (-step, step)


@fault("6.4", among=CRASHES)
def a_fork_launches_after_streams_were_closed(instantiate):
    """The graph's own streams all get the hardware queue of the launch stream, which has the fewest users."""
    dev, relay = hg.device("hip"), Relay()
    streams = [create(dev, "StreamCreateWithFlags", 1) for _ in range(32)]
    relay.read(relay.first)
    relay.g.add_edge(relay.g.empty(after=()), relay.first)  # as a chain it would not start at its first node
    for stream in streams[12::4]:
        call(dev, "StreamDestroy", stream)
    exe = instantiate(relay.g)
    exe.launch(streams[8])
    dev.backend.synchronize_device()
    return relay.y.numpy() == 42


@fault("7.2", among=CRASHES)
def an_event_outlives_the_executable_that_recorded_it(instantiate):
    relay, event, waiter, y = Relay(), hg.Event(), hg.Graph(), zeros()
    relay.g.record(event, after=relay.first)
    wait = waiter.wait(event)
    waiter.kernel(put, y, 1, **ONE, after=wait)
    waiter.kernel(nothing, **ONE, after=wait)
    recorder, waiter = instantiate(relay.g), instantiate(waiter)
    launch_newest_first(recorder)
    recorder.close()
    time.sleep(0.05)  # the runtime lets go of it on another thread
    recorder.device.synchronize()
    launch_newest_first(waiter, times=2)
    return y.numpy() == 1


def counted_once_each(instantiate, edges):
    g, y = hg.Graph(), zeros()
    nodes = [g.kernel(count, y, **ONE, after=()) for _ in range(1 + max(map(max, edges)))]
    for source, target in edges:
        g.add_edge(nodes[source], nodes[target])
    instantiate(g).launch()
    hg.device("hip").backend.synchronize_device()
    return y.numpy() == len(nodes)


@fault("7.2", among=CRASHES)
def a_graph_that_skips_a_stream_launches(instantiate):
    """Node 3 takes stream 1 through node 2, so none takes stream 2. The diamonds bring in the scheduler at fault."""
    diamonds = [(top + a, top + b) for top in range(5, 29, 3) for a, b in [(0, 1), (0, 2), (1, 3), (2, 3)]]
    return counted_once_each(instantiate, [(0, 1), (0, 2), (2, 3), (0, 3), (0, 4), (1, 5), *diamonds])


def test_narrow_graphs_with_shortcuts_launch():
    """One in thirty skips a stream. Other random graphs are too small for that, or so wide that they use all four."""
    choose = random.Random(0)
    for _ in range(200):
        edges = {(max(0, node - choose.randint(1, 4)), node) for node in range(1, 18) for _ in range(4)}
        assert counted_once_each(guarded, sorted(edges))


def long_way(y, length):
    g = hg.Graph()
    last = g.kernel(bump, y, 1, **ONE, name="first")
    g.empty(after=last)
    for _ in range(length - 1):
        last = g.add(last.op, [last])
    return g


@fault(among=CRASHES)
def a_way_of_100_000_nodes_runs(instantiate):
    y = zeros()
    instantiate(long_way(y, 100_000)).launch()
    return y.numpy() == 100_000


def attempts(scenario, instantiate):
    """Streams that share a hardware queue run in order, which hides a lost edge. More streams change which do."""
    streams = []
    for _ in range(8 if scenario in LOST_EDGES else 1):
        yield scenario(instantiate)
        streams.append(hg.device("hip").stream())


@pytest.mark.parametrize("scenario", CRASHES)
def test_the_raw_runtime_crashes(scenario):
    needs_version(CRASHES[scenario])
    assert status_in_a_child(scenario) in (-signal.SIGSEGV, -signal.SIGABRT)


@pytest.mark.parametrize("scenario", FAULTS)
def test_the_raw_runtime_has_the_fault(scenario):
    needs_version(FAULTS[scenario])
    assert not all(attempts(scenario, Raw))


@pytest.mark.parametrize("scenario", FAULTS)
def test_hipgraphs_does_not_have_the_fault(scenario):
    assert all(attempts(scenario, guarded))


@pytest.mark.parametrize("scenario", CRASHES)
def test_hipgraphs_does_not_crash(scenario):
    assert status_in_a_child(scenario, guarded) == 0


def test_an_event_waits_for_its_dependencies():
    assert an_event_is_recorded_after_all_of_its_dependencies(guarded)


def test_the_raw_runtime_can_record_an_event_early():
    needs_version(("6.3", "6.4"))
    status = status_in_a_child(an_event_is_recorded_after_all_of_its_dependencies)
    if status == 0:
        pytest.skip("this fault depends on timing, and did not show in this run")
    assert status == 3


def test_a_2d_copy_that_another_gpu_would_run_is_refused():
    needs_version(("6.4", "7.2"))
    sides = zeros((4, 4), ordinal=1), zeros((4, 4), "pinned")
    assert not copy_runs_between_its_neighbours(Raw, *sides, BOX)
    with pytest.raises(hg.DeviceError, match=r"memcpy \(#1\): .*copy through memory of device 0"):
        copy_runs_between_its_neighbours(guarded, *sides, BOX)


def test_a_grid_that_the_runtime_would_wrap_is_refused():
    g = hg.Graph()
    g.kernel(nothing, grid=2**22 + 1, block=1024)
    with pytest.raises(hg.DeviceError, match=r"must be below 2\^32"):
        guarded(g)


def test_a_graph_that_was_cut_for_its_size_can_be_changed(monkeypatch):
    monkeypatch.setattr(segments, "max_segment_nodes", lambda: 8)
    y = zeros()

    def build():
        g = long_way(y, 20)
        g.child(long_way(y, 30))
        g.kernel(bump, y, hg.Param("by", 0), **ONE)
        return g

    exe = guarded(build())
    program = exe._program
    assert len(program._programs) > 6
    exe.update(build())
    exe.change("first", by=101)
    exe.launch(by=1000)
    assert (y.numpy(), exe._program) == (1150, program)
