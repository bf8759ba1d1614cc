"""Kernel nodes: a launch configuration, and arguments checked against a signature and packed."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Mapping
from typing import Any

import attrs
import numpy as np

from hipgraphs.errors import ArgumentError, GraphError
from hipgraphs.graph.launch_config import (
    MAX_THREADS,
    LaunchConfig,
    _interned_config,
    launch_config,
)
from hipgraphs.graph.op import Op
from hipgraphs.graph.params import Expression, Param, params_in, value_of
from hipgraphs.kernels.kernel import ImportedKernel, Kernel
from hipgraphs.kernels.signature import POINTER_SIZE, Parameter
from hipgraphs.memory.buffer import Buffer
from hipgraphs.memory.foreign import as_buffer, is_array
from hipgraphs.memory.ranges import Access


# Never changed, but not frozen: enforcing that takes a sixth of the time of adding a node.
@attrs.define(eq=False, weakref_slot=False)
class KernelLaunch(Op):
    """`packed` is the argument block, with each parameter at its present value."""

    kind = "kernel"
    kernel: Kernel | ImportedKernel
    operands: tuple[Any, ...]
    config: LaunchConfig
    packed: bytes
    params: tuple[Param, ...]

    @classmethod
    def make(
        cls,
        kernel: Any,
        args: Any,
        grid: Any,
        block: Any,
        shared: Any = 0,
        cooperative: Any = False,
        priority: Any = 0,
        cluster: Any = None,
    ) -> KernelLaunch:
        if not isinstance(args, Iterable):
            raise ArgumentError(f"args is a tuple of the kernel's arguments, not {type(args).__name__}")
        return kernel_launch(kernel, tuple(args), launch_config(grid, block, shared, cooperative, priority, cluster))

    def arguments(self) -> dict[str, Any]:
        return self._described(self.operands, self.config.stated_grid)

    def fields(self) -> dict[str, Any]:
        return self._described(self.packed, self.config.grid)

    def _described(self, args: object, grid: object) -> dict[str, Any]:
        config = self.config
        return {
            "kernel": self.kernel, "args": args, "grid": grid, "block": config.block, "shared": config.shared,
            "cooperative": config.cooperative, "priority": config.priority, "cluster": config.cluster,
        }  # fmt: skip

    def changed(self, **changes: Any) -> KernelLaunch:
        """Besides the fields, one argument can be given by its C name, or several as `args={position: value}`."""
        args, fields = list(self.operands), self.arguments()
        names = {p.name: i for i, p in enumerate(self.kernel.signature.parameters)}
        single = {name: changes.pop(name) for name in list(changes) if name in names and name not in fields}
        if isinstance(changes.get("args"), dict):
            single |= changes.pop("args")
        for key, value in single.items():
            position = names.get(key, key)
            if not isinstance(position, int) or not 0 <= position < len(args):
                raise ArgumentError(f"{self.kernel.name} has no argument {key!r}")
            args[position] = value
        return Op.changed(self, **{"args": args} | changes)

    def given(self, values: Mapping[str, Any]) -> KernelLaunch:
        """Only the arguments that change are checked and packed again."""
        signature, args, packed, config = self.kernel.signature, [*self.operands], bytearray(self.packed), self.config
        for position, arg in enumerate(args):
            if isinstance(arg, Expression) and any(param.name in values for param in arg.params):
                args[position] = arg.given(values)
                code = "<" + signature.parameters[position].struct_code
                _, value = _checked_argument(self.kernel, position, args[position])
                struct.pack_into(code, packed, signature.offsets[position], value)
        if config.params:
            grid = [size.given(values) if isinstance(size, Expression) else size for size in config.stated_grid]
            rest = config.block, config.shared, config.cooperative, config.priority, config.cluster
            config = _interned_config.__wrapped__(grid, *rest)
        return KernelLaunch(self.kernel, tuple(args), config, bytes(packed), config.params + params_in(*args))

    def accesses(self) -> list[Access] | None:
        if type(self.kernel) is ImportedKernel:
            return None
        found, args = [], self.operands
        for position, _, writes in self.kernel.signature.pointers:
            buffer = args[position]
            if type(buffer) is Param:
                buffer = buffer.value
            if buffer is not None and buffer.start < buffer.end:
                found.append((buffer.start, buffer.end, writes))
        return found


def kernel_launch(kernel: Any, args: tuple[Any, ...], config: LaunchConfig) -> KernelLaunch:
    """The usual cases, plain buffers and numbers or parameters for those, are checked by packing them."""
    packed = _packed_if_plain(kernel, args, config)
    if packed is not None:
        return KernelLaunch(kernel, args, config, packed, config.params)
    params = params_in(*args)
    if params and (packed := _packed_if_plain(kernel, tuple(map(value_of, args)), config)) is not None:
        return KernelLaunch(kernel, args, config, packed, config.params + params)
    return _checked_launch(kernel, args, config)


def _packed_if_plain(kernel: Any, args: tuple[Any, ...], config: LaunchConfig) -> bytes | None:
    try:
        signature = kernel.signature
        if not signature.numbers_only or config.threads > (kernel.max_threads or MAX_THREADS):
            return None
        hash(args)  # an array of one element would pack as a number
        values = [*args]
        for position, dtype, _ in signature.pointers:
            buffer = values[position]
            pointee = buffer.pointee
            if pointee is None or (pointee is not dtype and dtype is not None) or buffer.allocation.closed:
                return None
            values[position] = buffer.address
        return signature.pack(*values)  # type: ignore[no-any-return]
    except (AttributeError, IndexError, OverflowError, TypeError, struct.error):
        return None


def _checked_launch(kernel: Any, args: tuple[Any, ...], config: LaunchConfig) -> KernelLaunch:
    if not isinstance(kernel, Kernel | ImportedKernel):
        raise ArgumentError(f"the first argument is a hipgraphs.Kernel, not {type(kernel).__name__}")
    parameters = kernel.signature.parameters
    if len(args) != len(parameters):
        names = ", ".join(parameter.name for parameter in parameters)
        raise ArgumentError(f"{kernel.name}({names}) takes {len(parameters)} arguments, not {len(args)}")
    if config.threads > (kernel.max_threads or MAX_THREADS):
        raise GraphError(
            f"the block has {config.threads} threads, but {kernel.name} has launch bounds of {kernel.max_threads}"
        )
    operands, values = [], []
    for position, arg in enumerate(args):
        operand, value = _checked_argument(kernel, position, arg)
        operands.append(arg if isinstance(arg, Expression) else operand)
        values.append(value)
    return KernelLaunch(
        kernel, tuple(operands), config, kernel.signature.pack(*values), config.params + params_in(*args)
    )


def _checked_argument(kernel: Kernel | ImportedKernel, position: int, arg: Any) -> tuple[Any, Any]:
    """The argument as the node keeps it, and as it is packed."""
    parameter = kernel.signature.parameters[position]
    try:
        return _pointer(parameter, arg) if parameter.pointer else _by_value(parameter, arg)
    except GraphError as error:
        raise type(error)(f"argument {position} ({parameter.name}) of {kernel.name}: {error}") from None


def _reachable(buffer: Buffer) -> Buffer:
    if buffer.space == "pageable":
        raise ArgumentError(f"a GPU cannot reach {buffer}; copy it with device.array(), or use pinned memory")
    return buffer


def _pointer(parameter: Parameter, arg: Any) -> tuple[Buffer | None, int]:
    if arg is None:
        return None, 0
    buffer = _reachable(as_buffer(value_of(arg)))
    if parameter.dtype is not None and buffer.dtype != parameter.dtype:
        raise ArgumentError(f"it points to {parameter.dtype}, but was given {buffer}; .view() reinterprets")
    if not buffer.contiguous:
        raise GraphError(f"{buffer} is not contiguous; pass .span() if the kernel knows the strides")
    if buffer.address % buffer.dtype.alignment:
        raise GraphError(f"{buffer} is not aligned to {buffer.dtype.alignment} bytes")
    if buffer.allocation.readonly and not parameter.const:
        raise GraphError(f"{buffer} is read-only, and the pointer is not const")
    return buffer, buffer.address


def _by_value(parameter: Parameter, arg: Any) -> tuple[Any, Any]:
    value, dtype, code = value_of(arg), parameter.dtype, parameter.struct_code
    assert dtype is not None
    if code.endswith("s"):
        if dtype == f"V{POINTER_SIZE}" and is_array(value) and not isinstance(value, np.ndarray):
            value = _reachable(as_buffer(value))  # an imported kernel's pointer
        packed = _raw_bytes(value, dtype)
        return (value if isinstance(value, Buffer) else packed), packed
    if not isinstance(value, int | float | np.bool_ | np.integer | np.floating):
        raise ArgumentError(f"it is a {dtype} number, but was given {value!r}")
    if dtype.kind != "f" and isinstance(value, float | np.floating):
        raise ArgumentError(f"it is {dtype}, but was given the float {value!r}")
    try:
        number = float(value) if dtype.kind == "f" else int(value)
        struct.pack("<" + code, number)
    except (OverflowError, struct.error):
        number = None
    if number is None or (dtype.kind == "b" and number not in (0, 1)):
        raise GraphError(f"{value!r} is out of range for {dtype}")
    return value, number


def _raw_bytes(value: Any, dtype: np.dtype[Any]) -> bytes:
    """A struct, a vector, or an imported kernel's argument, of which only the size is known."""
    if isinstance(value, Buffer):
        data = struct.pack("<Q", value.address)
    elif isinstance(value, bytes | bytearray):
        data = bytes(value)
    elif dtype.kind == "V" and dtype.names is None and dtype.subdtype is None:
        if not isinstance(value, np.generic | np.ndarray):
            raise ArgumentError(f"its type is unknown: give a NumPy scalar or bytes of size {dtype.itemsize}")
        data = value.tobytes()
    else:
        try:
            data = np.array(value, dtype.base).tobytes()
        except (TypeError, ValueError, OverflowError) as error:
            raise ArgumentError(f"{value!r} is not a {dtype}: {error}") from None
    if len(data) != dtype.itemsize:
        raise ArgumentError(f"it takes {dtype.itemsize} bytes, but was given {len(data)}")
    return data
