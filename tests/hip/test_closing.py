"""Closing streams and executables in flight, which the runtime gets wrong only now and then."""

import threading

import hsa_standin
import pytest

import hipgraphs as hg
from hipgraphs.testing.worker import POISON_FREED_MEMORY
from tests.runtime.kernels import ONE, add, put
from tests.runtime.scripts import run_script

pytestmark = pytest.mark.standin

PRELUDE = """
signal.alarm(100)
sys.setswitchinterval(1e-5)
a, b, torn = (dev.zeros(1, "i4") for _ in range(3))
differ = hg.Kernel("__global__ void differ(int* torn, const int* a, const int* b) { *torn += *a != *b; }", "differ")

def forked(v):
    g = hg.Graph()
    g.kernel(put, a, v, **ONE)
    g.kernel(put, b, v, **ONE)
    g.kernel(differ, torn, a, b, **ONE)
    g.host(lambda: (calls.append(1), time.sleep(1e-4)))
    return g

def repeat(step, threads, times):
    workers = [threading.Thread(target=lambda: [step(n) for n in range(times)]) for _ in range(threads)]
    [worker.start() for worker in workers], [worker.join() for worker in workers]
    dev.synchronize()
    assert len(calls) == threads * times

calls, g = [], forked(hg.Param("v", 0))
exe = g.instantiate(dev)
"""
LOOPS = {
    "executables": "repeat(lambda n: g.instantiate(dev).launch(), 1, 1500)",
    "executables and streams, on threads": "repeat(lambda n: g.instantiate(dev).launch(dev.stream()), 4, 400)",
    "replaced programs": """
g.kernel(nothing, **ONE, name="off")
exe = g.instantiate(dev)
repeat(lambda n: (exe.launch(), (exe.enable if n % 2 else exe.disable)("off")), 1, 1000)""",
    "streams, on threads": """
def step(n):
    with dev.stream() as stream:
        exe.launch(stream, v=threading.get_native_id() + n)
repeat(step, 4, 800)
assert torn.numpy() == 0""",
}


@pytest.mark.parametrize("dropped", LOOPS)
def test_dropping_in_flight_over_and_over(dropped):
    done = run_script(hg.device("hip"), PRELUDE + LOOPS[dropped], **POISON_FREED_MEMORY)
    assert (done.returncode, done.stderr) == (0, "")


def test_closing_a_stream_neither_waits_nor_lends_it_out_in_flight():
    dev, gate, g = hg.device("hip"), threading.Event(), hg.Graph()
    g.host(lambda: gate.wait(20))
    with dev.stream() as stream, g.instantiate(dev) as exe:
        exe.launch(stream)
        busy = stream.handle
    others = [dev.stream() for _ in range(len(dev.backend._spare_streams))]
    assert busy not in [other.handle for other in others] and not dev.backend.stream_done(busy)
    gate.set()
    dev.synchronize()
    assert dev.stream().handle == busy


def test_streams_closed_in_flight_do_not_pile_up():
    dev, gate, g, handles = hg.device("hip"), threading.Event(), hg.Graph(), set()
    g.host(lambda: gate.wait(20))
    exe, spare = g.instantiate(dev), len(dev.backend._spare_streams)
    for _ in range(spare + 100):
        with dev.stream() as stream:
            exe.launch(stream)
            handles.add(stream.handle)
    gate.set()
    dev.synchronize()
    assert len(handles) == max(spare, 64)


def test_an_event_that_was_recorded_on_a_closed_stream_is_still_waited_for():
    """The runtime remembers that stream, though a node has recorded the event since."""
    dev, event, writer, reader = hg.device("hip"), hg.Event(), hg.Graph(), hg.Graph()
    x, y, waiting = dev.zeros(1, "i4"), dev.zeros(1, "i4"), [dev.stream() for _ in range(4)]
    writer.record(event, after=writer.kernel(put, x, 21, **ONE))
    reader.kernel(add, y, x, x, 1, **ONE)
    writer, reader = writer.instantiate(dev), reader.instantiate(dev)
    with dev.stream() as closed:
        closed.record(event)
    for stream in waiting:  # one of them has a hardware queue of its own
        x.write(0)
        with hsa_standin.reversed_schedule():
            writer.launch()
            stream.wait(event)
            reader.launch(stream)
            dev.backend.synchronize(None)
        assert y.numpy() == 42
