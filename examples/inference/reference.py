"""What a model should give: onnx's own NumPy operators, with If and Loop as loose as the runner takes them."""

import numpy as np
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

from inference.compiler import ModelError, attributes


def evaluate(graph, values, loop_limit):
    """The outputs of `graph`, in order. Scan outputs have only the rows of iterations that ran."""
    values = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer} | values
    for node in graph.node:
        inputs = [values[name] if name else None for name in node.input]
        if node.op_type == "If":
            results = evaluate(
                attributes(node)["then_branch" if inputs[0].item() else "else_branch"], values, loop_limit
            )
        elif node.op_type == "Loop":
            results = _loop(attributes(node)["body"], values, loop_limit, *inputs)
        else:
            results = _operate(node, inputs)
        values.update(zip(node.output, map(np.asarray, results), strict=False))
    return [values[output.name] for output in graph.output]


def _operate(node, inputs):
    try:
        return ReferenceEvaluator(node).run(None, dict(zip(node.input, inputs, strict=True)))
    except (LookupError, RuntimeError, TypeError, ValueError) as error:
        raise ModelError(f"it cannot be checked: onnx's own {node.op_type} refuses a node: {error!r}") from None


def _loop(body, outer, loop_limit, trips, condition, *carried):
    limit = loop_limit if trips is None else min(loop_limit, trips.item())
    state, rows = [np.array(True) if condition is None else condition, *carried], []
    while len(rows) < limit and state[0].item():
        inputs = dict(zip((value.name for value in body.input), [np.array(len(rows)), *state], strict=True))
        outputs = evaluate(body, outer | inputs, loop_limit)
        state = outputs[: len(state)]
        rows.append(outputs[len(state) :])
    return state[1:] + [np.array([row[n] for row in rows]) for n in range(len(body.output) - len(state))]


def check(model, inputs, outputs, loop_limit):
    for (name, actual), expected in zip(outputs.items(), evaluate(model.graph, inputs, loop_limit), strict=True):
        if actual.ndim and len(actual) > len(expected):
            rows, expected = expected, np.zeros_like(actual)
            expected[: len(rows)] = rows.reshape(-1, *actual.shape[1:])
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(actual, expected.reshape(actual.shape), atol=1e-5 * scale, err_msg=name)
