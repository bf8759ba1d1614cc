"""What all three compilers share: one compilation for a source's kernels, the caches, and errors."""

from __future__ import annotations

import contextlib
import functools
import json
from typing import NamedTuple, Protocol

from hipgraphs.backends.compilers import cache
from hipgraphs.backends.compilers.unit import Unit, headers
from hipgraphs.errors import CompileError, DeviceError, GraphError
from hipgraphs.kernels.declaration import find_kernels, read_signature
from hipgraphs.kernels.kernel import Kernel

_VENDOR_NAMES = {"cuda": "NVIDIA", "hip": "AMD"}


class Compiled(NamedTuple):
    """A loadable module, and the kernel's symbol in it. Kernels of one source may share the module."""

    binary: bytes
    symbol: str


class Rejected(Exception):
    """A compiler refused a unit. The argument is its log."""


class Toolchain(Protocol):
    """One compiler and target. It is hashable, and its repr names all that its output depends on."""

    def __hash__(self) -> int: ...

    def build(self, unit: Unit) -> tuple[bytes, list[str]]:
        """The binary, and a symbol for each of the unit's kernels. Raises `Rejected`."""

    def explain(self, log: str, unit: Unit) -> str: ...


def ready_made(kernel: Kernel, vendor: str) -> Compiled:
    """The binary that `kernel` was made from, if it is for `vendor`."""
    assert kernel.binary is not None and kernel.vendor is not None
    if kernel.vendor != vendor:
        raise DeviceError(
            f"Kernel {kernel.name!r} is a binary for {_VENDOR_NAMES[kernel.vendor]} GPUs, and cannot run on "
            f"a {vendor} device. Use a {kernel.vendor} device, or make the Kernel from source."
        )
    return Compiled(kernel.binary, kernel.symbol or kernel.name)


def compile_source(kernel: Kernel, toolchain: Toolchain) -> Compiled:
    assert kernel.source is not None
    wanted = (kernel.name, kernel.signature)
    whole = _whole_source(kernel.source, kernel.options)
    if len(whole.kernels) > 1 and wanted in whole.kernels and (built := _try_build(whole, toolchain)):
        return built[kernel.name]
    unit = Unit(kernel.source, kernel.options, (wanted,))
    try:
        return _build(unit, toolchain)[kernel.name]
    except Rejected as rejection:
        raise CompileError(toolchain.explain(str(rejection), unit)) from None


@functools.lru_cache(maxsize=256)
def _whole_source(source: str, options: tuple[str, ...]) -> Unit:
    kernels = []
    for name in find_kernels(source):
        with contextlib.suppress(GraphError):
            kernels.append((name, read_signature(source, name)))
    return Unit(source, options, tuple(kernels))


@functools.lru_cache(maxsize=256)
def _try_build(unit: Unit, toolchain: Toolchain) -> dict[str, Compiled] | None:
    """A neighbour may be hidden by #ifdef, or misread. That must not fail the kernel that was asked for."""
    try:
        return _build(unit, toolchain)
    except Rejected:
        return None


@functools.lru_cache(maxsize=256)
def _build(unit: Unit, toolchain: Toolchain) -> dict[str, Compiled]:
    def build() -> bytes:
        binary, symbols = toolchain.build(unit)
        return json.dumps(symbols).encode() + b"\n" + binary

    key = (repr(toolchain), unit.text(), unit.options, headers())
    symbols, _, binary = (build() if unit.reads_own_headers else cache.fetch(key, build)).partition(b"\n")
    pairs = zip(unit.kernels, json.loads(symbols), strict=True)
    return {name: Compiled(binary, symbol) for (name, _), symbol in pairs}
