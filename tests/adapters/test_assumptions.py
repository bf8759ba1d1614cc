"""What a foreign compiler assumed holds for every later value. These need none of the libraries."""

import copy
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest

import hipgraphs as hg
from hipgraphs.adapters import cupy, loaded, numba
from hipgraphs.extension import native
from hipgraphs.kernels.assumed import Assumed
from hipgraphs.kernels.signature import Parameter, Signature
from tests.interop.driver_calls import load, scale, shift

ALIGNED = hg.Kernel(
    "__global__ void fill(float* y, int n) { y[threadIdx.x] = n; }",
    "fill",
    signature=Signature(
        [
            Parameter("y", np.dtype("f4"), pointer=True, assumed=Assumed(multiple_of=16)),
            Parameter("n", np.dtype("i4"), assumed=Assumed(multiple_of=16)),
        ]
    ),
)
NUMBERED = """
__global__ void number(long, long, long size, long itemsize, float* y, long rows, long columns, long down, long step) {
  for (long i = 0; i < size; i++) y[(i / columns * down + i % columns * step) / itemsize] = i;
}"""


def numbering(y):
    """A kernel that takes an array as Numba's do."""
    parameters, args = zip(*numba.descriptor("y", y, const=False), strict=True)
    g = hg.Graph()
    g.kernel(hg.Kernel(NUMBERED, "number", signature=Signature(parameters)), *args, grid=1, block=1, name="k")
    return g


def test_no_way_in_breaks_an_alignment(dev):
    y, g = dev.zeros(64, "f4"), hg.Graph()
    with pytest.raises(hg.GraphError, match="multiple of 16"):
        g.kernel(ALIGNED, y[1:5], 16, grid=1, block=4)
    g.kernel(ALIGNED, first := y[:4], 16, grid=1, block=4, name="k")
    exe, with_param = g.instantiate(dev), g.parameterize(y=first).instantiate(dev)
    for start in (8, 16, 24):
        with_param.launch(y=y[start : start + 4])
    assert native is None or dev.kind == "cpu" or with_param._knows("y")
    odd = y[33:37]
    for attempt in (
        lambda: g.change("k", y=odd),
        lambda: g.change("k", n=17),
        lambda: g.bind({first: odd}),
        lambda: exe.change("k", y=odd),
        lambda: exe.change("k", args=(first, 17)),
        lambda: with_param.launch(y=odd),
    ):
        with pytest.raises(hg.GraphError, match="multiple of 16"):
            attempt()
    assert np.flatnonzero(y.numpy()).tolist() == [*range(8, 12), *range(16, 20), *range(24, 28)]


