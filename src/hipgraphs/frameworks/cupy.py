"""CuPy as `graphed` sees it. It has no dispatcher, so an operation is what one line of the program launches."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Callable, Hashable, Iterator
from operator import attrgetter
from types import CodeType
from typing import Any

import cupy
import numpy as np

from hipgraphs.backends import abi
from hipgraphs.frameworks.graphs.capture import Recording
from hipgraphs.frameworks.graphs.pool import Pool
from hipgraphs.frameworks.guards.known import Field, Known, Layout, Refusal, Role, Trust
from hipgraphs.frameworks.guards.state import State
from hipgraphs.frameworks.library import Arrays, CallProgram, Library, tolerance_for
from hipgraphs.frameworks.rerun import RerunRecorder
from hipgraphs.graph.origin import Origin
from hipgraphs.memory.ranges import Span
from hipgraphs.memory.strides import extent
from hipgraphs.runtime.devices import discovery

_CUPY = os.path.dirname(cupy.__file__) + os.sep
_STATEFUL = tuple(_CUPY + name for name in ("random/_", "_io/", "testing/", "fft/config", "fft/_config"))
_READERS = ("fromfile", "loadtxt", "genfromtxt")
_NUMERICAL_EXTRAS = os.path.join(os.path.dirname(_CUPY[:-1]), "cupyx", "scipy", "")
_OWN_KERNELS = re.compile(r"cupyx?_|_Z.*(3cub|6thrust|_fft)")
_KERNELS = (cupy.ufunc, cupy.ElementwiseKernel, cupy.ReductionKernel, cupy.RawKernel)
_BASE = cupy.ndarray.__base__
_FIELDS = (Field("base", attrgetter("base"), named=True),)
_OF_MEMORY = ("ptr", "mem", "__cuda_array_interface__", "toDlpack", "__dlpack__")


class CuPyKnown(Known):
    """Its numerical functions are safe. A stream, an event or a pool is unknown, so no launch leaves the capture."""

    array_types = (cupy.ndarray,)
    constants = (*_KERNELS, cupy.random.Generator)
    classes = frozenset({_BASE, cupy.ndarray})

    def __init__(self, index: int) -> None:
        super().__init__()
        self._index = index

    def guard_modes(self, state: State) -> None:
        def is_capturing() -> bool:
            return bool((stream := cupy.cuda.get_current_stream()).ptr and stream.is_capturing())

        state.add_reading("the current device", cupy.cuda.get_device_id, current := cupy.cuda.get_device_id())
        state.add_reading("another capture", is_capturing, capturing := is_capturing())
        if capturing or current != self._index:
            raise Refusal(f"it runs under another capture, or on another device than {self._index}")

    def array_fields(self, array: Any) -> tuple[tuple[Field, ...], bool]:
        if array.size and array.data.device_id != self._index:
            raise Refusal(f"it uses an array on device {array.data.device_id}, and its graphs are for {self._index}")
        return _FIELDS, True

    def _layout(self, kind: type) -> Layout:
        """Cython's functions are of a class of their own, and no call of one is seen."""
        return Layout(Role.BUILTIN) if kind.__name__.endswith("cython_function_or_method") else super()._layout(kind)

    def judge(self, owner: str | type, name: str) -> bool:
        numerical = isinstance(owner, str) and owner.startswith(("cupy._core", "_ndarray_base"))
        return numerical or super().judge(owner, name)

    def trust(self, code: CodeType) -> Trust:
        file = code.co_filename
        if file.startswith(_STATEFUL) or (file.startswith(_CUPY) and code.co_name in _READERS):
            return Trust.PROGRAM
        return Trust.OPAQUE if file.startswith((_CUPY, _NUMERICAL_EXTRAS)) else super().trust(code)


class CuPyRecorder(RerunRecorder):
    def finish(self, outputs: list[Any], names: list[str]) -> tuple[CallProgram, list[int]]:
        if any(map(self.state.is_mentioned, _OF_MEMORY)):
            raise Refusal("it takes an array's address, which a graph cannot follow")
        return super().finish(outputs, names)

    def may_follow_pointers(self) -> bool:
        values = self.state.values
        tables = any(values[step].dtype.kind in "iuV" and values[step].itemsize >= 8 for step in self.state.arrays)
        return tables and any(isinstance(value, cupy.RawKernel) for value in values)


