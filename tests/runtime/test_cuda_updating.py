"""CUDA's executable updates through setters where only arguments differ. CI runs the same code on AMD's runtime."""

import pytest

import hipgraphs as hg
from hipgraphs.backends.cuda.program import CudaProgram
from hipgraphs.extension import native
from hipgraphs.update.profiles import PROFILES
from tests.runtime.kernels import ONE, bump, put


@pytest.fixture
def whole_updates(gpu, monkeypatch):
    backend, calls, update = gpu.backend, [], gpu.backend.update_executable
    if gpu.kind == "hip":
        monkeypatch.setattr(backend, "instantiate", lambda *arguments: CudaProgram(backend, *arguments))
        monkeypatch.setattr(backend, "profiles", (PROFILES["cuda"],))
    monkeypatch.setattr(backend, "update_executable", lambda *handles: calls.append(1) or update(*handles))
    return calls


def chain(y, by, fill=1, last=bump):
    graph = hg.Graph()
    graph.memset(y, fill)
    graph.kernel(bump, y, by, **ONE, name="first")
    graph.kernel(bump, y, 100, **ONE)
    graph.kernel(last, y, 1000, **ONE)
    return graph


def result(exe, y):
    exe.launch()
    return y.numpy()[0]


def test_new_arguments_take_no_whole_update(gpu, whole_updates):
    y = gpu.zeros(1, "i4")
    with chain(y, hg.Param("by", 10)).instantiate(gpu) as exe:
        assert result(exe, y) == 1111
        for by in (20, 30):
            exe.set(by=by)
        assert exe.update(chain(y, 10)).safe
        assert result(exe, y) == 1111
    assert len(whole_updates) == (native is None)


def test_a_disabled_kernel_stays_so_and_takes_its_new_arguments(gpu, whole_updates):
    if gpu.kind == "hip":
        pytest.skip("HIP's switch for disabling a node is faulty, and only CUDA's executable uses the switch")
    y = gpu.zeros(1, "i4")
    with chain(y, 10).instantiate(gpu) as exe:
        exe.disable("first")
        exe.update(chain(y, 40))
        assert result(exe, y) == 1101
        exe.enable("first")
        assert result(exe, y) == 1141
    assert len(whole_updates) == (native is None)


@pytest.mark.parametrize(("change", "expected"), [({"fill": 2}, 1122), ({"last": put}, 1000)])
def test_any_other_difference_takes_one(gpu, whole_updates, change, expected):
    y = gpu.zeros(1, "i4")
    with chain(y, 10).instantiate(gpu) as exe:
        assert result(exe, y) == 1111
        exe.update(chain(y, 20, **change))
        assert (result(exe, y), len(whole_updates)) == (expected, 1)
        exe.update(chain(y, 10))
        assert result(exe, y) == 1111


def test_a_node_that_no_plain_setter_takes_is_updated_too(gpu, whole_updates):
    def graph(by):
        made = chain(y, by)
        made.kernel(bump, y, by, grid=0, block=1)
        made.kernel(bump, y, by, **ONE)
        return made

    y = gpu.zeros(1, "i4")
    with graph(1).instantiate(gpu) as exe:
        exe.update(graph(2))
        assert (result(exe, y), len(whole_updates)) == (1105, 1)


def test_a_graph_that_runs_in_lanes_gets_its_new_arguments(gpu, whole_updates):
    def wide(first, order):
        graph = hg.Graph()
        for index in order(range(100)):
            graph.kernel(put, y[index : index + 1], first + index, **ONE)
        return graph

    y = gpu.zeros(100, "i4")
    with wide(0, iter).instantiate(gpu) as exe:
        for first, order in ((1000, iter), (0, reversed), (0, iter), (2000, reversed)):
            exe.update(wide(first, order))
            exe.launch()
            assert y.numpy().tolist() == list(range(first, first + 100))
    assert len(whole_updates) == (4 if native is None else 0)


def test_an_update_on_the_same_buffers_still_refuses_a_closed_one(gpu):
    y = gpu.zeros(1, "i4")
    with chain(y, 1).instantiate(gpu) as exe:
        new = chain(y, 2)
        y.close()
        with pytest.raises(hg.GraphError, match="closed"):
            exe.update(new)
