"""Build a graph, launch it with a new parameter, and check an update, on the best device present."""

import numpy as np

import hipgraphs as hg

SOURCE = """
__global__ void axpy(float* y, const float* x, float a, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}"""

dev = hg.device()
print(f"Running on {dev}")

n = 1024
axpy = hg.Kernel(SOURCE, "axpy")
x, y, out = dev.array(np.ones(n, "f4")), dev.empty(n, "f4"), dev.empty(n, "f4", space="pinned")

g = hg.Graph()  # edges follow from what each node reads and writes
g.memset(y, 0)
g.kernel(axpy, y, x, hg.Param("a", 2.0), n, grid=n // 256, block=256, name="scale")
g.memcpy(out, y, name="download")

exe = g.instantiate(dev)
exe.launch(a=3.0)
dev.synchronize()
assert (out.numpy() == 3).all()
print(f"y = {out.numpy()}\n")

other = g.copy()
other.change("download", dst=x)
print(hg.check_update(g, other, driver="hip"))  # this needs no GPU
