"""The part of a GPU back end that is the same for both vendors.

Memory, streams, events and modules go through the vendor's Python bindings. Graph nodes go through the C functions
whose addresses the bindings give: the extension shares those, and the bindings' wrappers drop the blamed node.
"""

from __future__ import annotations

import ctypes
import os
import struct
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar, NamedTuple

from hipgraphs.backends.callbacks import refuse_in_callback, run_callback
from hipgraphs.backends.compilers.toolchain import Compiled
from hipgraphs.backends.extension import native
from hipgraphs.backends.finalizers import Finalizers
from hipgraphs.backends.gpu.waiting import wait
from hipgraphs.backends.host_memory import HostMemory
from hipgraphs.backends.protocol import Backend, Hotline, Memory
from hipgraphs.errors import DeviceError, OutOfMemoryError
from hipgraphs.graph.launch_config import LaunchConfig
from hipgraphs.graph.nodes import KernelLaunch, Memcpy, Memset
from hipgraphs.kernels.kernel import ImportedKernel, Kernel
from hipgraphs.memory.allocation import Space
from hipgraphs.update.comparison import Profile
from hipgraphs.update.profiles import find_profile

OUT_OF_MEMORY, NOT_READY, UPDATE_FAILED = 2, 600, 910
_FATAL_FAULTS = (700, 702, 710, 714, 715, 716, 717, 718, 719)
RELAXED_CAPTURE, _CAPTURE_IMPLICIT = 2, 906
_NON_BLOCKING, _DISABLE_TIMING = 1, 2
_BRIEF_SECONDS = 0.005
_HostFunction = ctypes.CFUNCTYPE(None, ctypes.py_object)


class NodeCall(NamedTuple):
    """The functions, without their prefix, that add a node and that set it in an executable; and what both take."""

    add: str
    set: str
    arguments: tuple[Any, ...]


class DriverMemory:
    def __init__(self, address: int, nbytes: int, finalizers: Finalizers, free: Callable[[], object]) -> None:
        self.address, self.nbytes = address, nbytes
        self._finalizers, self._free = finalizers, free

    def __del__(self) -> None:
        self._finalizers.run(self._free)


