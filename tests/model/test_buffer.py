import copy
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from hipgraphs.errors import ArgumentError, GraphError
from hipgraphs.memory.allocation import MAX_BUFFER_BYTES
from hipgraphs.memory.buffer import placeholder
from hipgraphs.memory.foreign import as_buffer

DTYPES = st.sampled_from(["u1", "i2", "u4", "i8"])


def assert_same_view(buffer, array):
    assert (buffer.shape, buffer.dtype, buffer.nbytes) == (array.shape, array.dtype, array.nbytes)
    assert buffer.contiguous == array.flags.c_contiguous
    np.testing.assert_array_equal(buffer.numpy(), array)
    if array.size:
        assert buffer.address == array.ctypes.data
        assert (buffer.start, buffer.end) == getattr(np.lib, "array_utils", np).byte_bounds(array)


def numpy_view(array, step, argument):
    """None where NumPy refuses, or would copy."""
    try:
        result = getattr(array, step)(argument)
    except ValueError:
        return None
    return result if not array.size or np.may_share_memory(array, result) else None


@settings(max_examples=250)
@given(hnp.array_shapes(max_dims=4, max_side=4), DTYPES, st.data())
def test_views_agree_with_numpy(shape, dtype, data):
    array = np.arange(np.prod(shape)).astype(dtype).reshape(shape)
    buffer = as_buffer(array)
    for step in data.draw(st.lists(st.sampled_from(["index", "transpose", "reshape", "view"]), max_size=5)):
        if step == "index":
            index = data.draw(hnp.basic_indices(array.shape, allow_newaxis=True))
            parts = index if isinstance(index, tuple) else (index,)
            array, buffer = array[parts if ... in parts else (*parts, ...)], buffer[index]
        else:
            arguments = {
                "transpose": st.permutations(range(array.ndim)),
                "reshape": st.lists(st.integers(1, 4), max_size=2).flatmap(lambda s: st.permutations([*s, -1])),
                "view": DTYPES,
            }
            argument = data.draw(arguments[step])
            expected = numpy_view(array, step, argument)
            if expected is None:
                with pytest.raises(GraphError):
                    getattr(buffer, step)(argument)
            else:
                array, buffer = expected, getattr(buffer, step)(argument)
        assert_same_view(buffer, array)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: placeholder(-1), GraphError, "negative"),
        (lambda: placeholder(2.0), ArgumentError, "a shape is"),
        (lambda: placeholder(2, "floaty"), ArgumentError, "not a NumPy dtype"),
        (lambda: placeholder(2, object), ArgumentError, "plain data"),
        (lambda: placeholder(2, ">f4"), ArgumentError, "byte order"),
        (lambda: placeholder(2, space="gpu"), GraphError, "unknown memory space"),
        (lambda: placeholder(2, device=-1), GraphError, "ordinal"),
        (lambda: placeholder(2, pitched=True), GraphError, "two or more axes"),
        (lambda: placeholder(MAX_BUFFER_BYTES + 1), GraphError, "past the limit"),
        (lambda: placeholder(2)[2], IndexError, "out of bounds"),
        (lambda: placeholder(2)[0, 0], IndexError, "too many"),
        (lambda: placeholder(2)[[0, 1]], ArgumentError, "ints and slices"),
        (lambda: placeholder(2)[np.array([0, 1])], ArgumentError, "ints and slices"),
        (lambda: placeholder(2)[True], ArgumentError, "ints and slices"),
        (lambda: placeholder((2, 2)).transpose(0, 0), GraphError, "not an order"),
        (lambda: placeholder((2, 2)).transpose("a", 0), ArgumentError, "an axis must be an integer"),
        (lambda: placeholder(2).numpy(), GraphError, "no memory"),
        (lambda: as_buffer([1, 2]), ArgumentError, "not list"),
        (lambda: as_buffer(b"ab").write(0), GraphError, "read-only"),
    ],
)
def test_mistakes(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


def test_pitched_rows_are_padded():
    buffer = placeholder((2, 3, 100), "f4", pitched=True)
    assert buffer.strides == (1536, 512, 4)
    assert buffer.span().nbytes == 5 * 512 + 400


def test_a_host_array_is_shared_and_kept_alive():
    buffer = as_buffer(np.zeros((2, 3), "i4"))
    buffer[:, 1].write([7, 8])
    assert buffer.numpy().tolist() == [[0, 7, 0], [0, 8, 0]]


def test_closing_is_repeatable_and_reaches_every_view():
    with as_buffer(np.arange(4)) as buffer:
        view, contents = buffer[1:], buffer.numpy()
    buffer.close()
    with pytest.raises(GraphError, match="closed"):
        view.numpy()
    assert contents.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickle.dumps])
def test_an_address_is_never_copied_away_from_its_memory(duplicate):
    with pytest.raises(ArgumentError, match="cannot be pickled or deep-copied"):
        duplicate(as_buffer(np.arange(4)))
