"""Solve Poisson's equation on a square by conjugate gradients. One launch runs the loop until it converges."""

import math

import numpy as np

import hipgraphs as hg

BLOCK = 128
SOURCE = """
__global__ void laplacian(double* y, const double* x, int side) {
  int i = blockIdx.x * blockDim.x + threadIdx.x, row = i / side, column = i % side;
  if (row >= side) return;
  y[i] = 4 * x[i] - (column ? x[i - 1] : 0) - (column < side - 1 ? x[i + 1] : 0)
                  - (row ? x[i - side] : 0) - (row < side - 1 ? x[i + side] : 0);
}

// Each block's share of the sum of a * b, or of a alone if b is null.
__global__ void sum_products(double* sums, const double* a, const double* b, int n) {
  __shared__ double part[BLOCK];
  double sum = 0;
  for (int i = blockIdx.x * BLOCK + threadIdx.x; i < n; i += gridDim.x * BLOCK) sum += b ? a[i] * b[i] : a[i];
  part[threadIdx.x] = sum;
  for (int width = BLOCK / 2; width; width /= 2) {
    __syncthreads();
    if (threadIdx.x < width) part[threadIdx.x] += part[threadIdx.x + width];
  }
  if (threadIdx.x == 0) sums[blockIdx.x] = part[0];
}

__global__ void judge(int* unfinished, int* iterations, double* rr, const double* new_rr, double tolerance) {
  *rr = *new_rr;
  *unfinished = *rr > tolerance * tolerance;
  ++*iterations;
}"""
LAPLACIAN, SUM_PRODUCTS, JUDGE = (
    hg.Kernel(SOURCE, name, options=[f"-DBLOCK={BLOCK}"]) for name in ("laplacian", "sum_products", "judge")
)


class Solver:
    """`graph` leaves in `x` the solution for the right-hand side `b`, a square of float64."""

    def __init__(self, dev, b, tolerance=1e-8, limit=10_000):
        x, r, p, ap = (dev.empty(b.shape, "f8") for _ in range(4))
        rr, new_rr, pap = (dev.empty((), "f8") for _ in range(3))
        self.x, self.unfinished, self.iterations = x, dev.empty((), "i4"), dev.empty((), "i4")
        partial = dev.empty(min(math.ceil(b.size / (4 * BLOCK)), 1024), "f8")

        def dot(g, result, u, v):
            g.kernel(SUM_PRODUCTS, partial, u, v, u.size, grid=partial.size, block=BLOCK)
            g.kernel(SUM_PRODUCTS, result, partial, None, partial.size, grid=1, block=BLOCK)

        def judge(g):
            tolerance_ = hg.Param("tolerance", tolerance)
            g.kernel(JUDGE, self.unfinished, self.iterations, rr, new_rr, tolerance_, grid=1, block=1)

        def advance(g, out, start, sign, direction, above, below):
            operands = {"start": start, "sign": sign, "direction": direction, "above": above, "below": below}
            hg.ops.elementwise(g, out, "start + sign * above / below * direction", **operands)

        self.setup = g = hg.Graph()
        g.memset(x, 0)
        g.memset(self.iterations, -1)
        g.memcpy(r, b)
        g.memcpy(p, b)
        dot(g, new_rr, r, r)
        judge(g)

        self.step = g = hg.Graph()
        g.kernel(LAPLACIAN, ap, p, len(b), grid=math.ceil(b.size / BLOCK), block=BLOCK)
        dot(g, pap, p, ap)
        advance(g, r, r, -1, ap, rr, pap)
        advance(g, x, x, 1, p, rr, pap)
        dot(g, new_rr, r, r)
        advance(g, p, r, 1, p, new_rr, rr)
        judge(g)

        self.graph = self.setup.copy()
        self.graph.while_(self.unfinished, self.step, limit=limit)


def residual(x, b):
    x = np.pad(x, 1)
    return np.linalg.norm(b - (4 * x[1:-1, 1:-1] - x[:-2, 1:-1] - x[2:, 1:-1] - x[1:-1, :-2] - x[1:-1, 2:]))


def main():
    dev = hg.device()
    b = np.random.default_rng(0).standard_normal((48, 48))
    solver = Solver(dev, dev.array(b))
    exe = solver.graph.instantiate(dev)
    print(f"{b.size:,} unknowns on {dev}")
    for tolerance in (1e-3, 1e-9):
        exe.launch(tolerance=tolerance)
        reached = residual(solver.x.numpy(), b)
        print(f"tolerance {tolerance:.0e}: residual {reached:.1e} after {solver.iterations.numpy()} iterations")
        assert reached < 1.01 * tolerance


if __name__ == "__main__":
    main()
