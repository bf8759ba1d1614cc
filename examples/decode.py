"""Greedy decoding with a small transformer. One graph makes one token, and each launch gives it a new position.

The token stays on the device, so the host never waits between steps.
"""

import numpy as np

import hipgraphs as hg

LAYERS, WIDTH, HEAD, VOCABULARY, CONTEXT = 4, 128, 32, 256, 128
SOURCE = """
__global__ void embed(float* x, const float* words, const float* places, const int* tokens, int position) {
  x[threadIdx.x] = words[tokens[position] * WIDTH + threadIdx.x] + places[position * WIDTH + threadIdx.x];
}

__global__ void normalise(float* y, const float* x) {
  float squares = 0;
  for (int i = 0; i < WIDTH; ++i) squares += x[i] * x[i];
  y[threadIdx.x] = x[threadIdx.x] * rsqrtf(squares / WIDTH);
}

// y = x @ w, plus the residual if there is one. A block has 16 columns, each summed in 16 parts.
__global__ void project(float* y, const float* x, const float* w, const float* residual, int rows) {
  __shared__ float part[16][16];
  int column = blockIdx.x * 16 + threadIdx.x;
  float sum = 0;
  for (int row = threadIdx.y; row < rows; row += 16) sum += x[row] * w[row * gridDim.x * 16 + column];
  part[threadIdx.y][threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.y) return;
  for (int i = 1; i < 16; ++i) sum += part[i][threadIdx.x];
  y[column] = residual ? residual[column] + sum : sum;
}

// A block is one head. It adds this position to the cache, then attends to all so far.
__global__ void attend(float* y, float* keys, float* values, const float* qkv, int position) {
  __shared__ float score[CONTEXT];
  int head = blockIdx.x * HEAD, thread = threadIdx.x, own = head + thread;
  if (thread < HEAD) {
    keys[position * WIDTH + own] = qkv[WIDTH + own];
    values[position * WIDTH + own] = qkv[2 * WIDTH + own];
  }
  __syncthreads();
  float product = 0, highest = -INFINITY, total = 0, mixed = 0;
  if (thread <= position)
    for (int i = head; i < head + HEAD; ++i) product += qkv[i] * keys[thread * WIDTH + i];
  score[thread] = product * rsqrtf(HEAD);
  __syncthreads();
  if (thread >= HEAD) return;
  for (int t = 0; t <= position; ++t) highest = fmaxf(highest, score[t]);
  for (int t = 0; t <= position; ++t) {
    float weight = expf(score[t] - highest);
    total += weight;
    mixed += weight * values[t * WIDTH + own];
  }
  y[own] = mixed / total;
}

__global__ void choose(int* tokens, const float* logits, int position) {
  __shared__ int best[VOCABULARY];
  int thread = threadIdx.x;
  best[thread] = thread;
  for (int width = VOCABULARY / 2; width; width /= 2) {
    __syncthreads();
    if (thread < width && logits[best[thread + width]] > logits[best[thread]]) best[thread] = best[thread + width];
  }
  if (thread == 0) tokens[position + 1] = best[0];
}"""
SIZES = [f"-DWIDTH={WIDTH}", f"-DHEAD={HEAD}", f"-DVOCABULARY={VOCABULARY}", f"-DCONTEXT={CONTEXT}"]
EMBED, NORMALISE, PROJECT, ATTEND, CHOOSE = (
    hg.Kernel(SOURCE, name, options=SIZES) for name in ("embed", "normalise", "project", "attend", "choose")
)


def random_weights():
    rng = np.random.default_rng(0)
    shapes = {
        "words": (VOCABULARY, WIDTH), "places": (CONTEXT, WIDTH), "logits": (WIDTH, VOCABULARY),
        "qkv": (LAYERS, WIDTH, 3 * WIDTH), "mix": (LAYERS, WIDTH, WIDTH),
        "up": (LAYERS, WIDTH, 4 * WIDTH), "down": (LAYERS, 4 * WIDTH, WIDTH),
    }  # fmt: skip
    weights = {name: rng.standard_normal(shape, "f4") / shape[-2] ** 0.5 for name, shape in shapes.items()}
    return weights | {name: 16 * weights[name] for name in ("words", "places")}


def decoder(dev, weights, tokens):
    """A graph that stores tokens[position + 1]."""
    w = {name: dev.array(values) for name, values in weights.items()}
    keys, values = dev.empty((2, LAYERS, CONTEXT, WIDTH), "f4")
    x, h, qkv, wide, logits = (dev.empty(n, "f4") for n in (WIDTH, WIDTH, 3 * WIDTH, 4 * WIDTH, VOCABULARY))
    position = hg.Param("position", 0, range=(0, CONTEXT - 1))  # a launch past the cache is refused
    g = hg.Graph()

    def project(y, source, matrix, residual=None):
        g.kernel(PROJECT, y, source, matrix, residual, source.size, grid=y.size // 16, block=(16, 16))

    def project_normalised(y, matrix):
        g.kernel(NORMALISE, h, x, grid=1, block=WIDTH)
        project(y, h, matrix)

    g.kernel(EMBED, x, w["words"], w["places"], tokens, position, grid=1, block=WIDTH)
    for layer in range(LAYERS):
        project_normalised(qkv, w["qkv"][layer])
        g.kernel(ATTEND, h, keys[layer], values[layer], qkv, position, grid=WIDTH // HEAD, block=CONTEXT)
        project(x, h, w["mix"][layer], residual=x)
        project_normalised(wide, w["up"][layer])
        hg.ops.elementwise(g, wide, "v / (1 + exp(-v))", v=wide)
        project(x, wide, w["down"][layer], residual=x)
    project_normalised(logits, w["logits"])
    g.kernel(CHOOSE, tokens, logits, position, grid=1, block=VOCABULARY)
    return g


def check(weights, tokens):
    """Each token must have the highest logit, but for rounding, when NumPy is given those before it."""

    def normalised(x):
        return x / np.sqrt((x * x).mean(-1, keepdims=True))

    w, count = weights, len(tokens) - 1
    x = w["words"][tokens[:-1]].astype("f8") + w["places"][:count]
    for layer in range(LAYERS):
        q, k, v = (normalised(x) @ w["qkv"][layer]).reshape(count, 3, -1, HEAD).transpose(1, 2, 0, 3)
        attention = np.tril(np.exp(q @ k.swapaxes(-1, -2) / HEAD**0.5))
        mixed = attention / attention.sum(-1, keepdims=True) @ v
        x = x + mixed.transpose(1, 0, 2).reshape(count, WIDTH) @ w["mix"][layer]
        wide = normalised(x) @ w["up"][layer]
        x = x + wide / (1 + np.exp(-wide)) @ w["down"][layer]
    logits = normalised(x) @ w["logits"]
    np.testing.assert_allclose(logits[range(count), tokens[1:]], logits.max(-1), atol=1e-4)


def main(count=24):
    dev, weights = hg.device(), random_weights()
    tokens = dev.zeros(CONTEXT + 1, "i4")
    exe = decoder(dev, weights, tokens).instantiate(dev)
    for position in range(count):
        exe.launch(position=position)
    decoded = tokens[: count + 1].numpy()
    check(weights, decoded)
    print(f"{count} tokens on {dev}, from one graph of {len(exe.graph)} kernels, agree with NumPy:\n{decoded[1:]}")


if __name__ == "__main__":
    main()
