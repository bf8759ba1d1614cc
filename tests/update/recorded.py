"""Reads the drivers' recorded verdicts in data/."""

import functools
import gzip
import json
from pathlib import Path

import hipgraphs as hg

SOURCE = """
__global__ void add(int* a, int* b, int* c, unsigned long n) {}
__global__ void sub(int* a, const int* b, float scale) {}
__global__ void noargs() {}
__global__ void bigargs(double a, double b, double c, double d, double e, double f, double g, double h) {}
"""
SPACES = ("device", "pinned", "pageable")
DESTINATIONS, SOURCES = ({space: hg.placeholder(64 << 20, space=space) for space in SPACES} for _ in range(2))
INTS = hg.placeholder(1024, "i4")
ARGUMENTS = {"add": (INTS, INTS, INTS, 1024), "sub": (INTS, INTS, 1.0), "noargs": (), "bigargs": (0.0,) * 8}
KERNELS = {name: hg.Kernel(SOURCE, name) for name in ARGUMENTS}
EVENTS = hg.Event(), hg.Event()


def add_node(graph, /, kind, **node):
    if kind == "kernel":
        name = node.pop("fn")
        return graph.kernel(KERNELS[name], *ARGUMENTS[name], **node, after=())
    if kind in ("memset", "memcpy"):
        dst = DESTINATIONS[node["dst"]][node["offset"] :]
        size = {"width": node["width"], "height": node["height"], "after": ()}
        if kind == "memcpy":
            return graph.memcpy(dst, SOURCES[node["src"]], dst_pitch=node["pitch"], src_pitch=node["pitch"], **size)
        dst = dst[: len(dst) - len(dst) % node["elem"]].view(f"u{node['elem']}")
        return graph.memset(dst, node["value"], pitch=node["pitch"], **size)
    if kind in ("record", "wait"):
        return getattr(graph, kind)(EVENTS[node["event"]], after=())
    if kind == "child":
        return graph.child(build(node["graph"]), after=())
    return graph.host(print, after=()) if kind == "host" else graph.empty(after=())


def build(described):
    graph = hg.Graph()
    nodes = [add_node(graph, **node) for node in described["nodes"]]
    for source, target in described["edges"]:
        graph.add_edge(nodes[source], nodes[target])
    return graph


def read_lines(vendor):
    with gzip.open(Path(__file__).parent / "data" / f"{vendor}.jsonl.gz", "rt") as file:
        return list(file)


def sample(vendor, every):
    """(old, new) for some of the cases, without building the rest."""
    return [(build(case["old"]), build(case["new"])) for case in map(json.loads, read_lines(vendor)[::every])]


@functools.cache
def cases(vendor):
    """(old, new, (code, path, from_path)) for each recorded case."""
    lines = map(json.loads, read_lines(vendor))
    paths = ("error_node", "error_from")
    return [
        (build(c["old"]), build(c["new"]), (c["result"], *(c[key] and tuple(c[key]) for key in paths))) for c in lines
    ]
