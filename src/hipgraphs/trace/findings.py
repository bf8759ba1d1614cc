"""What is worth telling about a traced program, with repeats grouped, and the graphs that show it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import attrs

from hipgraphs.errors import FormatError
from hipgraphs.formats.files import save
from hipgraphs.trace.executables import TracedGraph

Kind = Literal["unfinished", "unsafe", "disagreement", "refused", "failed", "replaceable", "unchecked"]

MAX_GROUPS = 50
"""Of each kind."""
MAX_CALLERS = 10
MAX_PLAIN_GRAPHS = 100
MAX_SAVED_BYTES = 1 << 30


@attrs.define
class Group:
    """The explanation and the files are those of the first of its calls."""

    number: int
    kind: Kind
    driver: str
    cause: str
    explanation: str
    files: list[str]
    count: int = 0
    seconds: float = 0.0
    callers: Counter[str] = attrs.field(factory=Counter)


class SavedGraphs:
    """The first graphs of a run, and those that show a finding. With no folder, none."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self.names: set[str] = set()
        self.left_out = False
        self.failure: str | None = None
        self._bytes = 0
        if folder:
            folder.mkdir(parents=True, exist_ok=True)

    def offer(self, graph: TracedGraph, *, wanted: bool = False) -> str | None:
        """Its file, if it is saved."""
        if self.folder is None:
            return None
        path = self.folder / f"{graph.name}.json"
        if graph.name not in self.names:
            if self._bytes > MAX_SAVED_BYTES or (len(self.names) >= MAX_PLAIN_GRAPHS and not wanted):
                self.left_out = True
                return None
            try:
                save(graph.snapshot, path)
            except (OSError, FormatError) as error:  # the program runs on, and so must its trace
                self.failure = str(error)
                return None
            self.names.add(graph.name)
            self._bytes += path.stat().st_size
        return str(path)


class Findings:
    def __init__(self, saved: SavedGraphs) -> None:
        self.groups: dict[tuple[Kind, str], Group] = {}
        self._saved = saved
        self._counts: Counter[Kind] = Counter()

    def add(
        self,
        kind: Kind,
        driver: str,
        cause: str,
        caller: str | None,
        seconds: float,
        explain: Callable[[], str] | None = None,
        graphs: tuple[TracedGraph, ...] = (),
    ) -> Group:
        if (kind, cause) not in self.groups and self._counts[kind] >= MAX_GROUPS:
            cause, explain, graphs = f"other causes than the first {MAX_GROUPS}", None, ()
        if (kind, cause) not in self.groups:
            files = [file for graph in graphs if (file := self._saved.offer(graph, wanted=True))]
            explanation = explain() if explain else cause
            self.groups[kind, cause] = Group(len(self.groups), kind, driver, cause, explanation, files)
            self._counts[kind] += 1
        group = self.groups[kind, cause]
        group.count += 1
        group.seconds += seconds
        if caller and (caller in group.callers or len(group.callers) < MAX_CALLERS):
            group.callers[caller] += 1
        return group
