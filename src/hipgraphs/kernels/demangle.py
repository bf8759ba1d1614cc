"""C++ symbols as people write them.

The C++ library's demangler has no bound on its output, which a short symbol can make exponential. So it runs in a
child process, under limits: this file, as a script.
"""

from __future__ import annotations

import ctypes
import re
import sys

_MAX_LENGTH = 8192
_CHILD_MEMORY = 256 << 20
_CHILD_SECONDS = 2
_known: dict[str, str] = {}


def demangled(symbols: list[str]) -> dict[str, str]:
    """Each symbol's name, without return type and parameters. One that cannot be demangled stays as it is."""
    wanted = [s for s in dict.fromkeys(symbols) if s not in _known and re.fullmatch(r"_Z[\w$.]+", s, re.ASCII)]
    if wanted:
        import subprocess

        command = [sys.executable, "-I", "-S", __file__]
        child = subprocess.run(command, input="\n".join(wanted), capture_output=True, text=True, check=False)
        _known.update(zip(wanted, child.stdout.split("\n")[:-1], strict=False))
    return {symbol: _name_only(_known[symbol]) if symbol in _known else symbol for symbol in dict.fromkeys(symbols)}


def parameter_types(symbol: str) -> list[str] | None:
    """The C++ type of each parameter, or None if the symbol does not give them."""
    name, declaration = demangled([symbol])[symbol], _known.get(symbol, "")
    if not declaration.endswith(")") or len(declaration) >= _MAX_LENGTH:
        return None
    types, depth = [""], 0
    for character in declaration.removeprefix("void ")[len(name) + 1 : -1]:
        depth += (character in "<([{") - (character in ">)]}")
        if character == "," and not depth:
            types.append("")
        else:
            types[-1] += character
    return None if depth else [text.strip() for text in types if text.strip()]


def _name_only(declaration: str) -> str:
    name, depth = declaration.removeprefix("void "), 0
    for at in reversed(range(len(name) if name.endswith(")") else 0)):
        depth += (name[at] == ")") - (name[at] == "(")
        if not depth:
            return name[:at]
    return name


def _serve() -> None:
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for limit, most in ((resource.RLIMIT_AS, _CHILD_MEMORY), (resource.RLIMIT_CPU, _CHILD_SECONDS)):
        hard = resource.getrlimit(limit)[1]
        resource.setrlimit(limit, (most if hard < 0 else min(most, hard),) * 2)
    demangle = ctypes.CDLL("libc++abi.dylib" if sys.platform == "darwin" else "libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = ctypes.c_char_p
    for symbol in sys.stdin.read().split():
        name = demangle(symbol.encode(), None, None, None)
        print(name.decode()[:_MAX_LENGTH] if name else symbol, flush=True)


if __name__ == "__main__":
    _serve()
