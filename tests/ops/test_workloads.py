"""MegEngine's elementwise and packing workloads: at full size on an NVIDIA GPU, and scaled down elsewhere."""

import numpy as np
import pytest

import hipgraphs as hg
from benchmarks.workloads_cases import EXPRESSIONS, SHAPES, TENSOR_SETS, operand_shapes

# Each stays odd or even, as it decides whether vectors cross the ends of rows.
SMALLER = {64: 6, 256: 8, 511: 5, 509: 7, 11583: 83, 11587: 87, 32: 2, 128: 4, 56: 28, 10000: 100}


def scaled_down(shape):
    return tuple(SMALLER.get(size, size) for size in shape)


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_elementwise_workloads_equal_numpy_bit_for_bit(dev, expression):
    rng = np.random.default_rng(0)
    for first, second in (map(scaled_down, shapes) for shapes in SHAPES):
        arrays = {name: rng.standard_normal(s, "f4") for name, s in operand_shapes(expression, first, second).items()}
        g, out = hg.Graph(), dev.empty(first, "f4")
        hg.ops.elementwise(g, out, expression, **{name: dev.array(array) for name, array in arrays.items()})
        assert [node.kind for node in g.nodes] == ["kernel"]
        g.instantiate(dev).launch()
        np.testing.assert_array_equal(out.numpy(), eval(expression, {"maximum": np.maximum}, arrays))


@pytest.mark.cuda
@pytest.mark.parametrize(("first", "second"), SHAPES, ids=str)
def test_elementwise_workloads_at_full_size_equal_pytorch_bit_for_bit(first, second):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    for expression in EXPRESSIONS:
        tensors = {name: torch.randn(s, device="cuda") for name, s in operand_shapes(expression, first, second).items()}
        g, out = hg.Graph(), torch.full(first, torch.nan, device="cuda")
        hg.ops.elementwise(g, out, expression, **tensors)
        g.instantiate(hg.device("cuda")).launch()
        assert torch.equal(out, eval(expression, {"maximum": torch.clamp_min}, tensors))


@pytest.mark.cuda
def test_more_than_2_to_the_32_elements_are_broadcast_reversed_and_packed():
    torch, dev = pytest.importorskip("torch"), hg.device("cuda")
    rows, columns = 65_539, 65_543
    if torch.cuda.mem_get_info()[0] < 6 * rows * columns:
        pytest.skip("it needs 26 GB of free GPU memory")
    a, b = (torch.randint(256, shape, dtype=torch.uint8, device="cuda") for shape in [(rows, columns), (rows, 1)])
    g, out, packed = hg.Graph(), torch.zeros_like(a), a.new_ones(rows * columns + 2 * rows + 64)
    hg.ops.elementwise(g, out, "a + b", a=dev.wrap(a)[::-1], b=b)
    hg.ops.pack(g, packed, [b, out, b])
    g.instantiate(dev).launch()
    assert torch.equal(out, a.flip(0).add_(b))
    for tensor, (begin, end) in zip([b, out, b], hg.ops.pack_offsets([b, out, b]).tolist(), strict=True):
        assert torch.equal(packed[begin:end], tensor.view(-1))


@pytest.mark.parametrize("dtype", ["int16", "int32", "float32"])
@pytest.mark.parametrize("shapes", TENSOR_SETS, ids=lambda shapes: f"{len(shapes)} tensors")
def test_packing_workloads_and_their_way_back(dev, shapes, dtype):
    rng = np.random.default_rng(0)
    shapes = [
        shape if dev.kind == "cuda" else tuple(min(size, 31) for size in shape) if len(shape) == 3 else shape
        for shape in shapes
    ]
    arrays = [rng.integers(1, 30_000, shape).astype(dtype) for shape in shapes]
    tensors = [dev.array(array) for array in arrays]
    for alignment in (1, 16, 256):
        expected, table = np.zeros(0, dtype), []
        for array in arrays:
            gap = np.zeros(-expected.nbytes % alignment // array.itemsize, dtype)
            expected = np.concatenate([expected, gap, array.ravel()])
            table.append([expected.size - array.size, expected.size])
        assert hg.ops.pack_offsets(tensors, alignment=alignment).tolist() == table

        g, packed = hg.Graph(), dev.array(np.full(expected.size + 9, -1, dtype))
        copies = [dev.zeros(shape, dtype) for shape in shapes]
        hg.ops.pack(g, packed, tensors, alignment=alignment)
        hg.ops.unpack(g, copies, packed, alignment=alignment)
        assert [node.kind for node in g.nodes] == ["kernel", "kernel"]
        g.instantiate(dev).launch()
        assert np.array_equal(packed.numpy(), np.concatenate([expected, [-1] * 9]))
        assert all(np.array_equal(copy.numpy(), array) for copy, array in zip(copies, arrays, strict=True))
