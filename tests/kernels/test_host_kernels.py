"""Kernels really running on the CPU, against NumPy. They share one source, so that it is compiled once."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from hipgraphs import ArgumentError, CompileError, DeviceError, Kernel
from hipgraphs.backends.compilers.host import compile_for_host

SOURCE = r"""
__device__ int place() { return blockIdx.x * blockDim.x + threadIdx.x; }

__global__ void indices(unsigned* out) {
  unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  unsigned row = (block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y;
  unsigned* own = out + 6 * (row * blockDim.x + threadIdx.x);
  own[0] = blockIdx.z; own[1] = blockIdx.y; own[2] = blockIdx.x;
  __syncthreads();
  own[3] = threadIdx.z; own[4] = threadIdx.y; own[5] = threadIdx.x;
}
__global__ void mixed(char a, double* out, short b, double c, float2 d, bool e, unsigned long long f) {
  out[0] = a; out[1] = b; out[2] = c; out[3] = d.x; out[4] = d.y; out[5] = e; out[6] = f;
}
__global__ void block_sums(int* sums, const int* x) {
  extern __shared__ int partial[];
  partial[threadIdx.x] = x[place()];
  for (int step = blockDim.x / 2; step; step /= 2) {
    __syncthreads();
    if (threadIdx.x >= step) return;
    partial[threadIdx.x] += partial[threadIdx.x + step];
  }
  sums[blockIdx.x] = partial[0];
}
__global__ void matmul(float* c, const float* a, const float* b, int n) {
  __shared__ float left[8][8], right[8][8];
  int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 8 + y, column = blockIdx.x * 8 + x;
  float sum = 0;
  for (int at = 0; at < n; at += 8) {
    left[y][x] = a[row * n + at + x];
    right[y][x] = b[(at + y) * n + column];
    __syncthreads();
    for (int i = 0; i < 8; ++i) sum += left[y][i] * right[i][x];
    __syncthreads();
  }
  c[row * n + column] = sum;
}
__global__ void votes(int* out) {
  int* own = out + 3 * threadIdx.x;
  own[0] = __syncthreads_count(threadIdx.x % 3 == 0);
  own[1] = __syncthreads_and(threadIdx.x != 5);
  own[2] = __syncthreads_or(threadIdx.x == 5);
}
__global__ void atomics(int* out, float* total, const int* x) {
  int value = x[place()];
  atomicAdd(out, value); atomicMin(out + 1, value); atomicMax(out + 2, value); atomicXor(out + 3, value);
  for (int old = out[4], seen; (seen = atomicCAS(out + 4, old, old + 1)) != old;) old = seen;
  atomicAdd(total, 1);
}
__global__ void meet(int* arrived, int* out) {
  atomicAdd(arrived, 1);
  while (atomicAdd(arrived, 0) < gridDim.x) {}
  out[blockIdx.x] = *arrived;
}
__global__ void maths(float* out, const float* in) {
  float x = in[place()], results[] = {sqrtf(x), rsqrtf(x), __expf(x), log(x), sinf(x), tanhf(x), powf(x, 1.5f),
                                      fmaf(x, x, 1), min(x, 2.0f), floorf(x), float(__float2int_rn(x))};
  for (int i = 0; i < 11; ++i) out[11 * place() + i] = results[i];
}
__global__ void halves(__half* narrowed, float* widened, const float* x, const __half* h) {
  narrowed[place()] = __float2half(x[place()]);
  widened[place()] = __half2float(h[place()]);
}
__device__ int deeper(volatile int* above) { volatile int own[64] = {*above}; return deeper(own) + own[1]; }
__global__ void fault(int* out, int how, int zero) {
  __syncthreads();
  if (blockIdx.x != 1 || threadIdx.x != 2) return;
  if (how == 0) *(int*)(size_t)zero = 1;
  if (how == 1) *out = 7 / zero;
  if (how == 2) assert(zero > 0);
  if (how == 3) __trap();
  if (how == 4) *out = deeper(out);
}
__global__ void greet(int n) { printf("thread %d of %d\n", threadIdx.x, n); }
"""


def run(name, *args, grid=1, block=1, source=SOURCE, **options):
    kernel = Kernel(source, name)
    packed = kernel.signature.pack(*(a.ctypes.data if isinstance(a, np.ndarray) else a for a in args))
    grid, block = ([*np.atleast_1d(sizes).tolist(), 1, 1][:3] for sizes in (grid, block))
    compile_for_host(kernel).run(packed, grid, block, **options)


def check_block_sums(seed, block=64):
    x, sums = np.random.default_rng(seed).integers(-99, 99, (5, block), "i4"), np.zeros(5, "i4")
    run("block_sums", sums, x, grid=5, block=block, shared=4 * block)
    np.testing.assert_array_equal(sums, x.sum(axis=1))


def test_every_thread_has_its_own_indices():
    out = np.zeros((2, 3, 4, 3, 2, 5, 6), "u4")
    run("indices", out, grid=(4, 3, 2), block=(5, 2, 3))
    np.testing.assert_array_equal(out, np.moveaxis(np.indices(out.shape[:-1]), 0, -1))


def test_arguments_of_mixed_sizes_arrive():
    out = np.zeros(7)
    run("mixed", -3, out, -300, 0.1, np.array([1.5, 2.5], "f4").tobytes(), True, 2**63)
    assert out.tolist() == [-3, -300, 0.1, 1.5, 2.5, 1, 2**63]


@pytest.mark.parametrize("block", [1, 2, 64, 1024])
def test_a_reduction_in_dynamic_shared_memory_whose_threads_leave_early(block):
    check_block_sums(0, block)


def test_a_tiled_product_in_static_shared_memory():
    a, b, c = np.random.default_rng(0).integers(-9, 9, (3, 24, 24)).astype("f4")
    run("matmul", c, a, b, 24, grid=(3, 3), block=(8, 8))
    np.testing.assert_array_equal(c, a @ b)


def test_barriers_count_votes():
    out = np.zeros((10, 3), "i4")
    run("votes", out, block=10)
    assert out.tolist() == [[4, 0, 1]] * 10


def test_launches_from_several_threads_share_atomics_and_not_shared_memory():
    x, out, total = np.random.default_rng(0).integers(-999, 999, 65536, "i4"), np.zeros(5, "i4"), np.zeros(1, "f4")
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: run("atomics", out, total, x, grid=256, block=256), range(3)))
        list(pool.map(check_block_sums, range(30)))
    assert [*out, *total] == [3 * x.sum(), x.min(), x.max(), np.bitwise_xor.reduce(x), 3 * x.size, 3 * x.size]


def test_cooperative_blocks_can_wait_for_each_other():
    out = np.zeros(4, "i4")
    run("meet", np.zeros(1, "i4"), out, grid=4, cooperative=True)
    assert out.tolist() == [4] * 4


def test_maths():
    x, out = np.linspace(0.25, 8, 32, dtype="f4"), np.zeros((32, 11), "f4")
    run("maths", out, x, block=32)
    expected = [x**0.5, x**-0.5, np.exp(x), np.log(x), np.sin(x), np.tanh(x), x**1.5, x * x + 1]
    np.testing.assert_allclose(out.T, [*expected, np.minimum(x, 2), np.floor(x), np.rint(x)], rtol=1e-6)


def test_every_half_converts_as_in_numpy():
    h, narrowed, widened = np.arange(2**16, dtype="u2").view("f2"), np.zeros(2**16, "f2"), np.zeros(2**16, "f4")
    with np.errstate(all="ignore"):
        x = (h.astype("f4") + np.roll(h, 1)) / 2  # every tie
        x[:4] = 1e-30, 65519.9, 65520, -1e30
        run("halves", narrowed, widened, x, h, grid=256, block=256)
        np.testing.assert_array_equal(narrowed, x.astype("f2"))
        np.testing.assert_array_equal(widened, h.astype("f4"))


def test_printf(capfd):
    run("greet", 2, block=2)
    assert capfd.readouterr().out == "thread 0 of 2\nthread 1 of 2\n"


FAULTS = ["illegal memory access at 0x0", "division by zero", r"assert\(zero > 0\)", "__trap", "illegal memory"]


@pytest.mark.parametrize(("how", "message"), list(enumerate(FAULTS)))
def test_a_fault_is_an_error_and_later_kernels_still_run(how, message):
    for cooperative in (False, True):
        with pytest.raises(DeviceError, match=rf"'fault' failed .*{message}.* block \(1, 0, 0\)"):
            run("fault", np.zeros(1, "i4"), how, 0, grid=3, block=4, cooperative=cooperative)
        check_block_sums(how)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"block": 1025}, "1024 threads"), ({"grid": 0}, "a grid has"), ({"shared": 2**20}, "shared memory")],
)
def test_impossible_launches_are_refused(options, message):
    with pytest.raises(DeviceError, match=message):
        run("greet", 0, **options)


def test_too_few_bytes_of_arguments_are_refused():
    with pytest.raises(ArgumentError, match="takes 4 bytes"):
        compile_for_host(Kernel(SOURCE, "greet")).run(b"", (1, 1, 1), (1, 1, 1))


@pytest.mark.parametrize(
    ("head", "body", "named"),
    [
        ("", "int x = __shfl_down_sync(~0u, 1, 1);", "__shfl_down_sync"),
        ("", 'asm volatile("exit;");', "assembly"),
        ("#include <cooperative_groups.h>", "", "cooperative_groups.h"),
    ],
)
def test_what_the_cpu_lacks_is_named(head, body, named):
    with pytest.raises(CompileError, match=f"{named}.* not supported on the CPU device"):
        run("k", source=f"{head}\n__global__ void k() {{ {body} }}")
