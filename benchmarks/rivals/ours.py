"""hipgraphs."""

import weakref

import hipgraphs as hg
from benchmarks.chain import STEP, THREADS, Rival
from hipgraphs.backends.gpu.lowering import Lowering


def explicit_chain(y, x, a, nodes):
    graph, last = hg.Graph(), ()
    for _ in range(nodes):
        last = graph.kernel(STEP, y, x, a, 0, grid=1, block=THREADS, after=last)
    return graph


def inferred_chain(y, x, a, nodes):
    graph = hg.Graph()
    for _ in range(nodes):
        graph.kernel(STEP, y, x, a, 0, grid=1, block=THREADS)
    return graph


class Ours(Rival):
    name = "hipgraphs"

    def __init__(self, chain, nodes):
        super().__init__(chain, nodes)
        graph = explicit_chain(chain.y, chain.inputs[0], hg.Param("a", 1), nodes)
        graph.change(graph[nodes // 2], x=hg.Param("x", chain.inputs[0]), b=hg.Param("b", 0))
        self.exe = graph.instantiate(chain.device)

    def launch(self, times):
        launch = self.exe.launch
        for _ in range(times):
            launch()

    def set_one(self, values):
        set_ = self.exe.set
        for value in values:
            set_(b=value)

    def set_buffer(self, picks):
        set_, inputs = self.exe.set, self.chain.inputs
        for pick in picks:
            set_(x=inputs[pick])

    def set_all(self, values):
        for value in values:
            self.exe.set(a=value)

    def _graph(self, a, make=explicit_chain):
        return make(self.chain.y, self.chain.inputs[0], a, self.nodes)

    def build(self, a, make=explicit_chain):
        """No public call stops at the driver's graph. This is the part of `instantiate` that makes it."""
        graph, backend = self._graph(a, make), self.chain.device.backend
        with backend.current():
            lowering = Lowering(backend, graph.snapshot())
        weakref.finalize(graph, lowering.destroy_graph)
        return graph

    def build_inferred(self, a):
        return self.build(a, inferred_chain)

    def instantiate(self, a):
        return self._graph(a).instantiate(self.chain.device)

    def update(self, a):
        self.exe.update(self._graph(a))
