"""The benchmark's code runs and checks its results. No time is asserted."""

import json
import shutil
import sys

import pytest

from benchmarks.__main__ import main
from benchmarks.chain import Chain
from benchmarks.measure import Timing, duration, interleave
from benchmarks.report import OURS, Row
from benchmarks.rivals.cpp import compile_library
from benchmarks.rivals.ours import Ours


@pytest.fixture
def _default_stream_afterwards(dev):
    """The PyTorch rival makes its own stream the current one, and later tests count on the default stream's order."""
    yield
    if dev.kind == "cuda" and (torch := sys.modules.get("torch")):
        torch.cuda.set_stream(torch.cuda.default_stream())


@pytest.mark.usefixtures("_default_stream_afterwards")
def test_every_part_that_this_device_has(dev, tmp_path, capsys):
    parts = ["shapes", "pure" if dev.kind == "cpu" else "calls"]
    main(["--device", dev.kind, "--smoke", "--only", *parts, "--json", str(tmp_path / "figures.json")])
    printed, rows = capsys.readouterr().out, json.loads((tmp_path / "figures.json").read_text())["rows"]
    assert len(rows) >= 9
    assert all(f"| {row['work']} " in printed for row in rows)
    assert ("Host cost only" in printed) == ("stand-in" in dev.name)


def test_a_wrong_result_stops_the_run(dev):
    chain = Chain(dev)
    rival = Ours(chain, 3)
    rival.set_one([5])
    chain.check(rival, b=5)
    with pytest.raises(AssertionError, match="hipgraphs got a wrong result"):
        chain.check(rival, b=4)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_the_cpp_rival_compiles(tmp_path):
    assert b"cuGraphExecUpdate_v2" in compile_library(tmp_path).read_bytes()


def test_rivals_take_turns_and_warm_up_is_dropped():
    calls = []
    timings = interleave({name: lambda n=name: calls.append(n) or len(calls) for name in "ab"}, rounds=2, warm_up=1)
    assert "".join(calls) == "abbaab"
    assert timings == {"a": Timing([4, 5]), "b": Timing([3, 6])}


def test_a_miss_is_called_a_miss():
    row = Row("work", 1, {OURS: Timing([3.0]), "C++": Timing([2.0]), "slow": Timing([30.0])})
    row.hold_to("C++", 1.2)
    row.speed_up("slow", 5)
    assert row.notes == ["1.50x C++, at most 1.2: **missed**", "10.0x as fast as slow, at least 5: met"]
    assert [duration(time) for time in (0.25, 999.7, 12_345, 2e6)] == ["0.250 us", "1.00 ms", "12.3 ms", "2.00 s"]
