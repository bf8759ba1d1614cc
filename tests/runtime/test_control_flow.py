"""Branches and loops: conditional nodes on CUDA, segments driven from the host on HIP."""

import _thread
import threading

import hsa_standin
import numpy as np
import pytest

import hipgraphs as hg
from tests.runtime.kernels import ONE, bump, mix, put, run


def holding(*steps):
    g = hg.Graph()
    for step in steps:
        step(g)
    return g


def bumping(*pairs, name=None):
    """A graph that adds each amount to its buffer."""
    g = hg.Graph()
    for y, by in pairs:
        g.kernel(bump, y, by, **ONE, name=name)
    return g


def cells(dev, *values):
    """A buffer, and a view of each of its integers."""
    buffer = dev.array(np.int32(values))
    return buffer, *(buffer[i : i + 1] for i in range(len(values)))


def launched(exe, buffer, start, **values):
    buffer.write(start)
    exe.launch(**values)
    return buffer.numpy().tolist()


def test_if_and_else(dev):
    both, flag, y = cells(dev, 0, 0)
    one_way = holding(lambda g: g.if_(flag, bumping((y, 1)))).instantiate(dev)
    two_way = holding(lambda g: g.if_(flag, bumping((y, 1)), bumping((y, 10)))).instantiate(dev)
    for value in (0, 1, -7, 0, 256):
        assert launched(one_way, both, [value, 0])[1] == bool(value)
        assert launched(two_way, both, [value, 0])[1] == (1 if value else 10)


@pytest.mark.parametrize(("rounds", "limit"), [(0, 5), (3, 5), (5, 5), (9, 5), (9, 1), (9, 0), (3, 2**32 - 1)])
def test_a_loop_ends_at_its_flag_or_its_limit(dev, rounds, limit):
    both, left, y = cells(dev, 0, 0)
    g = hg.Graph()
    g.kernel(put, left, rounds, **ONE)
    g.while_(left, bumping((left, -1), (y, 1)), limit=limit)
    g.kernel(bump, y, 100, **ONE)
    exe, done = g.instantiate(dev), min(rounds, limit)
    for _ in range(2):
        assert launched(exe, both, 0) == [rounds - done, 100 + done]


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])
def test_every_type_of_flag(dev, dtype):
    flags, y = dev.array(np.ones(3, dtype)), dev.zeros(1, "i4")
    g = hg.Graph()
    g.switch(flags[1], [bumping((y, by)) for by in (1, 2, 3)])
    g.if_(flags[1], bumping((y, 10)))
    g.while_(flags[1], bumping((y, 100)), limit=2)
    exe, values = g.instantiate(dev), [0, 1]
    if dtype != "?":
        limits = np.iinfo(dtype)
        only_the_top_byte = 1 << (limits.bits - 2)
        values += [2, 3, limits.max, limits.min, only_the_top_byte, only_the_top_byte + 1, *[-1][: limits.min < 0]]
    for value in values:
        flags[1].write(value)
        assert launched(exe, y, 0) == [(value + 1 if 0 <= value < 3 else 0) + 210 * bool(value)], value


@pytest.mark.parametrize("space", ["device", "pinned", "managed", "scratch"])
def test_a_flag_is_read_where_the_graph_has_got_to(dev, space):
    g, y = hg.Graph(), dev.zeros(1, "i4")
    flag = g.alloc(1, "i4") if space == "scratch" else dev.zeros(1, "i4", space=space)
    g.kernel(put, flag, 3, **ONE)
    g.while_(flag, bumping((flag, -1), (y, 1)), limit=9)
    g.kernel(bump, flag, 1, **ONE)
    g.if_(flag, bumping((y, 10)), bumping((y, 20)))
    g.kernel(put, flag, 0, **ONE)
    if space == "scratch":
        g.free(flag)
    run(g, dev)
    assert y.numpy() == 13


def test_conditionals_nest_and_hold_children(dev):
    everything, outer, inner, y = cells(dev, 0, 0, 0)
    cases = [holding(lambda g, by=by: g.child(bumping((y, by)))) for by in (1, 10, 100)]
    inner_body = holding(lambda g: g.child(bumping((inner, -1))), lambda g: g.switch(inner, cases))
    outer_body = holding(
        lambda g: g.memcpy(inner, outer),
        lambda g: g.while_(inner, inner_body, limit=3),
        lambda g: g.kernel(bump, outer, -1, **ONE),
    )
    exe = holding(lambda g: g.while_(outer, outer_body, limit=10)).instantiate(dev)
    assert launched(exe, everything, [4, 0, 0]) == [0, 0, 110 + 111 + 11 + 1]


