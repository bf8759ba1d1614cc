"""Whether a kernel waits for the kernels that its programmatic edges come from."""

from __future__ import annotations

import functools
import re

from hipgraphs.kernels.declaration import find_functions, find_macros
from hipgraphs.kernels.imported import ImportedKernel
from hipgraphs.kernels.kernel import Kernel

_CALL = "cudaGridDependencySynchronize"
_INSTRUCTION = "griddepcontrol.wait"
_ASM = frozenset({"asm", "__asm", "__asm__"})
_PTX_COMMENT = re.compile(r"//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_PTX_FUNCTION = re.compile(r"\.(?:entry|func)\b\s*([\w$.]*)")


def known_to_wait(kernel: Kernel | ImportedKernel) -> bool:
    """Whether its text shows a wait. It is trusted to come on every path, and before the kernel touches memory.

    Comments and `#if 0` blocks do not count. In PTX, the instruction must be in the kernel's own entry.
    """
    return isinstance(kernel, Kernel) and _waits(kernel)


@functools.lru_cache(maxsize=1024)
def _waits(kernel: Kernel) -> bool:
    if kernel.source is not None:
        return kernel.name.partition("<")[0].rpartition("::")[2] in _waiting_names(kernel.source)
    if kernel.binary is None or b"\0" in kernel.binary.rstrip(b"\0"):  # machine code
        return False
    parts = _PTX_FUNCTION.split(_PTX_COMMENT.sub("", kernel.binary.decode("latin-1")))
    return _INSTRUCTION in dict(zip(parts[1::2], parts[2::2], strict=True)).get(kernel.name, "")


@functools.lru_cache(maxsize=64)
def _waiting_names(source: str) -> frozenset[str]:
    """The functions and macros that wait, or that use one that does.

    Functions of one name must all wait. A macro's other definitions are taken to be those for older GPUs.
    """
    bodies = [(name, set(body)) for name, body in (*find_functions(source), *find_macros(source).items())]
    users: dict[str, list[int]] = {}
    lacking: dict[str, set[int]] = {}
    for number, (name, tokens) in enumerate(bodies):
        lacking.setdefault(name, set()).add(number)
        if tokens & _ASM and any(_INSTRUCTION in token for token in tokens):
            tokens.add(_CALL)
        for token in tokens:
            users.setdefault(token, []).append(number)
    found = [_CALL]
    for waiting in found:
        for number in users.pop(waiting, ()):
            name = bodies[number][0]
            lacking[name].discard(number)
            if not lacking[name]:
                found.append(name)
    return frozenset(found)
