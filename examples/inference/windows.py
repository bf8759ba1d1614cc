"""Conv and MaxPool, in one to three spatial dimensions, on float32."""

import math

import numpy as np

import hipgraphs as hg

SOURCE = """
struct Window { int channels, filters, groups, in[3], out[3], taps[3], pad[3], stride[3], dilation[3]; };
__device__ int volume(const int* sizes) { return sizes[0] * sizes[1] * sizes[2]; }

// Where in one channel a tap of the window lies, or -1 in the padding.
__device__ int under(const Window& w, int position, int tap) {
  int offset = 0;
  for (int axis = 2, step = 1; axis >= 0; step *= w.in[axis], tap /= w.taps[axis], position /= w.out[axis], --axis) {
    int at = position % w.out[axis] * w.stride[axis] + tap % w.taps[axis] * w.dilation[axis] - w.pad[axis];
    if (at < 0 || at >= w.in[axis]) return -1;
    offset += at * step;
  }
  return offset;
}

__global__ void conv(float* y, const float* x, const float* weights, const float* bias, int count, Window w) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  int positions = volume(w.out), taps = volume(w.taps), depth = w.channels / w.groups;
  int filter = i / positions % w.filters, image = i / positions / w.filters;
  x += (image * w.channels + filter / (w.filters / w.groups) * depth) * volume(w.in);
  float sum = bias ? bias[filter] : 0;
  for (int tap = 0; tap < taps; ++tap) {
    int at = under(w, i % positions, tap);
    for (int c = 0; at >= 0 && c < depth; ++c)
      sum += x[c * volume(w.in) + at] * weights[(filter * depth + c) * taps + tap];
  }
  y[i] = sum;
}

__global__ void max_pool(float* y, const float* x, int count, Window w) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  float highest = -INFINITY;
  for (int tap = 0, positions = volume(w.out); tap < volume(w.taps); ++tap) {
    int at = under(w, i % positions, tap);
    if (at >= 0) highest = fmaxf(highest, x[i / positions * volume(w.in) + at]);
  }
  y[i] = highest;
}"""
WINDOW = np.dtype("i4, i4, i4, 3i4, 3i4, 3i4, 3i4, 3i4, 3i4")
CONV = hg.Kernel(SOURCE, "conv", signature=["float* y, const float* x, const float* w, const float* b, int n", WINDOW])
MAX_POOL = hg.Kernel(SOURCE, "max_pool", signature=["float* y, const float* x, int n", WINDOW])
BLOCK = 128


def conv(scope, x, w, bias=None, *, group=1, kernel_shape=None, **window):
    filters, depth, *taps = w.shape
    if depth * group != x.shape[1] or filters % group or kernel_shape not in (None, taps):
        raise ValueError(f"the filter {w.shape} does not fit the input {x.shape} in {group} group(s)")
    if bias and bias.shape != (filters,):
        raise ValueError(f"the bias {bias.shape} does not fit {filters} filter(s)")
    if any(tensor and tensor.batch_axis is not None for tensor in (w, bias)):
        raise ValueError("the number of filters cannot be dynamic")
    return _slide(scope, CONV, [x, w, bias], filters, group, taps, **window)


def max_pool(scope, x, *, kernel_shape, storage_order=0, **window):
    if any(pad >= taps for pad, taps in zip(window.get("pads") or [], 2 * kernel_shape, strict=False)):
        raise ValueError("its pads must be smaller than its window")
    return _slide(scope, MAX_POOL, [x], x.shape[1], 1, kernel_shape, **window)


def _slide(scope, kernel, inputs, filters, groups, taps, **window):
    x = inputs[0]
    batch, channels, *size = x.shape
    out, pad, stride, dilation = _geometry(size, taps, **window)
    y = scope.tensor((batch, filters, *out), "f4", x.batch_axis)
    if any(tensor and math.prod(tensor.shape) >= 2**31 for tensor in [y, *inputs]):
        raise ValueError("a tensor has 2^31 elements or more")
    ones, zeros = [1] * (3 - len(size)), [0] * (3 - len(size))
    axes = [*ones, *size], [*ones, *out], [*ones, *taps], [*zeros, *pad], [*ones, *stride], [*ones, *dilation]
    count = scope.rows(y) * math.prod(y.shape[1:])
    arguments = y.memory, *(tensor and tensor.memory for tensor in inputs), count, (channels, filters, groups, *axes)
    scope.graph.kernel(kernel, *arguments, grid=count // BLOCK + 1, block=BLOCK)
    return [y]


def _geometry(size, taps, *, strides=None, dilations=None, pads=None, auto_pad=b"NOTSET", ceil_mode=0):
    """The output's size, and the leading padding, stride and dilation, along each spatial axis."""
    rank = len(size)
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0] * 2 * rank
    if not 1 <= rank <= 3 or not rank == len(taps) == len(strides) == len(dilations) == len(pads) / 2:
        raise ValueError(f"the window must have the input's {rank} spatial axes, and those must be 1 to 3")
    if min(*taps, *strides, *dilations) < 1 or min(pads) < 0:
        raise ValueError("a window's size, strides and dilations must be positive, and its pads not negative")
    size, stride, before, after = np.array([size, strides, pads[:rank], pads[rank:]])
    reach = (np.array(taps) - 1) * dilations + 1
    if auto_pad in (b"SAME_UPPER", b"SAME_LOWER"):
        total = np.maximum(0, (size - 1) // stride * stride + reach - size)
        before = (total + (auto_pad == b"SAME_LOWER")) // 2
        after = total - before
    out = (size + before + after - reach + ceil_mode * (stride - 1)) // stride + 1
    if ceil_mode:
        out -= (out - 1) * stride >= size + before  # no window starts in the padding at the end
    if out.min() < 1:
        raise ValueError(f"the window {taps} is larger than the input {size.tolist()}")
    return out.tolist(), before.tolist(), strides, dilations
