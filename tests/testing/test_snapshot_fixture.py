"""The `hg_snapshot` fixture, in a user's project."""

import json
import os
import subprocess
import sys

import pytest

import hipgraphs as hg
from hipgraphs.testing.snapshots import assert_matches
from tests.explain.captures import llama

USERS_TESTS = """
import os
import pytest
import hipgraphs as hg

def build(extra):
    graph, x = hg.Graph(), hg.placeholder(64)
    for _ in range(5):
        graph.memset(x, 0)
        if extra:
            graph.memcpy(x[:8], x[8:16])
    return graph

@pytest.mark.parametrize("key", ["a/b", "a:b"])
def test_step(hg_snapshot, key):
    hg_snapshot(build(key == "a/b" and "CHANGED" in os.environ))

class TestMany:
    def test_names(self, hg_snapshot):
        hg_snapshot(build(False))
        hg_snapshot(build(True), "../long")
        with pytest.raises(hg.ArgumentError, match="own name"):
            hg_snapshot(build(False))
"""


def test_store_compare_fail_and_refresh(tmp_path):
    def run(*flags, **environment):
        command = [sys.executable, "-m", "pytest", "-p", "hipgraphs.testing.plugin", "--tb=short", *flags]
        environment |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        return subprocess.run(
            command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True
        ).stdout

    (tmp_path / "test_mine.py").write_text(USERS_TESTS)
    missing = run()
    assert "3 failed" in missing and "Run pytest with --hg-update-snapshots" in missing
    assert "3 passed" in run("--hg-update-snapshots")
    assert [path.parent for path in tmp_path.rglob("*.json")] == [tmp_path / "graph_snapshots/test_mine"] * 4
    changed = run(CHANGED="1")
    assert "1 failed, 2 passed" in changed and "5 memcpy nodes are new" in changed
    assert "3 passed" in run("--hg-update-snapshots", CHANGED="1") and "3 passed" in run(CHANGED="1")


def test_a_capture_fails_with_its_root_cause(tmp_path):
    assert_matches(llama(32), tmp_path / "step.json", update=True)
    assert_matches(llama(32), tmp_path / "step.json")
    with pytest.raises(AssertionError) as failure:
        assert_matches(llama(256), tmp_path / "step.json")
    lines = str(failure.value).splitlines()
    assert lines[1].startswith("  16 kernels are gone, all alike: cublasLt::splitKreduce_kernel") and len(lines) <= 24


def fill(value=1, limit=8, origin=None):
    graph = hg.Graph()
    graph.memset(hg.placeholder(8), value, width=hg.Param("n", 4, range=(1, limit))).origin = origin
    return graph


def test_any_change_fails_but_one_of_layout_or_origin(tmp_path):
    path = tmp_path / "fill.json"
    assert_matches(fill(origin=hg.Origin(function="before")), path, update=True)
    path.write_text(json.dumps(json.loads(path.read_text()), indent=1), newline="\r\n")
    assert_matches(fill(origin=hg.Origin(function="after")), path)
    with pytest.raises(AssertionError, match=r"1 memset changed value \(#0\)\n    1 became 2, at model.py:7"):
        assert_matches(fill(value=2, origin=hg.Origin(file="/src/model.py", line=7)), path)
    with pytest.raises(AssertionError, match=r"stored .*\[1, 8\].*\n  new .*\[1, 6\]"):
        assert_matches(fill(limit=6), path)
