"""What the passes gain: the time from launch to finish, against the same work captured on one stream from C++."""

import functools

import numpy as np

import hipgraphs as hg
from benchmarks.chain import STEP, THREADS
from benchmarks.measure import interleave, timed
from benchmarks.report import OURS, Row
from benchmarks.rivals import cpp

LANES = (1, 2, 4, 8, 16, 32, 64)
COPY_BYTES = 4096
_CAPTURED, _AS_BUILT, _OPTIMIZED = "C++", "as built", "optimized"
_WIDE, _OVERLAPPED = "not arranged", "overlapped"


def shape_rows(device, kernels, copies, links, effort):
    """Also returns the time of the kernels for each number of lanes."""
    rounds = max(2, int(21 * effort))
    theirs = device.backend.create_stream(blocking=False)
    # First, since a wait for the device takes a slower way once the program has made a stream.
    whole_device = _copies(device, None, theirs, copies, rounds)
    with device.stream() as ours:
        by_lanes = _kernels(device, ours, theirs, kernels, rounds)
        by_form = _copies(device, ours, theirs, copies, rounds)
        chained = _chain(device, ours, theirs, links, rounds)
    device.backend.destroy_stream(theirs)
    rows = [
        _row("run independent kernels, as built", kernels, by_lanes, _AS_BUILT, 3.5),
        _row("run independent kernels, arrange=False", kernels, by_lanes, _WIDE),
        _row("run independent kernels, optimized", kernels, by_lanes, _OPTIMIZED, 4),
        _row("run copies of 4 KiB, as built", copies, by_form, _AS_BUILT, 1),
        _row("run copies of 4 KiB, optimized", copies, by_form, _OPTIMIZED, 15),
        _row("the same, waiting for the whole device", copies, whole_device, _OPTIMIZED),
        _row("run a chain of kernels, as built", links, chained, _AS_BUILT),
        _row("run a chain of kernels, overlap=True", links, chained, _OVERLAPPED, 1.4),
    ]
    return rows, {lanes: by_lanes[lanes] for lanes in LANES} | {kernels: by_lanes[_WIDE]}


def _row(work, nodes, timings, form, least=None):
    row = Row(work, nodes, {OURS: timings[form]} | {name: t for name, t in timings.items() if name == _CAPTURED})
    row.speed_up(_CAPTURED, least)
    return row


def _kernels(device, ours, theirs, count, rounds):
    data = np.random.default_rng(0).integers(0, 2**32, (count + 1, THREADS), "u4")
    x, y, graph = device.array(data[0]), device.array(data[1:]), hg.Graph()
    for row in range(count):
        graph.kernel(STEP, y[row], x, 1, row, grid=1, block=THREADS)
    runs = _both_forms(graph, device, ours) | {_WIDE: _launcher(graph, device, ours, arrange=False)}
    runs |= {n: _launcher(hg.optimize(graph, lanes=n), device, ours) for n in LANES}
    if device.kind == "cuda":
        arguments = device.backend.function(STEP), theirs, y.address, x.address, count, y.strides[0]
        runs[_CAPTURED] = _captured(device, theirs, "capture_kernels", *arguments)
    return _checked_times(runs, y, data[1:], data[1:] * 3 + data[0] + np.arange(count, dtype="u4")[:, None], rounds)


def _copies(device, ours, theirs, count, rounds):
    before, data = np.random.default_rng(0).integers(0, 256, (2, count, COPY_BYTES), "u1")
    dst, src, graph = device.array(before), device.array(data), hg.Graph()
    for row in range(count):
        graph.memcpy(dst[count - 1 - row], src[row])
    runs = _both_forms(graph, device, ours)
    if device.kind == "cuda":
        arguments = theirs, dst.address, src.address, COPY_BYTES, count
        runs[_CAPTURED] = _captured(device, theirs, "capture_copies", *arguments)
    return _checked_times(runs, dst, before, data[::-1], rounds)


def _chain(device, ours, theirs, count, rounds):
    data = np.random.default_rng(0).integers(0, 2**32, (2, THREADS), "u4")
    x, y, graph, expected = device.array(data[0]), device.array(data[1]), hg.Graph(), data[1]
    for link in range(count):
        graph.kernel(STEP, y, x, 1, link, grid=1, block=THREADS)
        expected = expected * 3 + data[0] + link
    forms = {_AS_BUILT: graph, _OVERLAPPED: hg.optimize(graph, overlap=True)}
    runs = {name: _launcher(form, device, ours) for name, form in forms.items()}
    if device.kind == "cuda":
        arguments = device.backend.function(STEP), theirs, y.address, x.address, count, 0
        runs[_CAPTURED] = _captured(device, theirs, "capture_kernels", *arguments)
    return _checked_times(runs, y, data[1], expected, rounds)


def _both_forms(graph, device, stream):
    return {_AS_BUILT: _launcher(graph, device, stream), _OPTIMIZED: _launcher(hg.optimize(graph), device, stream)}


def _launcher(graph, device, stream, **options):
    """Launches on a stream and waits for it, as the C++ does. With no stream, it waits for the whole device."""
    exe, waited_for = graph.instantiate(device, **options), stream or device

    def launch_to_finish():
        exe.launch(stream)
        waited_for.synchronize()

    return launch_to_finish


def _captured(device, stream, function, *arguments):
    with device.backend.current():
        exe = cpp.call(function, *arguments)
    return functools.partial(cpp.function("launch_to_finish", 2), exe, stream)


def _checked_times(runs, out, before, expected, rounds):
    for name, run in runs.items():
        out.write(before)
        run()
        if not np.array_equal(out.numpy(), expected):
            raise AssertionError(f"{name} got a wrong result")
    return interleave({name: timed(run, repeats=5) for name, run in runs.items()}, rounds=rounds)
