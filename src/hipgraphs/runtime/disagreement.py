"""Telling the user that a driver refused what the checker accepted, with files that show it again."""

from __future__ import annotations

import shlex
import tempfile
import warnings
from pathlib import Path

from hipgraphs.backends.protocol import Answer
from hipgraphs.errors import DriverWarning
from hipgraphs.runtime.device import Device
from hipgraphs.update.verdict import Verdict


def report_disagreement(device: Device, verdict: Verdict, answer: Answer, stacklevel: int = 5) -> None:
    from hipgraphs.formats.files import save  # rarely needed, and slow to import

    old, new = verdict.comparison.old, verdict.comparison.new
    where = "" if answer.path is None else f" at {new.describe(answer.path)}"
    try:
        folder = Path(tempfile.mkdtemp(prefix="hipgraphs-disagreement-"))
        files = [folder / "old.json", folder / "new.json"]
        for graph, file in zip((old, new), files, strict=True):
            save(graph, file)
        reproducer = f"To reproduce it: hipgraphs check {shlex.join(map(str, files))} --driver {verdict.driver}"
    except OSError as error:
        reproducer = f"The two graphs could not be saved: {error}"
    warnings.warn(
        f"The rules of {verdict.driver} accept this update, but {device} answered {answer.code.name}{where}. "
        f"The executable was instantiated anew, and runs the new graph. {reproducer}",
        DriverWarning,
        stacklevel=stacklevel,
    )
