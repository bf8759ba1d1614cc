"""Mistakes with devices, streams and executables get clear errors."""

import copy
import pickle

import numpy as np
import pytest

import hipgraphs as hg
from tests.runtime.kernels import ONE, put


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_what_stands_for_a_driver_object_cannot_be_copied(dev, duplicate):
    for thing in (dev, dev.stream(), hg.Graph().instantiate(dev)):
        with pytest.raises(hg.ArgumentError, match="cannot be copied or pickled"):
            duplicate(thing)


def test_a_refusal_can_be_sent_to_another_process(dev):
    g = hg.Graph()
    g.memset(dev.empty(4), 0)
    with pytest.raises(hg.UpdateError) as caught:
        hg.Graph().instantiate(dev).update(g)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_bad_values_change_nothing(dev):
    y = dev.array(np.arange(3, dtype=">i4"))
    for values, message in (
        ([1, 2], r"shape \(2,\) cannot be broadcast"),
        ("a", "do not make"),
        (2**40, "do not make"),
    ):
        with pytest.raises(hg.GraphError, match=message):
            y.write(values)
    with pytest.raises(hg.ArgumentError, match="do not make an array"):
        dev.array([[1], [2, 3]])
    with pytest.raises(hg.ArgumentError, match="a name is a string"):
        dev.empty(1, name=3)
    assert y.numpy().tolist() == [0, 1, 2]


def test_a_node_of_the_executables_own_graph_can_be_changed(dev):
    y, g = dev.zeros(1, "i4"), hg.Graph()
    g.kernel(put, y, 1, **ONE)
    exe = g.instantiate(dev)
    exe.change(exe.graph[0], value=2)
    exe.launch()
    assert y.numpy() == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "gpu"}, "unknown device 'gpu'"),
        ({"name": 0}, "named by a string"),
        ({"name": "cuda", "seed": 1}, "for the CPU device"),
        ({"name": "cpu", "driver": "rocm"}, "unknown driver 'rocm'"),
    ],
)
def test_a_device_that_makes_no_sense(arguments, message):
    with pytest.raises(hg.GraphError, match=message):
        hg.device(**arguments)
