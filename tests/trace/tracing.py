"""Running `hipgraphs trace` as a user does."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import hipgraphs as hg

PROGRAMS = Path(__file__).parent / "programs"
TRACE = [sys.executable, "-m", "hipgraphs", "trace"]


class Traced(NamedTuple):
    status: int
    output: str
    text: str
    json: dict

    @property
    def codes(self):
        return [update["code"] for update in self.json["updates"]]

    @property
    def printed_codes(self):
        """What the program itself says that the driver answered."""
        return [hg.UpdateResult(int(line)).name for line in self.output.split()]

    @property
    def calls(self):
        return {activity: total["calls"] for activity, total in self.json["totals"].items()}

    @property
    def findings(self):
        return [(finding["kind"], finding["count"]) for finding in self.json["findings"]]


def traced(folder, *command, options=(), tracer=TRACE, **variables):
    report = folder / "report.json"
    done = subprocess.run(
        [*tracer, "--json", report, *options, "--", *command],
        capture_output=True, text=True, env=os.environ | variables, cwd=folder,
    )  # fmt: skip
    assert "Traceback" not in done.stderr, done.stderr
    return Traced(done.returncode, done.stdout, done.stderr, json.loads(report.read_text()))


def place_of(source, mark):
    """The file and line that hold this text, as a caller is given."""
    lines = (PROGRAMS / source).read_text().splitlines()
    return f"{source}:{next(number for number, line in enumerate(lines, 1) if mark in line)}"
