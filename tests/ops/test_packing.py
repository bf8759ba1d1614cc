import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hipgraphs as hg
from hipgraphs.ops import pack, pack_offsets, unpack


def check_round_trip(dev, dtype, sizes, alignment, skew=0):
    """The tensors lie one element apart in a pool, so that they start at every sort of address."""
    starts = np.cumsum([0] + [size + 1 for size in sizes]).tolist()
    values = np.random.default_rng(0).integers(1, 99, starts[-1]).astype(dtype)
    pool, back = dev.array(values), dev.zeros(values.size, dtype)
    places = [slice(start, start + size) for start, size in zip(starts, sizes, strict=False)]
    offsets = pack_offsets([pool[place] for place in places], alignment=alignment)
    expected = np.pad(np.zeros(offsets[-1, 1], dtype), (skew, 20), constant_values=100)
    g, packed = hg.Graph(), dev.array(np.full_like(expected, 100))
    pack(g, packed[skew:], (pool[place] for place in places), alignment=alignment)
    unpack(g, [back[place] for place in places], packed[skew:], alignment=alignment)
    g.instantiate(dev).launch()
    for place, (begin, end) in zip(places, offsets, strict=True):
        expected[skew + begin : skew + end] = values[place]
    np.testing.assert_array_equal(packed.numpy(), expected)
    values[np.array(starts[1:]) - 1] = 0
    np.testing.assert_array_equal(back.numpy(), values)
    return g


@settings(max_examples=25)
@given(
    dtype=st.sampled_from(["u1", "i2", "f4", "f8"]),
    sizes=st.lists(st.integers(0, 40) | st.integers(8180, 8200) | st.integers(0, 40_000), min_size=1, max_size=9),
    alignment=st.sampled_from([1, 2, 8, 16, 256, 65536]),
    skew=st.integers(0, 9),
)
def test_any_sizes_at_any_addresses_go_in_and_come_back(dev, dtype, sizes, alignment, skew):
    check_round_trip(dev, dtype, sizes, alignment, skew)


@pytest.mark.parametrize(("count", "kind"), [(256, "kernel"), (521, "child")])
def test_any_number_of_tensors_make_one_node(dev, count, kind):
    g = check_round_trip(dev, "f4", [n % 7 for n in range(count)], 64)
    assert [node.kind for node in g.nodes] == [kind, kind]


def test_the_arguments_fit_what_hip_allows():
    assert pack(hg.Graph(), hg.placeholder(9999), [hg.placeholder(1)] * 256).op.kernel.signature.size <= 4096


def test_it_waits_for_each_tensors_writer_and_follows_parameters_and_updates(dev):
    a, b, c = (dev.array(np.full(3, n, "i4")) for n in (1, 2, 3))
    g, packed = hg.Graph(), dev.zeros(7, "i4")
    writer = g.memset(a, 9)
    node = pack(g, packed, [a, hg.Param("second", b)])
    assert g.edges == [(writer, node)]
    exe = g.instantiate(dev)
    exe.launch(second=c)
    assert packed.numpy().tolist() == [9, 9, 9, 0, 3, 3, 3]
    other = hg.Graph()
    other.memset(a, 8)
    pack(other, packed, [b[:1], c[:2], a], alignment=8)
    exe.update(other)
    exe.launch()
    assert packed.numpy().tolist() == [2, 0, 3, 3, 8, 8, 8]


PACKED, TENSOR = hg.placeholder(16, "f4"), hg.placeholder(6, "f4")


@pytest.mark.parametrize(
    ("packed", "tensors", "alignment", "message"),
    [
        (PACKED, [], 16, "there are no tensors"),
        (PACKED, TENSOR, 16, "tensors is a list of buffers, not Buffer"),
        (PACKED, [TENSOR, 3], 16, "tensor 1: expected a buffer"),
        (PACKED, [np.ones(3, "f4")], 16, "a GPU cannot reach tensor 0"),
        (PACKED, [TENSOR[::2]], 16, "tensor 0, .* is not contiguous"),
        (PACKED[::2], [TENSOR], 16, "the packed buffer, .* is not contiguous"),
        (PACKED, [TENSOR, TENSOR.view("i4")], 16, "tensor 1 is int32 and tensor 0 is float32"),
        (PACKED.view("i4"), [TENSOR], 16, "the packed buffer is int32"),
        (PACKED, [hg.placeholder(1, "V3")], 16, "3 bytes, which is not a power of two"),
        (PACKED, [TENSOR], 24, "24 bytes, which is not a power of two"),
        (PACKED, [TENSOR], 0, "alignment is 0"),
        (PACKED, [TENSOR[:1], TENSOR[1:]], 64, "has 16 elements, and the tensors need 21"),
        (PACKED, [TENSOR, PACKED[7:9]], 16, "tensor 1 overlaps the packed buffer"),
    ],
)
def test_bad_input_is_named_and_adds_no_node(packed, tensors, alignment, message):
    g = hg.Graph()
    with pytest.raises(hg.GraphError, match=f"^pack: .*{message}"):
        pack(g, packed, tensors, alignment=alignment)
    with pytest.raises(hg.GraphError, match=f"^unpack: .*{message}"):
        unpack(g, tensors, packed, alignment=alignment)
    assert len(g) == 0


def test_tensors_that_overlap_can_be_packed_but_not_unpacked():
    g, tensors = hg.Graph(), [TENSOR[2:], TENSOR[:3]]
    pack(g, PACKED, tensors)
    with pytest.raises(hg.GraphError, match="tensors 1 and 0 overlap"):
        unpack(g, tensors, PACKED)
