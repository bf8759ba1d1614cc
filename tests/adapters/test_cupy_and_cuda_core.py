import gc

import numpy as np
import pytest

import hipgraphs as hg
from hipgraphs.extension import native

SCALE = 'extern "C" __global__ void scale(float* y, const float* x, float a) { y[threadIdx.x] = a * x[threadIdx.x]; }'
TEMPLATE = "template <class T> __global__ void fill(T* y, T value) { y[threadIdx.x] = value; }"


def scaled(dev, kernel, a):
    """Runs it with parameters, and returns its graph."""
    y, g = dev.zeros(4, "f4"), hg.Graph()
    g.kernel(kernel, y, hg.Param("x", dev.zeros(4, "f4")), hg.Param("a", a), grid=1, block=4)
    exe = g.instantiate(dev)
    for step in range(3):
        exe.launch(x=dev.array(np.arange(4, dtype="f4") + step), a=3.0)
    assert y.numpy().tolist() == [6, 9, 12, 15]
    assert native is None or dev.kind == "cpu" or (exe._knows("x") and exe._knows("a"))
    return g


def test_plain_source_runs_on_every_device(dev, cupy):
    g = scaled(dev, raw := cupy.RawKernel(SCALE, "scale"), 1.0)
    assert g[0].op.kernel.source == SCALE
    with pytest.raises(hg.ArgumentError, match="points to float32"):
        g.kernel(raw, dev.zeros(4, "f8"), dev.zeros(4, "f4"), 1.0, grid=1, block=4)


@pytest.mark.cuda
def test_denormals_are_flushed_as_by_cupy(cuda, cupy):
    raw, x, g = cupy.RawKernel(SCALE, "scale"), cupy.full(4, 1e-30, "f4"), hg.Graph()
    ours, theirs = cupy.ones((2, 4), "f4")
    raw((1,), (4,), (theirs, x, np.float32(1e-10)))
    g.kernel(raw, ours, x, 1e-10, grid=1, block=4)
    g.instantiate(cuda).launch()
    cuda.synchronize()
    assert ours.get().tobytes() == theirs.get().tobytes()


@pytest.mark.cuda
@pytest.mark.parametrize("options", [{"backend": "nvcc"}, {"options": ("--std=c++14", "--fmad=false")}], ids=str)
def test_other_options_are_left_to_cupy(cuda, cupy, options):
    g = scaled(cuda, raw := cupy.RawKernel(SCALE, "scale", **options), 1.0)
    assert g[0].op.kernel.handle == raw.kernel.ptr
    with pytest.raises(hg.ArgumentError, match="points to float32"):
        g.kernel(raw, cuda.zeros(4, "f8"), cuda.zeros(4, "f4"), 1.0, grid=1, block=4)


@pytest.mark.cuda
def test_a_modules_constants_are_the_ones_that_cupy_set(cuda, cupy):
    source = (
        '__constant__ float table[4]; extern "C" __global__ void get(float* y) { y[threadIdx.x] = table[threadIdx.x]; }'
    )
    module, g = cupy.RawModule(code=source), hg.Graph()
    table, (y, z, w) = cupy.ndarray(4, "f4", module.get_global("table")), cupy.zeros((3, 4), "f4")
    for out in (y, z):
        g.kernel(module.get_function("get"), out, grid=1, block=4, writes=out)
    assert not g.edges
    g.kernel(module.get_function("get"), w, grid=1, block=4)
    assert len(g.edges) == 2
    table.set(np.arange(4, dtype="f4"))
    g.instantiate(cuda).launch()
    cuda.synchronize()
    assert y.tolist() == z.tolist() == w.tolist() == [0, 1, 2, 3]


@pytest.mark.cuda
def test_templates_cupys_headers_and_a_cooperative_grid(cuda, cupy):
    fill = cupy.RawModule(code=TEMPLATE, name_expressions=["fill<double>"]).get_function("fill<double>")
    source = """#include <cupy/complex.cuh>
    extern "C" __global__ void turn(complex<float>* z, complex<float> by) { z[threadIdx.x] *= by; }"""
    y, z, g = cupy.zeros(4), cupy.ones(4, "c8"), hg.Graph()
    g.kernel(fill, y, np.float64(2), grid=1, block=4)
    g.kernel(cupy.RawKernel(source, "turn"), z, np.complex64(2j), grid=1, block=4)
    together = cupy.RawKernel(SCALE, "scale", enable_cooperative_groups=True)
    assert g.kernel(together, cupy.zeros(4, "f4"), cupy.zeros(4, "f4"), 1, grid=1, block=4).op.config.cooperative
    g.instantiate(cuda).launch()
    cuda.synchronize()
    assert (y.tolist(), z.tolist()) == ([2] * 4, [2j] * 4)
    with pytest.raises(hg.CompileError, match="CuPy cannot compile"):
        g.kernel(cupy.RawKernel("#include <missing.h>", "k"), grid=1, block=1)


def core_kernel(cuda, source, name, **options):
    core = pytest.importorskip("cuda.core")
    core.Device(0).set_current()
    program = core.Program(source, "c++", core.ProgramOptions(arch=cuda.backend.arch))
    return program.compile("cubin", **options).get_kernel(name)


@pytest.mark.cuda
def test_cuda_cores_kernel_is_typed_by_its_arguments_and_kept_loaded(cuda, tmp_path):
    kernel = core_kernel(cuda, SCALE, "scale")
    g, y = scaled(cuda, kernel, np.float32(1)), cuda.zeros(4, "f4")
    for a, why in ((1.0, "NumPy scalar"), (np.float64(1), "its code of")):
        with pytest.raises(hg.ArgumentError, match=why):
            g.kernel(kernel, y, y, a, grid=1, block=4)
    hg.save(g, tmp_path / "g.json")
    assert hg.check_update(hg.load(tmp_path / "g.json"), g, driver="cuda").safe
    g.kernel(kernel, y, cuda.array(np.ones(4, "f4")), np.float32(7), grid=1, block=4)
    del kernel
    gc.collect()
    g.instantiate(cuda).launch()
    assert (y.numpy() == 7).all()


@pytest.mark.cuda
def test_a_mangled_name_types_cuda_cores_kernel(cuda):
    scaled(cuda, core_kernel(cuda, SCALE.removeprefix('extern "C" '), "scale", name_expressions=["scale"]), 1)
