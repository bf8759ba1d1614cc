"""Parameters, single nodes and disabling, in a live executable."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hipgraphs as hg
from hipgraphs.extension import native
from tests.runtime.kernels import ONE, add, bump, put, scalars, sub


def puts(dev, *values):
    """One named node for each value, each writing its own element."""
    y, g = dev.zeros(len(values), "i4"), hg.Graph()
    for index, value in enumerate(values):
        g.kernel(put, y[index:][:1], value, **ONE, name=f"put{index}")
    return y, g


def test_each_scalar_type_can_be_a_parameter(dev):
    y, g = dev.empty(7, "f8"), hg.Graph()
    first = {"a": 0, "b": 0.0, "c": 0, "d": 0, "e": False, "f": 0.0, "g": 0}
    g.kernel(scalars, y, *(hg.Param(*item) for item in first.items()), **ONE)
    exe = g.instantiate(dev)
    for values in ((-128, 0.1, -300, 2**40, True, 2.5, 255), (127, 3, 9, 2**63, False, np.float32(-4), np.uint8(1))):
        for _ in range(2):
            exe.launch(**dict(zip(first, values, strict=True)))
            assert y.numpy().tolist() == list(values) == list(exe.params.values())


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"b": 5, "a": 2**31}, r"kernel 'put0' \(#0\).*out of range for int32"),
        ({"b": 5, "a": 1.5}, "given the float 1.5"),
        ({"a": 5, "b": 10}, r"outside its range \(0, 9\)"),
        ({"a": 5, "c": 1}, "no parameter 'c'; it has: a, b"),
        ({"a": "five"}, "takes a number"),
        ({"a": None}, "takes a number"),
    ],
)
def test_a_bad_value_changes_nothing(dev, values, message):
    y, g = puts(dev, hg.Param("a", 1), hg.Param("b", 2, range=(0, 9)))
    exe = g.instantiate(dev)
    exe.launch(a=3, b=4)
    with pytest.raises(hg.GraphError, match=message):
        exe.launch(**values)
    exe.launch()
    assert (y.numpy().tolist(), exe.params) == ([3, 4], {"a": 3, "b": 4})


def test_a_launch_in_flight_keeps_its_values(dev):
    y, g = dev.zeros(1, "i4"), hg.Graph()
    g.kernel(bump, y, hg.Param("by", 0), **ONE)
    exe = g.instantiate(dev)
    for by in range(500):
        exe.launch(by=by)
    assert y.numpy() == sum(range(500))


def test_the_extension_touches_only_the_nodes_that_use_a_parameter(gpu, monkeypatch):
    assert native is not None, "the extension is not built"
    y, g = puts(gpu, hg.Param("a", 1), hg.Param("b", 2), hg.Param("a", 1), 9)
    exe = g.instantiate(gpu)
    exe.launch(a=3)
    before = exe._disarm({}, [])
    exe.launch()
    monkeypatch.setattr(exe, "_launch", None)  # so Python cannot help
    exe.launch(a=4)
    assert before - exe._disarm({}, []) == 2
    assert y.numpy().tolist() == [4, 2, 4, 9]


def test_parameters_reach_children_memsets_and_sizes(dev):
    y, z, n = dev.zeros(8, "i4"), dev.zeros(8, "i4"), hg.Param("n", 1, range=(1, 4))
    inner, g = hg.Graph(), hg.Graph()
    inner.kernel(put, y, hg.Param("value", 0), grid=2 * n, block=1)
    g.memset(y, hg.Param("rest", 0))
    g.child(inner)
    g.memcpy(z, y, width=4 * n + 16)
    exe = g.instantiate(dev)
    exe.launch(n=2, value=7, rest=1)
    assert z.numpy().tolist() == [7, 7, 7, 7, 1, 1, 0, 0]
    exe.launch(value=8)
    exe.launch(n=3)
    exe.launch(value=9)
    assert z.numpy().tolist() == [9, 9, 9, 9, 9, 9, 1, 0]


def test_buffer_parameters_can_swap(dev):
    a, b, one = dev.zeros(1, "i4"), dev.zeros(1, "i4"), dev.array(np.int32([1]))
    g = hg.Graph()
    g.kernel(add, hg.Param("dst", a), hg.Param("src", b), one, 1, **ONE)
    exe = g.instantiate(dev)
    for _ in range(5):
        exe.launch(dst=b, src=a)
        a, b = b, a
    assert a.numpy() == 5


def test_a_buffer_parameter_works_where_the_driver_has_no_setter(dev):
    first, second, out = (dev.array(np.full((3, 4), value, "i4")) for value in (1, 2, 0))
    g = hg.Graph()
    g.memcpy(out[:, :2], hg.Param("src", first[:, 2:]))
    exe = g.instantiate(dev)
    exe.launch(src=second[:, 2:])
    assert_array_equal(out.numpy(), [[2, 2, 0, 0]] * 3)


def test_a_buffer_that_would_race_is_refused(dev):
    y, g = puts(dev, 1)
    other = dev.zeros(1, "i4")
    g.kernel(put, hg.Param("dst", other), 2, **ONE, name="other")
    exe = g.instantiate(dev)
    with pytest.raises(hg.GraphError, match=r"(?s)dst overlaps.*'put0'.*'other'"):
        exe.launch(dst=y)
    exe.launch()
    assert (y.numpy(), other.numpy()) == (1, 2)


def test_one_node_changes_and_the_graph_does_not(dev):
    x, z = dev.array(np.int32([5, 3])), dev.zeros(2, "i4")
    calls = []
    g = hg.Graph()
    clear = g.memset(z, 0)
    g.kernel(add, z[:1], x[:1], x[1:], 1, **ONE, name="combine")
    g.host(lambda: calls.append("old"), name="tell")
    exe = g.instantiate(dev)
    exe.launch()
    exe.change("combine", kernel=sub)
    exe.change(clear, value=-1)
    exe.change("tell", fn=lambda: calls.append("new"))
    exe.launch()
    assert (z.numpy().tolist(), calls) == ([2, -1], ["old", "new"])
    assert (g["combine"].op.kernel, exe.graph["combine"].op.kernel) == (add, sub)


def test_a_change_keeps_the_values_that_launches_gave(dev):
    y, g = dev.zeros(3, "i4"), hg.Graph()
    g.kernel(put, y, hg.Param("value", 1), **ONE, name="put")
    exe = g.instantiate(dev)
    exe.launch(value=2)
    exe.launch(value=3)
    exe.change("put", grid=2)
    exe.launch()
    assert y.numpy().tolist() == [3, 3, 0]
    exe.launch(value=4)
    assert y.numpy().tolist() == [4, 4, 0]


def test_a_change_that_the_driver_would_not_get_right_is_refused(dev):
    y, g = puts(dev, 1)
    exe = g.instantiate(dev)
    with pytest.raises(hg.UpdateError, match="cooperative"):
        exe.change("put0", cooperative=True)
    with pytest.raises(hg.GraphError, match=r"kernel 'put0' \(#0\): it has no field 'colour'"):
        exe.change("put0", colour=1)
    with pytest.raises(hg.GraphError, match="no node 'absent'"):
        exe.change("absent", value=1)
    exe.launch()
    assert y.numpy() == 1


def test_disabled_nodes_are_skipped_and_can_still_change(dev):
    y, g = puts(dev, 1, hg.Param("b", 2), 3)
    g.memset(y[2:], 9, name="overwrite")
    g.empty(name="join")
    exe = g.instantiate(dev)
    exe.launch(b=2)
    y.write(0)
    exe.disable("put1", "overwrite")
    exe.launch(b=5)
    assert (y.numpy().tolist(), exe.is_enabled("put1")) == ([1, 0, 3], False)
    exe.enable("put1")
    exe.launch()
    assert y.numpy().tolist() == [1, 5, 3]
    with pytest.raises(hg.GraphError, match="only kernel, memset and memcpy"):
        exe.disable("join")


@pytest.mark.parametrize("count", [3, 40])
def test_any_number_of_parameters_can_be_named_round_the_stream(dev, count):
    y, g, stream = dev.zeros(count, "i4"), hg.Graph(), dev.stream()
    for at in range(count):
        g.kernel(bump, y[at : at + 1], hg.Param(f"p{at}", 0), grid=1, block=1)
    exe, values = g.instantiate(dev), {f"p{at}": at for at in range(count)}
    for _ in range(3):  # the first goes through Python
        exe.launch(**{"p0": 0, "stream": stream} | values)
        exe.set(**values)
    assert y.numpy().tolist() == [3 * at for at in range(count)]
