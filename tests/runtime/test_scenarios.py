"""The update scenarios of AMD's hip-tests, on the checker, on each driver unchecked, and through Executable.update."""

from contextlib import closing
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hipgraphs as hg
from hipgraphs import UpdateResult as Result
from hipgraphs.testing.raw import RawProgram
from tests.runtime.kernels import add, square, sub

N = 1024
A, B = np.arange(N, dtype="i4"), np.arange(N, dtype="i4")[::-1] * 3


class Memory:
    """Host arrays a and b, device buffers x, y and z, and two host arrays for results."""

    def __init__(self, dev):
        make = (lambda values, **kw: hg.placeholder(N, "i4", **kw)) if dev is None else dev.array
        self.a, self.b, self.out, self.other_out = (make(v, space="pageable") for v in (A, B, 0 * A, 0 * A))
        self.x, self.y, self.z = (make(0 * A) for _ in range(3))


class Case(NamedTuple):
    old: hg.Graph
    new: hg.Graph
    code: Result | None  # None: any refusal
    blamed: object  # a node's name, None, or ANY
    results: dict  # what each buffer holds after the executable is launched, updated if that is accepted


ANY = object()


def vector(m, kernel=add, device=0):
    g = hg.Graph(device=device)
    g.memcpy(m.x, m.a)
    g.memcpy(m.y, m.b, name="second upload")
    inputs = (m.x,) if kernel is square else (m.x, m.y)
    g.kernel(kernel, m.z, *inputs, N, grid=4, block=256, after=g.nodes, name="kernel")
    g.memcpy(m.out, m.z, name="download")
    return g


def copies(*pairs, chained=False):
    g = hg.Graph()
    for number, (dst, src) in enumerate(pairs):
        g.memcpy(dst, src, after=g.nodes[-1:] if chained else (), name=f"copy {number}")
    return g


def with_second_download(m):
    g = vector(m).copy()
    g.memcpy(m.other_out, m.z)
    return g


def s02_memset_to_upload(m):
    old = hg.Graph()
    old.memset(m.x, 7)
    return Case(old, copies((m.x, m.a)), Result.NODE_TYPE_CHANGED, "copy 0", {m.x: 7})


def s03_one_more_download(m):
    return Case(vector(m), with_second_download(m), Result.TOPOLOGY_CHANGED, None, {m.out: A + B, m.other_out: 0})


def s03_one_fewer_download(m):
    return Case(with_second_download(m), vector(m), Result.TOPOLOGY_CHANGED, None, {m.other_out: A + B})


def s04_download_before_the_kernel(m):
    new = copies((m.x, m.a), (m.y, m.b))
    kernel = new.kernel(add, m.z, m.x, m.y, N, grid=4, block=256, after=())
    download = new.memcpy(m.out, m.z, after=new.nodes[:2])
    new.add_edge(download, kernel)
    return Case(vector(m), new, None, ANY, {m.out: A + B})


def s05_its_own_copy(m):
    old = vector(m, square)
    return Case(old, old.copy(), Result.SUCCESS, None, {m.out: A * A})


def s05_another_kernel_and_a_repointed_download(m):
    new = vector(m, add)
    new.change("download", dst=m.other_out)
    return Case(vector(m, square), new, Result.SUCCESS, None, {m.other_out: A + B, m.out: 0})


def s06_upload_between_other_buffers(m):
    return Case(copies((m.x, m.a)), copies((m.y, m.b)), Result.SUCCESS, None, {m.y: B, m.x: 0})


def s07_upload_to_download(m):
    return Case(copies((m.x, m.a)), copies((m.out, m.x)), Result.PARAMETERS_CHANGED, "copy 0", {m.x: A, m.out: 0})


def s08_two_uploads_to_one_download(m):
    return Case(copies((m.x, m.a), (m.y, m.b)), copies((m.out, m.x)), Result.TOPOLOGY_CHANGED, None, {m.x: A, m.y: B})


def s09_node_removed(m):
    g = copies((m.x, m.a), (m.y, m.b))
    old = g.snapshot()
    g.remove("copy 0")
    return Case(old, g, Result.TOPOLOGY_CHANGED, None, {m.x: A, m.y: B})


def s09_node_removed_updates_a_single_upload(m):
    return Case(copies((m.z, m.a)), s09_node_removed(m).new, Result.SUCCESS, None, {m.y: B, m.x: 0, m.z: 0})


