"""An ONNX graph's nodes as nodes of a hipgraphs graph."""

from dataclasses import dataclass, field, replace

import numpy as np
from onnx import helper, numpy_helper

import hipgraphs as hg
from inference import windows

STORE_ROW = hg.Kernel(
    """
__global__ void store_row(char* rows, const char* row, const long long* index, long long bytes) {
  long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (i < bytes) rows[*index * bytes + i] = row[i];
}""",
    "store_row",
)


class ModelError(Exception):
    """The model cannot be read or run, or was given the wrong inputs."""


@dataclass(frozen=True)
class Tensor:
    """Memory is for the largest batch. `constant` is the contents, where the model states them."""

    memory: hg.Buffer | hg.Param
    shape: tuple[int, ...]
    dtype: np.dtype
    batch_axis: int | None = None
    constant: np.ndarray | None = None


@dataclass
class Scope:
    """A graph under construction, and the tensors that its nodes can name."""

    device: hg.Device
    loop_limit: int
    batch: hg.Param | None
    tensors: dict[str, Tensor] = field(default_factory=dict)
    graph: hg.Graph = field(default_factory=hg.Graph)

    def tensor(self, shape, dtype, batch_axis=None):
        return Tensor(self.device.empty(shape, dtype), tuple(shape), np.dtype(dtype), batch_axis)

    def constant(self, values):
        return Tensor(self.device.array(values), values.shape, values.dtype, constant=values)

    def rows(self, tensor):
        return self.batch if tensor.batch_axis == 0 else tensor.shape[0]

    def inner(self):
        return replace(self, tensors=dict(self.tensors), graph=hg.Graph())

    def assign(self, target, source):
        if (target.memory.size, target.dtype) != (np.prod(source.shape), source.dtype):
            raise ValueError(f"{source.dtype}{list(source.shape)} cannot replace {target.dtype}{list(target.shape)}")
        self.graph.memcpy(target.memory, source.memory)
        return target

    def copy(self, source):
        return self.assign(self.tensor(source.shape, source.dtype, source.batch_axis), source)

    def add(self, proto):
        """Add an ONNX graph's nodes, and return its outputs."""
        self.tensors |= {stated.name: self.constant(numpy_helper.to_array(stated)) for stated in proto.initializer}
        for node in proto.node:
            if node.op_type not in OPERATORS or node.domain not in ("", "ai.onnx"):
                name = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
                raise ModelError(f"unknown operator {name!r}; the operators are {', '.join(OPERATORS)}")
            inputs = [self._find(name) if name else None for name in node.input]
            try:
                results = OPERATORS[node.op_type](self, *inputs, **attributes(node))
            except (ValueError, TypeError, AttributeError, ArithmeticError, IndexError) as error:
                raise ModelError(f"the {node.op_type} node that makes {list(node.output)}: {error}") from None
            # Real files name fewer outputs than a branch makes.
            self.tensors.update(zip(node.output, results, strict=False))
        return [self._find(output.name) for output in proto.output]

    def _find(self, name):
        if name not in self.tensors:
            raise ModelError(f"nothing that this runner computes is named {name!r}")
        return self.tensors[name]


def attributes(node):
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def pointwise(expression, names, dtype=None):
    def operator(scope, *inputs):
        shape = np.broadcast_shapes(*(tensor.shape for tensor in inputs))
        axes = (t.batch_axis + len(shape) - len(t.shape) for t in inputs if t.batch_axis is not None)
        out = scope.tensor(shape, dtype or inputs[0].dtype, next(axes, None))
        operands = {name: tensor.memory for name, tensor in zip(names, inputs, strict=True)}
        hg.ops.elementwise(scope.graph, out.memory, expression, rows=scope.rows(out) if shape else None, **operands)
        return [out]

    return operator


def constant(scope, **stated):
    ((kind, value),) = stated.items()
    if kind == "value":
        return [scope.constant(numpy_helper.to_array(value))]
    return [scope.constant(np.array(value, "f4" if "float" in kind else "i8"))]


def branch(scope, condition, *, then_branch, else_branch):
    then, otherwise = scope.inner(), scope.inner()
    results = [then.copy(tensor) for tensor in then.add(then_branch)]
    for result, tensor in zip(results, otherwise.add(else_branch), strict=True):
        if result.shape != tensor.shape:
            raise ValueError(f"its branches give the shapes {result.shape} and {tensor.shape}")
        otherwise.assign(result, tensor)
    scope.graph.if_(scope.copy(condition).memory, then.graph, otherwise.graph)
    return results


def loop(scope, trips, condition, *initial, body):
    """Each scan output has a row for every iteration that could run. The rows of those that do not are zero."""
    limit = scope.loop_limit
    if trips and trips.constant is not None:
        limit = max(0, min(limit, trips.constant.item()))
    trips = trips or scope.constant(np.array(limit))
    state = [
        scope.copy(t) for t in (scope.constant(np.array(0)), condition or scope.constant(np.array(True)), *initial)
    ]
    index, keep_going, flag = (tensor.memory for tensor in (*state[:2], scope.tensor(trips.shape, "?")))

    def test(graph):
        hg.ops.elementwise(graph, flag, "go & (i < trips)", go=keep_going.reshape(()), i=index, trips=trips.memory)

    inner = scope.inner()
    inner.tensors.update(zip((value.name for value in body.input), state, strict=True))
    outputs = inner.add(body)
    carried, scanned = outputs[: len(state) - 1], outputs[len(state) - 1 :]
    scans = []
    for row in scanned:
        scans.append(
            scope.tensor((limit, *row.shape), row.dtype, None if row.batch_axis is None else row.batch_axis + 1)
        )
        if scans[-1].memory.size:
            scope.graph.memset(scans[-1].memory.view("u1"), 0)
            size = scans[-1].memory[0].nbytes
            inner.graph.kernel(STORE_ROW, scans[-1].memory, row.memory, index, size, grid=size // 256 + 1, block=256)
    # A body may swap its inputs, so those are set aside before any is overwritten.
    carried = [inner.copy(new) if any(new is old for old in state) else new for new in carried]
    for old, new in zip(state[1:], carried, strict=True):
        inner.assign(old, new)
    hg.ops.elementwise(inner.graph, index, "i + 1", i=index)
    test(inner.graph)
    test(scope.graph)
    scope.graph.while_(flag, inner.graph, limit=limit)
    return state[2:] + scans


OPERATORS = {
    "Add": pointwise("a + b", "ab"),
    "Constant": constant,
    "Conv": windows.conv,
    "Greater": pointwise("a > b", "ab", "?"),
    "If": branch,
    "Loop": loop,
    "MaxPool": windows.max_pool,
    "Mul": pointwise("a * b", "ab"),
    "Relu": pointwise("maximum(a, 0)", "a"),
    "Sub": pointwise("a - b", "ab"),
}