class CuPyArrays(Arrays):
    def __init__(self, index: int) -> None:
        self.device = discovery.device(f"{'hip' if cupy.cuda.runtime.is_hip else 'cuda'}:{index}")
        self._capture_stream = cupy.cuda.Stream(non_blocking=True)
        self.address = attrgetter("data.ptr")
        self.stream = lambda: cupy.cuda.get_current_stream().ptr

    def span(self, array: Any) -> Span:
        return extent(array.data.ptr, zip(array.shape, array.strides, strict=True), array.itemsize)

    def allocation(self, array: Any) -> Span:
        """The pool rounds a block up, and an array that has one to itself is taken to fill it."""
        memory = array.data.mem
        alone = array.base is None and array.data.ptr == memory.ptr
        return (
            (memory.ptr, self.span(array.base if array.base is not None else array)[1])
            if alone or array.base is not None
            else self.span(array)
        )

    def form(self, array: Any) -> dict[str, Hashable]:
        return {"shape": array.shape, "strides": array.strides, "dtype": array.dtype, "device": array.data.device_id}

    def is_floating(self, array: Any) -> bool:
        return array.dtype.kind in "fc"

    def new_bytes(self, nbytes: int) -> Any:
        return cupy.ndarray((nbytes,), "u1")

    def maker(self, array: Any) -> Callable[[], Any]:
        if array.flags.c_contiguous:
            return functools.partial(cupy.ndarray, array.shape, array.dtype)
        view, (start, end) = self.viewer(array), self.span(array)
        return lambda: view(self.new_bytes(end - start), 0)

    def viewer(self, array: Any) -> Callable[[Any, int], Any]:
        shape, dtype, strides = array.shape, array.dtype, array.strides
        return lambda base, offset: cupy.ndarray(shape, dtype, base.data + offset, strides)

    def bytes_at(self, array: Any, reach: Span) -> Any:
        return cupy.ndarray((reach[1] - reach[0],), "u1", array.data + reach[0])

    def copy(self, array: Any) -> Any:
        return array.copy()

    def same(self, a: Any, b: Any, *, slack: float = 0) -> bool:
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            return False
        if not slack or not self.is_floating(a):
            return bool(cupy.array_equal(a, b, equal_nan=self.is_floating(a)))
        tolerance = tolerance_for(float(np.finfo(a.dtype).eps), slack)
        return bool(cupy.allclose(a, b, rtol=tolerance, atol=tolerance / 8, equal_nan=True))

    def stream_owner(self) -> object:
        stream = cupy.cuda.get_current_stream()
        return stream if type(stream) is cupy.cuda.Stream else None

    def is_own_kernel(self, name: str) -> bool:
        return bool(_OWN_KERNELS.match(name))

    @contextlib.contextmanager
    def capture(self, program: CallProgram, recording: Recording, pool: Pool) -> Iterator[None]:
        memory = pool.state = pool.state or cupy.cuda.MemoryPool()

        def allocate(nbytes: int) -> Any:
            """An allocation is an operation of its own, so that it is clear which nodes come after it."""
            pointer = memory.malloc(nbytes)
            recording.end_op(recording.running)
            recording.end_op(allocated=[(pointer.ptr, pointer.ptr + nbytes)] if nbytes else [])
            return pointer

        def next_line(origin: Origin) -> None:
            recording.end_op(recording.running)
            recording.running = origin

        recording.adapter = next_line
        stream = self._capture_stream
        try:
            # Relaxed, so that the pool can grow.
            with stream, cupy.cuda.using_allocator(allocate), recording.capturing(stream.ptr, abi.RELAXED_CAPTURE):
                yield
                recording.end_op(recording.running)
        finally:
            recording.adapter = None
        recording.kept += [pool, *(node.plan for _, node in cupy.fft.config.get_plan_cache())]  # each has a work area


def library_for() -> Library:
    return _library_on(cupy.cuda.get_device_id())


@functools.cache
def _library_on(index: int) -> Library:
    return Library(CuPyArrays(index), CuPyRecorder, CuPyKnown(index))
