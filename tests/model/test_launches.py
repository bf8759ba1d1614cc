"""Kernel nodes, and the named parameters that they take."""

import struct

import numpy as np
import pytest

from hipgraphs.errors import ArgumentError, GraphError
from hipgraphs.graph.graph import Graph
from hipgraphs.graph.params import Param
from hipgraphs.kernels.kernel import Kernel
from hipgraphs.memory.buffer import placeholder
from tests.model.examples import AXPY, axpy, floats

X, Y = floats(), floats()


def closed():
    with floats() as buffer:
        return buffer


@pytest.mark.parametrize(
    ("x", "a", "n"),
    [(X, 2.0, 4), (X, 2, np.uint8(4)), (X, np.float64(2), 4), (Param("x", X), Param("a", 2.0), 4)],
)
def test_every_spelling_of_the_arguments_packs_the_same(x, a, n):
    assert axpy(Graph(), Y, x, a, n).op.packed == struct.pack("QQfi", Y.address, X.address, 2, 4)


def test_vectors_bools_and_null_pointers_are_packed():
    kernel = Kernel("__global__ void k(bool on, float2 v, void* p) {}", "k")
    op = Graph().kernel(kernel, True, (1, 2), None, grid=1, block=1).op
    assert op.packed == struct.pack("<?7xffQ", True, 1, 2, 0)
    with pytest.raises(GraphError, match="2 is out of range for bool"):
        op.changed(on=2)
    with pytest.raises(ArgumentError, match="takes 8 bytes"):
        op.changed(v=b"abc")


def test_the_launch_configuration_is_kept():
    options = {"grid": [4, 2], "block": (8, 4, 2), "shared": 64, "priority": -1, "cluster": 2}
    config = axpy(Graph(), Y, X, **options, cooperative=True).op.config
    assert (config.grid, config.block, config.cluster) == ((4, 2, 1), (8, 4, 2), (2, 1, 1))
    assert (config.shared, config.priority, config.cooperative) == (64, -1, True)


@pytest.mark.parametrize(
    ("args", "error", "message"),
    [
        ((Y, X, 2.0), ArgumentError, r"axpy\(y, x, a, n\) takes 4 arguments, not 3"),
        ((Y, X, 2.0, 4, 5), ArgumentError, "takes 4 arguments, not 5"),
        ((Y, placeholder(4, "f8"), 2.0, 4), ArgumentError, r"argument 1 \(x\).*points to float32"),
        ((Y, 4096, 2.0, 4), ArgumentError, "expected a buffer"),
        ((Y, np.zeros(4, "f4"), 2.0, 4), ArgumentError, "cannot reach"),
        ((Y, X[::2], 2.0, 4), GraphError, "not contiguous"),
        ((Y, placeholder(9)[1:].view("f4"), 2.0, 4), GraphError, "not aligned"),
        ((Y, closed(), 2.0, 4), GraphError, "closed"),
        ((Y, X, X, 4), ArgumentError, r"argument 2 \(a\)"),
        ((Y, X, "2", 4), ArgumentError, "float32 number"),
        ((Y, X, np.array(2.0), 4), ArgumentError, "float32 number"),
        ((Y, X, 1e39, 4), GraphError, "out of range for float32"),
        ((Y, X, 2.0, 4.0), ArgumentError, "given the float"),
        ((Y, X, 2.0, 2**31), GraphError, "out of range for int32"),
    ],
)
def test_argument_mistakes(args, error, message):
    with pytest.raises(error, match=rf"^kernel 'scale' \(#0\): .*{message}"):
        Graph().kernel(AXPY, *args, grid=1, block=1, name="scale")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": -1}, "grid.x is -1"),
        ({"grid": 1.0}, "must be an integer"),
        ({"grid": (1, 65536)}, "grid.y is 65,536"),
        ({"grid": (1, 1, 1, 1)}, "one to three"),
        ({"grid": Param("n", 4)}, "needs range"),
        ({"grid": Param("n", 8, range=(1, 8)) // 4}, "at one end of its range"),
        ({"block": 1025}, "block.x is 1,025"),
        ({"block": (1, 1, 65)}, "block.z is 65"),
        ({"block": (32, 33)}, "1,056 threads"),
        ({"shared": -1}, "shared is -1"),
        ({"grid": 3, "cluster": 2}, "must divide the grid"),
    ],
)
def test_impossible_configurations(options, message):
    with pytest.raises(GraphError, match=rf"^kernel 'axpy' \(#0\): .*{message}"):
        axpy(Graph(), Y, X, **options)


def test_launch_bounds_limit_the_block():
    kernel = Kernel("__global__ void __launch_bounds__(64) k() {}", "k")
    with pytest.raises(GraphError, match="launch bounds of 64"):
        Graph().kernel(kernel, grid=1, block=65)


def test_only_a_kernel_can_be_launched():
    with pytest.raises(ArgumentError, match="not str"):
        Graph().kernel("axpy", grid=1, block=1)


def test_new_values_reach_arguments_and_grids():
    n, other = Param("n", 4, range=(1, 1000)), floats()
    op = axpy(Graph(), Y, Param("x", X), n=2 * n - 1, grid=(n + 255) // 256).op
    changed = op.given({"n": n.with_value(513), "x": Param("x", other)})
    assert changed.packed == struct.pack("QQfi", Y.address, other.address, 2, 1025)
    assert (op.config.grid, changed.config.grid) == ((1, 1, 1), (3, 1, 1))
    assert op.given({"unused": Param("unused", 1)}).fields() == op.fields()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Param("not a name", 1), "identifier"),
        (lambda: Param("stream", 1), "other than 'stream'"),
        (lambda: Param("a", "1"), "a number or a buffer"),
        (lambda: Param("n", 9, range=(1, 8)), "outside its range"),
        (lambda: Param("n", 1.0, range=(1, 8)), "takes an integer"),
        (lambda: Param("n", 1, range=8), "lowest, highest"),
        (lambda: Param("a", 1.0) + 1, "only integers"),
        (lambda: Param("n", 1) // 0, "positive constant"),
        (lambda: sum([Param("n", 1)] * 1000), "limited to"),
        (lambda: Param("a", 1).with_value(X), "takes a number"),
        (lambda: Param("x", X).with_value(floats(5)), r"takes float32\[4\]"),
    ],
)
def test_parameter_mistakes(mistake, message):
    with pytest.raises(GraphError, match=message):
        mistake()


def test_one_name_has_one_value_until_its_last_user_changes():
    g = Graph()
    first, second = (axpy(g, Y, X, Param("a", 2.0)) for _ in range(2))
    for attempt in (lambda: axpy(g, Y, X, Param("a", 3.0)), lambda: g.change(first, a=Param("a", 3.0))):
        with pytest.raises(GraphError, match="disagrees"):
            attempt()
    g.change(second, a=1.0)
    g.change(first, a=Param("a", 3.0))
    assert g.snapshot().params["a"].value == 3
    g.remove(first)
    axpy(g, Y, X, Param("a", 4.0))
    assert g.snapshot().params["a"].value == 4