def s10_node_added(m):
    g = copies((m.x, m.a))
    old = g.snapshot()
    g.memcpy(m.y, m.b)
    return Case(old, g, Result.TOPOLOGY_CHANGED, None, {m.x: A, m.y: 0})


def s11_chain_to_join(m):
    uploads = (m.x, m.a), (m.y, m.b), (m.z, m.a)
    new = copies(*uploads)
    new.add_edge("copy 0", "copy 2")
    new.add_edge("copy 1", "copy 2")
    return Case(copies(*uploads, chained=True), new, Result.TOPOLOGY_CHANGED, ANY, {m.x: A, m.y: B, m.z: A})


def s12_second_upload_to_memset(m):
    new = hg.Graph()
    memset = new.memset(m.y, 1, name="memset")
    new.add_edge(new.memcpy(m.x, m.a), memset)
    return Case(copies((m.x, m.a), (m.y, m.b), chained=True), new, Result.NODE_TYPE_CHANGED, "memset", {m.y: B})


def s13_made_on_another_device(m):
    return Case(vector(m), vector(m, sub, device=1), Result.UNSUPPORTED_FUNCTION_CHANGE, ANY, {m.out: A + B})


def s14_add_to_subtract(m):
    return Case(vector(m), vector(m, sub), Result.SUCCESS, None, {m.out: A - B})


each_scenario = pytest.mark.parametrize("scenario", [v for name, v in dict(globals()).items() if name[1:3].isdigit()])


def assert_as_stated(case, verdict):
    assert verdict.code == case.code if case.code is not None else verdict.code != Result.SUCCESS
    assert verdict.safe == (case.code == Result.SUCCESS)
    assert verdict.node is not None if case.blamed is ANY else verdict.node is (case.blamed and case.new[case.blamed])


def assert_results(case, dev):
    dev.synchronize()
    for buffer, expected in case.results.items():
        assert_array_equal(buffer.numpy(), expected)


@each_scenario
@pytest.mark.parametrize("driver", ["cuda", "hip", "hip-6.3", "hip-6.4", "hip-7.2", "hip-dev"])
def test_on_the_checker(scenario, driver):
    case = scenario(Memory(None))
    assert_as_stated(case, hg.check_update(case.old, case.new, driver=driver))


@each_scenario
def test_on_the_driver_unchecked(scenario, gpu):
    case = scenario(Memory(gpu))
    if case.new.device:
        try:
            hg.device(f"{gpu.kind}:1")
        except hg.DeviceError:
            pytest.skip("this scenario needs two GPUs")
    verdict = hg.check_update(case.old, case.new, driver=gpu.drivers[0])
    with closing(RawProgram(gpu, case.old.snapshot())) as program:
        assert program.try_update(case.new.snapshot()) == (verdict.code, verdict.path, verdict.from_path)
        if verdict.safe:
            program.launch(gpu.default_stream)
            assert_results(case, gpu)


@each_scenario
def test_through_an_executable(scenario, dev):
    case = scenario(Memory(dev))
    exe = hg.Executable(case.old, dev)
    try:
        verdict = exe.update(case.new)
    except hg.UpdateError as error:
        verdict = error.verdict
    assert_as_stated(case, verdict)
    exe.launch()
    assert_results(case, dev)


def test_s01_a_missing_or_closed_graph_on_the_checker():
    closed = hg.Graph()
    closed.close()
    for bad, message in ((None, "must be a hipgraphs.Graph, not NoneType"), (closed, "graph is closed")):
        for pair in ((bad, hg.Graph()), (hg.Graph(), bad)):
            with pytest.raises(hg.GraphError, match=message):
                hg.check_update(*pair, driver="hip")


def test_s01_a_missing_or_closed_executable_or_graph(dev):
    m = Memory(dev)
    g = vector(m)
    exe = g.instantiate(dev)
    with pytest.raises(hg.ArgumentError, match="not NoneType"):
        exe.update(None)
    g.close()
    with pytest.raises(hg.GraphError, match="graph is closed"):
        exe.update(g)
    exe.launch()
    exe.close()
    exe.close()
    for use in (exe.launch, exe.set, lambda: exe.update(vector(m)), lambda: hg.check_update(exe, vector(m))):
        with pytest.raises(hg.GraphError, match="executable is closed"):
            use()
    assert_array_equal(m.out.numpy(), A + B)
