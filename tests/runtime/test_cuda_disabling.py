"""When CUDA's executable trusts the driver's switch. The choice is the same on any runtime, so CI makes it on AMD's."""

import contextlib

import pytest

import hipgraphs as hg
from hipgraphs.backends.cuda.program import CudaProgram
from tests.runtime.kernels import put

KERNEL, MEMSET, MEMCPY = (frozenset({(index,)}) for index in range(3))


@contextlib.contextmanager
def program_of(gpu, disabled=frozenset(), cooperative=False):
    y, graph = gpu.zeros(2, "i4"), hg.Graph()
    graph.kernel(put, y[:1], 1, grid=1, block=1)
    graph.memset(y[1:], 2)
    graph.memcpy(y[:1], y[1:])
    graph.kernel(put, y[1:], 3, grid=1, block=1, cooperative=cooperative)
    with contextlib.closing(CudaProgram(gpu.backend, graph.snapshot(), disabled, 0)) as program:
        yield program


@pytest.mark.parametrize(
    ("disabled", "cooperative", "in_place"),
    [(KERNEL, False, True), (KERNEL, True, False), (MEMSET, False, False), (KERNEL | MEMCPY, False, False)],
)
def test_only_kernels_of_plain_graphs_are_disabled_in_place(gpu, disabled, cooperative, in_place):
    with program_of(gpu, cooperative=cooperative) as program:
        assert program.set_disabled(disabled) == in_place


def test_a_program_made_with_empty_nodes_serves_only_that_set(gpu):
    with program_of(gpu, MEMSET) as program:
        assert [program.set_disabled(nodes) for nodes in (MEMSET, KERNEL, frozenset())] == [True, False, False]
