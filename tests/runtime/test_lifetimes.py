"""Dropping or closing anything is safe at any moment, and memory goes when its last launch has ended."""

import gc
import threading
import weakref
from contextlib import contextmanager, suppress

import numpy as np
import pytest

import hipgraphs as hg
from tests.runtime.kernels import ONE, SOURCE, add, put
from tests.runtime.scripts import run_script

N = 1 << 18  # large enough that freeing it unmaps it


@contextmanager
def held(dev, stream=None):
    """Launches made inside stay in flight until the block ends."""
    gc.collect()  # freeing an earlier test's memory inside would wait for the device
    dev.synchronize()
    gate, g = threading.Event(), hg.Graph()
    g.host(lambda: gate.wait(20))
    g.instantiate(dev).launch(stream)
    try:
        yield
    finally:
        gate.set()


def watch(buffer):
    return weakref.ref(buffer.allocation.owner)


@pytest.fixture(params=["default stream", "own stream"])
def stream(request, dev):
    return None if request.param == "default stream" else dev.stream()


def test_everything_can_be_dropped_with_a_launch_in_flight(dev, stream):
    calls, g = [], hg.Graph()
    x, y, pinned = dev.empty(N, "i4"), dev.empty(N, "i4"), dev.array(np.full(N, 2, "i4"), space="pinned")
    g.memcpy(x, pinned)
    g.kernel(hg.Kernel(SOURCE, "add"), y, x, x, N, grid=8, block=64)
    g.record(hg.Event())
    g.host(lambda: calls.append(1))
    download = dev.empty(N, "i4", space="pinned")
    g.memcpy(download, y)
    result, exe, memory = download.numpy(), g.instantiate(dev), [watch(x), watch(y), watch(pinned)]
    with held(dev, stream):
        exe.launch(stream)
        del g, exe, x, y, pinned, download
        gc.collect()
        assert all(ref() is not None for ref in memory)
    dev.synchronize()
    assert (set(result.tolist()), calls) == ({4}, [1])
    assert [ref() for ref in memory] == [None] * 3


def test_a_host_array_lives_as_long_as_the_executable(dev):
    y, g = dev.empty(N, "i4"), hg.Graph()
    source = np.full(N, 9, "i4")
    g.memcpy(y, source)
    exe, alive = g.instantiate(dev), weakref.ref(source)
    del g, source
    exe.launch()
    assert set(y.numpy().tolist()) == {9}
    exe.close()
    dev.synchronize()
    assert alive() is None


def reader(out, source):
    g = hg.Graph()
    g.kernel(add, out, hg.Param("source", source), out, 1, **ONE, name="read")
    return g


REPLACEMENTS = {
    "update": lambda exe, out, new: exe.update(reader(out, new)),
    "become": lambda exe, out, new: exe.become(reader(out, new)),
    "set": lambda exe, out, new: exe.set(source=new),
    "change": lambda exe, out, new: exe.change("read", a=new),
}


@pytest.mark.parametrize("how", REPLACEMENTS)
def test_replaced_memory_goes_when_its_last_launch_has_ended(dev, stream, how):
    out, old, new = dev.zeros(1, "i4"), dev.array(np.full(N, 1, "i4")), dev.array(np.full(N, 10, "i4"))
    exe, memory = reader(out, old).instantiate(dev), watch(old)
    del old
    with held(dev, stream):
        exe.launch(stream)
        REPLACEMENTS[how](exe, out, new)
        del new
        exe.launch(stream)
        assert memory() is not None
    assert (out.numpy(), memory()) == (11, None)


def test_a_refused_update_keeps_the_old_memory_and_none_of_the_new(dev):
    out, old, new = dev.zeros(1, "i4"), dev.array(np.int32([3])), dev.array(np.int32([4]))
    exe, refused = reader(out, old).instantiate(dev), reader(out, new)
    refused.empty()
    kept, dropped = watch(old), watch(new)
    with suppress(hg.UpdateError):
        exe.update(refused)
    del old, new, refused
    gc.collect()
    exe.launch()
    assert (out.numpy(), kept() is None, dropped() is None) == (3, False, True)


def test_a_closed_buffer_serves_its_executables_and_nothing_new(dev):
    out = dev.zeros(1, "i4")
    with dev.array(np.full(N, 5, "i4")) as source:
        g, memory = reader(out, source), watch(source)
        exe = g.instantiate(dev)
    source.close()
    for use in (source.numpy, source[:1].numpy, lambda: reader(out, source), lambda: g.instantiate(dev)):
        with pytest.raises(hg.GraphError, match="closed"):
            use()
    exe.launch()
    assert out.numpy() == 5
    exe.close()
    dev.synchronize()
    assert memory() is None


def test_a_callback_that_refers_to_its_executable_does_not_leak_it(dev):
    class Model:
        def __init__(self):
            self.y, g = dev.zeros(1, "i4"), hg.Graph()
            g.kernel(put, self.y, 1, **ONE)
            g.host(self.done)
            self.exe = g.instantiate(dev)

        def done(self):
            calls.append(type(self.exe))

    calls, model = [], Model()
    model.exe.launch()
    del model
    gc.collect()
    dev.synchronize()
    gc.collect()
    assert calls == [hg.Executable]
    assert not any(type(thing) is Model for thing in gc.get_objects())


def test_a_callback_can_drop_the_last_reference_to_anything(dev):
    y, g = dev.zeros(N, "i4"), hg.Graph()
    doomed, memory = [y, dev.stream()], watch(y)
    g.host(doomed.clear)
    g.memset(y, 1)
    doomed.append(g.instantiate(dev))
    del g, y
    doomed[-1].launch()
    dev.synchronize()
    dev.synchronize()
    assert (doomed, memory()) == ([], None)


def test_the_interpreter_can_exit_with_launches_in_flight(dev):
    done = run_script(
        dev,
        """
        y, g = dev.zeros(1 << 20, "i4"), hg.Graph()
        g.host(lambda: time.sleep(0.01))
        g.memset(y, 1)
        g.host(lambda: print("ran"))
        exe, stream, cycle = g.instantiate(dev), dev.stream(), [hg.Event()]
        cycle += [cycle, exe, stream]
        stream.record(cycle[0])
        for _ in range(5):
            exe.launch(stream)
        """,
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "ran\n" * 5, "")
