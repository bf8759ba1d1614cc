import json
import os
import pty
import subprocess
import sys
from xml.etree import ElementTree

import pytest

import hipgraphs as hg
from hipgraphs.cli.main import main
from hipgraphs.update.profiles import PROFILES
from tests.formats.examples import GOLDEN, captured

COMMAND = [sys.executable, "-m", "hipgraphs"]
DUMP = captured()["join_order"]["new"]


@pytest.fixture
def run(capsys):
    return lambda *arguments: (main([*map(str, arguments)]), *capsys.readouterr())


def pair(folder, name, **options):
    for side in ("old", "new"):
        (folder / f"{side}.dot").write_text(captured()[name][side], **options)
    return folder / "old.dot", folder / "new.dot"


@pytest.mark.parametrize("options", [{}, {"encoding": "utf-8-sig", "newline": "\r\n"}], ids=["clean", "windows"])
@pytest.mark.parametrize("name", captured())
def test_captured_pairs_get_their_recorded_verdicts(run, tmp_path, name, options):
    status, out, err = run("check", *pair(tmp_path, name, **options), "--driver", "cuda", "--json")
    report, case = json.loads(out), captured()[name]
    assert report["code"] == hg.UpdateResult(case["result"]).name
    assert (report["path"], report["from_path"], report["hazards"]) == (case["path"], case["from_path"], [])
    assert (status, err) == (int(case["result"] != 0), "") and "edge kinds" in report["unknowns"][0]


def test_every_driver_is_checked_when_none_is_named(run, tmp_path):
    status, out, _ = run("check", *pair(tmp_path, "join_order"), "--json")
    report = json.loads(out)
    assert status == 1 and not report["safe"] and list(report["drivers"]) == list(PROFILES)
    out = run("check", *pair(tmp_path, "join_order"))[1]
    assert out.startswith("TOPOLOGY_CHANGED on cuda\n  1 kernel waits for the same nodes in another order: ")
    assert "\nSUCCESS on hip, hip-6.3, " in out and out.count("Not checked") == 1 and "\033" not in out


def test_an_accepted_update_with_a_hazard_is_not_safe(run, tmp_path):
    x = hg.placeholder(4)
    for value in (0, 1):
        child, graph = hg.Graph(), hg.Graph()
        child.memset(x, value)
        graph.child(child)
        hg.save(graph, tmp_path / f"{value}.json")
    files = tmp_path / "0.json", tmp_path / "1.json"
    status, out, _ = run("check", *files, "--driver", "hip", "--json")
    assert (status, json.loads(out)["code"], json.loads(out)["hazards"][0]["rule"]) == (1, "SUCCESS", "hip.child-stale")
    status, out, _ = run("diff", *files, "--driver", "cuda", "--json")
    (difference,) = json.loads(out)["differences"]
    assert (status, difference["effect"], difference["path"], difference["field"]) == (0, "harmless", [0, 0], "value")
    assert "hazardous  memset (#0.0): value 0 -> 1" in run("diff", *files)[1]


def test_show_lists_nodes_and_keeps_names_on_their_line(run):
    status, out, _ = run("show", GOLDEN)
    assert status == 0 and out.startswith("29 nodes, ")
    assert "kernel 'b' (#7)  grid 4x2, block 32  after #6 (programmatic)" in out
    assert "    kernel 'step' (#15.0)" in out and "the same graph as in #15" in out


def test_control_codes_in_a_file_do_not_reach_the_terminal(run, tmp_path):
    (tmp_path / "odd.dot").write_text(DUMP.replace("_ZN2at", "\033[2J"))
    for arguments in (["show"], ["check", pair(tmp_path, "join_order")[0]], ["diff", tmp_path / "old.dot"]):
        out = run(*arguments, tmp_path / "odd.dot")[1]
        assert "\033" not in out and r"\x1b[2J" in out


def test_draw_prints_or_writes(run, tmp_path):
    files = pair(tmp_path, "join_order")
    assert run("draw", *files, "-o", tmp_path / "verdict.svg") == (0, "", "")
    assert "TOPOLOGY_CHANGED on cuda" in "".join(ElementTree.parse(tmp_path / "verdict.svg").getroot().itertext())
    assert run("draw", files[0], "--format", "dot")[1].startswith("digraph")
    nowhere = tmp_path / "missing" / "a.svg"
    assert run("draw", files[0], "-o", nowhere) == (2, "", f"hipgraphs: {nowhere}: No such file or directory\n")


BAD_FILES = {
    "empty": (b"", "is empty"),
    "only a byte-order mark": (b"\xef\xbb\xbf\r\n", "is empty"),
    "cut-off dump": (DUMP[:2000].encode(), "cut off"),
    "cut-off JSON": (GOLDEN.read_bytes()[:2000], "cut off"),
    "other JSON": (b'{"nodes": []}', "not a graph"),
    "other DOT": (b"digraph G { a -> b; }", "not a dump"),
    "other text": (b"hello", "neither a saved graph"),
    "binary": (b"\x89PNG\r\n", "not UTF-8"),
    "missing": (None, "No such file"),
}


@pytest.mark.parametrize("command", ["check", "diff", "draw", "show"])
@pytest.mark.parametrize("kind", BAD_FILES)
def test_a_bad_file_exits_2_with_its_name_and_the_cause(run, tmp_path, command, kind):
    (content, cause), path = BAD_FILES[kind], tmp_path / "bad file"
    if content is not None:
        path.write_bytes(content)
    status, out, err = run(command, *[GOLDEN] * (command != "show"), path)
    assert (status, out, err.count("\n")) == (2, "", 1) and err.startswith(f"hipgraphs: {path}: ") and cause in err


def test_an_unknown_driver_exits_2(run):
    status, _, err = run("check", GOLDEN, GOLDEN, "--driver", "metal")
    assert status == 2 and "unknown driver 'metal'" in err


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, "show", GOLDEN], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_terminal_gets_colour(tmp_path):
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": ""}
    done = subprocess.run([*COMMAND, "check", *pair(tmp_path, "copy_direction")], stdout=terminal, env=environment)
    assert done.returncode == 1 and os.read(screen, 100).startswith(b"\033[1;31mPARAMETERS_CHANGED\033[0m on cuda")
    os.close(screen), os.close(terminal)
