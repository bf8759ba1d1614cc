"""A 3D convolution of an input that is not packed. Two candidate graphs are timed, and the faster is kept."""

import math

import numpy as np

import hipgraphs as hg

SOURCE = """
struct Geometry { int batch, channels, filters, in[3], out[3], taps[3], pad[3], stride[3], dilation[3], step[5]; };
__device__ int volume(const int* sizes) { return sizes[0] * sizes[1] * sizes[2]; }

// The input under one tap of the filter at one output position, or zero in the padding.
__device__ float under(const float* x, const Geometry& g, int image, int tap, int position) {
  int offset = image * g.step[0];
  for (int axis = 2; axis >= 0; tap /= g.taps[axis], position /= g.out[axis], --axis) {
    int at = position % g.out[axis] * g.stride[axis] + tap % g.taps[axis] * g.dilation[axis] - g.pad[axis];
    if (at < 0 || at >= g.in[axis]) return 0;
    offset += at * g.step[2 + axis];
  }
  return x[offset + tap * g.step[1]];
}

// In each kernel x is the output position, y the filter or the tap, and z the image.
__global__ void direct(float* y, const float* x, const float* w, Geometry g) {
  int position = blockIdx.x * blockDim.x + threadIdx.x, positions = volume(g.out), taps = g.channels * volume(g.taps);
  if (position >= positions) return;
  float sum = 0;
  for (int tap = 0; tap < taps; ++tap) sum += w[blockIdx.y * taps + tap] * under(x, g, blockIdx.z, tap, position);
  y[(blockIdx.z * g.filters + blockIdx.y) * positions + position] = sum;
}

__global__ void unfold(float* columns, const float* x, Geometry g) {
  int position = blockIdx.x * blockDim.x + threadIdx.x, positions = volume(g.out);
  if (position >= positions) return;
  columns[(blockIdx.z * gridDim.y + blockIdx.y) * positions + position] = under(x, g, blockIdx.z, blockIdx.y, position);
}

__global__ void multiply(float* y, const float* columns, const float* w, Geometry g) {
  int position = blockIdx.x * blockDim.x + threadIdx.x, positions = volume(g.out), taps = g.channels * volume(g.taps);
  if (position >= positions) return;
  float sum = 0;
  for (int tap = 0; tap < taps; ++tap)
    sum += w[blockIdx.y * taps + tap] * columns[(blockIdx.z * taps + tap) * positions + position];
  y[(blockIdx.z * g.filters + blockIdx.y) * positions + position] = sum;
}"""
GEOMETRY = np.dtype("i4, i4, i4, 3i4, 3i4, 3i4, 3i4, 3i4, 3i4, 5i4")
DIRECT = hg.Kernel(SOURCE, "direct", signature=["float* y, const float* x, const float* w", GEOMETRY])
UNFOLD = hg.Kernel(SOURCE, "unfold", signature=["float* columns, const float* x", GEOMETRY])
MULTIPLY = hg.Kernel(SOURCE, "multiply", signature=["float* y, const float* columns, const float* w", GEOMETRY])
PAD, STRIDE, DILATION, BLOCK = (1, 0, 1), (2, 2, 2), (1, 1, 1), 64


def candidates(y, x, w):
    """Graphs that each store the convolution of `x` with `w` in `y`."""
    (batch, channels, *size), (filters, _, *taps), out = x.shape, w.shape, y.shape[2:]
    steps = [stride // x.dtype.itemsize for stride in x.strides]
    geometry = batch, channels, filters, size, out, taps, PAD, STRIDE, DILATION, steps
    blocks, rows = math.ceil(math.prod(out) / BLOCK), channels * math.prod(taps)

    direct = hg.Graph()
    direct.kernel(DIRECT, y, x.span(), w, geometry, grid=(blocks, filters, batch), block=BLOCK)

    unfolded = hg.Graph()
    workspace = unfolded.alloc((batch, rows, *out), "f4")  # it exists only while this graph runs
    unfolded.kernel(UNFOLD, workspace, x.span(), geometry, grid=(blocks, rows, batch), block=BLOCK)
    unfolded.kernel(MULTIPLY, y, workspace, w, geometry, grid=(blocks, filters, batch), block=BLOCK)
    unfolded.free(workspace)
    return {"direct": direct, f"unfolded, with a workspace of {workspace.nbytes:,} bytes": unfolded}


def microseconds(exe, stream, launches=10):
    start, end = hg.Event(), hg.Event()
    exe.launch(stream=stream)  # the first launch pays for loading
    stream.record(start)
    for _ in range(launches):
        exe.launch(stream=stream)
    stream.record(end)
    return 1000 * end.milliseconds_since(start) / launches


def reference(x, w):
    padded = np.pad(x.astype("f8"), [(0, 0), (0, 0), *((pad, pad) for pad in PAD)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, w.shape[2:], axis=(2, 3, 4))
    return np.einsum("ncdhwijk,fcijk->nfdhw", windows[:, :, :: STRIDE[0], :: STRIDE[1], :: STRIDE[2]], w)


def problem(dev):
    rng = np.random.default_rng(0)
    x = dev.array(rng.standard_normal((4, 4, 16, 10, 16), "f4"))[:, :, :, :9]
    return dev.empty((4, 8, 8, 4, 8), "f4"), x, dev.array(rng.standard_normal((8, 4, 3, 3, 3), "f4"))


def main():
    dev = hg.device()
    y, x, w = problem(dev)
    executables = {name: graph.instantiate(dev) for name, graph in candidates(y, x, w).items()}
    with dev.stream() as stream:
        times = {name: microseconds(exe, stream) for name, exe in executables.items()}
    for name, time in times.items():
        print(f"{time:8.1f} us  {name}")

    fastest = min(times, key=times.get)
    y.write(np.nan)
    executables[fastest].launch()
    np.testing.assert_allclose(y.numpy(), reference(x.numpy(), w.numpy()), atol=1e-4)
    print(f"Chosen on {dev}: {fastest}. Its output, of shape {y.shape}, agrees with NumPy.")


if __name__ == "__main__":
    main()
