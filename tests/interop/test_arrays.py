"""Arrays both ways, with NumPy and the protocols alone."""

import gc
import sys
import time
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import hipgraphs as hg
from hipgraphs.memory import dlpack
from tests.runtime.kernels import add, axpy, run

needs_dlpack_1 = pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="DLPack 1 takes NumPy 2.1")


class Lender:
    """Another library's array, seen only through DLPack."""

    def __init__(self, array, device=None):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__ if device is None else lambda: device


class OldLender(Lender):
    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream=None: array.__dlpack__(stream=stream)


def through_interface(buffer):
    return SimpleNamespace(__cuda_array_interface__=buffer.__cuda_array_interface__, base=buffer)


def operand(array):
    return hg.Param("p", array).value


VIEWS = [np.s_[:], np.s_[1:, ::2], np.s_[::-1, 2], np.s_[1, 1, ...], np.s_[:0]]


@pytest.mark.parametrize("lender", [Lender, OldLender, memoryview])
@pytest.mark.parametrize("index", VIEWS)
def test_a_host_view_is_shared_as_it_is(lender, index):
    view = np.arange(24, dtype="i2").reshape(4, 6)[index]
    buffer = operand(lender(view))
    assert (buffer.space, buffer.dtype, buffer.shape) == ("pageable", view.dtype, view.shape)
    assert np.array_equal(buffer.numpy(), view)
    assert not view.size or buffer.address == view.ctypes.data


def test_a_negative_stride_as_cupy_gives_it():
    capsule = np.arange(8, dtype="f4")[::-2].__dlpack__()
    dlpack.tensor_in(capsule)[0].strides[0] = (2**64 - 8) // 4
    lent = SimpleNamespace(__dlpack__=lambda **_: capsule, __dlpack_device__=lambda: (1, 0))
    assert operand(lent).numpy().tolist() == [7, 5, 3, 1]


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "u8", "f2", "f4", "f8", "c8", "c16"])
def test_dtypes_go_out_and_come_back(dtype):
    buffer = hg.device("cpu").array(np.arange(3).astype(dtype))
    assert np.from_dlpack(buffer).dtype == operand(Lender(buffer)).dtype == dtype


@pytest.mark.parametrize("lender", [Lender, through_interface])
def test_gpu_arrays_are_arguments_and_parameters(gpu, lender):
    x, y, other = gpu.array(np.arange(8, dtype="f4")), gpu.empty(8, "f4"), gpu.array(np.ones(4, "f4"))
    out = np.zeros(8, "f4")
    g = hg.Graph()
    g.memset(lender(y), 1.0)
    g.kernel(axpy, lender(y[4:]), hg.Param("x", lender(x[2:6])), 2.0, 4, grid=1, block=4)
    g.memcpy(out, lender(y))
    assert [(a.index, b.index) for a, b in g.edges] == [(0, 1), (1, 2)]
    with g.instantiate() as exe:
        assert exe.device is gpu
        exe.launch()
        gpu.synchronize()
        assert out.tolist() == [1, 1, 1, 1, 5, 7, 9, 11]
        exe.launch(x=lender(other))
        gpu.synchronize()
        assert out.tolist() == [1, 1, 1, 1, 3, 3, 3, 3]


def test_wraps_of_overlapping_memory_infer_edges(dev):
    memory = dev.empty(12, "i4")
    g = hg.Graph()
    first, apart, across = (g.memset(dev.wrap(Lender(memory[s])), 0) for s in (np.s_[:4], np.s_[8:], np.s_[2:6]))
    assert g.edges == [(first, across)]
    assert apart.op.dst.allocation is not first.op.dst.allocation


@pytest.mark.parametrize("space", ["device", "pinned", "managed"])
def test_the_driver_says_where_wrapped_memory_is(gpu, space):
    own = gpu.array(np.arange(6, dtype="i4").reshape(2, 3), space=space)
    wrapped = gpu.wrap(Lender(own[:, 1:]), name="view")
    assert (wrapped.space, wrapped.allocation.name, wrapped.allocation.pooled) == (space, "view", False)
    assert wrapped.numpy().tolist() == [[1, 2], [4, 5]]
    wrapped.write(9)
    assert own.numpy().tolist() == [[0, 9, 9], [3, 9, 9]]