def test_empty_bodies(dev):
    both, flag, y = cells(dev, 0, 0)
    g = hg.Graph()
    g.if_(flag, hg.Graph(), bumping((y, 1)))
    g.while_(flag, hg.Graph(), limit=3)
    g.switch(flag, [hg.Graph(), hg.Graph(), bumping((y, 10))])
    exe = g.instantiate(dev)
    assert [launched(exe, both, [value, 0])[1] for value in (0, 1, 2)] == [1, 0, 10]


def test_one_body_serves_several_conditionals(dev):
    everything, flag, left, y = cells(dev, 0, 0, 0)
    body = holding(lambda g: g.memset(left, 2), lambda g: g.while_(left, bumping((left, -1), (y, 1)), limit=5))
    exe = holding(lambda g: g.if_(flag, body, body), lambda g: g.if_(flag, body)).instantiate(dev)
    assert [launched(exe, everything, [value, 0, 0])[2] for value in (0, 1)] == [2, 4]


def side_by_side(dev):
    """Three loops that do not wait for each other, between nodes that wait for all, or for none."""
    values, g = dev.zeros(8, "u4"), hg.Graph()
    cell = [values[i : i + 1] for i in range(8)]
    for i in range(3):
        g.kernel(put, cell[i].view("i4"), i + 1, **ONE)
        body = bumping((cell[i].view("i4"), -1))
        body.kernel(mix, cell[3 + i], cell[i], 1, **ONE)
        g.while_(cell[i], body, limit=9)
        g.kernel(mix, cell[6], cell[3 + i], 0, **ONE)
    g.kernel(put, cell[7].view("i4"), 5, **ONE)
    return g.instantiate(dev), values, [0, 0, 0, 1, 249, 14664, 7 * (961 + 31 * 249 + 14664), 5]


def test_conditionals_side_by_side_on_another_stream(dev):
    exe, values, expected = side_by_side(dev)
    with dev.stream() as stream:
        assert launched(exe, values, 0, stream=stream) == expected


@pytest.mark.standin
def test_segments_keep_their_order_under_the_reversed_schedule():
    exe, values, expected = side_by_side(hg.device("hip"))
    with hsa_standin.reversed_schedule():
        assert launched(exe, values, 0) == expected


def countdown(left, y, by, limit=9, reverse=False):
    steps = [lambda g: g.kernel(bump, left, -1, **ONE), lambda g: g.kernel(bump, y, by, **ONE, name="step")]
    g = hg.Graph()
    g.while_(left, holding(*(steps[::-1] if reverse else steps)), limit=limit, name="loop")
    g.kernel(bump, y, 1000, **ONE, name="last")
    return g


def test_parameters_changes_and_disabling_reach_into_bodies(dev):
    both, left, y = cells(dev, 0, 0)
    exe = countdown(left, y, hg.Param("by", 1)).instantiate(dev)
    program = exe._program
    assert [launched(exe, both, [3, 0], **values)[1] for values in ({}, {"by": 5}, {})] == [1003, 1015, 1015]
    exe.change("last", by=2000)
    assert launched(exe, both, [3, 0], by=2) == [0, 2006]
    assert exe._program is program
    exe.disable("step")
    assert launched(exe, both, [3, 0], by=7) == [0, 2000]
    exe.enable("step")
    assert launched(exe, both, [3, 0]) == [0, 2021]


def test_a_node_that_reads_a_flag_can_be_changed(dev):
    everything, first, second, y = cells(dev, 0, 0, 0)
    g = holding(lambda g: g.if_(first, bumping((y, 1)), bumping((y, 2))))
    exe = g.instantiate(dev)
    exe.change(g[0], flag=second.view("u1")[1:2])
    assert [launched(exe, everything, start)[2] for start in ([1, 1, 0], [0, 256, 0])] == [2, 1]


@pytest.mark.parametrize("method", ["update", "become"])
def test_an_update_changes_bodies_flags_and_limits_in_place(dev, method):
    everything, left, other, y = cells(dev, 0, 0, 0)
    exe = countdown(left, y, 1).instantiate(dev)
    program = exe._program
    assert launched(exe, everything, [3, 5, 0]) == [0, 5, 1003]
    getattr(exe, method)(countdown(other, y, 10, limit=4, reverse=True))
    assert launched(exe, everything, [3, 5, 0]) == [3, 1, 1040]
    exe.change("step", by=20)
    assert launched(exe, everything, [3, 2, 0]) == [3, 0, 1040]
    assert exe._program is program


