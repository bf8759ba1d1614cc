"""What a trace found, as text and as JSON."""

from __future__ import annotations

import json
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any, TextIO

import attrs

from hipgraphs.trace.analysis import Row
from hipgraphs.trace.findings import Group, Kind
from hipgraphs.trace.session import Total

_HEADINGS: dict[Kind, str] = {
    "unfinished": "Calls in which a process died",
    "unsafe": "Updates that the driver accepted, but that are not safe",
    "disagreement": "Updates on which the driver and the checker disagree",
    "refused": "Refused updates",
    "failed": "Calls that failed",
    "replaceable": "Instantiations that an update could have replaced",
    "unchecked": "Calls that could not be checked",
}
_IN_FULL, _IN_BRIEF, _CALLERS = 2, 6, 2
"""How many causes of one kind the text explains, how many more it names, and how many callers of each."""


@attrs.frozen
class Report:
    command: Sequence[str]
    returncode: int
    totals: dict[str, Total]
    groups: list[Group]
    notes: list[str]
    complete: bool
    """False if some calls could not be written down."""

    def __str__(self) -> str:
        if not self.groups and not any(total.calls for total in self.totals.values()):
            return "; ".join([f"hipgraphs trace: {self.command[0]} made no CUDA or HIP graph", *self.notes])
        lines = [f"hipgraphs trace: {self.command[0]} {_ending(self.returncode)}"]
        lines += [_total(activity, total) for activity, total in self.totals.items()]
        for kind, heading in _HEADINGS.items():
            if groups := sorted((group for group in self.groups if group.kind == kind), key=lambda g: -g.count):
                lines += ["", f"{heading}: {sum(group.count for group in groups):,}", *_section(groups)]
        if not self.groups and self.complete:
            lines += ["No update was refused or unsafe, and none could have replaced an instantiation."]
        return "\n".join(lines + [""] * bool(self.notes) + self.notes)

    def as_json(self) -> dict[str, Any]:
        return {
            "command": list(self.command),
            "status": self.returncode,
            "totals": {activity: total._asdict() for activity, total in self.totals.items()},
            "complete": self.complete,
            "findings": [attrs.asdict(group, recurse=False) for group in self.groups],
            "notes": self.notes,
        }


def _ending(returncode: int) -> str:
    return f"exited with status {returncode}" if returncode >= 0 else f"was ended by signal {-returncode}"


def _duration(seconds: float) -> str:
    return f"{seconds * 1e3:,.1f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.0f} us"


def _total(activity: str, total: Total) -> str:
    line = f"  {activity.replace('_', ' '):<14} {total.calls:>9,}"
    if total.calls:
        line += f" in {_duration(total.seconds)}"
    return line + (f", of which {total.failures:,} failed" if total.failures else "")


def _section(groups: list[Group]) -> Iterator[str]:
    for place, group in enumerate(groups[: _IN_FULL + _IN_BRIEF]):
        callers = [caller for caller, _ in group.callers.most_common(_CALLERS)]
        source = f", from {' and '.join(callers)}" * bool(callers) + " and elsewhere" * (len(group.callers) > _CALLERS)
        yield f"  {'Once' if group.count == 1 else f'{group.count:,} times'}, in {_duration(group.seconds)}{source}:"
        yield from (f"    {line}" for line in (group.explanation if place < _IN_FULL else group.cause).splitlines())
        if len(group.files) == 2:
            yield f"    hipgraphs diff {shlex.join(group.files)} --driver {group.driver}"
    if rest := groups[_IN_FULL + _IN_BRIEF :]:
        yield f"  {sum(group.count for group in rest):,} more have other causes, which --json lists."


class JsonWriter:
    """Rows wait in temporary files, since a long run makes more than memory should hold."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._rows = {name: tempfile.TemporaryFile("w+") for name in ("instantiations", "updates")}  # noqa: SIM115

    def add(self, name: str, row: Row) -> None:
        print(json.dumps(row), file=self._rows[name])

    def finish(self, report: Report) -> None:
        self._file.write(json.dumps(report.as_json(), indent=2).removesuffix("\n}"))
        for name, rows in self._rows.items():
            with rows:
                rows.seek(0)
                self._file.write(f',\n  "{name}": [')
                self._file.writelines(f"{',' * bool(at)}\n    {row.rstrip()}" for at, row in enumerate(rows))
                self._file.write("\n  ]")
        self._file.write("\n}\n")
