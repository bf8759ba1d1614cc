"""Random race-free graphs of every kind of node and memory, made alike on any device."""

import contextlib
import random

import numpy as np

import hipgraphs as hg
from hipgraphs.graph.snapshot import assemble
from tests.runtime.kernels import ONE, mix

SPACES = ("device", "pinned", "pageable", "managed")
REACHABLE = ("device", "pinned", "managed")
BESIDE_A_PEER = ("device", "pageable", "peer")
SHAPE = (3, 3, 4)
PLAIN = ("kernel", "memset", "memcpy", "empty", "child")
IN_A_BODY = (*PLAIN, "conditional")
EVERY_KIND = (*IN_A_BODY, "host", "event", "scratch")
_WEIGHTS = {"kernel": 8, "memcpy": 6, "memset": 3, "conditional": 0.5}


class Memory:
    """Two buffers in each space, and two in the memory of `peer`, which only copies use."""

    def __init__(self, dev, peer=None):
        self.dev, self.event = dev, hg.Event()
        self.buffers = {space: [dev.empty(SHAPE, "u4", space=space) for _ in range(2)] for space in SPACES}
        self.buffers["peer"] = [(peer or dev).empty(SHAPE, "u4") for _ in range(2)]
        self.all = [buffer for pair in self.buffers.values() for buffer in pair]

    def after(self, exe, schedule=contextlib.nullcontext):
        """All the contents after two launches with no wait between them."""
        for number, buffer in enumerate(self.all):
            buffer.write(np.arange(buffer.size, dtype="u4").reshape(SHAPE) * 2654435761 + number)
        with schedule():
            exe.launch()
            exe.launch()
            self.dev.backend.synchronize(None)  # polling would hold the reversed schedule up
        return np.stack([buffer.numpy() for buffer in self.all])


class RandomGraph:
    """`form` seeds the nodes and edges. `values` seeds their numbers, and which buffer of each pair is which."""

    def __init__(self, memory, form, values=0, *, kinds=EVERY_KIND, spaces=(*SPACES, "peer"), most=60):
        self.memory, self.form, self.values = memory, random.Random(form), random.Random(values)
        self.kinds = [kind for kind in kinds if kind == "kernel" or self.form.random() < 0.7]
        self.spaces = [space for space in spaces if space == "device" or self.form.random() < 0.6]
        self.pairs = {space: self.values.sample(pair, 2) for space, pair in memory.buffers.items()}
        self.hub_share = self.form.choice([0, 0.2, 0.6])
        self.room, self.kernels = self.form.randint(1, most), []
        self.graph = self._graph(self.kinds, self.spaces, self.room)

    def _graph(self, kinds, spaces, count):
        g, kinds = hg.Graph(device=self.memory.dev.ordinal), [kind for kind in kinds if kind in self.kinds]
        for kind in self.form.choices(kinds, [_WEIGHTS.get(kind, 1) for kind in kinds], k=count):
            if self.room > 0:
                self.room -= 1
                getattr(self, f"_{kind}")(g, spaces)
        return shuffled(g, self.form) if self.form.random() < 0.4 else g

    def _view(self, spaces, allowed, shape=(1, 1, 1), other_than=None):
        space = self.form.choice([space for space in spaces if space in allowed] or allowed[:1])
        buffer = self.form.choice([buffer for buffer in self.pairs[space] if buffer.allocation is not other_than])
        corner = [self.form.randint(0, most - size) for most, size in zip(SHAPE, shape, strict=True)]
        return buffer[tuple(slice(start, start + size) for start, size in zip(corner, shape, strict=True))]

    def _cell(self, spaces):
        """Often the same one, so that some nodes have many successors."""
        return (
            self.pairs["device"][0][0, 0, :1] if self.form.random() < self.hub_share else self._view(spaces, REACHABLE)
        )

    def _kernel(self, g, spaces):
        salt = hg.Param("salt", 1) if self.form.random() < 0.2 else self.values.randrange(2**32)
        self.kernels.append(f"mix{len(self.kernels)}")
        g.kernel(mix, self._view(spaces, REACHABLE), self._cell(spaces), salt, **ONE, name=self.kernels[-1])

    def _memset(self, g, spaces):
        view = self._view(spaces, REACHABLE, (1, self.form.choice([1, 1, 2, 3]), self.form.randint(1, 4)))
        g.memset(view.view(self.form.choice(["u1", "u2", "u4"])), self.values.randrange(256))

    def _memcpy(self, g, spaces):
        shape = self.form.choice([1, 1, 1, 2]), self.form.choice([1, 1, 2]), self.form.randint(1, 4)
        if shape[:2] != (1, 1):  # HIP gets these wrong for the peer's memory, unless the other side is one of two
            spaces = self.form.choice([[s for s in spaces if s != "peer"], [s for s in spaces if s in BESIDE_A_PEER]])
        dst = self._view(spaces, spaces, shape)
        if shape[:2] != (1, 1) and dst.allocation in [buffer.allocation for buffer in self.pairs["peer"]]:
            spaces = [space for space in spaces if space != "peer"]
        g.memcpy(dst, self._view(spaces, spaces, shape, other_than=dst.allocation))

    def _empty(self, g, spaces):
        g.empty(after=self.form.sample(g.nodes, min(len(g), 2)))

    def _host(self, g, spaces):
        cell, salt = self._view(spaces, ("pinned", "pageable", "managed")), np.uint32(self.values.randrange(2**32))
        array = cell.numpy()
        g.host(lambda: np.copyto(array, array * np.uint32(33) ^ salt), writes=cell)

    def _event(self, g, spaces):
        self.form.choice([g.record, g.wait])(self.memory.event)

    def _child(self, g, spaces):
        top = any(node.kind in ("host", "record", "wait") for node in g.nodes)
        g.child(self._graph((*PLAIN, "host", "event") if top else PLAIN, spaces, self.form.randint(0, 6)))

    def _conditional(self, g, spaces):
        mode, spaces = self.form.choice(["if", "while", "switch"]), [s for s in spaces if s in REACHABLE]
        count = 1 if mode == "while" else self.form.randint(1, 2)
        bodies = [self._graph(IN_A_BODY, spaces, self.form.randint(0, 4)) for _ in range(count)]
        flag = self._view(spaces, REACHABLE)
        if self.form.random() < 0.7:
            g.memset(flag, self.values.randrange(3))
        if mode == "while":
            g.while_(flag, *bodies, limit=self.values.randrange(3))
        elif mode == "if":
            g.if_(flag, *bodies)
        else:
            g.switch(flag, bodies)

    def _scratch(self, g, spaces):
        scratch = g.alloc(self.form.choice([1, 100]), "u4")
        g.memset(scratch, self.values.randrange(256))
        g.kernel(mix, scratch[-1:], self._cell(spaces), 1, **ONE)
        g.kernel(mix, self._cell(spaces), scratch[-1:], 2, **ONE)
        g.free(scratch)


def shuffled(graph, rng):
    """The same graph, with its nodes and edges made in another order."""
    graph = graph.snapshot()
    order = rng.sample(range(len(graph.ops)), len(graph.ops))
    edges = [(order.index(a), order.index(b)) for a, b in zip(graph.sources, graph.targets, strict=True)]
    ops, names = [graph.ops[i] for i in order], [graph.nodes[i].name for i in order]
    return hg.Graph.from_snapshot(assemble(ops, names, rng.sample(edges, len(edges)), device=graph.device))