def test_become_patches_a_body(dev):
    both, left, y = cells(dev, 0, 0)
    g = countdown(left, y, 1)
    exe, changed = g.instantiate(dev), g.snapshot()
    path = changed.find("step")
    assert exe.become(changed.replaced({path: changed.op_at(path).changed(by=4)})).method == "patch"
    assert launched(exe, both, [2, 0]) == [0, 1008]


def test_another_form_is_refused_by_update_and_taken_by_become(dev):
    both, flag, y = cells(dev, 0, 0)
    exe = holding(lambda g: g.if_(flag, bumping((y, 1)))).instantiate(dev)
    new = holding(lambda g: g.if_(flag, bumping((y, 1)), bumping((y, 2))))
    with pytest.raises(hg.UpdateError, match="NOT_SUPPORTED"):
        exe.update(new)
    assert launched(exe, both, 0) == [0, 0]
    assert (exe.become(new).method, launched(exe, both, 0)) == ("instantiate", [0, 2])


def test_a_body_of_another_size_is_taken_by_become(dev):
    dev = hg.device("cpu", driver="cuda") if dev.kind == "cpu" else dev  # only CUDA blames the body itself
    both, flag, y = cells(dev, 0, 0)
    exe = holding(lambda g: g.if_(flag, bumping((y, 1)), name="branch")).instantiate(dev)
    transition = exe.become(holding(lambda g: g.if_(flag, bumping((y, 1), (y, 2)), name="branch")))
    assert (transition.method, launched(exe, both, [1, 0])) == ("instantiate", [1, 3])
    if dev.kind != "hip":
        assert transition.reason.endswith("cuda.node-count at body 0 of conditional 'branch' (#1)")


def test_pageable_memory_in_a_body_is_refused(dev):
    both, flag, y = cells(dev, 1, 7)
    pinned, pageable = dev.zeros(1, "i4", space="pinned"), np.zeros(1, "i4")

    def build(out):
        inner = holding(lambda g: g.memcpy(hg.Param("out", out), y, name="fetch"))
        return holding(lambda g: g.if_(flag, holding(lambda g: g.child(inner))))

    exe = build(pinned).instantiate(dev)
    for mistake in (
        lambda: build(pageable).instantiate(dev),
        lambda: exe.become(build(pageable)),
        lambda: exe.launch(out=pageable),
    ):
        with pytest.raises(hg.GraphError, match=r"memcpy 'fetch' \(#1.0.0.0\): .*pageable memory in a conditional"):
            mistake()
    exe.launch()
    assert (pinned.numpy(), pageable, both.numpy().tolist()) == (7, 0, [1, 7])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda g: g.remove("loop"), r"kernel \(#0\): .*conditional node that is not there"),
        (lambda g: g.remove(g[0]), "conditional 'loop' .*no node reads its flag"),
        (lambda g: g.remove_edge(g[0], "loop"), "conditional 'loop' .*before node #0 has read its flag"),
        (lambda g: g.change("loop", bodies=[hg.Graph()]), "conditional 'loop' .*does not read the flag again"),
        (lambda g: g.change(g[0], mode="if"), "conditional node that is not there"),
        (lambda g: g.add(g["loop"].op), "no node reads its flag"),
        (lambda g: g.child(g["loop"].op.bodies[0]), r"kernel \(#3.2\): .*not there"),
    ],
)
def test_half_a_conditional_is_refused(dev, damage, message):
    _, left, y = cells(dev, 0, 0)
    g = countdown(left, y, 1)
    damage(g)
    with pytest.raises(hg.GraphError, match=message):
        g.instantiate(dev)


@pytest.mark.hip
def test_ctrl_c_stops_a_loop_that_the_host_drives():
    dev = hg.device("hip")
    both, left, y = cells(dev, -1, 0)
    exe = countdown(left, y, 1, limit=2**31 - 2).instantiate(dev)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, _thread.interrupt_main).start()
        exe.launch()
    assert 0 < y.numpy() < 2**30
    assert launched(exe, both, [2, 0]) == [0, 1002]


@pytest.mark.hip
def test_an_error_from_hip_names_the_node_of_the_users_graph():
    dev = hg.device("hip")
    _, flag, y = cells(dev, 0, 0)
    inner = holding(lambda g: g.kernel(put, y, 1, grid=2, block=1, cluster=2, name="pair"))
    for g, place in (
        (holding(hg.Graph.empty, lambda g: g.child(inner)), "1.0"),
        (holding(lambda g: g.if_(flag, hg.Graph(), inner)), "1.1.0"),
    ):
        with pytest.raises(hg.DeviceError, match=rf"^kernel 'pair' \(#{place}\): HIP has no thread block clusters"):
            g.instantiate(dev)
