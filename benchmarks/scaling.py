"""Every public operation at two sizes, on the shapes that tempt it to be quadratic: python -m benchmarks.scaling"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import hipgraphs as hg
from benchmarks.measure import hardware, table

ADD = hg.Kernel("__global__ void add(int* y, const int* x, int a) { *y += *x + a; }", "add")
Shape = Callable[[hg.Device, int], Callable[[int], hg.Graph]]


def chain(dev: hg.Device, nodes: int) -> Callable[[int], hg.Graph]:
    y, x = dev.zeros(1, "i4"), dev.zeros(1, "i4")
    return lambda a: _graph([(y, x)] * nodes, a)


def fan(dev: hg.Device, nodes: int) -> Callable[[int], hg.Graph]:
    """One writer, many readers of it, and a writer that waits for them all."""
    x, ys = dev.zeros(1, "i4"), [dev.empty(1, "i4") for _ in range(nodes - 2)]
    return lambda a: _graph([(x, x), *((y, x) for y in ys), (x, x)], a)


def slices(dev: hg.Device, nodes: int) -> Callable[[int], hg.Graph]:
    """Each slice of one buffer is written, out of order, from another; then the whole is read."""
    whole, count = dev.zeros(nodes, "i4"), nodes - 1
    pairs = [(whole[i * 7919 % count :][:1], whole[i // 2 :][:2]) for i in range(count)]
    return lambda a: _graph([*pairs, (whole[-1:], whole)], a)


def _graph(operands: list[tuple[hg.Buffer, hg.Buffer]], a: int) -> hg.Graph:
    graph, param = hg.Graph(), hg.Param("a", a)
    for y, x in operands:
        graph.kernel(ADD, y, x, param, grid=1, block=1)
    return graph


def _backwards(graph: hg.Graph) -> hg.Graph:
    other = hg.Graph()
    nodes = {node: other.add(node.op, ()) for node in reversed(graph.nodes)}
    for source, target in graph.edges:
        other.add_edge(nodes[source], nodes[target])
    return other


def operations(dev: hg.Device, build: Callable[[int], hg.Graph], file: Path) -> Iterator[str]:
    """Does each operation, then names it."""
    old = build(1)
    yield "build"
    new = build(2)
    yield ""
    backwards = _backwards(new)
    yield "add_edge"
    copy = old.copy()
    yield "copy"
    copy.remove(*copy.nodes[::2])
    yield "remove half"
    for driver in ("cuda", "hip"):
        verdict = hg.check_update(old, backwards, driver)
        yield f"check_update, {driver}"
    str(verdict), hg.diff(old, backwards, "cuda")
    yield "explain and diff"
    assert hg.align(old, backwards, ("cuda", "hip")) is not None
    yield "align"
    assert not hg.find_races(old)
    yield "find_races"
    hg.optimize(old)
    yield "optimize"
    hg.save(old, file)
    yield "save"
    hg.load(file)
    yield "load"
    hg.from_networkx(hg.to_networkx(old))
    yield "networkx, both ways"
    hg.draw(old)._repr_svg_()
    yield "draw"
    exe = old.instantiate(dev)
    yield "instantiate"
    exe.launch(a=3)
    dev.synchronize()
    yield "rebind and launch"
    exe.update(new)
    yield "update"
    exe.become(old)
    yield "become"


def microseconds_per_node(shape: Shape, nodes: int) -> dict[str, float]:
    dev, times = hg.device("cpu"), {}
    with tempfile.TemporaryDirectory() as folder:
        steps = operations(dev, shape(dev, nodes), Path(folder, "graph.json"))
        start = time.process_time()
        for name in steps:
            times[name], start = 1e6 * (time.process_time() - start) / nodes, time.process_time()
    del times[""]
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=10_000, help="the smaller size; the larger is ten times that")
    small, shapes = parser.parse_args().nodes, (chain, fan, slices)
    microseconds_per_node(chain, 10)  # imports and compiles
    results = [[microseconds_per_node(shape, nodes) for nodes in (small, 10 * small)] for shape in shapes]
    rows = [[name, *(f"{a[name]:.1f}, {b[name]:.1f}" for a, b in results)] for name in results[0][0]]
    print(f"Microseconds a node at {small:,} and {10 * small:,} nodes. {hardware(hg.device('cpu'))}\n")
    print(table(["operation", *(shape.__name__ for shape in shapes)], rows))


if __name__ == "__main__":
    main()