def test_a_numpy_array_in_pinned_memory_is_a_kernel_argument(gpu):
    pinned = gpu.array(np.arange(4, dtype="i4"), space="pinned").numpy()
    g = hg.Graph()
    g.kernel(add, pinned, pinned, pinned, 4, grid=1, block=4)
    run(g, gpu)
    assert pinned.tolist() == [0, 2, 4, 6]
    with pytest.raises(hg.ArgumentError, match="cannot reach"):
        g.kernel(add, gpu.wrap(np.zeros(4, "i4")), pinned, pinned, 4, grid=1, block=4)


def test_the_cpu_device_runs_kernels_on_wrapped_host_arrays():
    cpu, values = hg.device("cpu"), np.arange(4, dtype="i4")
    g = hg.Graph()
    g.kernel(add, *[cpu.wrap(values)] * 3, 4, grid=1, block=4)
    run(g, cpu)
    assert values.tolist() == [0, 2, 4, 6]


def test_another_devices_memory_is_not_wrapped(gpu):
    with pytest.raises(hg.GraphError, match=f"belongs to {gpu.kind}:0"):
        hg.device("cpu").wrap(Lender(gpu.empty(4)))


@pytest.mark.standin
def test_memory_of_a_second_gpu_is_found_there_and_the_current_device_stays():
    first, second = hg.device("hip:0"), hg.device("hip:1")
    memory = second.array(np.arange(3, dtype="u1"))
    for lent in (Lender(memory), through_interface(memory)):
        assert operand(lent).allocation.home is second
        assert second.wrap(lent).numpy().tolist() == [0, 1, 2]
        with pytest.raises(hg.GraphError, match="belongs to hip:1"):
            first.wrap(lent)
    assert first.backend.call_anywhere("GetDevice") == 0


def test_an_array_of_a_gpu_that_is_not_here_can_still_be_modelled():
    buffer = operand(Lender(np.zeros(4), (dlpack.CUDA, 999)))
    assert (buffer.space, buffer.allocation.device, buffer.allocation.home) == ("device", 999, None)


def test_the_lender_lives_as_long_as_an_executable_needs_it(dev):
    source, out = np.arange(4, dtype="i4"), dev.empty(4, "i4")
    alive, g = weakref.ref(source), hg.Graph()
    g.memcpy(out, Lender(source))
    exe = g.instantiate(dev)
    del source, g
    assert alive() is not None
    exe.launch()
    exe.close()
    assert out.numpy().tolist() == [0, 1, 2, 3]
    del exe
    gc.collect()
    assert alive() is None


@needs_dlpack_1
def test_read_only_goes_both_ways():
    frozen = np.arange(4)
    frozen.flags.writeable = False
    interface = SimpleNamespace(__cuda_array_interface__=frozen.__array_interface__)
    for lent in (Lender(frozen), interface, memoryview(frozen)):
        with pytest.raises(hg.GraphError, match="read-only"):
            hg.Graph().memcpy(lent, np.arange(4))
    assert not np.from_dlpack(hg.device("cpu").wrap(frozen)).flags.writeable


@pytest.mark.parametrize(
    ("lent", "cause"),
    [
        (Lender(np.zeros(2), (8, 0)), "DLPack type 8"),
        (SimpleNamespace(__dlpack__=lambda **_: 3, __dlpack_device__=lambda: (1, 0)), "not an unused DLPack capsule"),
        (Lender(np.zeros(2, "M8[s]")), "DLPack"),
        (SimpleNamespace(__cuda_array_interface__={"shape": (2,)}), "typestr"),
        (SimpleNamespace(__cuda_array_interface__={"mask": 1}), "mask"),
        ([1, 2], "not list"),
    ],
)
def test_what_cannot_be_shared_is_refused_with_the_cause(lent, cause):
    with pytest.raises(hg.ArgumentError, match=cause):
        hg.device("cpu").wrap(lent)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn"])
def test_dtypes_that_numpy_lacks(dev, name):
    dtype = getattr(pytest.importorskip("ml_dtypes"), name)
    own = dev.zeros(4, dtype)
    g = hg.Graph()
    g.memset(dev.wrap(Lender(own))[1:], 1.5)
    run(g, dev)
    assert own.numpy().astype("f4").tolist() == [0, 1.5, 1.5, 1.5]


