"""Graphs of many shapes, and copies of them that were built in another order."""

import itertools

import hipgraphs as hg

SOURCE = """
__global__ void fill(int* out, int value) { out[0] = value; }
__global__ void add(int* out, int value) { out[0] += value; }
__global__ void __launch_bounds__(64) narrow(int* out, int value) { out[0] = value; }
"""
FILL, ADD, NARROW = (hg.Kernel(SOURCE, name) for name in ("fill", "add", "narrow"))
INTS, OTHER = hg.placeholder(1024, "i4", name="ints"), hg.placeholder(1024, "i4", name="other")
PINNED = hg.placeholder(1024, "i4", space="pinned", name="pinned")


def fill(graph, value=0, kernel=FILL, out=INTS, **options):
    return graph.kernel(kernel, out, value, **{"grid": 1, "block": 1, "after": ()} | options)


def build(count, edges, add=lambda graph, label, **options: fill(graph, **options), *, rng=None, named=False):
    """`add(graph, label, after=(), name=...)` makes each node. With `rng`, nodes and edges come in a random order."""
    labels, edges = list(range(count)), list(edges)
    if rng:
        rng.shuffle(labels)
        rng.shuffle(edges)
    graph = hg.Graph()
    nodes = {label: add(graph, label, after=(), name=f"n{label}" if named else None) for label in labels}
    for source, target, *kind in edges:
        graph.add_edge(nodes[source], nodes[target], kind=kind[0] if kind else "default")
    return graph


def numbered(graph, label, **options):
    return fill(graph, label, **options)


def random_edges(rng, count):
    reach = rng.choice([2, 8, count])
    return count, [
        (source, target)
        for target in range(1, count)
        for source in sorted({rng.randrange(max(0, target - reach), target) for _ in range(rng.randrange(4))})
    ]


def fan(width):
    return width + 2, [edge for i in range(1, width + 1) for edge in ((0, i), (i, width + 1))]


def chains(number, length):
    return number * length, [(i, i + 1) for i in range(number * length) if (i + 1) % length]


def grid(side):
    return side**2, chains(side, side)[1] + [(i, i + side) for i in range(side * (side - 1))]


def complete_layers(width, depth):
    pairs = list(itertools.product(range(width), repeat=2))
    return width * depth, [(d * width + a, (d + 1) * width + b) for d in range(depth - 1) for a, b in pairs]


def tree(count):
    return count, [((i - 1) // 2, i) for i in range(1, count)]


def butterfly(bits):
    width = 1 << bits
    return width * (bits + 1), [
        (d * width + i, (d + 1) * width + j) for d in range(bits) for i in range(width) for j in (i, i ^ (1 << d))
    ]


def rings(*sizes):
    """Two layers in which every node has two neighbours, so that no count of neighbours tells the rings apart."""
    edges, first = [], 0
    for size in sizes:
        edges += [(first + i, first + size + j) for i in range(size) for j in (i, (i + 1) % size)]
        first += 2 * size
    return first, edges


def regular_layers(rng, width, depth):
    """Random layers in which every node has as many neighbours as every other."""
    edges = []
    for d in range(depth - 1):
        order = rng.sample(range(width), width)
        edges += [(d * width + i, (d + 1) * width + order[(i + j) % width]) for i in range(width) for j in (0, 1, 3)]
    return width * depth, edges


def repeated_layers(number):
    """Ten nodes a layer: a fork, four branches of two, and a join."""
    layer = [edge for i in (1, 3, 5, 7) for edge in ((0, i), (i, i + 1), (i + 1, 9))]
    inside = [(10 * n + a, 10 * n + b) for n in range(number) for a, b in layer]
    return 10 * number, inside + [(10 * n - 1, 10 * n) for n in range(1, number)]
