"""Kernels that the runtime's tests share. They are one source, so each device compiles once."""

import hipgraphs as hg

SOURCE = """
#define EACH(i, n) for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
__global__ void axpy(float* y, const float* x, float a, int n) { EACH(i, n) y[i] += a * x[i]; }
__global__ void add(int* c, const int* a, const int* b, int n) { EACH(i, n) c[i] = a[i] + b[i]; }
__global__ void sub(int* c, const int* a, const int* b, int n) { EACH(i, n) c[i] = a[i] - b[i]; }
__global__ void square(int* c, const int* a, int n) { EACH(i, n) c[i] = a[i] * a[i]; }
__global__ void put(int* y, int value) { y[blockIdx.x] = value; }
__global__ void bump(int* y, int by) { *y += by; }
__global__ void mix(unsigned* y, const unsigned* x, unsigned salt) { *y = *y * 31u + *x * 7u + salt; }
__global__ void nothing() {}
__global__ void scalars(double* y, signed char a, double b, short c, unsigned long long d, bool e, float f,
                        unsigned char g) {
  y[0] = a; y[1] = b; y[2] = c; y[3] = d; y[4] = e; y[5] = f; y[6] = g;
}
__global__ void reverse(int* y, const int* x) {
  extern __shared__ int staged[];
  staged[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  y[threadIdx.x] = staged[blockDim.x - 1 - threadIdx.x];
}
__global__ void count(int* total) { atomicAdd(total, 1); }
"""
NAMES = "axpy add sub square put bump mix nothing scalars reverse count"
axpy, add, sub, square, put, bump, mix, nothing, scalars, reverse, count = (hg.Kernel(SOURCE, n) for n in NAMES.split())
ONE = {"grid": 1, "block": 1}


def run(graph, dev, **values):
    with graph.instantiate(dev) as exe:
        exe.launch(**values)
    dev.synchronize()
