"""MIGraphX's inference workloads. With MIGRAPHX_ONNX_DIR set, its own files there stand in for the built-in models."""

import os
from pathlib import Path

import numpy as np
import onnx
import onnx_runner
import pytest
from inference import models, reference
from inference.compiler import ModelError
from inference.session import Session, load
from numpy.lib.stride_tricks import sliding_window_view

import hipgraphs as hg

FILES = {
    "conv_relu_maxpool": "conv_relu_maxpool_test.onnx",
    "conv_dynamic_batch": "conv_dynamic_batch_test.onnx",
    "if_else": "if_pl_test.onnx",
    "loop_default": "loop_default_test.onnx",
    "loop_own_count": "loop_test_implicit_tripcnt.onnx",
}


def model(name):
    folder = os.environ.get("MIGRAPHX_ONNX_DIR")
    return load(Path(folder, FILES[name])) if folder else models.make(name)


def random(*shapes):
    rng = np.random.default_rng(0)
    return {str(number): rng.standard_normal(shape, "f4") for number, shape in enumerate(shapes)}


def convolved(x, w):
    return np.einsum("nchwij,fcij->nfhw", sliding_window_view(x, w.shape[2:], axis=(2, 3)), w)


def test_conv_relu_maxpool_with_copies_in_the_graph_and_with_device_buffers_on_a_stream(dev):
    inputs = random((1, 3, 32, 32), (1, 3, 5, 5), (1,))
    activations = np.maximum(convolved(inputs["0"], inputs["1"]) + inputs["2"], 0)
    expected = activations.reshape(1, 1, 14, 2, 14, 2).max(axis=(3, 5))

    hosted = Session(model("conv_relu_maxpool"), dev)
    assert [node.kind for node in hosted.executable.graph.nodes].count("memcpy") == 4
    result = hosted.run(inputs)["5"]
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(result, expected, atol=1e-4)

    direct = Session(model("conv_relu_maxpool"), dev, host_copies=False)
    assert {node.kind for node in direct.executable.graph.nodes} == {"kernel"}
    with dev.stream() as stream:
        outputs = direct.enqueue({name: dev.array(array) for name, array in inputs.items()}, stream=stream)
        stream.synchronize()
    np.testing.assert_allclose(outputs["5"].numpy(), expected, atol=1e-4)


def test_one_instantiation_serves_every_batch(dev, monkeypatch):
    session = Session(model("conv_dynamic_batch"), dev, shapes={"0": ((1, 4), 3, 4, 4), "1": (2, 3, 3, 3)})
    monkeypatch.setattr(dev.backend, "instantiate", lambda *_: pytest.fail("it was instantiated again"))
    for batch in (2, 4, 1, 3):
        inputs = random((batch, 3, 4, 4), (2, 3, 3, 3))
        output = session.run(inputs)["2"]
        assert output.shape == (batch, 2, 2, 2)
        np.testing.assert_allclose(output, convolved(*inputs.values()), atol=1e-4)
    with pytest.raises(ModelError, match="the batch is 5; it must be from 1 to 4"):
        session.run(random((5, 3, 4, 4), (2, 3, 3, 3)))


def test_if_takes_either_branch(dev):
    session = Session(model("if_else"), dev)
    for condition, first in [(True, 2), (False, 1), (True, 2)]:
        (output,) = session.run({"cond": condition, "x": np.full((2, 3), 1), "y": np.full((3, 3), 2)}).values()
        assert output.tolist() == np.arange(first, first + 6).reshape(2, 3).tolist()


@pytest.mark.parametrize(
    ("name", "limit", "length"),
    [("loop_default", 10, 10), ("loop_default", 15, 15), ("loop_own_count", 5, 5), ("loop_own_count", 20, 15)],
)
def test_a_loop_ends_on_its_condition_and_pads_its_scan_with_zeros(dev, name, limit, length):
    session = Session(model(name), dev, loop_limit=limit)
    others = {} if name == "loop_default" else {"keep_going_cond": [True]}
    shape = session.inputs["a"].shape
    _, endless = session.run(others | {"a": np.full(shape, 3), "b": np.full(shape, 1)}).values()
    assert endless.ravel().tolist() == ([4, 2] * length)[:length]
    last, scan = session.run(others | {"a": np.full(shape, 1), "b": np.full(shape, 2)}).values()
    assert (last.item(), scan.ravel().tolist()) == (2, [-2, 4] + [0] * (length - 2))


