import itertools
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import hipgraphs as hg
from tests.formats.examples import AXPY, everything
from tests.update import recorded

IMAGES = Path(__file__).parents[2] / "docs" / "images"
SVG = "{http://www.w3.org/2000/svg}"
X = hg.placeholder(1024, "f4")
HOSTILE = ['"]; x -> y; z [a="', "</text><script>alert(1)</script>", "\\N&amp;\\", "\0\x1b[2J\ud800\u202e\n"]


def boxes(svg, role=None):
    """The lines of text in each box."""
    groups = (g for g in ElementTree.fromstring(svg).iter(f"{SVG}g") if g.get("class"))
    return [[text.text for text in g.iter(f"{SVG}text")] for g in groups if role in (None, g.get("class"))]


def chain(count, odd=None):
    graph = hg.Graph()
    for step in range(count):
        graph.kernel(AXPY, X, X, 1.0, 4, grid=1, block=4, cooperative=step == odd, name=f"layer{step}")
    return graph


def hostile():
    graph = hg.Graph()
    for name in HOSTILE:
        graph.memset(hg.placeholder(4, name=name), 0, name=name)
    return graph


def test_a_long_capture_is_folded_around_the_blamed_node():
    svg = hg.check_update(chain(500), chain(500, odd=250), "cuda")._repr_svg_()
    assert [lines[0] for lines in boxes(svg)] == 2 * [
        "layer0", "248 nodes", "layer249", "layer250", "layer251", "247 nodes", "layer499",
    ]  # fmt: skip
    assert [lines[0] for lines in boxes(svg, "blamed")] == ["layer250"] * 2
    assert len(boxes(chain(500)._repr_svg_())) < 20 and len(boxes(hg.draw(chain(500), fold=False).svg)) == 500


def test_a_blamed_node_inside_a_child_is_shown():
    old, new = chain(100), chain(100)
    old.child(chain(100)), new.child(chain(100, odd=7))
    assert [lines[1] for lines in boxes(hg.draw(hg.check_update(old, new, "cuda")).svg, "blamed")] == [
        "#100.7 axpy"
    ] * 2


def test_added_nodes_and_blamed_edges_are_marked():
    assert [lines[0] for lines in boxes(hg.draw(hg.check_update(chain(99), chain(100))).svg, "added")] == ["layer99"]
    old, new = chain(2), chain(2)
    new.remove_edge("layer0", "layer1")
    new.add_edge("layer0", "layer1", kind="programmatic")
    picture = hg.draw(hg.check_update(old, new, "cuda"))
    assert 'n1_0 -> n1_1 [color="#cf222e", style=bold, label=" programmatic"]' in picture.dot
    assert [lines[0] for lines in boxes(picture.svg, "source")] == ["layer0"] * 2


def test_timings_are_shown_and_the_slowest_node_stays_unfolded():
    graph = chain(200)
    shown = boxes(hg.draw(graph, timings={node: 1234.5 if node.index == 77 else 1 for node in graph.nodes}).svg)
    assert ["layer77", "#77 axpy", "grid 1, block 4", "1,234.5 µs"] in shown and "121.0 µs in all" in shown[-2]


def test_hostile_names_stay_text_in_svg():
    for subject in (hostile(), hg.check_update(hostile(), hg.Graph())):
        svg = hg.draw(subject).svg
        assert {element.tag.removeprefix(SVG) for element in ElementTree.fromstring(svg).iter()} <= {
            "svg", "g", "rect", "path", "text", "title",
        }  # fmt: skip
        assert [lines[0] for lines in boxes(svg)] == [*HOSTILE[:3], r"\x00\x1b[2J\ud800\u202e\n"]


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_graphviz_reads_the_dot_and_hostile_names_stay_text():
    dot = hg.draw(hg.check_update(hostile(), everything())).dot
    run = subprocess.run(["dot", "-Tsvg"], input=dot.encode(), capture_output=True, check=True)
    assert not run.stderr
    assert set(HOSTILE[:3]) <= {text.text for text in ElementTree.fromstring(run.stdout).iter(f"{SVG}text")}


@pytest.mark.parametrize("vendor", ["cuda", "hip"])
def test_boxes_never_overlap(vendor):
    for old, new, _ in recorded.cases(vendor)[::120]:
        root = ElementTree.fromstring(hg.draw(hg.check_update(old, new, vendor)).svg)
        for panel in root.findall(f"{SVG}g"):
            rects = panel.findall(f"{SVG}g/{SVG}rect")
            places = [[float(rect.get(key)) for key in ("x", "y", "width", "height")] for rect in rects]
            for (x, y, w, h), (u, v, p, q) in itertools.combinations(places, 2):
                assert x + w <= u or u + p <= x or y + h <= v or v + q <= y


def test_every_kind_of_node_can_be_drawn_and_written(tmp_path):
    graph = everything()
    picture = hg.draw(graph, tmp_path / "graph.dot", fold=False)
    assert len(boxes(picture.svg)) == graph.snapshot().total_nodes and not boxes(hg.draw(hg.Graph()).svg)
    assert (tmp_path / "graph.dot").read_text("utf-8") == picture.dot
    with pytest.raises(hg.GraphError, match=r"must end in \.svg or \.dot"):
        hg.draw(graph, tmp_path / "graph.png")
    with pytest.raises(hg.ArgumentError, match="timings"):
        hg.draw(graph, timings={"a": 1})


def test_the_picture_in_the_docs_is_current(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path / "verdict.svg")])
    runpy.run_path(str(IMAGES / "make_verdict.py"))
    assert (tmp_path / "verdict.svg").read_text("utf-8") == (IMAGES / "verdict.svg").read_text("utf-8"), (
        "run make_verdict.py"
    )
