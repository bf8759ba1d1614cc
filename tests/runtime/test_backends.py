"""One suite for all three devices: memory, every kind of node, streams and events."""

import itertools
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hipgraphs as hg
from hipgraphs.backends.compilers import hiprtc, nvrtc
from tests.runtime.kernels import ONE, add, axpy, bump, count, mix, nothing, put, reverse, run, scalars

SPACES = ("device", "pinned", "pageable", "managed")


@pytest.mark.parametrize("space", SPACES)
def test_memory_keeps_what_was_written(dev, space):
    values = np.arange(24, dtype="f4").reshape(4, 6)
    buffer = dev.array(values, space=space)
    buffer[1:3, ::2].write(-1)
    values[1:3, ::2] = -1
    assert_array_equal(buffer.numpy(), values)
    assert_array_equal(dev.zeros(5, "i2", space=space).numpy(), np.zeros(5))
    assert dev.empty(0, space=space).numpy().shape == (0,)
    assert dev.array(np.float32(2), space=space).numpy().shape == ()


def test_the_quickstart(dev):
    n = 1024
    x, y, out = dev.array(np.arange(n, dtype="f4")), dev.empty(n, "f4"), dev.empty(n, "f4", space="pinned")
    g = hg.Graph()
    g.memset(y, 0)
    g.kernel(axpy, y, x, hg.Param("a", 2.0), n, grid=n // 256, block=256, name="scale")
    g.memcpy(out, y)
    exe = g.instantiate(dev)
    for values, a in (({}, 2), ({"a": 3.0}, 3), ({}, 3), ({"a": -1}, -1)):
        exe.launch(**values)
        dev.synchronize()
        assert_array_equal(out.numpy(), a * np.arange(n))


@pytest.mark.parametrize("space", ["device", "pinned", "managed"])
@pytest.mark.parametrize(("dtype", "value"), [("u1", 201), ("i2", -3), ("f4", -0.5), ("f2", 1.5), ("i8", -1)])
def test_memsets_in_one_and_two_dimensions(dev, space, dtype, value):
    expected = np.ones((6, 9), dtype)
    buffer = dev.array(expected, space=space)
    g = hg.Graph()
    for view in (np.s_[0, 1:8], np.s_[2:, 4:], np.s_[1:4, 0]):
        g.memset(buffer[view], value)
        expected[view] = value
    run(g, dev)
    assert_array_equal(buffer.numpy(), expected)


@pytest.mark.parametrize(("to", "source"), list(itertools.product(SPACES, SPACES)))
def test_copies_in_every_direction_and_dimension(dev, to, source):
    values, expected = np.arange(4 * 5 * 6, dtype="i4").reshape(4, 5, 6), np.zeros((5, 4, 8), "i4")
    src, dst = dev.array(values, space=source), dev.array(expected, space=to)
    g = hg.Graph()
    for there, here in [
        (np.s_[0, 0, 1:7], np.s_[3, 4]),
        (np.s_[1, :, 5:], np.s_[3, 1:, 3:]),
        (np.s_[2:, 2:, 4:], np.s_[1:, 3:, 2:]),
    ]:
        g.memcpy(dst[there], src[here])
        expected[there] = values[here]
    run(g, dev)
    assert_array_equal(dst.numpy(), expected)


def test_numpy_arrays_are_read_and_written_at_each_launch(dev):
    source, result, staging = np.zeros(8, "i4"), np.zeros(8, "i4"), dev.empty(8, "i4")
    g = hg.Graph()
    g.memcpy(staging, source)
    g.memcpy(result, staging)
    exe = g.instantiate(dev)
    for value in (4, 5):
        source[:] = value
        exe.launch()
        dev.synchronize()
        assert_array_equal(result, source)


def test_pitched_memory(dev):
    values = np.arange(15, dtype="i4").reshape(3, 5)
    pitched, plain = dev.array(values, pitched=True), dev.empty((3, 5), "i4")
    g = hg.Graph()
    g.memset(pitched[:, 3:], 7)
    g.memcpy(plain, pitched)
    run(g, dev)
    values[:, 3:] = 7
    assert pitched.strides[0] > 20
    assert_array_equal(plain.numpy(), values)


def test_arguments_are_packed_as_the_compiler_expects(dev):
    y, values = dev.empty(7, "f8"), (-5, 0.1, -300, 2**40, True, 2.5, 250)
    g = hg.Graph()
    g.kernel(scalars, y, *values, **ONE)
    g.kernel(nothing, **ONE)
    run(g, dev)
    assert y.numpy().tolist() == list(values)


@pytest.mark.parametrize("shared", [256, 60_000])
def test_shared_memory_and_barriers(dev, shared):
    x, y = dev.array(np.arange(64, dtype="i4")), dev.empty(64, "i4")
    g = hg.Graph()
    g.kernel(reverse, y, x, grid=1, block=64, shared=shared)
    run(g, dev)
    assert_array_equal(y.numpy(), np.arange(64)[::-1])


@pytest.mark.parametrize("options", [{}, {"cooperative": True}, {"priority": -1}])
def test_every_thread_of_a_3d_launch_runs(dev, options):
    total = dev.zeros(1, "i4")
    g = hg.Graph()
    g.kernel(count, total, grid=(2, 3, 2), block=(4, 2, 3), **options)
    run(g, dev)
    assert total.numpy() == 12 * 24


def test_host_nodes_run_between_their_neighbours(dev):
    value = dev.zeros(1, "i4", space="pinned")
    seen = []

    def double():
        seen.append(threading.current_thread() is threading.main_thread())
        value.numpy()[...] *= 2

    g = hg.Graph()
    g.kernel(put, value, 5, **ONE)
    g.host(double)
    g.kernel(bump, value, 1, **ONE)
    run(g, dev)
    assert (value.numpy(), seen) == (11, [False])


def test_children_nest_and_repeat(dev):
    y, x = dev.array(np.uint32([1])), dev.array(np.uint32([2]))
    inner, middle, g = hg.Graph(), hg.Graph(), hg.Graph()
    inner.kernel(mix, y, x, 1, **ONE)
    middle.child(inner)
    middle.kernel(mix, y, x, 2, **ONE)
    g.child(middle)
    g.child(hg.Graph())
    g.kernel(mix, y, x, 3, **ONE)
    g.child(middle)
    run(g, dev)
    expected = 1
    for salt in (1, 2, 3, 1, 2):
        expected = expected * 31 + 14 + salt
    assert y.numpy() == expected


def test_wide_forks_and_joins_keep_their_edges(dev):
    width = 23
    x, parts, total = dev.zeros(1, "i4"), dev.zeros(width, "i4"), dev.zeros(width, "i4")
    g = hg.Graph()
    g.kernel(put, x, 3, **ONE)
    for index in range(width):
        g.kernel(add, parts[index : index + 1], x, x, 1, **ONE)
    g.kernel(add, total, parts, parts, width, grid=1, block=32)
    run(g, dev)
    assert_array_equal(total.numpy(), np.full(width, 12))


def test_an_empty_graph_launches(dev):
    exe = hg.Graph().instantiate(dev)
    exe.launch()
    dev.synchronize()
    assert exe.update(hg.Graph()).safe


def test_events_order_graphs_on_different_streams(dev):
    y, z, start, ready = dev.zeros(1, "i4"), dev.zeros(1, "i4"), hg.Event(), hg.Event()
    producer, consumer = hg.Graph(), hg.Graph()
    producer.record(start)
    producer.host(lambda: threading.Event().wait(0.02))
    producer.kernel(put, y, 21, **ONE)
    producer.record(ready)
    consumer.wait(ready)
    consumer.kernel(add, z, y, y, 1, **ONE)
    first, second = producer.instantiate(dev), consumer.instantiate(dev)
    with dev.stream() as a, dev.stream() as b:
        first.launch(stream=a)
        second.launch(stream=b)
        b.synchronize()
        assert z.numpy() == 42
    assert 15 < ready.milliseconds_since(start) < 5000


def test_launches_of_one_executable_stay_in_order_across_streams(dev):
    y, x = dev.zeros(1, "u4"), dev.zeros(1, "u4")
    g = hg.Graph()
    g.kernel(mix, y, x, hg.Param("salt", 0), **ONE)
    exe, streams, expected = g.instantiate(dev), [None, dev.stream(), dev.stream()], 0
    for salt in range(60):
        exe.launch(streams[salt // 2 % 3], salt=salt)
        expected = (expected * 31 + salt) % 2**32
    assert y.numpy() == expected


def test_a_closed_stream_is_refused(dev):
    exe, stream = hg.Graph().instantiate(dev), dev.stream()
    exe.launch(stream)
    stream.close()
    with pytest.raises(hg.GraphError, match="stream is closed"):
        exe.launch(stream)
    exe.launch()
    dev.synchronize()


def test_ready_made_binaries(gpu):
    compile_for = nvrtc.compile_for_cuda if gpu.kind == "cuda" else hiprtc.compile_for_hip
    targets = [gpu.backend.arch, "compute_80"] if gpu.kind == "cuda" else [gpu.backend.arch]
    for value, target in enumerate(targets, 1):
        binary, symbol = compile_for(put, target)
        y, g = gpu.zeros(1, "i4"), hg.Graph()
        g.kernel(hg.Kernel.from_binary(binary, symbol, "int* y, int value"), y, value, **ONE)
        run(g, gpu)
        assert y.numpy() == value


def test_programmatic_edges_run_in_order(dev):
    y = dev.zeros(1, "i4")
    g = hg.Graph()
    first, second, third = (g.kernel(bump, y, by, **ONE, after=()) for by in (1, 2, 4))
    g.add_edge(first, second)
    g.add_edge(second, third)
    g.add_edge(third, g.kernel(nothing, **ONE, after=()), kind="programmatic")
    run(g, dev)
    assert y.numpy() == 7


def test_what_a_device_cannot_run_is_named(dev):
    g = hg.Graph()
    g.memset(hg.placeholder(4, name="weights"), 0, name="clear")
    with pytest.raises(hg.GraphError, match=r"memset 'clear' \(#0\).*'weights'.*placeholder.*bind"):
        g.instantiate(dev)
    with pytest.raises(hg.GraphError, match="made for device 1"):
        hg.Graph(device=1).instantiate(dev)


def test_memory_of_another_kind_of_device_is_refused(gpu):
    g = hg.Graph()
    g.memset(hg.device("cpu").empty(4), 0)
    with pytest.raises(hg.GraphError, match="of cpu:0"):
        g.instantiate(gpu)
    assert g.instantiate().device.kind == "cpu"


@pytest.mark.hip
@pytest.mark.standin
def test_a_second_gpu_leaves_the_current_one_as_it_was():
    first, second = hg.device("hip:0"), hg.device("hip:1")
    x, y, out = first.array(np.int32([4])), second.zeros(1, "i4"), first.zeros(1, "i4")
    g = hg.Graph(device=1)
    g.memcpy(y, x)
    g.kernel(bump, y, hg.Param("by", 1), **ONE)
    g.memcpy(out, y)
    exe = g.instantiate(second)
    for by in (2, 3):
        exe.launch(by=by)
        second.synchronize()
        assert (out.numpy(), first.backend.call_anywhere("GetDevice")) == (4 + by, 0)
