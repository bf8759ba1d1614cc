"""The rows that need no device."""

import contextlib
import gc
import subprocess
import sys
import tracemalloc

import hipgraphs as hg
from benchmarks.chain import THREADS
from benchmarks.measure import Timing, interleave, timed
from benchmarks.report import OURS, Row
from benchmarks.rivals.ours import explicit_chain, inferred_chain
from hipgraphs.graph.snapshot import Snapshot

_IMPORTS = {
    "`import hipgraphs`": "import hipgraphs",
    "the same, and a first `Graph`": "import hipgraphs as h; h.Graph()",
}


def pure_rows(sizes, effort):
    yield from _imports(max(1, int(7 * effort)))
    yield _memory(sizes[0])
    yield from _scaling(sizes)


def _buffers():
    return hg.placeholder(THREADS, "u4"), hg.placeholder(THREADS, "u4")


@contextlib.contextmanager
def _untimed():
    """Builds quickly, and leaves no collection due that would be charged to what is timed next."""
    gc.disable()
    yield
    gc.freeze()
    gc.enable()


def first_check(nodes, order, chains=None):
    """Samples `check_update` on graphs that nothing has looked at. In another order, one is built backwards."""
    with _untimed():
        old, new = chains or (explicit_chain(*_buffers(), a, nodes).snapshot() for a in (1, 2))
        if order != "same order":
            new = Snapshot(new.ops[::-1], new.nodes, new.targets, new.sources)

    def sample():
        with _untimed():
            graphs, verdicts = [hg.Graph.from_snapshot(snapshot) for snapshot in (old, new)], []
        microseconds = timed(lambda: verdicts.append(hg.check_update(*graphs, "cuda")))()
        if not verdicts[0].safe:
            raise AssertionError(verdicts[0])
        return microseconds

    return sample


def _scaling(sizes):
    with _untimed():
        largest = [explicit_chain(*_buffers(), a, sizes[-1]).snapshot() for a in (1, 2)]
    for order in ("same order", "another order"):
        for nodes in sizes[1:]:
            sample = first_check(nodes, order, [_start_of(chain, nodes) for chain in largest])
            timing = interleave({OURS: sample}, rounds=1 if nodes > 100_000 else 3, warm_up=0)
            row = Row(f"`check_update`, {order}", nodes, timing)
            row.note(f"{timing[OURS].median / nodes:.2f} us a node")
            yield row


def _start_of(chain, nodes):
    return Snapshot(chain.ops[:nodes], chain.nodes[:nodes], chain.sources[: nodes - 1], chain.targets[: nodes - 1])


def _memory(nodes):
    buffers = _buffers()
    tracemalloc.start()
    graph = inferred_chain(*buffers, 1, nodes)
    graph.snapshot()
    size = tracemalloc.get_traced_memory()[0] / len(graph)
    tracemalloc.stop()
    row = Row("memory of a node, inferred edges", nodes, {OURS: f"{size:.0f} B"})
    row.note("at most 1,000", size <= 1000)
    return row


def _imports(rounds):
    def sampler(statement):
        code = f"import time; start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
        return lambda: 1e6 * float(subprocess.check_output([sys.executable, "-c", code]))

    samplers = {work: sampler(statement) for work, statement in (_IMPORTS | {"numpy": "import numpy"}).items()}
    timings: dict[str, Timing] = interleave(samplers, rounds=rounds, warm_up=1)
    for work, statement in _IMPORTS.items():
        row = Row(work, None, {OURS: timings[work]})
        row.hold_to("`import numpy`", 1.5 if statement == "import hipgraphs" else None, timings["numpy"])
        yield row
