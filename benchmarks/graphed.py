"""Whole calls of `hg.graphed`, and whole programs, beside eager and PyTorch's own graphs. Needs an NVIDIA GPU.

    python -m benchmarks.graphed [--compile-seconds N] [NAME ...]

The models are built and compiled side by side, each in its own process, and then take turns to be timed. So the
compiler's start-up is that of a busy machine. A start-up is the time of the calls before the first replay.
"""

import argparse
import contextlib
import itertools
import multiprocessing
import signal
import statistics
import time
import traceback

import torch

import hipgraphs as hg
from benchmarks.measure import interleave
from benchmarks.models import MODELS, PLAIN, capture, normal
from benchmarks.programs import EAGER, GRAPHED, PEER, PROGRAMS, REPLAY

TINY, BOTH = "a tiny function", "graphed(compile)"
WHOLE_MODELS = [*list(MODELS)[:7], *PLAIN]
BRANCHING = ("GoogLeNet", "Inception v3", "NASNet-A")
CASES = {**{name: (MODELS | PLAIN)[name] for name in WHOLE_MODELS}, **MODELS, TINY: lambda: (torch.sin, normal((256,)))}
_INPUTS, _ROUNDS, _SECONDS, _LEAST_CALLS, _FIRST_CALLS = 4, 5, 0.015, 3, 300
_FIRST_STEPS, _RUN = 8, 24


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


def timed(function, *args):
    """Its seconds, and its result."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    result = function(*args)
    torch.cuda.synchronize()
    return time.perf_counter() - start, result


def repeated(function, count, *args):
    for _ in range(count):
        result = function(*args)
    return result


def until_a_hit(step, given):
    seconds, hits = 0, step.hits
    for _ in range(20):
        took = timed(step, *given)[0]
        if step.hits > hits:
            return seconds
        seconds += took
    raise AssertionError(f"no hit: {step}")


def copy_and_replay(function, given):
    static = [tensor.clone() for tensor in given]
    graph, output = capture(function, static)

    def replay(*new):
        for old, tensor in zip(static, new, strict=True):
            old.copy_(tensor)
        graph.replay()
        return output

    replay(*given)
    return replay


def reserved():
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    return torch.cuda.memory_reserved() / 2**20


def memory(function, given):
    """What a graph of either kind holds. Earlier graphs have made the libraries' workspaces."""
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        function(*given)
    start = reserved()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        output = function(*given)
    theirs = reserved() - start
    repeated(step := hg.graphed(function), 40, *given)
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


@contextlib.contextmanager
def compiling(name, seconds):
    """A compiler that takes longer leaves its columns empty."""
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.alarm(seconds)
    try:
        yield
    except KeyboardInterrupt:
        print(f"{name} was not compiled in {seconds} s", flush=True)
    finally:
        signal.alarm(0)


def report_of(step):
    return str(step)[str(step).index("graphed(") :]


def set_up():
    """What a process pays once, for its first graph."""
    x = torch.ones(8, 8, device="cuda")
    x @ x
    return timed(lambda: repeated(hg.graphed(lambda x: x @ x), 4, x))[0]


@torch.no_grad()
def measure_model(name, compiled, peer, barrier, turn, results):
    """`compiled` and `peer` are the seconds that the compiler has for each, or zero."""
    found, rivals, is_ready = {}, {}, not compiled
    with phase(name, barrier):
        torch.manual_seed(0)
        function, new_inputs = CASES[name]()
        inputs = [new_inputs() for _ in range(_INPUTS)]
        later = [torch.cat([tensor, tensor]) for tensor in inputs[0]] if name in WHOLE_MODELS and not compiled else None
        if compiled:
            function = torch.compile(function)
            with compiling(name, compiled):
                hg.graphed(function)(*inputs[0])
                is_ready = True
        else:
            repeated(rivals.setdefault(EAGER, function), 2, *later or inputs[0])
        if peer:  # first, since it frees other graphs' workspaces
            with compiling(name, peer):
                rival = torch.compile(function, mode="reduce-overhead")
                found[PEER, "start"], rivals[PEER] = timed(repeated, rival, 3, *inputs[0])[0], rival
    with phase(name, barrier), turn:
        assert is_ready, "it is not compiled"
        found["set-up"] = set_up()
        repeated(function, 2, *inputs[0])
        if not compiled:
            found[REPLAY, "start"], rivals[REPLAY] = timed(copy_and_replay, function, inputs[0])
        step = rivals[BOTH if compiled else GRAPHED] = hg.graphed(function)
        start = until_a_hit(step, inputs[0])
        first = start + timed(repeated, step, _FIRST_CALLS - step.captures - step.eager_calls, *inputs[0])[0]
        for given in inputs:
            torch.testing.assert_close(step(*given), function(*given), rtol=0, atol=0, equal_nan=True)
        samplers = {rival: whole_calls(call, inputs, name == TINY) for rival, call in rivals.items()}
        found |= {rival: timing.median for rival, timing in interleave(samplers, rounds=_ROUNDS).items()}
        print(f"{name}: {report_of(step)}", flush=True)
        if not compiled:
            found |= {(GRAPHED, "start"): start, "first": first, "later": later and until_a_hit(step, later)}
        print(f"{name}: {found}", flush=True)  # so that a run which is cut short loses nothing
    with phase(name, barrier):
        found |= {} if compiled else {"MiB": memory(function, inputs[0])}
    results.put((name, found))


