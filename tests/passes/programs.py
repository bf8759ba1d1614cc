"""Random programs over one buffer, as graphs and as NumPy."""

import numpy as np

import hipgraphs as hg
from tests.runtime.kernels import ONE, mix

CELL = 64
"""Each instruction stays within its cells, at any alignment."""


def random_program(rng, length, cells):
    """Runs of one kind of instruction, so that there is something to fuse."""
    program = []
    while len(program) < length:
        kind = rng.choice(["mix", "copy", "copy", "set"])
        for _ in range(rng.randint(1, 12)):
            dst, src = (CELL * cell for cell in rng.sample(range(cells), 2))
            program.append((kind, _random_operands(rng, kind, dst, src)))
    return program


def _random_operands(rng, kind, dst, src):
    if kind == "mix":
        return dst + 4 * rng.randrange(CELL // 4), src + 4 * rng.randrange(CELL // 4), rng.randrange(2**32)
    if kind == "copy":
        return dst + rng.randrange(17), src + rng.randrange(17), rng.randint(1, CELL - 16)
    size = rng.choice([1, 2, 4])
    return dst + size * rng.randrange(5), size * rng.randint(1, (CELL - 16) // size), size, rng.randrange(256**size)


def add_instruction(graph, memory, instruction, **options):
    match instruction:
        case "mix", (dst, src, salt):
            y, x = memory[dst : dst + 4].view("u4"), memory[src : src + 4].view("u4")
            return graph.kernel(mix, y, x, salt, **ONE, **options)
        case "copy", (dst, src, nbytes):
            return graph.memcpy(memory[dst : dst + nbytes], memory[src : src + nbytes], **options)
        case "set", (dst, nbytes, size, value):
            return graph.memset(memory[dst : dst + nbytes].view(f"u{size}"), value, **options)


def inferred(program, memory):
    graph = hg.Graph()
    for instruction in program:
        add_instruction(graph, memory, instruction)
    return graph


def chained(program, memory):
    graph, last = hg.Graph(), ()
    for instruction in program:
        last = add_instruction(graph, memory, instruction, after=last)
    return graph


def cluttered(program, memory, rng):
    """The inferred order, with some edges led through empty nodes, and with more edges than it needs."""
    needed, graph, nodes = inferred(program, memory).snapshot().dependencies, hg.Graph(), []
    for instruction, sources in zip(program, needed, strict=True):
        extra = [other for source in sources for other in needed[source]]
        after = [nodes[source] for source in dict.fromkeys(sources + extra)]
        while rng.random() < 0.3:
            after = [graph.empty(after=after)]
        node = add_instruction(graph, memory, instruction, after=after)
        nodes.append(graph.empty(after=node) if rng.random() < 0.2 else node)
    return graph


def interpret(program, data):
    data = data.copy()
    for instruction in program:
        match instruction:
            case "mix", (dst, src, salt):
                words = data.view("u4")
                words[dst // 4] = (int(words[dst // 4]) * 31 + int(words[src // 4]) * 7 + salt) % 2**32
            case "copy", (dst, src, nbytes):
                data[dst : dst + nbytes] = data[src : src + nbytes]
            case "set", (dst, nbytes, size, value):
                data[dst : dst + nbytes].view(f"u{size}")[:] = value
    return data


def random_bytes(count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, count, "u1")
