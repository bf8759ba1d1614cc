"""Programmatic edges that `optimize` makes, and the wait that it puts in for them."""

import random

import numpy as np
import pytest

import hipgraphs as hg
from hipgraphs import ops
from hipgraphs.backends.compilers import nvrtc
from hipgraphs.kernels.imported import ImportedKernel
from hipgraphs.kernels.waiting import known_to_wait, with_wait
from tests.passes.programs import CELL, inferred, interpret, random_bytes, random_program
from tests.runtime.kernels import ONE, bump, mix, put

# Slow to write, so that a kernel that did not wait for it would be seen.
SLOW = """
__global__ void shift(unsigned* __restrict__ y, const unsigned* __restrict__ x, unsigned n, unsigned delay) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  unsigned value = x[(i + 97) % n], noise = i;
  DELAY
  y[i] = value * 3 + 1 + (noise == 0x12345679u && delay == 1);
}"""
STIR = "noise = noise * noise + 1;"
SHIFT = hg.Kernel(SLOW.replace("DELAY", f"if (delay) {{ {STIR * 1000} }}"), "shift")
LOOPING = hg.Kernel(SLOW.replace("DELAY", f"for (unsigned k = 0; k < delay; ++k) {STIR}"), "shift")
UNCACHED = hg.Kernel("__global__ void k(int* y, int by) { *y = __ldg(y) + by; }", "k")
X = hg.placeholder(1, "i4")


def kinds(graph):
    return [graph.edge_kind(*edge) for edge in graph.edges]


def chain(y, kernel=bump, count=3, **launch):
    graph = hg.Graph()
    for link in range(count):
        graph.kernel(kernel, y, link + 1, **ONE | launch, name=f"n{link}")
    return graph


def test_a_chain_gets_programmatic_edges_and_kernels_that_wait():
    graph = chain(X)
    fast = hg.optimize(graph, overlap=True)
    assert kinds(fast) == ["programmatic"] * 2 and kinds(graph) == kinds(hg.optimize(graph)) == ["default"] * 2
    assert all(known_to_wait(node.op.kernel) for node in fast.nodes) and hg.find_races(fast) == []
    assert hg.check_update(fast, hg.optimize(fast, overlap=True), "cuda").safe


@pytest.mark.parametrize(
    "graph",
    [
        chain(X, grid=1024),
        chain(X, grid=64, block=1024),
        chain(X, grid=hg.Param("n", 1, range=(1, 9999))),
        chain(X, cooperative=True),
        chain(hg.placeholder(1 << 20, "i4")),
        chain(X, UNCACHED),
        chain(X, ImportedKernel("library", bump.signature)),
        chain(X, hg.Kernel.from_binary(".version 8.0\n.entry k() { ret; }\n", "k", "int* y, int by")),
    ],
)
def test_other_kernels_are_left_as_they_are(graph):
    fast = hg.optimize(graph, overlap=True)
    assert kinds(fast) == ["default"] * 2 and [n.op for n in fast.nodes] == [n.op for n in graph.nodes]


@pytest.mark.parametrize(
    ("kernel", "lanes", "grid", "early"),
    [(SHIFT, 1, 128, True), (SHIFT, 16, 16, True), (SHIFT, 16, 128, False), (LOOPING, 1, 1, False)],
)
def test_only_a_few_short_blocks_let_the_next_kernel_start_at_once(kernel, lanes, grid, early):
    graph = hg.Graph()
    for y in [hg.placeholder(1, "u4") for _ in range(lanes)] * 2:
        graph.kernel(kernel, y, y, 1, 0, grid=grid, block=32)
    fast = hg.optimize(graph, overlap=True)
    assert kinds(fast) == ["programmatic"] * lanes
    assert {node.op.kernel for node in fast.nodes} == {with_wait(kernel, trigger=early)}


def test_the_authors_own_early_edge_keeps_its_kernels():
    graph = chain(X)
    graph.kernel(put, hg.placeholder(1, "i4"), 0, **ONE, after=(), name="early")
    graph.add_edge("n2", "early", kind="programmatic")
    fast = hg.optimize(graph, overlap=True)
    assert kinds(fast) == ["programmatic", "default", "programmatic"] and fast["n2"].op is graph["n2"].op


@pytest.mark.parametrize(
    "source",
    [
        "#define K(name) __global__ void name(int* y) {}\nK(k)",
        "#define K __global__ void k(int* y) {}\n#if A\n__global__ void k(int* y) {}\n#else\nK\n#endif",
        "#define R __restrict__\n__global__ void k(int* R y) {}",
        '#include "mine.h"\n__global__ void k(int* y) {}',
        '__device__ int get() { asm("ld.global.nc"); }\n__global__ void k(int* y) { *y = get(); }',
        "__global__ void k(int* y) { *y = tex1Dfetch<int>(0, 0); }",
        "__global__ void k(int* y)\n#if A\n{\n#else\n{\n#endif\n}",
    ],
)
def test_a_source_that_hides_its_start_or_its_loads_gets_no_wait(source):
    assert with_wait(hg.Kernel(source, "k", signature="int* y")) is None


