"""Each way in which an update goes wrong on the raw runtime, and what hipgraphs does instead.

A case gives the old graph, the new one, a buffer, and what a launch of each graph leaves in it.
"""

import ctypes
import gc

import hsa_standin
import numpy as np
import pytest

import hipgraphs as hg
from hipgraphs.backends.hip.program import MIN_WRITES
from tests.hip.raw import EVERY_VERSION, Raw, guarded, launch_newest_first, needs_version, status_in_a_child
from tests.hip.test_workarounds import zeros
from tests.runtime.kernels import ONE, add, bump, nothing, put

pytestmark = pytest.mark.standin
CASES = {}


def hazard(*versions):
    def register(case):
        CASES[case] = versions or EVERY_VERSION
        return case

    return register


def holding(*steps):
    g = hg.Graph()
    for step in steps:
        step(g)
    return g


def after_launch(exe, y):
    y.write(0)
    launch_newest_first(exe)
    return y.numpy().ravel().tolist()


@hazard()
def rewired():
    """The last node must wait for the one that writes, and in the old graph it does not."""
    y = zeros(2)

    def build(dependency, value):
        g = hg.Graph()
        g.kernel(nothing, **ONE, after=())
        g.kernel(put, y[:1], value, **ONE, after=g[0])
        g.kernel(nothing, **ONE, after=g[0])
        g.kernel(add, y[1:], y[:1], y[:1], 1, **ONE, after=g[dependency])
        return g

    return build(2, 0), build(1, 4), y, [0, 0], [4, 8]


@hazard()
def partial_write():
    y = zeros(1)
    old = holding(lambda g: g.kernel(put, y, 1, **ONE), lambda g: g.kernel(bump, y, 1, **ONE))
    return old, holding(lambda g: g.kernel(put, y, 5, **ONE), lambda g: g.empty(after=g[0])), y, [2], [5]


def parent_of(y, *amounts):
    return holding(lambda g: g.child(holding(*(lambda c, by=by: c.kernel(bump, y, by, **ONE) for by in amounts))))


@hazard()
def child_stale():
    y = zeros(1)
    return parent_of(y, 1), parent_of(y, 2), y, [1], [2]


@hazard("6.3", "6.4")
def child_crash():
    y = zeros(1)
    return parent_of(y, 1), parent_of(y, *[2] * 9), y, [1], [18]


@hazard()
def copy_form_mixed():
    y, x = zeros((2, 2)), hg.device("hip").array(np.int32([[1, 2], [3, 4]]))
    old, new = (holding(lambda g, view=view: g.memcpy(y[view], x[view])) for view in (np.s_[0], np.s_[:, 1]))
    return old, new, y, [1, 2, 0, 0], [0, 2, 0, 4]


@hazard("7.2")
def copy_skipped():
    y, dev = zeros(1), hg.device("hip")
    old, new = (dev.array(np.int32([value]), space=space) for value, space in ((1, "pageable"), (2, "pinned")))
    return holding(lambda g: g.memcpy(y, old)), holding(lambda g: g.memcpy(y, new)), y, [1], [2]


@hazard()
def memset_overrun():
    y = hg.device("hip").zeros((2, 4), "i4", pitched=True)
    old, new = holding(lambda g: g.memset(y[0, :1], 1)), holding(lambda g: g.memset(y[:, :3], 2))
    return old, new, y, [1] + [0] * 7, [2, 2, 2, 0] * 2


def raw_update_is_right(case):
    old, new, y, before, after = case()
    exe = Raw(old)
    refused = exe.update(new)
    return after_launch(exe, y) == (before if refused else after)


def child_crash_is_right(_):
    return raw_update_is_right(child_crash)


@pytest.mark.parametrize("case", CASES)
def test_the_raw_runtime_misbehaves(case):
    needs_version(CASES[case])
    if (
        case is copy_form_mixed
    ):  # it reads past the node, so it refuses, crashes or copies wrongly as memory happens to be
        assert status_in_a_child(mixed_copy_is_applied) not in (0, 1)
    elif case is child_crash:
        assert status_in_a_child(child_crash_is_right) < 0
    else:
        streams = []  # more streams change which share a hardware queue, where a lost edge cannot show
        assert not all(streams.append(hg.device("hip").stream()) or raw_update_is_right(case) for _ in range(8))


def mixed_copy_is_applied(_):
    old, new, y, _, after = copy_form_mixed()
    exe = Raw(old)
    return not exe.update(new) and after_launch(exe, y) == after


