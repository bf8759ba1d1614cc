"""New values that run no Python code, and are checked all the same."""

import contextlib
import ctypes
import sys
import threading
import weakref

import numpy as np
import pytest

import hipgraphs as hg
from hipgraphs.extension import native
from tests.runtime.kernels import ONE, add, count

pytestmark = pytest.mark.skipif(native is None, reason="the extension is not built")


@contextlib.contextmanager
def python_calls():
    """The package's functions that run meanwhile."""
    called = []

    def note(frame, event, argument):
        if event == "call" and frame.f_globals.get("__name__", "").startswith("hipgraphs"):
            called.append(frame.f_code.co_name)

    sys.setprofile(note)
    try:
        yield called
    finally:
        sys.setprofile(None)


def launch_each(exe, name, values, wait=False):
    """The first value prepares the way for the others. With `wait`, the GPU never falls behind."""
    exe.launch(**{name: values[0]})
    exe.launch(**{name: values[0]})
    found = []
    for value in values[1:]:
        with python_calls() as called:
            exe.launch(**{name: value})
        found += called
        if wait:
            exe.device.backend.synchronize(None)
    return found


def summing(dev):
    total, g = dev.zeros(1, "i4"), hg.Graph()
    g.kernel(add, total, total, hg.Param("x", dev.zeros(1, "i4")), 1, **ONE)
    return g.instantiate(dev), total


def test_a_ring_of_a_thousand_buffers(gpu):
    (exe, total), ring = summing(gpu), [gpu.array([number], "i4") for number in range(1000)]
    assert launch_each(exe, "x", ring * 2) == []
    assert total.numpy() == 2 * sum(range(1000))


def test_a_ring_that_is_dropped_is_let_go_with_no_wait(gpu):
    (exe, _), ring = summing(gpu), [gpu.zeros(1, "i4") for _ in range(200)]
    launch_each(exe, "x", ring)
    kept, dropped = ring[:2], [weakref.ref(buffer.allocation.owner) for buffer in ring[2:]]
    del ring
    for buffer in kept * 128:
        exe.launch(x=buffer)
        gpu.backend.synchronize(None)  # unlike the device's, it lets go of nothing
    assert not any(memory() for memory in dropped)


@pytest.mark.parametrize("own_stream", [False, True])
def test_an_array_is_kept_for_just_as_long_as_a_launch_may_use_it(gpu, own_stream):
    gate, g, total = threading.Event(), hg.Graph(), gpu.zeros(1, "i4")
    opened = g.host(lambda: gate.wait(60))
    g.kernel(add, total, total, hg.Param("x", gpu.zeros(1, "i4")), 1, after=opened, **ONE)
    exe, stream, arrays = g.instantiate(gpu), gpu.stream() if own_stream else None, []
    pinned = gpu.array([1], "i4", space="pinned").numpy()

    def launch(sets):
        for _ in range(sets):
            arrays.append(weakref.ref(array := pinned[:]))
            exe.set(x=array)
        exe.launch(stream)

    for sets in (1, 1, 70, 70, 70):
        launch(sets)
    try:
        assert all(array() is not None for array in arrays)
    finally:
        gate.set()
    gpu.synchronize()
    launch(1)
    for _ in range(3):
        with python_calls() as called:
            launch(40)
        gpu.backend.synchronize(None)
        assert called == []
    assert sum(array() is not None for array in arrays) <= 42


def test_buffers_of_a_copy_and_a_memset(gpu):
    out, g, ring = gpu.zeros(4, "i4"), hg.Graph(), [gpu.array([number] * 4, "i4") for number in range(100)]
    g.memcpy(out, x := hg.Param("x", gpu.zeros(4, "i4")))
    fills_by_kernel = gpu.drivers == ("hip-6.4",)
    if not fills_by_kernel:
        g.memset(x, 7)
    assert launch_each(g.instantiate(gpu), "x", ring) == []
    assert out.numpy().tolist() == [99] * 4
    assert fills_by_kernel or all((buffer.numpy() == 7).all() for buffer in ring)


def test_many_parameters_in_one_call_are_kept_apart(gpu):
    g, memory, one = hg.Graph(), gpu.zeros((4, 40, 1), "i4"), gpu.array([1], "i4")
    for at in range(40):
        g.kernel(add, hg.Param(f"y{at}", memory[0, at]), one, one, 1, **ONE)
    exe, sets = g.instantiate(gpu), [{f"y{at}": row[39 - at] for at in range(40)} for row in memory[1:]]
    exe.launch(**sets[0])
    with python_calls() as called:
        exe.launch(**sets[1])
    assert called == []
    with pytest.raises(hg.GraphError, match="overlaps other memory"):
        exe.launch(**sets[2] | {"y7": sets[2]["y30"]})
    assert memory.numpy().sum(axis=(1, 2)).tolist() == [0, 80, 80, 0]


