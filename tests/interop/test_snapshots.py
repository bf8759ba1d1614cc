"""Identical runs of a program that captures a graph write identical files, and a real change is still caught."""

import json
import re

import numpy as np
import pytest

import hipgraphs as hg
from hipgraphs.testing.snapshots import assert_matches
from tests.explain.captures import llama, llama_text, loaded
from tests.interop import driver_calls as foreign
from tests.runtime.scripts import run_script

STRUCTS = """
from tests.interop.test_snapshots import capture

shifted = [dev.empty(1 << 20) for _ in range(int(os.environ["RUN"]))]
graph, x = capture(dev, os.urandom)
print(x.address)
hg.save(graph, os.environ["FILE"] + ".plain")
hg.save(graph, os.environ["FILE"], standalone=True)
"""
PYTORCH = """
import torch
from tests.interop.torch_graphs import captured

# Moves the host's heap. The GPU's addresses follow the process's, which the system picks at random.
noise = [bytearray(size) for size in range(1, 3000 * int(os.environ["RUN"]), 7)]
torch.manual_seed(0)
layers = [torch.nn.Conv2d(3, 16, 3), torch.nn.ReLU(), torch.nn.Flatten(2), torch.nn.Linear(196, 256)]
layers.append(torch.nn.TransformerEncoderLayer(256, 4, 512, batch_first=True))
model = torch.nn.Sequential(*layers).to("cuda", torch.bfloat16).eval()
x = torch.randn(int(os.environ["BATCH"]), 3, 16, 16, device="cuda", dtype=torch.bfloat16)
out = torch.empty(len(x), 512, 16, device="cuda", dtype=torch.bfloat16)


def step():
    y = model(x).transpose(1, 2)
    return out.copy_(torch.cat([y * 0.5, -y], 1).contiguous())


with torch.no_grad():
    graph = captured(step)
print(x.data_ptr())
hg.save(graph, os.environ["FILE"] + ".plain")
hg.save(graph, os.environ["FILE"], standalone=True)
"""


def capture(gpu, stale=bytes, *, x=None, a=2.0, n=4, block=4, negations=2, signatures=None):
    """Another library's kernels, one of which takes a struct whose padding is `stale`."""
    x, y, stream = gpu.zeros(8, "f4") if x is None else x, gpu.zeros(8, "f4"), gpu.stream()
    for kernel in (foreign.scale, foreign.shift, foreign.negate):
        foreign.load(gpu, kernel)
    with foreign.foreign_capture(gpu, stream) as result:
        foreign.fill(gpu, stream, y)
        foreign.launch(gpu, stream, foreign.scale, y, x, a, 4, block=block)
        foreign.launch(gpu, stream, foreign.shift, y, 0, 0.5)
        for _ in range(negations):
            foreign.launch(gpu, stream, foreign.negate, span(x, n, stale))
        foreign.copy(gpu, stream, x, y)
    graph = hg.import_graph(result[0].handle, gpu, signatures=signatures)
    graph.kept = x, y, result
    return graph, x


def span(x, n, stale=bytes):
    return np.array((x.address, n), foreign.SPAN).tobytes()[:12] + stale(4)


def two_runs(dev, script, folder, **environment):
    addresses = set()
    for run in "12":
        done = run_script(dev, script, RUN=run, FILE=str(folder / run), **environment)
        assert done.returncode == 0, done.stderr
        addresses.add(done.stdout)
    for suffix in ("", ".plain"):
        assert (folder / f"1{suffix}").read_text().splitlines() == (folder / f"2{suffix}").read_text().splitlines()
    return addresses


def test_two_processes_write_the_same_bytes(gpu, tmp_path):
    assert len(two_runs(gpu, STRUCTS, tmp_path)) == 2
    assert [node.kind for node in hg.load(tmp_path / "1").nodes] == ["memset", *["kernel"] * 4, "memcpy"]
    assert_matches(capture(gpu)[0], tmp_path / "1")


