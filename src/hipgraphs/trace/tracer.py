"""Running a program under the trace library, from its start to the report."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path

from hipgraphs.trace.analysis import Analysis, Row
from hipgraphs.trace.findings import SavedGraphs
from hipgraphs.trace.library import traced_environment
from hipgraphs.trace.program import running
from hipgraphs.trace.report import Report
from hipgraphs.trace.session import Session, open_session

_POLL_SECONDS = 0.02


def trace(command: Sequence[str], log: Callable[[str, Row], None], save: Path | None, launches: bool) -> Report:
    saved = SavedGraphs(save)
    analysis = Analysis(saved, log)
    with open_session(launches) as session:
        with running(command, traced_environment(session.folder)) as program:
            try:
                while program.poll() is None:
                    for message in session.sent():
                        analysis.take(message)
                    time.sleep(_POLL_SECONDS)
            finally:  # a failure here must not cost the program its run
                session.leave()
                program.wait()
        for message in chain(session.sent(), session.unfinished()):
            analysis.take(message)
        groups, notes = list(analysis.findings.groups.values()), [*analysis.notes, *_notes(session, saved)]
        return Report(command, program.returncode, session.totals(), groups, notes, complete=not session.lost)


def _notes(session: Session, saved: SavedGraphs) -> Iterator[str]:
    if session.lost:
        yield f"{session.lost:,} calls are counted but not listed: writing to {session.folder.parent} failed."
    if saved.names:
        which = ", the first ones and those that show a finding" * saved.left_out
        yield f"Graphs saved in {saved.folder}: {len(saved.names):,}{which}."
    if saved.failure:
        yield f"Some graphs could not be saved: {saved.failure}"
