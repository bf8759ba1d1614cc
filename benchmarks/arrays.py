"""What a launch costs when it brings new memory, and what a short wait costs."""

import collections
import importlib
import importlib.util
import itertools

import hipgraphs as hg
from benchmarks.measure import interleave, timed
from benchmarks.report import OURS, Row
from benchmarks.rivals.ours import Ours

_NODES = 10
_LAUNCHES = 64
"""Enough that each sample pays for letting go of replaced arrays, and few enough that no queue fills up."""
_LIBRARIES = {"torch": ("PyTorch", "clone"), "cupy": ("CuPy", "copy")}
_NONE, _TWO, _MANY = "a launch with none", "one of two buffers", "one of {:,} buffers"


def array_rows(chain, effort):
    rounds, ring = max(2, int(101 * effort)), max(3, int(1000 * effort))
    buffers = [chain.device.array(chain.data[1]) for _ in range(ring)]
    yield from _kernel_rows(chain, buffers, rounds)
    yield from _transfer_rows(chain, buffers, rounds)
    yield from _wait_rows(chain, rounds)


def _launching(exe, supply):
    """`supply` gives each sample's values, before the clock starts."""
    values, launch = [], exe.launch

    def work():
        for value in values:
            launch(x=value)

    sample = timed(work, settle=lambda: _drain(exe.device))
    return lambda: values.__setitem__(slice(None), supply()) or sample() / _LAUNCHES


def _launching_bare(exe):
    def work(launch=exe.launch):
        for _ in range(_LAUNCHES):
            launch()

    sample = timed(work, settle=lambda: _drain(exe.device))
    return lambda: sample() / _LAUNCHES


def _drain(device):
    """Not `Device.synchronize`, which would let go of the replaced arrays while the clock is stopped."""
    device.backend.synchronize(device.default_stream)


def _in_turn(buffers):
    ring = itertools.cycle(buffers)
    return lambda: itertools.islice(ring, _LAUNCHES)


def _copies_of(buffer, module):
    """Arrays that no executable has seen. Their library allocates and frees them while the clock is stopped."""
    first, copy = importlib.import_module(module).from_dlpack(buffer), _LIBRARIES[module][1]

    batches = collections.deque(maxlen=4)

    def supply():
        batches.append([getattr(first, copy)() for _ in range(_LAUNCHES)])
        _drain(buffer.allocation.home)
        return batches[-1]

    return supply


def _libraries(device):
    return [module for module in _LIBRARIES if device.kind == "cuda" and importlib.util.find_spec(module)]


def _row(work, nodes, timings, name, rival, most=None):
    row = Row(work, nodes, {OURS: timings[name]})
    row.hold_to(rival, most, timings[rival])
    return row


def _kernel_rows(chain, buffers, rounds):
    many, fresh = _MANY.format(len(buffers)), {module: f"a new {_LIBRARIES[module][0]} array" for module in _LIBRARIES}
    supplies = {_TWO: _in_turn(buffers[:2]), many: _in_turn(buffers)}
    supplies |= {fresh[module]: _copies_of(chain.inputs[1], module) for module in _libraries(chain.device)}
    rivals = {name: Ours(chain, _NODES) for name in (_NONE, *supplies)}
    for name in (_TWO, many):
        rivals[name].exe.set(x=chain.inputs[1])
    samplers = {name: _launching(rivals[name].exe, supply) for name, supply in supplies.items()}
    timings = interleave(samplers | {_NONE: _launching_bare(rivals[_NONE].exe)}, rounds=rounds)
    for name, rival in rivals.items():
        chain.check(rival, x=name in fresh.values())
    for name in supplies:
        rival, most = (_TWO, 1.1) if name == many else (_NONE, None if name == _TWO else 3)
        yield _row(f"launch with {name}", _NODES, timings, name, rival, most)


def _transfer_rows(chain, buffers, rounds):
    """The parameter is copied out, and then set."""

    def executable():
        graph, x = hg.Graph(), hg.Param("x", chain.device.zeros(chain.y.shape, chain.y.dtype))
        graph.memcpy(chain.y, x)
        graph.memset(x, 7)
        return graph.instantiate(chain.device)

    many = _MANY.format(len(buffers))
    supplies = {_TWO: _in_turn(buffers[:2]), many: _in_turn(buffers)}
    executables = {name: executable() for name in (_NONE, *supplies)}
    samplers = {name: _launching(executables[name], supply) for name, supply in supplies.items()}
    timings = interleave(samplers | {_NONE: _launching_bare(executables[_NONE])}, rounds=rounds)
    for name in supplies:
        buffers[-1].write(chain.data[2])
        executables[name].launch(x=buffers[-1])
        if (chain.y.numpy() != chain.data[2]).any() or (buffers[-1].numpy() != 7).any():
            raise AssertionError(f"a copy and a memset with {name} got a wrong result")
    yield _row(f"launch a copy and a memset with {_TWO}", 2, timings, _TWO, _NONE)
    yield _row(f"the same with {many}", 2, timings, many, _TWO, 1.1)


def _wait_rows(chain, rounds):
    rival, stream = Ours(chain, _NODES), chain.device.stream()
    waits = {"the stream": stream.synchronize, "the device": chain.device.synchronize, "`.numpy()`": chain.y.numpy}
    samplers = {
        name: timed(lambda wait=wait: rival.exe.launch(stream) or wait(), repeats=10) for name, wait in waits.items()
    }
    timings = interleave(samplers, rounds=rounds)
    chain.check(rival)
    for name in list(waits)[1:]:
        yield _row(f"launch on a stream, and wait for {name}", _NODES, timings, name, "the stream")