@pytest.mark.parametrize("case", CASES)
def test_update_refuses_and_become_gets_it_right(case):
    old, new, y, before, after = case()
    exe = guarded(old)
    if "{}.{}".format(*exe.device.backend.version) in CASES[case]:
        with pytest.raises(hg.UpdateError) as refusal:
            exe.update(new)
        assert f"hip.{case.__name__.replace('_', '-')}" in [found.rule.id for found in refusal.value.verdict.hazards]
    assert after_launch(exe, y) == before
    exe.become(new)
    assert after_launch(exe, y) == after


def test_a_cooperative_change_is_accepted_by_the_raw_runtime_and_not_applied():
    def is_cooperative(program):
        value = ctypes.create_string_buffer(64)
        hg.device("hip").backend.c_call("GraphKernelNodeGetAttribute", program.handles[0,], 2, value)
        return bool(value.raw[0])

    old, new = (holding(lambda g, on=on: g.kernel(nothing, **ONE, cooperative=on)) for on in (False, True))
    raw, exe = Raw(old), guarded(old)
    assert not raw.update(new)
    with hsa_standin.trace() as events:
        launch_newest_first(raw)
    assert [event.cooperative for event in events] == [False]
    with pytest.raises(hg.UpdateError, match="cooperative"):
        exe.update(new)
    assert not is_cooperative(exe._program._inner)
    assert exe.become(new).method == "instantiate" and is_cooperative(exe._program._inner)


def through_scratch(y, size, value):
    g = hg.Graph()
    scratch = g.alloc(size, "i4")
    g.kernel(put, scratch[-1:], value, **ONE)
    g.kernel(add, y, scratch[-1:], y, 1, **ONE)
    g.free(scratch)
    return g


def larger_scratch_faults_only_after_an_update(make):
    def faults(exe):
        launch_newest_first(exe)
        return hsa_standin.take_faults()

    y = zeros(1)
    exe, larger = make(through_scratch(y, 1, 1)), through_scratch(y, 2**22, 2)
    return not faults(exe) and not exe.update(larger) and faults(exe) and not faults(make(larger))


def test_the_raw_runtime_accepts_other_scratch_and_never_allocates_it():
    # In a child, since the runtime can crash later in a process that has run allocation nodes.
    assert status_in_a_child(larger_scratch_faults_only_after_an_update) == 0


def test_other_scratch_is_refused_by_update_and_taken_by_become():
    y = zeros(1)
    exe, new = guarded(through_scratch(y, 1, 1)), through_scratch(y, 2**22, 2)
    with pytest.raises(hg.UpdateError, match="Allocation nodes are not updated"):
        exe.update(new)
    assert after_launch(exe, y) == [1]
    exe.become(new)
    assert after_launch(exe, y) == [2]


KERNELS = 64
BOUND = MIN_WRITES * 512 + 2**18
"""Bytes: the most that a write of these kernels leaks, and the runtime's chunks."""


def growth(write, writes):
    """The most that device memory grew by, over this many writes to kernel nodes."""
    gc.collect()  # or what earlier tests dropped would be freed on the way, and hide some
    hg.device("hip").synchronize()
    start, most = hsa_standin.device_memory().bytes, 0
    for step in range(writes // KERNELS):
        write(step)
        most = max(most, hsa_standin.device_memory().bytes - start)
    return most


def bumps(y, by):
    return holding(*(lambda g, n=n: g.kernel(bump, y, by, **ONE, name=f"k{n}") for n in range(KERNELS)))


@pytest.fixture(scope="module")
def leak_of_one_ration():
    """What the raw runtime leaks in as many writes as an executable is allowed, and then in twice as many."""
    g = bumps(zeros(1), 1)
    exe = Raw(g)
    first, later = growth(lambda _: exe.update(g), MIN_WRITES), growth(lambda _: exe.update(g), 2 * MIN_WRITES)
    exe.close()
    return first, later


def test_the_raw_runtime_leaks_in_proportion_to_the_writes(leak_of_one_ration):
    first, later = leak_of_one_ration
    assert later > 1.5 * first > MIN_WRITES * 64


@pytest.mark.parametrize("way", ["set", "change", "update", "become"])
def test_an_executable_is_renewed_before_the_leak_passes_its_bound(way, leak_of_one_ration):
    y = zeros(1)
    graphs = [bumps(y, hg.Param("by", by)) for by in (1, 2)]
    exe = guarded(graphs[0])
    write = {
        "set": lambda step: exe.set(by=1 + step % 2),
        "change": lambda step: [exe.change(f"k{n}", by=1 + step % 2) for n in range(KERNELS)],
    }.get(way, lambda step: getattr(exe, way)(graphs[step % 2]))
    assert growth(write, 2 * MIN_WRITES) <= min(0.7 * leak_of_one_ration[1], BOUND)
    assert after_launch(exe, y) == [2 * KERNELS]
