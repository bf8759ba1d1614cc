"""NumPy 1 wraps an int round where NumPy 2 refuses it. Every way in must refuse it on both."""

import numpy as np
import pytest

import hipgraphs as hg

BYTES = hg.placeholder(4, "u1")
TAKES_BYTES = hg.Kernel("__global__ void k(uchar2 v) {}", "k")
WAYS = {
    "array": lambda n: hg.device("cpu").array([n], "u1"),
    "write": lambda n: hg.device("cpu").empty(1, "u1").write(n),
    "memset": lambda n: hg.Graph().memset(BYTES, n),
    "vector argument": lambda n: hg.Graph().kernel(TAKES_BYTES, (n, 0), grid=1, block=1),
    "operand": lambda n: hg.ops.elementwise(hg.Graph(), BYTES, "x + n", x=BYTES, n=n),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("number", [256, -1])
def test_an_int_that_does_not_fit_is_refused(way, number):
    WAYS[way](255)
    with pytest.raises(hg.Error, match="out of"):
        WAYS[way](number)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_file_with_such_an_int_is_refused(tmp_path):
    graph, path = hg.Graph(), tmp_path / "graph.json"
    graph.memset(BYTES, hg.Param("value", np.uint8(123)))
    hg.save(graph, path, standalone=True)
    path.write_text(path.read_text().replace(": 123", ": 379"))
    with pytest.raises(hg.FormatError, match="out of"):
        hg.load(path)
