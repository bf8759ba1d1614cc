"""`check_change` and `Executable.change` agree on a node that holds graphs."""

import pytest

import hipgraphs as hg
from tests.runtime.kernels import ONE, bump, put


def body(y, value, form="same"):
    g = hg.Graph()
    first = g.memset(y, value) if form == "other type" else g.kernel(put, y, value, **ONE)
    g.kernel(bump, y, 1, **ONE, after=first, cooperative=form == "cooperative")
    if form == "longer":
        g.kernel(bump, y, 1, **ONE)
    return g


def nested(inner):
    g = hg.Graph()
    g.child(inner)
    return g


@pytest.mark.parametrize("wrap", [lambda inner: inner, nested], ids=["child", "child of a child"])
@pytest.mark.parametrize("form", ["same", "longer", "other type", "cooperative"])
def test_a_child_takes_a_graph_of_the_same_form_and_no_other(dev, wrap, form):
    y, image, g = dev.zeros(1, "i4"), dev.zeros((4, 4), "u1"), hg.Graph()
    g.memset(image[:2, :2], 1)  # HIP refuses any whole update of this
    g.child(wrap(body(y, 10)), name="child")
    exe, new = g.instantiate(dev), wrap(body(y, 20, form))
    exe.launch()
    verdicts = [hg.check_change(g, "child", driver=driver, graph=new) for driver in dev.drivers]
    assert [verdict.safe for verdict in verdicts] == [form == "same"] * len(verdicts)
    assert all(map(str, verdicts))
    if form == "same":
        exe.change("child", graph=new)
    else:
        with pytest.raises(hg.UpdateError) as refusal:
            exe.change("child", graph=new)
        assert str(refusal.value.verdict) in map(str, verdicts)
    exe.launch()
    assert y.numpy() == (21 if form == "same" else 11)


def test_a_node_of_the_child_stays_disabled(dev):
    y, g = dev.zeros(1, "i4"), hg.Graph()
    inner = body(y, 10)
    g.child(inner, name="child")
    exe = g.instantiate(dev)
    exe.disable(inner[1])
    exe.change("child", graph=body(y, 20))
    exe.launch()
    assert y.numpy() == 20