class GpuBackend(Backend):
    kind: str
    prefix: ClassVar[str]
    oldest_version: ClassVar[tuple[int, int]]
    to_install: ClassVar[str]
    synchronize_call: ClassVar[str]
    context_calls: ClassVar[tuple[str, str]]
    """The functions that get and set the calling thread's device."""

    extra_offset: ClassVar[int]
    """Where the kernel parameter struct points to its `extra` list, and the mark that ends that list."""
    end_mark: ClassVar[int]
    grid_offset: ClassVar[int]

    name: str
    version: tuple[int, int]
    context: int
    profiles: tuple[Profile, ...]

    def __init__(self, binding: Any, ordinal: int) -> None:
        self.binding, self.ordinal = binding, ordinal
        self.failures: list[Exception] = []
        self.finalizers = Finalizers(self._sparing_captures)
        self.forked = False
        self._addresses: dict[str, int] = {}
        self._c_functions: dict[str, Any] = {}
        self._modules: dict[bytes, int] = {}
        self._functions: dict[Kernel, int] = {}
        # The node's user data is the op itself, which the runtime keeps alive.
        self.host_function = _HostFunction(partial(run_callback, failures=self.failures))
        self.open()
        self.profiles = (find_profile(f"{self.kind}-{self.version[0]}.{self.version[1]}"),)
        os.register_at_fork(after_in_child=self._disown)

    @abstractmethod
    def open(self) -> None:
        """Start the driver, and set `name`, `version` and `context`."""

    @abstractmethod
    def find_address(self, name: str) -> int: ...
    @abstractmethod
    def describe_error(self, code: int) -> str: ...
    @abstractmethod
    def reserve(self, nbytes: int, space: Space, pitched: tuple[int, int] | None) -> tuple[int, int, str]:
        """The address and size of new memory, and the function that frees it."""

    @abstractmethod
    def compile(self, kernel: Kernel) -> Compiled: ...
    @abstractmethod
    def kernel_struct(self, function: int, config: LaunchConfig) -> bytes: ...
    @abstractmethod
    def kernel_attributes(self, config: LaunchConfig) -> list[tuple[int, bytes]]: ...
    @abstractmethod
    def memset_call(self, op: Memset) -> NodeCall: ...
    @abstractmethod
    def memcpy_call(self, op: Memcpy) -> NodeCall: ...
    @abstractmethod
    def add_edges(self, graph: int, sources: Any, targets: Any, kind: str) -> None: ...
    @abstractmethod
    def update_executable(self, executable: int, graph: int) -> tuple[int, int, int, int]:
        """The driver's status, its verdict, and the two nodes that it blames (0 for none)."""

    def require_version(self) -> None:
        if self.version < self.oldest_version:
            found, needed = (".".join(map(str, version)) for version in (self.version, self.oldest_version))
            raise DeviceError(
                f"{self.kind} is version {found}, and hipgraphs needs {needed}; install {self.to_install}"
            )

    def _disown(self) -> None:
        self.forked = self.finalizers.stopped = True

    def check(self, code: int, function: str) -> None:
        if not code:
            return
        message = f"{self.prefix}{function} failed on {self.kind}:{self.ordinal} with {self.describe_error(code)}"
        if code == OUT_OF_MEMORY:
            raise OutOfMemoryError(f"{message}. Close buffers and executables that are done, and try again.")
        if code in _FATAL_FAULTS:
            message += (
                ". Launched work faulted, and the GPU is unusable until the process restarts. Look for an access "
                "out of bounds; the CPU device and compute-sanitizer can name the kernel"
            )
        raise DeviceError(f"{message}.")

    def call(self, function: str, *arguments: Any) -> Any:
        """Call the binding's function under this device, and return its result, or all of them if it has several."""
        with self.current():
            return self.call_anywhere(function, *arguments)

    def call_anywhere(self, function: str, *arguments: Any) -> Any:
        status, *results = getattr(self.binding, self.prefix + function)(*arguments)
        self.check(int(status), function)
        return results[0] if len(results) == 1 else results

    def address_of(self, function: str) -> int:
        if function not in self._addresses:
            self._addresses[function] = self.find_address(self.prefix + function)
        return self._addresses[function]

    def c_status(self, function: str, *arguments: Any) -> int:
        """Call the C function, with ints and pointers, under whichever device is current."""
        if function not in self._c_functions:
            prototype = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * len(arguments))
            self._c_functions[function] = prototype(self.address_of(function))
        status: int = self._c_functions[function](*arguments)
        return status

    def c_call(self, function: str, *arguments: Any) -> None:
        self.check(self.c_status(function, *arguments), function)

    def c_create(self, function: str, *arguments: Any) -> int:
        """Call a C function whose first parameter receives a handle."""
        handle = ctypes.c_uint64()
        self.c_call(function, ctypes.byref(handle), *arguments)
        return handle.value

    def check_usable(self) -> None:
        refuse_in_callback()
        if self.forked:
            raise DeviceError(
                f"{self.kind} cannot be used in a process forked after it was opened. Start processes with "
                "multiprocessing's 'spawn' method, or open the device after the fork."
            )

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make this the thread's device, and leave the thread's as it was afterwards."""
        self.check_usable()
        get, set_ = self.context_calls
        before = self.c_create(get)
        if before == self.context:
            yield
            return
        self.c_call(set_, self.context)
        try:
            yield
        finally:
            self.c_status(set_, before)

    @contextmanager
    def _sparing_captures(self) -> Iterator[None]:
        """In any other mode, freeing memory or asking after an event breaks a capture, even another thread's."""
        mode = ctypes.c_int(RELAXED_CAPTURE)
        self.c_status("ThreadExchangeStreamCaptureMode", ctypes.byref(mode))
        try:
            yield
        finally:
            self.c_status("ThreadExchangeStreamCaptureMode", ctypes.byref(mode))

    def loaded_kernel(self, function: int) -> Kernel | None:
        return next((kernel for kernel, loaded in list(self._functions.items()) if loaded == function), None)

    def hotline(self, executable: int) -> Hotline:
        names = "GraphLaunch", "GraphExecKernelNodeSetParams", "EventRecord", *self.context_calls
        launch, set_kernel, record, get_context, set_context = map(self.address_of, names)
        return Hotline(
            executable, launch, set_kernel, record, get_context, set_context, self.context, self.extra_offset,
            self.end_mark,
        )  # fmt: skip

    def function(self, kernel: Kernel | ImportedKernel) -> int:
        """The loaded kernel. Modules stay loaded, so no launch can outlive its code."""
        if isinstance(kernel, ImportedKernel):
            if not kernel.handle:
                raise DeviceError(f"kernel {kernel.name!r} is known only by name, from a file, so it cannot run")
            if kernel.vendor not in (None, self.kind):
                raise DeviceError(f"kernel {kernel.name!r} was imported from {kernel.vendor}, not from {self.kind}")
            return kernel.handle
        if kernel not in self._functions:
            binary, symbol = self.compile(kernel)
            try:
                if binary not in self._modules:
                    self._modules[binary] = int(self.call("ModuleLoadData", binary + b"\0"))  # PTX is a C string
                self._functions[kernel] = int(self.call("ModuleGetFunction", self._modules[binary], symbol.encode()))
            except DeviceError as error:
                raise type(error)(f"kernel {kernel.name!r} did not load: {error}") from None
        return self._functions[kernel]

    def with_arguments(self, prototype: bytes, op: KernelLaunch) -> ctypes.Array[ctypes.c_char]:
        """One block: the parameter struct, the `extra` list that it points to, and that list's size and arguments."""
        block = ctypes.create_string_buffer(prototype + bytes(48) + op.packed)
        extra = ctypes.addressof(block) + len(prototype)
        struct.pack_into("P", block, self.extra_offset, extra)
        struct.pack_into("6P", block, len(prototype), 1, extra + 48, 2, extra + 40, self.end_mark, len(op.packed))
        return block

    def allocate(self, nbytes: int, space: Space, pitched: tuple[int, int] | None = None) -> Memory:
        if space == "pageable":
            return HostMemory(nbytes)
        address, reserved, free = self.reserve(max(nbytes, 1), space, pitched)
        return DriverMemory(
            address, reserved if pitched else nbytes, self.finalizers, partial(self.call, free, address)
        )

    def create_stream(self, blocking: bool) -> int:
        function = "StreamCreate" if self.kind == "cuda" else "StreamCreateWithFlags"
        return int(self.call(function, 0 if blocking else _NON_BLOCKING))

    def destroy_stream(self, stream: int) -> None:
        self.call("StreamDestroy", stream)

    def is_capturing(self, stream: int) -> bool:
        """The driver refuses to answer for the legacy stream while a capture forbids using that."""
        status = ctypes.c_int()
        with self.current():
            code = self.c_status("StreamIsCapturing", stream, ctypes.byref(status))
        if code != _CAPTURE_IMPLICIT:
            self.check(code, "StreamIsCapturing")
        return bool(code or status.value)

    def stream_done(self, stream: int) -> bool:
        with self.current():
            return self._is_done("StreamQuery", stream)

    def stream_synchronize(self, stream: int) -> None:
        if not self._ends_soon("StreamQuery", "StreamSynchronize", stream):
            wait(partial(self.call, "StreamSynchronize", stream))

    def stream_wait(self, stream: int, event: int) -> None:
        self.call("StreamWaitEvent", stream, event, 0)

    def create_event(self, timing: bool) -> int:
        function = "EventCreate" if self.kind == "cuda" else "EventCreateWithFlags"
        return int(self.call(function, 0 if timing else _DISABLE_TIMING))

    def destroy_event(self, event: int) -> None:
        self.call("EventDestroy", event)

    def record(self, event: int, stream: int) -> None:
        self.call("EventRecord", event, stream)

    def event_done(self, event: int) -> bool:
        with self.current():
            return self._is_done("EventQuery", event)

    def event_synchronize(self, event: int) -> None:
        if not self._ends_soon("EventQuery", "EventSynchronize", event):
            wait(partial(self.call, "EventSynchronize", event))

    def milliseconds_between(self, start: int, end: int) -> float:
        return float(self.call("EventElapsedTime", start, end))

    def synchronize(self, busy_stream: int | None) -> None:
        self.check_usable()
        if busy_stream is None or not self._ends_soon("StreamQuery", self.synchronize_call, busy_stream):
            wait(self.synchronize_device)

    def synchronize_device(self) -> None:
        self.call(self.synchronize_call)

    def _ends_soon(self, query: str, synchronize: str, handle: int) -> bool:
        """Waits, if that takes so little time that Ctrl-C need not interrupt it."""
        self.check_usable()
        if native is None:
            return False
        (get, set_), address = self.context_calls, self.address_of
        status: int = native.wait_briefly(
            address(get), address(set_), self.context, address(query), address(synchronize), handle, _BRIEF_SECONDS
        )
        if status and status != NOT_READY:
            self.check(status, synchronize)
        return not status

    def _is_done(self, query: str, handle: int) -> bool:
        status = self.c_status(query, handle)
        if status != NOT_READY:
            self.check(status, query)
        return status != NOT_READY
