"""Graphs that PyTorch captured on an NVIDIA GPU, replayed from their files against the driver's recorded verdicts."""

import gzip
import json
from pathlib import Path

import pytest

import hipgraphs as hg
from tests.interop.driver_calls import predicted


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """For each family, its graphs by name and the verdicts."""
    families, file = {}, tmp_path_factory.mktemp("recorded") / "graph.json"
    with gzip.open(Path(__file__).parent / "data/pytorch.jsonl.gz", "rt") as lines:
        for family in map(json.loads, lines):
            graphs = {}
            for name, text in family["files"].items():
                file.write_text(text)
                graphs[name] = hg.load(file)
            families[family["family"]] = graphs, family["verdicts"]
    return families


@pytest.mark.parametrize("name", ["resnet18", "transformer", "training", "forks"])
def test_saved_pairs_get_the_drivers_verdict(recorded, name):
    graphs, verdicts = recorded[name]
    found = [[old, new, *predicted(hg.check_update(graphs[old], graphs[new], "cuda"))] for old, new, *_ in verdicts]
    assert found == verdicts


def test_captures_leave_exits_out_of_creation_order(recorded):
    graphs, _ = recorded["forks"]
    assert graphs["fork012-join012-three"].snapshot().exits != graphs["fork012-join210-three"].snapshot().exits


def test_the_explanation_names_the_layers_kernel(recorded):
    graphs, _ = recorded["resnet18"]
    verdict = hg.check_update(graphs["b16"], graphs["b32"], "cuda")
    assert verdict.refusal.rule.id == "cuda.edge-kind"
    assert "fprop" in str(verdict)
    assert not any(node.op.kernel.name.startswith("_Z") for node in graphs["b32"].nodes if node.kind == "kernel")
