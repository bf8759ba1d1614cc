"""Turns the logs of NVRTC, Clang and GCC into one kind of message, in the user's own line numbers."""

from __future__ import annotations

import re

from hipgraphs.backends.compilers.unit import CHECKS_FILE, SOURCE_FILE, Unit

_MAX_ERRORS = 8
_MAX_LINE = 240
_MAX_LOG = 4000
_ERROR = re.compile(
    r"^(?P<file>[^:(\n]*+)[:(](?P<line>\d+)(?:\)|:\d+)?: (?:fatal |catastrophic )?error[^:\n]*+: (?P<text>.*)",
    re.MULTILINE,
)


def explain(log: str, unit: Unit, target: str) -> str:
    """Why the unit's one kernel did not compile for `target`."""
    heading = f"Kernel {unit.kernels[0][0]!r} did not compile for {target}"
    errors = list(_ERROR.finditer(log))
    meanings = [meaning for _, meaning in unit.checks()]
    if errors and errors[0]["file"].endswith(CHECKS_FILE) and int(errors[0]["line"]) <= len(meanings):
        line = int(errors[0]["line"])
        advice = errors[0]["text"] if line == 1 else "State the right one with Kernel(..., signature=...)."
        return f"{heading}: {meanings[line - 1]}.\n  {advice}"
    own = [error for error in errors if error["file"].endswith(SOURCE_FILE)]
    if not own or own[0] is not errors[0]:  # in a header, the assembler or the linker: the context matters
        return f"{heading}:\n{log.strip()[:_MAX_LOG]}"
    source_lines = unit.source.split("\n")
    parts = [f"{heading}:"]
    for error in own[:_MAX_ERRORS]:
        line = min(int(error["line"]), len(source_lines))
        parts.append(f"  line {line}: {error['text'][: 2 * _MAX_LINE]}")
        parts.append(f"    {line} | {source_lines[line - 1].strip()[:_MAX_LINE]}")
    if len(own) > _MAX_ERRORS:
        parts.append(f"  and {len(own) - _MAX_ERRORS} more errors")
    return "\n".join(parts)
