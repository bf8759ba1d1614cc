"""An equilibrium layer, z = tanh(z W + x), iterated on the GPU until it settles. It needs PyTorch, Triton and a GPU.

One launch runs the whole loop. Its body is PyTorch's matrix product, captured, and then a Triton kernel.
"""

import torch
import triton
import triton.language as tl

import hipgraphs as hg

BATCH, WIDTH, BLOCK, TOLERANCE, MOST_STEPS = 64, 512, 1024, 1e-5, 200


@triton.jit
def activate(z, unsettled, product: tl.const, x: tl.const, tolerance, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = i < n
    new = 2 * tl.sigmoid(2 * (tl.load(product + i, inside, 0) + tl.load(x + i, inside, 0))) - 1
    if tl.max(tl.abs(new - tl.load(z + i, inside, 0))) > tolerance:
        tl.store(unsettled, 1)
    tl.store(z + i, new, inside)


def layer(dev, z, weights, x):
    """The graph that leaves the answer for its parameter `x` in `z`."""
    product, unsettled = torch.empty_like(z), dev.zeros(1, "i4")
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.mm(z, weights, out=product)  # the library sets itself up outside the capture
        with dev.capture(stream) as capture:
            torch.mm(z, weights, out=product)

    step, n = hg.Graph(), z.numel()
    step.memset(unsettled, 0)
    step.child(capture.graph, reads=[z, weights], writes=product)
    x, tolerance = hg.Param("x", x), hg.Param("tolerance", TOLERANCE)
    step.kernel(activate, z, unsettled, product, x, tolerance, n, BLOCK=BLOCK, grid=triton.cdiv(n, BLOCK))

    g = hg.Graph()
    g.memset(z, 0)
    g.memset(unsettled, 1)
    g.while_(unsettled, step, limit=MOST_STEPS)
    return g


def reference(weights, x, tolerance):
    z = torch.zeros_like(x)
    for _ in range(MOST_STEPS):
        z, before = torch.tanh(z @ weights + x), z
        if (z - before).abs().max() <= tolerance:
            break
    return z


def main():
    torch.manual_seed(0)
    weights = torch.randn(WIDTH, WIDTH, device="cuda") * 0.4 / WIDTH**0.5
    z, first, second = torch.randn(3, BATCH, WIDTH, device="cuda")
    dev = hg.device()
    exe = layer(dev, z, weights, first).instantiate(dev)
    torch.cuda.synchronize()
    for x, tolerance in ((first, TOLERANCE), (second, TOLERANCE), (second, 0.1)):
        exe.launch(torch.cuda.current_stream(), x=x, tolerance=tolerance)
        expected = reference(weights, x, tolerance)
        torch.testing.assert_close(z, expected, rtol=0, atol=2e-5)
        print(f"tolerance {tolerance:g}: within {(z - expected).abs().max():.1e} of PyTorch on {dev}")


if __name__ == "__main__":
    main()
