"""The work that every rival does: a chain of tiny kernels with four arguments."""

import functools

import numpy as np

import hipgraphs as hg

THREADS = 32
STEP = hg.Kernel(
    """extern "C" __global__ void step(unsigned* y, const unsigned* x, unsigned a, unsigned b) {
  y[threadIdx.x] = y[threadIdx.x] * 3u + x[threadIdx.x] * a + b;
}""",
    "step",
)


class Chain:
    """The memory that all rivals share. `inputs[0]` is every node's `x`, until the middle node is given the other."""

    def __init__(self, device):
        self.device = device
        self.data = np.random.default_rng(0).integers(0, 2**32, (3, THREADS), "u4")
        self.y, *self.inputs = map(device.array, self.data)
        self._expected = functools.cache(self._interpret)

    def check(self, rival, a=1, b=0, x=0):
        """Every node of the rival's executable must have `a`, and the middle one `b` and input `x`."""
        expected = self._expected(rival.nodes, a, b, x)
        self.y.write(self.data[0])
        rival.launch(1)
        rival.wait()
        if not np.array_equal(self.y.numpy(), expected):
            raise AssertionError(f"{rival.name} got a wrong result at {rival.nodes} nodes")

    def _interpret(self, nodes, a, b, x):
        y = self.data[0]
        for index in range(nodes):
            middle = index == nodes // 2
            y = y * 3 + self.data[1 + x * middle] * a + b * middle
        return y


class Rival:
    """One library's executable of `nodes` kernels, with `a` = 1 and `b` = 0.

    A subclass has those of these methods that its library has a way to do. Each has its own loop, so that no call
    of the harness is timed with the library's.

    launch(times)       launch, and do not wait
    set_one(values)     give the middle node each value of `b` in turn
    set_buffer(picks)   give it each of these `inputs` in turn
    set_all(values)     give every node each value of `a` in turn
    build(a)            return the driver's graph, not instantiated
    instantiate(a)      build, and return the executable
    update(a)           build, update the executable, and destroy the driver's graph
    """

    name: str

    def __init__(self, chain, nodes):
        self.chain, self.nodes = chain, nodes
        self.y, self.inputs = chain.y.address, [buffer.address for buffer in chain.inputs]

    def wait(self):
        self.chain.device.synchronize()
