"""Drives NVRTC or hiprtc, whose functions differ only in their prefix."""

from __future__ import annotations

from typing import Any

import attrs

from hipgraphs.backends.compilers.toolchain import Rejected
from hipgraphs.backends.compilers.unit import Unit
from hipgraphs.errors import DeviceError


@attrs.frozen
class RuntimeCompiler:
    binding: Any
    prefix: str

    def call(self, function: str, *arguments: object) -> Any:
        """The function's last result, after checking its status."""
        results = getattr(self.binding, self.prefix + function)(*arguments)
        if int(results[0]):
            raise DeviceError(f"{self.prefix}{function} failed with {results[0].name}.")
        return results[-1]

    def build(self, unit: Unit, headers: dict[str, str], flags: list[str], output: str) -> tuple[bytes, list[str]]:
        """The binary and the lowered names. `output` names the getter: "CUBIN", "PTX" or "Code"."""
        names = [name.encode() for name, _ in unit.kernels]
        texts, paths = [text.encode() for text in headers.values()], [path.encode() for path in headers]
        program = self.call("CreateProgram", unit.text().encode(), b"unit.cu", len(paths), texts, paths)
        try:
            for name in names:
                self.call("AddNameExpression", program, name)
            try:
                self.call("CompileProgram", program, len(flags), [flag.encode() for flag in flags])
            except DeviceError as error:
                log = self._read(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
                raise Rejected(log or str(error)) from None
            lowered = [self.call("GetLoweredName", program, name) for name in names]
            symbols = [name.decode() if isinstance(name, bytes) else str(name) for name in lowered]
            return self._read(program, output), symbols
        finally:
            # hip-python wants the handle's address, where cuda-bindings takes it by itself.
            self.call("DestroyProgram", program.createRef() if self.prefix == "hiprtc" else program)

    def _read(self, program: object, what: str) -> bytes:
        data = bytearray(self.call(f"Get{what}Size", program))
        if data:
            self.call(f"Get{what}", program, data)
        return bytes(data)
