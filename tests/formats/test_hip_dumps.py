"""Dumps that AMD's runtime writes now, checked against the same runtime's verdicts."""

import contextlib
import json
import re

import pytest

import hipgraphs as hg
from hipgraphs.cli.main import main
from hipgraphs.graph.nodes import Memcpy
from hipgraphs.testing.raw import RawProgram
from tests.formats.examples import AXPY
from tests.update import recorded

pytestmark = pytest.mark.hip
PLAIN, VERBOSE = 0, 1


@pytest.fixture(scope="module")
def device():
    return hg.device("hip")


def raw(device, graph):
    return contextlib.closing(RawProgram(device, graph.snapshot()))


def dump(program, path, flags):
    from hip import hip

    (error,) = hip.hipGraphDebugDotPrint(program.graph, bytes(path), flags)
    assert not error
    return path


def shows_its_copies(*graphs):
    """A dump shows pinned memory as device memory, and so hides the direction that was declared."""
    copies = [op for graph in graphs for op in graph.snapshot().ops if isinstance(op, Memcpy)]
    return not any("pinned" in (op.dst.space, op.src.space) or op.direction == "host to host" for op in copies)


def test_dumps_get_the_runtimes_verdict(device, tmp_path, capsys):
    pool = [*recorded.DESTINATIONS.values(), *recorded.SOURCES.values(), recorded.INTS]
    memory = {buffer: device.empty(buffer.shape, buffer.dtype, space=buffer.space) for buffer in pool}
    codes = []
    for *pair, _ in recorded.cases("hip")[::70]:
        old, new = (g.bind({b: memory[b] for b in pool if b.allocation in g.snapshot().allocations}) for g in pair)
        with raw(device, old) as program, raw(device, new) as other:
            files = [str(dump(side, tmp_path / f"{at}.dot", VERBOSE)) for at, side in enumerate((program, other))]
            code, path, _ = program.try_update(new.snapshot())
        main(["check", *files, "--driver", "hip", "--json"])
        report = json.loads(capsys.readouterr().out)
        if shows_its_copies(old, new):
            assert (report["code"], report["path"]) == (code.name, path and list(path))
            codes.append(code.name)
        else:
            assert "the kind declared for each copy" in str(report["unknowns"])
    assert len(codes) > 80 and len(set(codes)) == 4


@pytest.mark.parametrize("flags", [PLAIN, VERBOSE, 4, 8, 16, 512, 0xFFFF])
def test_every_kind_of_node_is_read_under_every_flag(device, tmp_path, flags):
    x, host, event = device.empty((4, 64), "f4"), device.empty((4, 64), "f4", space="pageable"), hg.Event()
    inner, graph = hg.Graph(), hg.Graph()
    inner.kernel(AXPY, x, x, 1.0, 4, grid=(3, 2), block=64, shared=8)
    middle = hg.Graph()
    middle.child(inner)
    graph.child(middle)
    graph.memset(x[0], 0, after=[graph[0]])
    graph.memcpy(host[0], x[0], after=[graph[0]])
    graph.memcpy(x[:, :16], host[:, :16], after=[graph[1], graph[2]])
    for add in (graph.empty, lambda: graph.host(list), lambda: graph.record(event), lambda: graph.wait(event)):
        add()
    with raw(device, graph) as program:
        loaded = hg.load(dump(program, tmp_path / "graph.dot", flags)).snapshot()
    made = graph.snapshot()
    assert [(path, op.kind) for path, _, op in loaded.walk()] == [(path, op.kind) for path, _, op in made.walk()]
    assert loaded.successors == made.successors
    assert [(op.direction, op.flat) for op in loaded.ops[2:4]] == [("device to host", True), ("host to device", False)]
    launch = loaded.op_at((0, 0, 0))
    assert launch.kernel.name == "axpy"
    assert (launch.config == made.op_at((0, 0, 0)).config) == (flags in (VERBOSE, 4))
    if flags == VERBOSE:
        assert loaded.ops[1].fields() == made.ops[1].fields()
        assert [loaded.ops[3].fields()[key] for key in ("dst", "width", "height", "src_pitch")] == [
            x.address,
            64,
            4,
            256,
        ]


SYMBOL = "_Z4eachIZ4mainEUlvE_EvT_Pf"
NAME = "each<main::{lambda()#1}>"
CUT = f"void each<{'main::{lambda()#1}::' * 13}"[:255] + "{..."


@pytest.mark.parametrize("flags", [PLAIN, VERBOSE, 4, 512])
@pytest.mark.parametrize(
    ("shown", "name"), [(SYMBOL, NAME), (f"void {NAME}(main::{{lambda()#1}}, float*)", NAME), (CUT, CUT[5:])]
)
def test_a_name_is_read_mangled_or_as_later_runtimes_write_it(device, tmp_path, flags, shown, name):
    """Those cannot be run here. By their source they write the same labels, with the name demangled and unescaped."""
    x, graph = device.empty(4, "f4"), hg.Graph()
    graph.kernel(AXPY, x, x, 1.0, 4, grid=(3, 2), block=64, shared=8)
    with raw(device, graph) as program:
        path = dump(program, tmp_path / "graph.dot", flags)
    (before,) = hg.load(path).snapshot().ops
    path.write_text(re.sub(r"\w*axpy\w*", shown, path.read_text()))
    loaded = hg.load(path).snapshot()
    assert (loaded.ops[0].kernel.name, loaded.ops[0].config) == (name, before.config)
    assert ("HIP cuts off" in str(loaded.unknowns)) == (shown == CUT)
