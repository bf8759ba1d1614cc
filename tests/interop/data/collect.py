"""Writes pytorch.jsonl.gz: graphs that PyTorch captured, as saved, and the driver's verdicts. Needs an NVIDIA GPU.

python -m tests.interop.data.collect OUTPUT
"""

import gzip
import itertools
import json
import sys
import tempfile
from pathlib import Path

import hipgraphs as hg
from tests.interop.driver_calls import driver_verdict
from tests.interop.torch_graphs import FAMILIES, family


def record(name, file):
    graphs, files, cuda = family(name), {}, hg.device("cuda")
    for key, graph in graphs.items():
        hg.save(graph, file)
        files[key] = file.read_text()
    verdicts = [
        [old, new, *driver_verdict(cuda, graphs[old].raw_cuda_graph(), graphs[new].raw_cuda_graph())]
        for old, new in itertools.product(graphs, repeat=2)
    ]
    return {"family": name, "files": files, "verdicts": verdicts}


def collect(output):
    with tempfile.TemporaryDirectory() as folder, gzip.open(output, "wt") as lines:
        for name in FAMILIES:
            print(json.dumps(record(name, Path(folder) / "graph.json")), file=lines)


if __name__ == "__main__":
    collect(sys.argv[1])
