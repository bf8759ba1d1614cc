"""`hipgraphs trace`."""

from __future__ import annotations

import argparse
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from hipgraphs.errors import ArgumentError
from hipgraphs.explain.summaries import printable


def add_parser(subparsers: Any) -> None:
    summary = "run an unmodified CUDA or HIP program, and report on its graphs and their updates"
    parser = subparsers.add_parser(
        "trace",
        help=summary,
        description=summary,
        usage="%(prog)s [--json FILE] [--save DIR] [--launches] -- COMMAND...",
        epilog="The report goes to stderr. Exit status: the program's.",
    )
    parser.add_argument("--json", metavar="FILE", type=Path, help="also write the report, and every update, as JSON")
    parser.add_argument("--save", metavar="DIR", type=Path, help="save graphs there, for check, diff and draw")
    parser.add_argument("--launches", action="store_true", help="count and time launches too")
    parser.add_argument("command", metavar="COMMAND", nargs=argparse.REMAINDER, help="the program and its arguments")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    # Here, so that the commands that only read files work where there is no fcntl, and start sooner.
    from hipgraphs.trace.program import NotStarted, exit_like
    from hipgraphs.trace.report import JsonWriter
    from hipgraphs.trace.tracer import trace

    command = arguments.command[arguments.command[:1] == ["--"] :]
    if not command:
        raise ArgumentError("trace needs a command to run, as in: hipgraphs trace -- python train.py")
    # Opened first, so that a bad path costs no run.
    with arguments.json.open("w") if arguments.json else nullcontext() as file:
        writer = file and JsonWriter(file)
        try:
            report = trace(command, writer.add if writer else lambda *_: None, arguments.save, arguments.launches)
        except NotStarted as error:
            print(f"hipgraphs: {printable(str(error))}", file=sys.stderr)
            return error.status
        if writer:
            writer.finish(report)
    print(printable(str(report), keep="\n"), file=sys.stderr, flush=True)
    return exit_like(report.returncode)