@torch.no_grad()
def measure_program(name, compiled, barrier, turn, results):
    found, (make, count) = {}, PROGRAMS[name]
    with phase(name, barrier):
        torch.manual_seed(0)
        rivals = make(compiled)
        reference = rivals.pop("reference")
        torch.manual_seed(1)
        expected = [reference() for _ in range(min(count, 300 if "never" in name else _FIRST_STEPS))]
        del expected[_FIRST_STEPS:]
        if PEER in rivals:
            with compiling(name, compiled):
                rival = rivals.pop(PEER)
                found[PEER, "start"], rivals[PEER] = timed(repeated, rival, 1 if count < 10 else 3)[0], rival
    with phase(name, barrier), turn:
        set_up()
        first, run = (1, 1) if count < 10 else (_FIRST_STEPS, _RUN)  # a request is a run of its own
        times, given = {rival: [] for rival in rivals}, []
        for steps in [first] + [run] * ((count - first) // run):
            for rival, step in rivals.items():  # in turns, since the host's speed drifts
                torch.manual_seed(1)
                seconds, made = timed(lambda step=step, steps=steps: [step() for _ in range(steps)])
                times[rival].append(seconds)
                given += made * (rival == GRAPHED)
        for rival, seconds in times.items():
            found.setdefault((rival, "start"), seconds[0])
            typical = statistics.median if run > 1 else max if rival == GRAPHED else min
            found[rival], found[rival, "total"] = typical(seconds[1:]) / run * 1e6, sum(seconds)
            print(f"{name}, {rival}: {[round(each * 1e3) for each in seconds]} ms", flush=True)
        print(f"{name}: {report_of(rivals[GRAPHED].model)}\n{name}: {found}", flush=True)
        torch.testing.assert_close(given[: len(expected)], expected, rtol=2e-2, atol=2e-2)
    barrier.wait()
    results.put((name, found))


def table(title, columns, rows):
    """Each column is a function of a row, which may lack what it needs."""
    print(f"\n{title}\n\n| |", " | ".join(columns), "|\n" + "| --- " * (len(columns) + 1) + "|")
    for name, row in rows.items():
        cells = []
        for cell in columns.values():
            try:
                cells.append(cell(row))
            except (KeyError, TypeError):
                cells.append("")
        print(f"| {name} |", " | ".join(cells), "|")


def report(rows):
    def gain(over, of=GRAPHED):
        return lambda row: f"{row[over] / row[of]:.2f}"

    def start(rival):
        return lambda row: f"{row[rival, 'start']:.3f}"

    def overall(row):
        if "first" in row:
            return row["first"] / _FIRST_CALLS / row[EAGER] * 1e6
        return row[GRAPHED, "total"] / row[EAGER, "total"]

    times = {rival: lambda row, rival=rival: f"{row[rival]:,.1f}" for rival in (EAGER, REPLAY, PEER, GRAPHED, BOTH)}
    gains = {f"over {rival}": gain(rival) for rival in (EAGER, REPLAY, PEER)} | {"compiled gain": gain(PEER, BOTH)}
    table(f"Microseconds a step on {torch.cuda.get_device_name()}; for {TINY}, those of the host.", times | gains, rows)
    costs = {
        "in eager calls": lambda row: f"{row[GRAPHED, 'start'] / row[EAGER] * 1e6:.1f}",
        "a later shape": lambda row: f"{row['later'] / row[EAGER] * 1e6:.1f}",
        "all steps, over eager": lambda row: f"{overall(row):.2f}",
        "MiB, PyTorch's and ours": lambda row: "{:.0f}, {:.0f}".format(*row["MiB"]),
    }
    table("Seconds to start.", {rival: start(rival) for rival in (REPLAY, PEER, GRAPHED)} | costs, rows)
    groups = {
        "all": WHOLE_MODELS,
        "few branches": set(WHOLE_MODELS) - set(BRANCHING),
        "the first seven": WHOLE_MODELS[:7],
    }
    pairs = (EAGER, GRAPHED), (REPLAY, GRAPHED), (PEER, GRAPHED), (PEER, BOTH)
    for (group, names), (a, b) in itertools.product(groups.items(), pairs):
        if found := [row[a] / row[b] for name, row in rows.items() if name in names and a in row and b in row]:
            print(f"{b} over {a}, geometric mean of {len(found)} ({group}): {statistics.geometric_mean(found):.2f}")
    if found := [row["set-up"] for row in rows.values() if "set-up" in row]:
        print(f"A process's first graph takes {statistics.median(found):.2f} s more.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*CASES, *PROGRAMS], help="the starts of the rows' names")
    parser.add_argument("--compile-seconds", type=int, default=900, help="for each model; 0 leaves torch.compile out")
    options = parser.parse_args()
    names, programs = ([name for name in table if name.startswith(tuple(options.names))] for table in (CASES, PROGRAMS))
    seconds = options.compile_seconds
    jobs = [(measure_model, name, 0, seconds * (name in WHOLE_MODELS)) for name in names]
    jobs += [(measure_model, name, seconds, 0) for name in names if name in WHOLE_MODELS and seconds]
    jobs += [(measure_program, name, seconds) for name in programs]
    context = multiprocessing.get_context("spawn")
    shared = context.Barrier(len(jobs)), context.Lock(), context.Queue()
    for target, *job in jobs:
        context.Process(target=target, args=(*job, *shared)).start()
    rows = {name: {} for name in (*names, *programs)}
    for name, found in (shared[2].get() for _ in jobs):
        rows[name] |= found
    report(rows)


if __name__ == "__main__":
    main()
