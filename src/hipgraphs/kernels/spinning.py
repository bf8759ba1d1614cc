"""Whether a kernel could spin until another node, or the host, writes something. Any doubt counts as yes."""

from __future__ import annotations

import functools
import re

from hipgraphs.kernels.imported import ImportedKernel
from hipgraphs.kernels.kernel import Kernel
from hipgraphs.kernels.text import closing_of, text_of

_LOOPS = frozenset({"for", "while", "goto"})
_UNCHECKED = frozenset({"volatile", "asm", "__asm", "__asm__"})
_CONSTANT = ("const", "volatile", "=")
_POLLING = re.compile(r"atomic|fence|sleep|^__ld(?!g$)|^__sync_|nontemporal", re.IGNORECASE)


def loops(kernel: Kernel | ImportedKernel) -> bool:
    """If it does, even a plain load may wait for a node that it races with."""
    words = _words(kernel) if type(kernel) is Kernel else None
    return words is None or not _LOOPS.isdisjoint(words)


def why_it_may_spin(kernel: Kernel | ImportedKernel) -> str | None:
    return _why(kernel) if type(kernel) is Kernel else "its code cannot be read"


@functools.lru_cache(maxsize=1024)
def _why(kernel: Kernel) -> str | None:
    if (words := _words(kernel)) is None:
        return "its code cannot all be read"
    if found := words & _UNCHECKED:
        return f"its source has `{min(found)}`"
    polling = min(filter(_POLLING.search, words), default=None)
    return f"its source has a loop and `{polling}`" if polling and loops(kernel) else None


@functools.lru_cache(maxsize=1024)
def _words(kernel: Kernel) -> frozenset[str] | None:
    """Leaves out an atomic whose result is dropped, and a volatile that is a constant, since neither can poll."""
    if (text := text_of(kernel)) is None:
        return None
    code, words = _without_constants(text.code_for(kernel)), set(_without_constants(text.directives))
    depth, has_value = 0, False
    for at, token in enumerate(code):
        depth += (token == "(") - (token == ")")
        if not depth:
            has_value = token in ("=", "return") or (has_value and token != ";")
        if not (token.startswith("atomic") and not depth and not has_value and _is_statement(code, at)):
            words.add(token)
    return frozenset(words)


def _without_constants(tokens: list[str]) -> list[str]:
    """Drops the `volatile` of `const volatile T name =`."""
    return [t for at, t in enumerate(tokens) if (tokens[at - 1], t, *tokens[at + 3 : at + 4]) != _CONSTANT]


def _is_statement(code: list[str], call: int) -> bool:
    if code[call - 1] not in (";", "{", "}", ")", "else") or code[call + 1 : call + 2] != ["("]:
        return False
    end = closing_of(code, call + 1)
    return code[end + 1 : end + 2] == [";"]