def test_a_loop_that_swaps_its_state_for_a_count_given_at_run_time():
    text = """(int64 n, float a, float b) => (float x, float y) {
        x, y = Loop(n, "", a, b) <body = b (int64 i, bool go, float p, float q) => (bool go, float sum, float p) {
            sum = Add(p, q)
        }>
    }"""
    session = Session(models.from_text(text), hg.device("cpu"))
    assert [session.run({"n": n, "a": 1, "b": 0})["x"] for n in (0, 1, 2, 6, 99)] == [1, 1, 2, 13, 89]


@pytest.mark.parametrize(
    ("node", "shapes"),
    [
        ("Conv <pads = [1, 0, 2, 1], strides = [2, 1], dilations = [1, 2], group = 2>", [(2, 4, 7, 8), (6, 2, 3, 2)]),
        ('Conv <auto_pad = "SAME_LOWER">', [(1, 2, 9), (3, 2, 4)]),
        ("Conv <strides = [1, 2, 3]>", [(2, 1, 4, 5, 7), (2, 1, 2, 2, 2)]),
        ("MaxPool <kernel_shape = [3, 2], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1>", [(2, 3, 6, 5)]),
        ('MaxPool <kernel_shape = [2, 2], strides = [2, 2], auto_pad = "SAME_UPPER">', [(1, 1, 5, 5)]),
        ("Add", [(2, 1, 4), (3, 1)]),
    ],
)
def test_attributes_mean_what_they_do_to_onnxs_own_operators(node, shapes):
    inputs = random(*shapes)
    names = [f'"{name}"' for name in inputs]
    made = models.from_text(f"(float {', float '.join(names)}) => (float y) {{ y = {node} ({', '.join(names)}) }}")
    session = Session(made, hg.device("cpu"), shapes=dict(zip(inputs, shapes, strict=True)))
    np.testing.assert_allclose(session.run(inputs)["y"], *reference.evaluate(made.graph, inputs, 0), atol=1e-5)


def test_wrong_inputs_are_named():
    session = Session(model("loop_default"), hg.device("cpu"))
    with pytest.raises(ModelError, match=r"the inputs are \['a', 'b'\], not \['a'\]"):
        session.run({"a": 1})
    with pytest.raises(ModelError, match=r"input 'b' is float32\[\], not int64\[2\]"):
        session.run({"a": 1, "b": [1, 2]})


def test_a_file_runs_with_shapes_from_the_command_line(chosen, tmp_path, capsys):
    path = tmp_path / "my modèl.txt"
    path.write_bytes(model("conv_dynamic_batch").SerializeToString())
    onnx_runner.main([str(path), "--shape", "0=2:3,3,4,4", "--shape", "1=2,3,3,3"])
    assert "batch 2: '2' (2, 2, 2, 2)" in capsys.readouterr().out


def one_node(node, batch=1):
    return models.from_text(f"(float[{batch},1,4,4] x) => (float y) {{ y = {node} }}").SerializeToString()


def short_of_weights():
    made = models.make("if_else")
    made.graph.initializer[0].CopyFrom(onnx.TensorProto(name="rising", dims=[2, 3], data_type=1, raw_data=b"1234"))
    return made.SerializeToString()


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (None, "cannot read it: No such file"),
        (b"", "damaged, or not an ONNX model"),
        (b"<html>Not found</html>", "damaged, or not an ONNX model"),
        (models.make("if_else").SerializeToString()[:200], "damaged, or not an ONNX model"),
        (short_of_weights(), "a tensor in it is damaged"),
        (one_node("Softmax(x)"), "unknown operator 'Softmax'; the operators are Add, "),
        (one_node("my.own.Relu(x)"), "unknown operator 'my.own.Relu'"),
        (one_node("Relu(z)"), "named 'z'"),
        (one_node("Add(x)"), "the Add node that makes ['y']"),
        (one_node("MaxPool <kernel_shape = [5, 5]> (x)"), "the window [5, 5] is larger than the input [4, 4]"),
        (one_node("MaxPool <kernel_shape = [2, 2], pads = [2, 0, 0, 0]> (x)"), "pads must be smaller"),
        (one_node("Conv (x, x)", batch="?"), "the number of filters cannot be dynamic"),
        (one_node("Conv <flavour = 1> (x, x)"), "flavour"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_in_one_line(tmp_path, monkeypatch, contents, message):
    monkeypatch.setenv("HIPGRAPHS_DEVICE", "cpu")
    path = tmp_path / "model.onnx"
    if contents is not None:
        path.write_bytes(contents)
    with pytest.raises(SystemExit) as stopped:
        onnx_runner.main([str(path)])
    (line,) = stopped.value.code.splitlines()
    assert line.startswith(f"error: {path}: ") and message in line