def test_sizes_that_may_be_zero(gpu):
    n, g = hg.Param("n", 1, range=(0, 8)), hg.Graph()
    total, filled, copied = gpu.zeros(1, "i4"), gpu.zeros(8, "i8"), gpu.zeros(8, "u1")
    g.kernel(count, hg.Param("total", total), grid=(n + 1) // 2, block=1)
    g.memcpy(copied, gpu.array([1] * 8, "u1"), width=n)
    if with_memset := gpu.drivers != ("hip-6.4",):
        g.memset(filled, -1, width=n)
    exe = g.instantiate(gpu)
    assert launch_each(exe, "n", [1, 2, 5, 3]) == []
    assert (total.numpy(), copied.numpy().sum(), filled.numpy().sum()) == (8, 5, -5 * with_memset)
    exe.launch(n=0)
    assert launch_each(exe, "n", [1, 6]) == []
    assert (total.numpy(), copied.numpy().sum(), filled.numpy().sum()) == (13, 6, -6 * with_memset)
    totals = [gpu.zeros(1, "i4") for _ in range(3)]
    assert launch_each(exe, "total", totals) == []
    assert [buffer.numpy() for buffer in totals] == [6, 3, 3]


def test_pinned_arrays_are_told_from_pageable_ones(gpu):
    (exe, total), pinned = summing(gpu), gpu.array([[number] for number in range(20)], "i4", space="pinned")
    assert launch_each(exe, "x", list(pinned.numpy())) == []
    with pytest.raises(hg.ArgumentError, match="cannot reach"):
        exe.launch(x=np.ones(1, "i4"))
    assert gpu.kind != "hip" or not int(gpu.backend.binding.hipGetLastError()[0])
    assert total.numpy() == sum(range(20))


def test_pageable_arrays_of_a_copy(gpu):
    g, source, arrays = hg.Graph(), gpu.array([1, 2], "i4"), [np.zeros(2, "i4") for _ in range(20)]
    g.memcpy(hg.Param("out", np.zeros(2, "i4")), source)
    exe = g.instantiate(gpu)
    assert launch_each(exe, "out", arrays) == [] or gpu.drivers == ("hip-6.4",)  # whose setter would run the copy
    read_only, pinned = np.zeros(2, "i4"), gpu.zeros(2, "i4", space="pinned")
    read_only.flags.writeable = False
    with pytest.raises(hg.GraphError, match="read-only"):
        exe.launch(out=read_only)
    exe.launch(out=pinned.numpy())
    assert exe.params["out"].space == "pinned"
    assert [array.tolist() for array in (pinned.numpy(), *arrays)] == [[1, 2]] * 21


@pytest.mark.cuda
@pytest.mark.parametrize("library", ["torch", "pinned torch", "cupy"])
def test_arrays_that_were_never_seen(library):
    module, dev = pytest.importorskip(library.split()[-1]), hg.device("cuda")
    where = {"device": "cuda"} if library == "torch" else {}
    arrays = [module.full((1,), number, dtype=module.int32, **where) for number in range(300)]
    arrays = [array.pin_memory() for array in arrays] if library == "pinned torch" else arrays
    exe, total = summing(dev)
    assert launch_each(exe, "x", arrays, wait=True) == []
    assert total.numpy() == sum(range(300))
    with pytest.raises(hg.GraphError, match="takes int32"):
        exe.launch(x=module.zeros(2, dtype=module.int32, **where))
    if module.__name__ == "torch":
        with pytest.raises(hg.ArgumentError, match="resolve_neg"):
            exe.launch(x=arrays[1]._neg_view())


@pytest.mark.cuda
@pytest.mark.parametrize("kind", ["plain", "parameter", "subclass", "view"])
def test_a_tensors_memory_is_kept_whatever_becomes_of_the_tensor(kind):
    torch, (exe, total) = pytest.importorskip("torch"), summing(hg.device("cuda"))
    make = {
        "plain": lambda x: x[2:].clone(),
        "parameter": lambda x: torch.nn.Parameter(x[2:].clone(), requires_grad=False),
        "subclass": lambda x: x[2:].clone().as_subclass(type("Own", (torch.Tensor,), {})),
        "view": lambda x: x[2:],
    }[kind]
    tensors = [make(torch.tensor([0, 0, number], dtype=torch.int32, device="cuda")) for number in (1, 10, 100)]
    launch_each(exe, "x", tensors, wait=True)
    address, tensors[-1].data = tensors[-1].data_ptr(), torch.zeros(1, dtype=torch.int32, device="cuda")
    del tensors
    later = [torch.zeros(3, dtype=torch.int32, device="cuda") for _ in range(64)]
    exe.launch()
    assert total.numpy() == 212
    assert address not in [tensor.data_ptr() for tensor in later]
    assert (exe.params["x"].address, exe.params["x"].numpy()) == (address, 100)


def test_a_wait_starts_no_thread_and_covers_every_stream(gpu, monkeypatch):
    (exe, total), stream, ran = summing(gpu), gpu.stream(), []
    slow = hg.Graph()
    slow.host(lambda: ran.append(ctypes.CDLL(None).usleep(30_000)))
    exe.launch(stream, x=gpu.array([5], "i4"))
    slow.instantiate(gpu).launch(other := gpu.stream())
    monkeypatch.delattr(threading.Thread, "start")
    assert total.numpy() == 5 and ran == [0]
    other.close()


def test_a_call_on_the_worker_ends_before_an_error_is_raised(gpu):
    backend, graph = gpu.backend, ctypes.c_uint64()
    with backend.current():
        with pytest.raises(ZeroDivisionError):
            backend.c_status_beside(lambda: 1 / 0, "GraphCreate", ctypes.addressof(graph), 0)
        assert graph.value and backend.c_status_beside(gpu.synchronize, "GraphDestroy", graph.value) == 0