def test_a_parameter_must_be_a_multiple_whatever_its_value(dev):
    y, n, g = dev.zeros(4, "f4"), hg.Param("n", 16, range=(0, 64)), hg.Graph()
    for number in (n, n + 16, 32 * n // 2):
        with pytest.raises(hg.GraphError, match="only some values"):
            g.kernel(ALIGNED, y, number, grid=1, block=4)
    g.kernel(ALIGNED, y, n * 32 + 16, grid=1, block=4)
    g.instantiate(dev).launch(n=3)
    assert (y.numpy() == 112).all()


def test_a_descriptor_takes_strided_arrays_and_only_their_like(dev):
    first, second, third = (dev.zeros((3, 4), "f4") for _ in range(3))
    exe = numbering(hg.Param("y", first.transpose()[::-1])).instantiate(dev)
    exe.launch()
    for other in (second, third):
        exe.launch(y=other.transpose()[::-1])
    assert native is None or dev.kind == "cpu" or exe._knows("y")
    for y in (first, second, third):
        assert y.numpy().T[::-1].ravel().tolist() == list(range(12))
    with pytest.raises(hg.GraphError, match="strides"):
        exe.launch(y=second.reshape(4, 3))
    with pytest.raises(hg.GraphError, match=r"shape \(4, 3\)"):
        exe.change("k", y=second.transpose()[:2])
    with pytest.raises(hg.GraphError, match="prepared for 12"):
        exe.change("k", args={"y.size": 13})
    with pytest.raises(hg.ArgumentError, match="by name"):
        exe.change("k", args={0: second})


def test_assumptions_survive_files_and_pickles(dev, tmp_path):
    y = dev.zeros((3, 4), "f4", name="y")
    g = numbering(y.transpose())
    hg.save(g, path := tmp_path / "g.json")
    again = hg.load(path).bind({"y": y})
    assert again["k"].op.kernel == g["k"].op.kernel == pickle.loads(pickle.dumps(copy.copy(g["k"].op.kernel)))
    again.instantiate(dev).launch()
    assert y.numpy().T.ravel().tolist() == list(range(12))
    for damage in ({"multiple_of": 0}, {"shape": [4, 3]}, {"value": "0"}, {"other": 1}, 7):
        document = json.loads(path.read_text())
        document["kernels"]["number"]["signature"][4]["assumed"] = damage
        (bad := tmp_path / "bad.json").write_text(json.dumps(document))
        with pytest.raises(hg.FormatError, match="not a kernel signature"):
            hg.load(bad)


def test_a_loaded_function_is_typed_by_its_name_or_by_its_arguments(gpu):
    def node(g, kernel, *args):
        function = loaded.typed(loaded.described(gpu, load(gpu, kernel), None), None, args)
        return g.kernel(function, *args, grid=1, block=4)

    x, y, g = gpu.array(np.arange(8, dtype="f4")), gpu.zeros(4, "f4"), hg.Graph()
    node(g, scale, y, hg.Param("x", x[:4]), 2, 4)
    node(g, shift, y, np.int8(0), hg.Param("by", np.float64(1)))
    with pytest.raises(hg.ArgumentError, match="NumPy scalar"):
        node(g, shift, y, np.int8(0), 1)
    with pytest.raises(hg.ArgumentError, match=r"\[8, 1, 4\] bytes, and its code of \[8, 1, 8\]"):
        node(g, shift, y, np.int8(0), np.float32(1))
    with pytest.raises(hg.ArgumentError, match="takes 3 arguments, not 1"):
        node(g, shift, y)
    exe = g.instantiate(gpu)
    exe.launch(x=x[4:], by=3)
    assert y.numpy().tolist() == [11, 13, 15, 17]
    assert native is None or (exe._knows("x") and exe._knows("by"))
    with pytest.raises(hg.GraphError, match="not contiguous"):
        exe.launch(x=x[::2])


@pytest.mark.parametrize(
    ("before", "options", "is_whole"),
    [
        ("", ("-DN=4", "--use_fast_math"), True),
        ("static __device__ inline float twice(float a) { return 2 * a; }", (), True),
        ("namespace n { struct P { int a; }; typedef P Q; const int N = 4; }", (), True),
        ("float unmarked[4];", (), False),
        ('extern "C" { struct P { int a; } one; }', (), False),
        ("__device__ const float table[2] = {1, 2};", (), False),
        ("__constant__ float table[4];", (), False),
        ("__device__ int counter;", (), False),
        ("__device__ __align__(16) float table[4] = {1};", (), False),
        ("#define SHARED __device__\nfloat f() { return 0; }\nSHARED int counter;", (), False),
        ("__device__ int next() { static int counter; return counter++; }", (), False),
        ("#include <cupy/complex.cuh>", (), False),
        ("", ("-DSPACE=__device__",), False),
        ("", ("--std=c++11",), False),
    ],
)
def test_source_is_taken_only_if_it_is_the_whole_kernel(dev, before, options, is_whole):
    source = before + '\nextern "C" __global__ void k(float* y) { *y = 5; }'
    kernel = cupy._from_source(source, "k", options)
    assert (kernel is not None) == is_whole
    if is_whole:
        g = hg.Graph()
        g.kernel(kernel, y := dev.zeros(1, "f4"), grid=1, block=1)
        g.instantiate(dev).launch()
        assert y.numpy() == 5


def test_misuse_is_named_and_imports_no_library():
    y, g = hg.placeholder(4, "f4"), hg.Graph()
    with pytest.raises(hg.ArgumentError, match="needs block="):
        g.kernel(ALIGNED, y, 16, grid=1)
    with pytest.raises(hg.ArgumentError, match="no option 'blocks'"):
        g.kernel(ALIGNED, y, 16, grid=1, blocks=4)
    script = """
import sys, pytest, hipgraphs as hg
with pytest.raises(hg.ArgumentError, match="RawKernel"):
    hg.Graph().kernel(print, grid=1, block=1)
assert not {"triton", "numba", "cupy", "cuda.core", "torch"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
