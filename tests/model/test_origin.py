import pytest

import hipgraphs as hg

X = hg.placeholder(64, name="x")
ORIGINS = {"a": hg.Origin("aten.fill", "/src/model.py", 212, "forward"), "b": hg.Origin(line=3), "c": None}


def build(order="abc"):
    inner, graph = hg.Graph(), hg.Graph()
    for target in (inner, graph):
        for name in order:
            target.memset(X[ord(name) % 8 :][:1], 0, name=name, after=()).origin = ORIGINS[name]
    graph.child(inner, name="inner", after=())
    return graph


def saved(graph, path):
    hg.save(graph, path)
    return hg.load(path)


@pytest.mark.parametrize(
    "derive",
    [
        lambda graph, _: graph.copy(),
        lambda graph, _: graph.bind({"x": hg.placeholder(64)}),
        lambda graph, _: hg.align(build("cab"), graph, "cuda"),
        lambda graph, _: hg.optimize(graph, lanes=1),
        lambda graph, _: hg.from_networkx(hg.to_networkx(graph)),
        saved,
    ],
    ids=["copy", "bind", "align", "optimize", "networkx", "file"],
)
def test_origins_stay_with_their_nodes(derive, tmp_path):
    graph = derive(build(), tmp_path / "graph.json")
    for nodes in (graph.nodes, graph["inner"].op.graph.nodes):
        assert {node.name: node.origin for node in nodes if node.name in ORIGINS} == ORIGINS


def test_an_origin_reads_as_a_place_in_the_source():
    assert str(ORIGINS["a"]) == "aten.fill at model.py:212 in forward"
    assert str(hg.Origin(file="model.py")) == "at model.py"


def test_bad_origins_are_refused(tmp_path):
    with pytest.raises(hg.ArgumentError, match="line is int or None, not str"):
        hg.Origin(line="212")
    graph, path = build(), tmp_path / "graph.json"
    hg.save(graph, path)
    path.write_text(path.read_text().replace('"line": 212', '"line": "212"'))
    with pytest.raises(hg.FormatError, match="'line' must be a whole number"):
        hg.load(path)
    graph["a"].origin = "model.py:212"
    with pytest.raises(hg.FormatError, match=r"origin is a hipgraphs\.Origin or None, not str"):
        hg.save(graph, path)
