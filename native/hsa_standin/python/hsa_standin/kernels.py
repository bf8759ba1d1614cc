"""Pairs each kernel that hipgraphs compiles for HIP with the CPU build of the same source."""

import functools
import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from hsa_standin.library import library

_HIP_COMPILER = "hipgraphs.backends.compilers.hiprtc"
_HOST_COMPILER = "hipgraphs.backends.compilers.host"

_host_kernels: dict[int, object] = {}  # Kept alive, because the library holds their addresses.


def register_kernel(code_object: bytes, symbol: str, entry: int) -> None:
    """Run dispatches of that kernel by calling the C function at `entry` (see src/kernels.cpp)."""
    if not library().standin_register_kernel(code_object, len(code_object), symbol.encode(), entry):
        raise ValueError(f"the binary of kernel {symbol} is not an ELF code object")


def follow_hip_compiler() -> None:
    """Register whatever hipgraphs compiles for HIP from now on, without importing hipgraphs.

    Call it again once pytest has started: that puts its own finder first, for the modules of installed plugins.
    """
    if _HIP_COMPILER not in sys.modules:
        sys.meta_path.insert(0, _CompilerFinder())
    elif not hasattr(sys.modules[_HIP_COMPILER].compile_for_hip, "registers_cpu_build"):
        _wrap(sys.modules[_HIP_COMPILER])


def _wrap(compiler: Any) -> None:
    compile_for_hip = compiler.compile_for_hip

    @functools.wraps(compile_for_hip)
    def compile_for_both(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        from hipgraphs.errors import Error

        compiled = compile_for_hip(kernel, *args, **kwargs)
        try:
            host_kernel = importlib.import_module(_HOST_COMPILER).compile_for_host(kernel)
        except Error as error:
            # The kernel is valid HIP, so it may be loaded and put in graphs. Only running it is a fault.
            print(f"hsa_standin: kernel {compiled.symbol} has no CPU build: {error}", file=sys.stderr)
        else:
            _host_kernels[host_kernel.address] = host_kernel
            register_kernel(compiled.binary, compiled.symbol, host_kernel.address)
        return compiled

    compiler.compile_for_hip = compile_for_both
    compiler.compile_for_hip.registers_cpu_build = True


class _WrappingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _wrap(module)


class _CompilerFinder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _HIP_COMPILER else None
        if spec and spec.origin:
            spec.loader = _WrappingLoader(name, spec.origin)
        return spec
