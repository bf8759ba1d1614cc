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


def shape_rows(device, kernels, copies, effort):
    """Also returns the time of the kernels for each number of lanes."""
    rounds = max(2, int(21 * effort))
    stream = device.backend.create_stream(blocking=False)
    by_lanes, by_form = _kernels(device, stream, kernels, rounds), _copies(device, stream, copies, rounds)
    device.backend.destroy_stream(stream)
    rows = [
        *_rows("run independent kernels", kernels, by_lanes, 4),
        *_rows("run copies of 4 KiB", copies, by_form, 15),
    ]
    return rows, {lanes: by_lanes[lanes] for lanes in LANES} | {kernels: by_lanes[_AS_BUILT]}


def _rows(work, nodes, timings, least):
    captured = {name: timing for name, timing in timings.items() if name == _CAPTURED}
    for form in (_AS_BUILT, _OPTIMIZED):
        row = Row(f"{work}, {form}", nodes, {OURS: timings[form]} | captured)
        row.speed_up(_CAPTURED, least if form == _OPTIMIZED else None)
        yield row


def _kernels(device, stream, count, rounds):
    data = np.random.default_rng(0).integers(0, 2**32, (count + 1, THREADS), "u4")
    x, y, graph = device.array(data[0]), device.array(data[1:]), hg.Graph()
    for row in range(count):
        graph.kernel(STEP, y[row], x, 1, row, grid=1, block=THREADS)
    runs = _both_forms(graph, device) | {n: _launcher(hg.optimize(graph, lanes=n), device) for n in LANES}
    if device.kind == "cuda":
        step = device.backend.function(STEP)
        runs[_CAPTURED] = _captured(device, stream, "capture_kernels", step, stream, y.address, x.address, count)
    return _checked_times(runs, y, data[1:], data[1:] * 3 + data[0] + np.arange(count, dtype="u4")[:, None], rounds)


def _copies(device, stream, count, rounds):
    before, data = np.random.default_rng(0).integers(0, 256, (2, count, COPY_BYTES), "u1")
    dst, src, graph = device.array(before), device.array(data), hg.Graph()
    for row in range(count):
        graph.memcpy(dst[count - 1 - row], src[row])
    runs = _both_forms(graph, device)
    if device.kind == "cuda":
        arguments = stream, dst.address, src.address, COPY_BYTES, count
        runs[_CAPTURED] = _captured(device, stream, "capture_copies", *arguments)
    return _checked_times(runs, dst, before, data[::-1], rounds)


def _both_forms(graph, device):
    return {_AS_BUILT: _launcher(graph, device), _OPTIMIZED: _launcher(hg.optimize(graph), device)}


def _launcher(graph, device):
    exe = graph.instantiate(device)

    def launch_to_finish():
        exe.launch()
        device.synchronize()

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
