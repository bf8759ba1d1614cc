"""Draws verdict.svg: python docs/images/make_verdict.py [OUTPUT]"""

import sys
from pathlib import Path

import hipgraphs as hg

SOURCE = """
__global__ void filter(float* out, const float* in) {}
__global__ void add(float* out, const float* a, const float* b) {}
"""
FILTER, ADD = hg.Kernel(SOURCE, "filter"), hg.Kernel(SOURCE, "add")
x, left, right, y = (hg.placeholder(4096, "f4", name=name) for name in ("x", "left", "right", "y"))
host = hg.placeholder(4096, "f4", space="pinned")


def build(order, grid):
    graph = hg.Graph()
    graph.memcpy(x, host, name="upload")
    graph.kernel(FILTER, left, x, grid=grid, block=256, name="blur")
    graph.memset(right, 0, after=(), name="clear")
    graph.kernel(FILTER, right, x, grid=16, block=256, after=["upload", "clear"], name="edges")
    graph.kernel(ADD, y, left, right, grid=16, block=256, after=order, name="sum")
    graph.memcpy(host, y, name="download")
    return graph


verdict = hg.check_update(build(["blur", "edges"], 16), build(["edges", "blur"], 32), "cuda")
hg.draw(verdict, sys.argv[1] if sys.argv[1:] else Path(__file__).with_name("verdict.svg"))
