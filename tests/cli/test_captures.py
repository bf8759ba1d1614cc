"""The commands on a Llama's decoding step."""

import json

import pytest

from hipgraphs.cli.main import main
from tests.explain.captures import BATCHES, fits, llama_text


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for batch in BATCHES:
        (tmp_path / f"b{batch}").write_text(llama_text(batch))
    return lambda command: (main(command.split()), *capsys.readouterr())


def test_every_drivers_verdict_is_on_one_screen(run):
    status, out, _ = run("check b1 b256")
    assert status == 1 and fits(out.rstrip()) and "on hip, hip-6.3, hip-6.4, hip-7.2, hip-dev: 710 nodes" in out


def test_the_causes_as_json(run):
    report = json.loads(run("check b32 b256 --driver cuda --json")[1])
    assert report["cause"] == "16 kernels are gone: cublasLt::splitKreduce_kernel"
    assert [(c["effect"], c["what"], len(c["paths"])) for c in report["causes"]] == [
        ("blocking", "node removed", 16),
        ("hazardous", "changed", 80),
    ]


@pytest.mark.parametrize("command", ["check b1 b4 --driver hip", "diff b1 b4 --driver hip", "show b4"])
def test_names_are_short_unless_asked(run, command):
    assert "at::native" not in run(command)[1] and "at::native::direct_copy" in run(f"{command} --full-names")[1]


def test_which_graphs_share_an_executable(run):
    status, out, _ = run("check b1 b4 b32 b256 --driver cuda --driver hip --json")
    cuda, hip = json.loads(out)["drivers"].values()
    assert status == 1 and cuda["groups"] == [["b1"], ["b4"], ["b32"], ["b256"]] and len(cuda["obstacles"]) == 6
    assert hip["groups"] == [["b1"], ["b4", "b32"], ["b256"]]
    assert run("check b1 b4 b32 b256 --driver hip")[1].splitlines()[:6] == [
        "4 graphs need 3 executables on hip",
        "  1: b1",
        "  2: b4",
        "     b32",
        "       Apart from 1, as b1 to b4 gives NODE_TYPE_CHANGED",
        "         16 memcpy nodes became kernels: elementwise_kernel<direct_copy>",
    ]
    status, out, _ = run("check b4 b32 ./b4 --driver hip")
    assert status == 0 and out.startswith("3 graphs can share one executable on hip")


def test_a_missing_file_among_many_is_one_line(run):
    assert run("check b1 b4 b8") == (2, "", "hipgraphs: b8: No such file or directory\n")