@pytest.mark.cuda
def test_two_pytorch_processes_write_the_same_bytes(torch, tmp_path):
    two_runs(None, PYTORCH, tmp_path, BATCH="4")
    assert len(hg.load(tmp_path / "1")) > 10 and '"omitted"' in (tmp_path / "1").read_text()
    done = run_script(None, PYTORCH, RUN="1", FILE=str(tmp_path / "other"), BATCH="64")
    assert done.returncode == 0, done.stderr
    with pytest.raises(AssertionError, match="differs from its snapshot"):
        assert_matches(hg.load(tmp_path / "other"), tmp_path / "1")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"a": 3.0}, "1 kernel changed arguments: scale (#1)\n    argument arg2 2.0 became 3.0"),
        ({"block": 8}, "1 kernel changed block: scale (#1)"),
        ({"negations": 3}, "1 kernel is new: negate"),
    ],
)
def test_a_real_change_is_caught(gpu, tmp_path, change, cause):
    assert_matches(capture(gpu)[0], tmp_path / "g.json", update=True)
    with pytest.raises(AssertionError, match=re.escape(cause)):
        assert_matches(capture(gpu, **change)[0], tmp_path / "g.json")


def test_a_structs_members_count_where_a_signature_gives_them(gpu, tmp_path):
    path, typed = tmp_path / "g.json", {"signatures": {"negate": [foreign.SPAN]}}
    assert_matches(capture(gpu)[0], path, update=True)
    assert_matches(capture(gpu, n=3)[0], path)
    assert "struct arguments" in hg.check_update(hg.load(path), hg.load(path)).unknowns[-1]
    assert_matches(capture(gpu, **typed)[0], path, update=True)
    assert_matches(capture(gpu, lambda size: b"\xee" * size, **typed)[0], path)
    with pytest.raises(AssertionError, match="2 kernels changed arguments: negate"):
        assert_matches(capture(gpu, n=3, **typed)[0], path)


def test_files_of_one_process_check_as_the_graphs_did(gpu, tmp_path):
    x, other, stream = gpu.zeros(8, "f4"), gpu.zeros(8, "f4"), gpu.stream()
    launches = [
        (foreign.negate, span(x, 4)), (foreign.negate, span(x, 4)), (foreign.negate, span(x, 3)),
        (foreign.negate, span(other, 4)), (foreign.shift, x, 0, 1.0), (foreign.shift, other, 0, 1.0),
    ]  # fmt: skip
    graphs, files = [], []
    for kernel, *args in launches:
        foreign.load(gpu, kernel)
        with foreign.foreign_capture(gpu, stream) as result:
            foreign.launch(gpu, stream, kernel, *args)
        graphs.append(hg.Graph())
        graphs[-1].child(hg.import_graph(result[0].handle, gpu))
        hg.save(graphs[-1], tmp_path / "g.json")
        files.append(hg.load(tmp_path / "g.json"))
        hg.save(files[-1], tmp_path / "again.json")
        assert (tmp_path / "again.json").read_text() == (tmp_path / "g.json").read_text()
    live, saved = ([[hg.check_update(a, b).safe for b in each] for a in each] for each in (graphs, files))
    assert saved == live and sum(map(sum, live)) == 8


def test_a_recorded_llama_with_other_addresses_and_stale_bytes_is_the_same_snapshot(tmp_path):
    random = np.random.default_rng(0)

    def scrambled(match):
        data = bytes.fromhex(match[1])
        is_address = len(data) == 8 and data[5:] == b"\x7f\0\0"
        data = random.bytes(5) + data[5:] if is_address else data if len(data) in (2, 4, 8) else random.bytes(len(data))
        return f'{{"bytes": "{data.hex()}"}}'

    other = re.sub(r'\{"bytes": "(\w+)"\}', scrambled, llama_text(32))
    assert len(hg.diff(llama(32), loaded(other))) > 710
    for name, graph in (("a", llama(32)), ("b", loaded(other))):
        hg.save(graph, tmp_path / name, standalone=True)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


@pytest.mark.parametrize("value", [{"omitted": 0}, {"omitted": 2**40}, {"omitted": 9}, {"omitted": 8, "instance": -1}])
def test_a_bad_stand_in_is_refused(value):
    with pytest.raises(hg.FormatError, match="node #0"):
        loaded(re.sub(r'\{"bytes": "\w+"\}', json.dumps(value), llama_text(1), count=1))