def test_without_ml_dtypes_they_are_bits(monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    bits = hg.device("cpu").zeros(4, dlpack.dtype_of.__wrapped__(4, 16, 1))
    capsule = bits.__dlpack__()
    assert (bits.dtype.names, dlpack.tensor_in(capsule)[0].code) == (("bfloat16",), 4)
    hg.Graph().memset(bits, 0)
    with pytest.raises(hg.ArgumentError, match="install ml_dtypes"):
        hg.Graph().memset(bits, 1.0)


@pytest.mark.parametrize("export", [lambda buffer: buffer.__dlpack__(), lambda buffer: operand(Lender(buffer))])
def test_an_export_keeps_the_memory_after_close(dev, export):
    buffer = dev.empty(4)
    memory, exported = weakref.ref(buffer.allocation.owner), export(buffer)
    buffer.close()
    assert memory() is not None
    with pytest.raises(hg.GraphError, match="closed"):
        export(buffer)
    del exported
    assert memory() is None


def test_the_array_interface_keeps_the_memory_after_close(gpu):
    buffer = gpu.array(np.arange(4, dtype="i4"))
    borrowed = gpu.wrap(through_interface(buffer))
    memory = weakref.ref(buffer.allocation.owner)
    buffer.close()
    assert not hasattr(buffer, "__cuda_array_interface__")
    del buffer
    assert memory() is not None
    assert borrowed.numpy().tolist() == [0, 1, 2, 3]
    del borrowed
    assert memory() is None


@pytest.mark.parametrize("how", ["wrap", "node", "parameter"])
def test_the_stream_of_an_array_interface_is_waited_for(gpu, how):
    source, out, slow, copy = gpu.zeros(4, "i4"), gpu.zeros(4, "i4"), hg.Graph(), hg.Graph()
    slow.host(lambda: time.sleep(0.3))
    slow.memset(source, 7)
    copy.memcpy(out, hg.Param("source", gpu.zeros(4, "i4")), name="copy")
    producer, consumer, lent = gpu.stream(), gpu.stream(), through_interface(source)
    exe, writer = copy.instantiate(gpu), slow.instantiate(gpu)
    exe.launch(consumer, source=gpu.zeros(4, "i4"))
    lent.__cuda_array_interface__["stream"] = producer.handle
    writer.launch(producer)
    if how == "node":
        exe.change("copy", src=lent)
    exe.launch(consumer, **{} if how == "node" else {"source": gpu.wrap(lent) if how == "wrap" else lent})
    assert out.numpy().tolist() == [7] * 4


@needs_dlpack_1
def test_numpy_can_ask_for_a_copy_of_device_memory_or_forbid_one(dev):
    far = dev.array(np.arange(4, dtype="i4"))
    assert np.from_dlpack(far[::-1], device="cpu").tolist() == [3, 2, 1, 0]
    with pytest.raises(ValueError, match="only a copy"):
        np.asarray(far, copy=False)


def test_numpy_gets_a_view_of_what_the_host_can_reach_and_else_a_copy(dev):
    pinned, far = (dev.array(np.arange(4, dtype="i4"), space=space) for space in ("pinned", "device"))
    assert np.asarray(pinned).ctypes.data == np.from_dlpack(pinned).ctypes.data == pinned.address
    assert np.array(pinned).ctypes.data != pinned.address
    assert not hasattr(pinned, "__cuda_array_interface__")
    assert np.asarray(far, "f4").tolist() == [0, 1, 2, 3]
    assert "dltensor" in repr(pinned.__dlpack__(max_version=(1, 0)))
    assert far.__dlpack_device__() == {"cpu": (1, 0), "cuda": (2, 0), "hip": (10, 0)}[dev.kind]
    with pytest.raises(hg.GraphError, match="no memory"):
        hg.placeholder(4).__dlpack__()
    with pytest.raises(BufferError, match="no dtype"):
        dev.empty(2, "i4,f4").__dlpack__()


def test_saved_wraps_say_that_their_extent_is_unsure(gpu, tmp_path):
    g = hg.Graph()
    g.memset(gpu.wrap(Lender(gpu.empty(8)[2:])), 0)
    hg.save(g, tmp_path / "g.json")
    assert "another library's memory" in hg.check_update(g, hg.load(tmp_path / "g.json")).unknowns[0]
