"""A Numba CUDA kernel, compiled by Numba for its arguments' types. An array becomes Numba's descriptor of it."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from hipgraphs.adapters.call import Adapted, Call, check_count, operand
from hipgraphs.errors import ArgumentError, CompileError, GraphError
from hipgraphs.graph.params import Expression, value_of
from hipgraphs.kernels.assumed import Assumed
from hipgraphs.kernels.kernel import Kernel
from hipgraphs.kernels.signature import Parameter, Signature
from hipgraphs.memory.buffer import Buffer

Argument = tuple[Parameter, Any]


def adapted(dispatcher: Any, call: Call) -> Adapted:
    names = list(inspect.signature(dispatcher.py_func).parameters)
    check_count(dispatcher.__name__, len(names), call.args)
    if dispatcher.targetoptions.get("device") or dispatcher.extensions:
        raise GraphError("it is a device function, or has extensions that prepare its arguments at each launch")
    args = [_operands(value) for value in call.args]
    with sys.modules["numba.cuda"].gpus[call.gpu("Numba", ("cuda",)).ordinal]:
        compiled = _compiled(dispatcher, args)
        _check_self_contained(compiled)
        cubin = compiled.library.get_cubin()
    flat = [pair for each in zip(names, compiled.argument_types, args, strict=True) for pair in _flattened(*each)]
    code = bytes(getattr(cubin, "code", cubin))
    kernel = _kernel(code, compiled.entry_name, dispatcher.__name__, tuple(parameter for parameter, _ in flat))
    return Adapted(kernel, tuple(value for _, value in flat), compiled.cooperative)


def _operands(value: Any) -> Any:
    return tuple(map(_operands, value)) if type(value) is tuple else operand(value)


def _example(value: Any) -> Any:
    """A host value that Numba gives the same type. Nothing reads its elements."""
    if type(value := value_of(value)) is tuple:
        return tuple(map(_example, value))
    if type(value) is not Buffer:
        return value
    element = np.empty(1, value.dtype)
    return np.lib.stride_tricks.as_strided(element, value.shape, value.strides, writeable=not value.allocation.readonly)


def _compiled(dispatcher: Any, args: list[Any]) -> Any:
    try:
        types = tuple(dispatcher.typeof_pyval(_example(value)) for value in args)
        if dispatcher._can_compile:
            return dispatcher.compile(types)
        chosen = dispatcher.typingctx.resolve_overload(dispatcher, dispatcher.nopython_signatures, types, {})
    except Exception as error:  # Numba's errors share no base
        raise CompileError(f"Numba cannot compile {dispatcher.__name__}: {error}") from error
    if chosen is None:
        raise ArgumentError(f"it was declared for {dispatcher.signatures}, not for {types}")
    return dispatcher.overloads[chosen.args]


def _check_self_contained(compiled: Any) -> None:
    """The graph loads its own copy of the code, and launches it without Numba."""
    library = compiled.library
    if compiled.debug:
        raise GraphError("with debug=True it reports exceptions to Numba's launcher, so a graph would lose them")
    if getattr(compiled, "launch_config_sensitive", False):
        raise GraphError("it is compiled for one grid and block; capture the launch")
    if getattr(library, "referenced_objects", None):
        raise GraphError("it uses a device array that is a global variable; pass that as an argument")
    if getattr(library, "_setup_functions", None) or any(
        getattr(file, "nrt", False) for file in library._linking_files
    ):
        raise GraphError("its module needs setting up, for Numba's runtime or for linked code; capture the launch")


@functools.lru_cache(maxsize=1024)
def _kernel(cubin: bytes, symbol: str, name: str, parameters: tuple[Parameter, ...]) -> Kernel:
    """It goes by its Python name, since the symbol has hundreds of characters."""
    return Kernel.from_binary(cubin, symbol, Signature(parameters)).evolved(name=name, symbol=symbol)


def _flattened(name: str, numba_type: Any, value: Any) -> Iterator[Argument]:
    kinds = {kind.__name__ for kind in type(numba_type).__mro__}
    if "Array" in kinds:
        yield from descriptor(name, value, const=not numba_type.mutable)
    elif kinds & {"Integer", "Float", "Boolean"}:
        yield Parameter(name, np.dtype(str(numba_type))), value
    elif "Complex" in kinds and not isinstance(value, Expression):
        part = np.dtype(str(numba_type.underlying_float))
        yield from ((Parameter(f"{name}.{side}", part), getattr(value, side)) for side in ("real", "imag"))
    elif "BaseTuple" in kinds:
        for index, item in enumerate(zip(numba_type, value, strict=True)):
            yield from _flattened(f"{name}[{index}]", *item)
    else:
        raise ArgumentError(f"{name} is {value!r}; give an array, a number, a real Param, or a tuple of those")


def descriptor(name: str, value: Any, const: bool) -> Iterator[Argument]:
    """Only the address can change afterwards, so a new buffer must have the shape and strides that stand beside it."""
    buffer = value_of(value)

    def fixed(field: str, number: int) -> Argument:
        return Parameter(f"{name}.{field}", np.dtype("i8"), assumed=Assumed(value=number)), number

    head = {"meminfo": 0, "parent": 0, "size": buffer.size, "itemsize": buffer.dtype.itemsize}
    yield from map(fixed, head, head.values())
    form = Assumed(shape=buffer.shape, strides=buffer.strides)
    yield Parameter(name, buffer.dtype, pointer=True, const=const, assumed=form), value
    for field in ("shape", "strides"):
        yield from (fixed(f"{field}[{axis}]", number) for axis, number in enumerate(getattr(buffer, field)))
