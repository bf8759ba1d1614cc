"""A capture that fails says why, and leaves its streams as good as new."""

import contextlib

import pytest

import hipgraphs as hg
from tests.interop.driver_calls import fill, follow, foreign_capture


def unseen(gpu, function, *arguments):
    """As another library calls the driver."""
    with gpu.backend.current():
        assert not gpu.backend.succeeds(function, *arguments)


def assert_usable(gpu, stream):
    y = gpu.zeros(4)
    with gpu.capture(stream) as again:
        fill(gpu, stream, y, 7)
    again.graph.instantiate(gpu).launch(stream)
    assert (len(again.graph), y.numpy().tolist()) == (1, [7] * 4)


@pytest.mark.parametrize("forked", [False, True])
@pytest.mark.parametrize("how", ["raised", "ignored", "by another library"])
def test_a_wait_during_a_capture(gpu, how, forked):
    stream, side, y = gpu.stream(), gpu.stream(), gpu.zeros(4)
    told = {"raised": r"Stream\w+ failed", "ignored": r"Stream\w+ broke the capture"}.get(how, "another library")
    with pytest.raises(hg.DeviceError, match=told), gpu.capture(stream):
        fill(gpu, stream, y)
        if forked:
            follow(side, stream)
            fill(gpu, side, y)
        if how == "by another library":
            unseen(gpu, "StreamSynchronize", stream.handle)
        else:
            with contextlib.suppress(*[hg.DeviceError] * (how == "ignored")):
                stream.synchronize()
    fill(gpu, side, y, 1)
    assert y.numpy().tolist() == [1] * 4
    assert_usable(gpu, stream)
    assert_usable(gpu, side)


@pytest.mark.parametrize("error", [None, KeyError])
def test_a_stream_that_is_not_joined(gpu, error):
    stream, side, y = gpu.stream(), gpu.stream(), gpu.zeros(4)
    with pytest.raises(error or hg.DeviceError, match=None if error else "wait for each stream"), gpu.capture(stream):
        follow(side, stream)
        fill(gpu, side, y)
        fill(gpu, stream, y)
        if error:
            raise error
    assert_usable(gpu, side)
    assert_usable(gpu, stream)


def test_a_stream_whose_capture_another_library_broke(gpu):
    stream, y = gpu.stream(), gpu.zeros(4)
    with pytest.raises(hg.DeviceError, match="EndCapture"), foreign_capture(gpu, stream):
        fill(gpu, stream, y)
        unseen(gpu, "StreamSynchronize", stream.handle)
    assert_usable(gpu, stream)


def test_an_executable_of_a_closed_stream_leaves_a_capture_valid(gpu):
    y, g = gpu.zeros(4), hg.Graph()
    g.memset(y, 1)
    exe = g.instantiate(gpu)
    with contextlib.ExitStack() as streams:
        for _ in range(1 + len(getattr(gpu.backend, "_spare_streams", ()))):
            exe.launch(streams.enter_context(gpu.stream()))
    gpu.synchronize()
    with gpu.capture() as stream:
        fill(gpu, stream, y)
        exe.launch()
    assert len(stream.graph) == 1
