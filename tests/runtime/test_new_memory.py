"""A buffer gets the same checks however it arrives, and a change is whole."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hipgraphs as hg
from hipgraphs import ops
from hipgraphs.graph.nodes import Opaque
from hipgraphs.memory.overlap import lies_within

PUT = hg.Kernel("__global__ void put(int* y, int v) { *y = v; }", "put")
ADD = hg.Kernel("__global__ void add(int* y, const int* x) { *y += *x; }", "add")


def test_a_changed_graph_runs_once_it_has_the_edge_that_it_needs(dev):
    a, other, out = (dev.zeros(1, "i4") for _ in range(3))
    g, outer = hg.Graph(), hg.Graph()
    write, read = g.memset(a, 7), g.memcpy(out, other)
    exe = g.instantiate(dev)
    g.change(read, src=a)
    outer.child(g)
    uses = [exe.update, exe.become, hg.optimize, lambda g: g.copy().instantiate(dev), lambda _: outer.instantiate(dev)]
    for use in [*uses, lambda g: g.bind({out: other}), lambda g: exe.become(hg.align(exe, g))]:
        with pytest.raises(hg.GraphError, match=r"memset \(#0\) and memcpy \(#1\) would touch the same bytes"):
            use(g)
    g.add_edge(write, read)
    g.instantiate(dev).launch()
    assert out.numpy() == [7]


def test_two_nodes_may_swap_their_buffers_one_after_the_other(dev):
    a, b, g = dev.zeros(1, "i4"), dev.zeros(1, "i4"), hg.Graph()
    first, second = g.memset(a, 1), g.memset(b, 2)
    g.change(first, dst=b)
    g.change(second, dst=a)
    g.instantiate(dev).launch()
    assert (a.numpy(), b.numpy()) == ([2], [1])


def test_the_order_as_written_outlasts_optimizing_twice_and_a_file(dev, tmp_path):
    total, a, other = (dev.zeros(1, "i4", name=name) for name in ("total", "a", "other"))
    g = hg.Graph()
    g.kernel(PUT, total, 100, grid=1, block=1)
    g.kernel(PUT, a, 7, grid=1, block=1)
    g.kernel(ADD, total, other, grid=1, block=1)
    hg.save(hg.optimize(hg.optimize(g, lanes=1)), tmp_path / "g.json")
    loaded = hg.load(tmp_path / "g.json")
    loaded.bind({"total": total, "a": a, "other": other}).instantiate(dev)
    with pytest.raises(hg.GraphError, match="not in the one written"):
        loaded.bind({"total": total, "a": a, "other": a})


@pytest.mark.parametrize("rows", [2, 1024, 1025, 100_000])
def test_a_copy_of_any_height_may_interleave_with_its_source_but_not_overlap_it(rows):
    a = hg.placeholder((rows + 1, 8), "i4")
    hg.Graph().memcpy(a[1:, 4:], a[:-1, :4])
    with pytest.raises(hg.GraphError, match="overlap"):
        hg.Graph().memcpy(a[1:, 3:7], a[:-1, :4])


SLICES = st.builds(slice, st.sampled_from([None, 1, 2]), st.sampled_from([None, 3, 5]), st.sampled_from([1, 1, 2, -1]))


@given(st.tuples(SLICES, SLICES, SLICES), st.integers(1, 8), st.integers(1, 4), st.sampled_from([2, 6, 12, 36]))
def test_rows_lie_within_a_view_exactly_if_each_byte_does(index, width, height, pitch):
    whole, offsets = hg.placeholder((6, 6, 6), "u1"), np.arange(216).reshape(6, 6, 6)[index]
    touched = {(offsets.flat[0] if offsets.size else 0) + r * pitch + c for r in range(height) for c in range(width)}
    if offsets.size and max(touched) <= offsets.max():
        assert lies_within(whole[index], [(width, 1), (height, pitch)]) == (touched <= set(offsets.flat))


def test_a_stated_width_keeps_the_views_pitch_and_stays_out_of_its_gaps(dev):
    a, g = dev.zeros((4, 4), "i4"), hg.Graph()
    g.memset(a[:, :2], 1, width=1, height=4)
    g.memcpy(a[:, 2:], dev.array(np.full((4, 2), 2, "i4")), width=8, height=4)
    g.instantiate(dev).launch()
    assert a.numpy().tolist() == [[1, 0, 2, 2]] * 4
    for add in (lambda: g.memset(a[:, :2], 1, width=3), lambda: g.memcpy(dev.zeros(8, "i4"), a[:, :2], width=12)):
        with pytest.raises(hg.GraphError, match="gaps"):
            add()


def test_a_file_with_a_node_that_reaches_into_gaps_opens_and_is_refused_when_bound(dev, tmp_path):
    g, path = hg.Graph(), tmp_path / "g.json"
    g.memset(hg.placeholder((4, 4), "i4", name="a")[:, :2], 1, width=2)
    hg.save(g, path)
    path.write_text(json.dumps(json.loads(path.read_text())).replace('"width": 2', '"width": 8'))
    loaded = hg.load(path)
    assert loaded[0].op.width == 8
    with pytest.raises(hg.GraphError, match="gaps"):
        loaded.bind({"a": dev.zeros((4, 4), "i4")})


READY_MADE = {
    "in0": lambda g, out, x: ops.elementwise(g, out, "x + 0", x=x, name="n"),
    "tensor0": lambda g, out, x: ops.pack(g, out, [x], name="n"),
    "packed": lambda g, out, x: ops.unpack(g, [out], x, name="n"),
}


@pytest.mark.parametrize("field", READY_MADE)
def test_a_ready_made_node_refuses_an_overlap_however_it_arrives(dev, field):
    memory, x = dev.array(np.arange(16, dtype="i4")), dev.zeros(8, "i4")
    out, shifted, plain, with_param = memory[:8], memory[4:12], hg.Graph(), hg.Graph()
    READY_MADE[field](plain, out, x)
    READY_MADE[field](with_param, out, hg.Param("x", x))
    exe = with_param.instantiate(dev)
    exe.set(x=x)  # from here on, the extension takes new buffers
    for give in (
        lambda: exe.set(x=shifted),
        lambda: exe.change("n", **{field: shifted}),
        lambda: plain.change("n", **{field: shifted}),
        lambda: plain.bind({x: shifted}),
        lambda: plain.parameterize(x=x).instantiate(dev).launch(x=shifted),
    ):
        with pytest.raises(hg.GraphError, match="overlaps"):
            give()
    with pytest.raises(hg.GraphError, match="too small"):
        plain.change("n", **{field: x[:7]})
    exe.launch(x=memory[8:])
    assert memory.numpy().tolist() == [*range(8, 16)] * 2


def test_an_elementwise_node_can_be_bound_in_place_and_between_its_own_elements(dev):
    p, q, g = hg.placeholder((5, 3, 4), "i4"), hg.placeholder((5, 3, 4), "i4"), hg.Graph()
    ops.elementwise(g, p[:, 1:, ::2], "x + y", x=q[::-1, :2, 1::2], y=q[:, 1:, ::2])
    expected = np.arange(60, dtype="i4").reshape(5, 3, 4)
    a = dev.array(expected)
    g.bind({p: a, q: a}).instantiate(dev).launch()
    expected[:, 1:, ::2] += expected[::-1, :2, 1::2]
    assert np.array_equal(a.numpy(), expected)


def test_a_fused_copy_refuses_an_overlap_with_itself(dev):
    memory, g = dev.zeros((9, 8), "i4"), hg.Graph()
    for row in range(4):
        g.memcpy(memory[row], memory[4 + row])
    fused = hg.optimize(g)
    assert len(fused) == 1
    fused.bind({memory[4]: memory[8]})
    for source in (memory[1], memory.reshape(-1)[2:10]):
        with pytest.raises(hg.GraphError, match="overlaps"):
            fused.bind({memory[4]: source})


@pytest.mark.parametrize("target", ["graph", "executable"])
def test_a_change_of_a_loop_reaches_both_of_its_readers(dev, target):
    flag, other, count, one = (dev.array(np.int32([n])) for n in (1, 1, 0, 1))
    body, g = hg.Graph(), hg.Graph()
    body.kernel(ADD, count, one, grid=1, block=1)
    g.while_(flag, body, limit=3)
    exe = g.instantiate(dev)
    (g if target == "graph" else exe).change(g[0], limit=10, flag=other)
    flag.write(np.int32([0]))
    (g.instantiate(dev) if target == "graph" else exe).launch()
    assert count.numpy() == [10]


def test_become_of_a_graph_that_cannot_run_changes_nothing(dev):
    a, g = dev.zeros(1, "i4"), hg.Graph()
    g.memset(a, 7)
    exe = g.instantiate(dev)
    g.add(Opaque("semaphore"))
    with pytest.raises(hg.GraphError, match="checked but not run"):
        exe.become(g)
    exe.launch()
    assert a.numpy() == [7]


@pytest.mark.parametrize("given", [3, "x", [hg.placeholder(3)]])
def test_bind_and_switch_say_what_they_take(given):
    with pytest.raises(hg.ArgumentError, match="mapping, or pairs"):
        hg.Graph().bind(given)
    with pytest.raises(hg.ArgumentError, match=r"list of graphs|must be a hipgraphs\.Graph"):
        hg.Graph().switch(hg.placeholder(1, "i4"), given)