@pytest.mark.parametrize(
    "kernel",
    [
        SHIFT,
        hg.Kernel(
            "// __global__ void k() {\nnamespace n { template <class T> __global__ void k(T* y, const T* __restrict x);"
            "template <class T> __global__ void __launch_bounds__(32) k(T* y, const T* __restrict x) { *y = *x; } }",
            "n::k<float>",
            signature="float* y, const float* x",
        ),
    ],
)
def test_the_compiled_wait_comes_before_every_load_and_branch(kernel):
    def ptx(kernel, arch):
        return nvrtc.compile_for_cuda(kernel, arch).binary.decode()

    waiting = with_wait(kernel, trigger=True)
    before, _, after = ptx(waiting, "compute_90").partition("griddepcontrol.wait")
    assert "ld.global" in after and "ld.global.nc" not in after
    assert "griddepcontrol.launch_dependents" in before
    assert not any(word in before for word in ("ld.global", "st.global", "bra", "ret;"))
    assert "griddepcontrol" not in ptx(waiting, "compute_80")
    assert waiting.source.count("\n") == kernel.source.count("\n")


@pytest.mark.parametrize("holder", [None, "child", "loop"])
def test_order_carries_along_a_chain(dev, holder):
    """Each kernel reads what the third before it wrote, and overwrites what that one read. Some return at once."""
    n, rng = 2048, random.Random(0)
    data = np.random.default_rng(0).integers(0, 2**32, (6, n), "u4")
    memory, body, last = dev.array(data), hg.Graph(), ()
    steps = [(link % 6, (link + 3) % 6, rng.choice([0, n, n]), rng.choice([0, 0, 2000])) for link in range(60)]
    for dst, src, size, delay in steps:
        kernel, delay = rng.choice([SHIFT, SHIFT, LOOPING]), delay * (dev.kind == "cuda")
        last = body.kernel(kernel, memory[dst], memory[src], size, delay, grid=n // 128, block=128, after=last)
    graph = hg.Graph() if holder else body
    if holder:
        graph.child(body) if holder == "child" else graph.while_(dev.array(np.int32([1])), body, limit=2)
    fast = hg.optimize(graph, overlap=True)
    assert len((fast.snapshot().bodies or [fast.snapshot()])[0].edge_kinds) == 59
    with fast.instantiate(dev) as exe:
        for _ in range(3):
            exe.launch()
    for dst, src, size, _ in steps * (6 if holder == "loop" else 3):
        data[dst, :size] = np.roll(data[src], -97)[:size] * 3 + 1
    assert np.array_equal(memory.numpy(), data)


def test_random_programs_give_numpys_result(dev):
    data, edges = random_bytes(CELL * 6), 0
    for seed in range(10):
        program, memory = random_program(random.Random(seed), 60, 6), dev.array(data)
        fast = hg.optimize(inferred(program, memory), overlap=True, lanes=1 + seed % 3)
        edges += kinds(fast).count("programmatic")
        fast.instantiate(dev).launch()
        assert np.array_equal(memory.numpy(), interpret(program, data))
    assert edges > 50


def test_ready_made_kernels_overlap(dev):
    y, graph = dev.array(np.arange(500, dtype="i4")), hg.Graph()
    for _ in range(3):
        ops.elementwise(graph, y, "x * 2 + 1", x=y)
    fast = hg.optimize(graph, overlap=True)
    fast.instantiate(dev).launch()
    assert kinds(fast) == ["programmatic"] * 2 and np.array_equal(y.numpy(), np.arange(500) * 8 + 7)


def test_a_changed_kernel_is_made_to_wait_or_refused(dev, tmp_path):
    y = dev.zeros(1, "i4")
    fast = hg.optimize(chain(y), overlap=True)
    with fast.instantiate(dev) as exe:
        exe.update(hg.optimize(chain(y), overlap=True))
        exe.change("n1", kernel=put)
        exe.disable("n0")
        exe.launch()
        assert y.numpy() == 5 and known_to_wait(exe.graph["n1"].op.kernel)
        hg.save(fast, tmp_path / "graph.json")
        for holder in (exe, fast, hg.load(tmp_path / "graph.json")):
            with pytest.raises(hg.GraphError, match=r"n1.*k cannot be made to wait"):
                holder.change("n1", kernel=UNCACHED)


def test_a_kernel_with_its_own_wait_cannot_be_changed_to_one_without(dev):
    source = '__global__ void k(int* y, int) {\n#if __CUDA_ARCH__ >= 900\nasm("griddepcontrol.wait;");\n#endif\n}'
    graph = chain(dev.zeros(1, "i4"), hg.Kernel(source, "k"), 2)
    graph.remove_edge("n0", "n1")
    graph.add_edge("n0", "n1", kind="programmatic")
    with graph.instantiate(dev) as exe:
        with pytest.raises(hg.GraphError, match="not known to wait"):
            exe.change("n1", kernel=bump)
        exe.change("n0", kernel=bump)


@pytest.mark.cuda
def test_an_older_gpu_gets_default_edges(monkeypatch):
    dev = hg.device("cuda")
    y = dev.zeros(1, "u4")
    graph = hg.Graph()
    for salt in range(3):
        graph.kernel(mix, y, y, salt, **ONE)
    fast = hg.optimize(graph, overlap=True)
    fast.instantiate(dev).close()  # compiled for the real one
    monkeypatch.setattr(dev.backend, "arch", "sm_80")
    with fast.instantiate(dev) as exe:
        exe.update(fast)
        exe.launch()
        assert kinds(hg.import_graph(exe._program.graph, dev)) == ["default"] * 2 and y.numpy() == 40
