"""Whole calls of `hg.graphed`, with a new input each time, beside PyTorch's own graphs. Needs an NVIDIA GPU.

    python -m benchmarks.graphed [--no-compile] [NAME ...]

The models are built and compiled side by side, each in its own process, and then take turns to be timed.
"""

import argparse
import contextlib
import itertools
import multiprocessing
import statistics
import time
import traceback

import torch

import hipgraphs as hg
from benchmarks.measure import interleave
from benchmarks.models import MODELS, capture, normal

TINY = "a tiny function"
CASES = {**MODELS, TINY: lambda: (torch.sin, normal((256,)))}
COMPARED = list(MODELS)[:7]
EAGER, REPLAY, GRAPHED, PEER, BOTH = "eager", "copy and replay", "graphed", "reduce-overhead", "graphed(compile)"
_INPUTS, _ROUNDS, _SECONDS, _LEAST_CALLS = 4, 5, 0.015, 3


def whole_calls(function, inputs, host_only):
    turns, repeats = itertools.cycle(inputs), 2

    def sample():
        nonlocal repeats
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(repeats):
            function(*next(turns))
        if not host_only:
            torch.cuda.synchronize()
        each = (time.perf_counter() - start) / repeats
        repeats = min(200, max(_LEAST_CALLS, int(_SECONDS / each)))
        return each * 1e6

    sample()
    return sample


def reserved():
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    return torch.cuda.memory_reserved() / 2**20


def until_kept(step, given):
    while not step.graphs:
        step(*given)


def rivals_of(function, given, compiled, peer):
    if compiled:
        return {}, hg.graphed(torch.compile(function))
    rivals = {PEER: torch.compile(function, mode="reduce-overhead")} if peer else {}
    for rival, _ in itertools.product(rivals.values(), range(4)):  # first, since it frees other graphs' workspaces
        rival(*given)
    static = [tensor.clone() for tensor in given]
    graph, output = capture(function, static)

    def replay(*new):
        for old, tensor in zip(static, new, strict=True):
            old.copy_(tensor)
        graph.replay()
        return output

    return {EAGER: function, REPLAY: replay, **rivals}, hg.graphed(function)


def memory(function, given):
    """What a graph of either kind holds. Earlier graphs have made the libraries' workspaces."""
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        function(*given)
    start = reserved()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        output = function(*given)
    theirs = reserved() - start
    until_kept(step := hg.graphed(function), given)
    ours = reserved() - start - theirs
    del graph, output, step
    return theirs, ours


@contextlib.contextmanager
def phase(name, barrier):
    """Ends in all processes together, whichever of them fail."""
    try:
        yield
    except Exception:
        print(f"{name} failed:\n{traceback.format_exc()}", flush=True)
    barrier.wait()


@torch.no_grad()
def measure(name, compiled, peer, barrier, turn, results):
    found = {}
    with phase(name, barrier):
        torch.manual_seed(0)
        function, new_inputs = CASES[name]()
        inputs = [new_inputs() for _ in range(_INPUTS)]
        rivals, step = rivals_of(function, inputs[0], compiled, peer)
        while not step.captures:
            step(*inputs[0])
    with phase(name, barrier), turn:
        until_kept(step, inputs[0])
        for given in inputs:
            torch.testing.assert_close(step(*given), step.__wrapped__(*given), rtol=0, atol=0, equal_nan=True)
        rivals[BOTH if compiled else GRAPHED] = step
        samplers = {rival: whole_calls(call, inputs, name == TINY) for rival, call in rivals.items()}
        found = {rival: timing.median for rival, timing in interleave(samplers, rounds=_ROUNDS).items()}
        print(f"{name}: { {rival: round(us, 1) for rival, us in found.items()} }\n{step}", flush=True)
    with phase(name, barrier):
        found |= {} if compiled else {"MiB": memory(function, inputs[0])}
    results.put((name, found))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES), help="the starts of the models' names")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile, which takes minutes")
    options = parser.parse_args()
    names = [name for name in CASES if name.startswith(tuple(options.names))]
    compiling = [name for name in names if name in COMPARED and not options.no_compile]
    jobs = [(name, False, name in compiling) for name in names] + [(name, True, False) for name in compiling]
    context = multiprocessing.get_context("spawn")
    shared = context.Barrier(len(jobs)), context.Lock(), context.Queue()
    for job in jobs:
        context.Process(target=measure, args=(*job, *shared)).start()
    rows = {name: {} for name in names}
    for name, found in (shared[2].get() for _ in jobs):
        rows[name] |= found

    columns, pairs = (EAGER, REPLAY, GRAPHED, PEER, BOTH), ((REPLAY, GRAPHED), (PEER, BOTH))
    print(f"\nMicroseconds a call on {torch.cuda.get_device_name()}; for {TINY}, those of the host.\n")
    print("| model |", " | ".join(columns), "| gain | compiled gain | MiB, PyTorch's | MiB, graphed |")
    print("| --- " * (len(columns) + 5) + "|")
    for name, row in rows.items():
        cells = [f"{row[column]:,.1f}" if column in row else "" for column in columns]
        cells += [f"{row[a] / row[b]:.2f}" if a in row and b in row else "" for a, b in pairs]
        print(f"| {name} |", " | ".join(cells + [f"{mib:.0f}" for mib in row.get("MiB", ())]), "|")
    for a, b in pairs:
        if gains := [row[a] / row[b] for name, row in rows.items() if name in COMPARED and a in row and b in row]:
            print(f"{b} against {a}, geometric mean of {len(gains)}: {statistics.geometric_mean(gains):.2f}")


if __name__ == "__main__":
    main()
