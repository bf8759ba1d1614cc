"""Kernels and helpers that the model's tests share."""

from hipgraphs.kernels.kernel import Kernel
from hipgraphs.memory.buffer import placeholder

AXPY = Kernel("__global__ void axpy(float* y, const float* x, float a, int n) {}", "axpy")


def floats(count=4, **options):
    return placeholder(count, "f4", **options)


def axpy(graph, y, x, a=2.0, n=4, **options):
    return graph.kernel(AXPY, y, x, a, n, **{"grid": 1, "block": 4} | options)


def edges(graph):
    return [(source.index, target.index) for source, target in graph.edges]
