"""`hipgraphs diff`."""

from __future__ import annotations

import argparse
from typing import Any

from hipgraphs.cli.check import report
from hipgraphs.cli.output import NOT_SAFE, SAFE, add_pair, drivers_of, print_json, print_reports
from hipgraphs.explain.diff import MAX_PRINTED, Diff, diff
from hipgraphs.formats.files import load


def add_parser(subparsers: Any) -> None:
    summary = "list every difference between two graphs as blocking, hazardous or harmless"
    parser = subparsers.add_parser(
        "diff", help=summary, description=summary, epilog="Exit status: 0 safe, 1 not safe, 2 bad input."
    )
    add_pair(parser)
    parser.add_argument("--all", action="store_true", help="give every difference a line of its own")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    old, new = load(arguments.old), load(arguments.new)
    diffs = {driver: diff(old, new, driver, priorities=arguments.priorities) for driver in drivers_of(arguments)}
    if arguments.json:
        print_json({driver: _report(found, arguments.full_names) for driver, found in diffs.items()})
    else:
        limit = None if arguments.all else MAX_PRINTED
        print_reports({d.verdict.driver: d.text(limit, full_names=arguments.full_names) for d in diffs.values()})
    return SAFE if all(found.verdict.safe for found in diffs.values()) else NOT_SAFE


def _report(found: Diff, full_names: bool) -> dict[str, Any]:
    differences = [
        {
            "effect": difference.effect,
            "what": difference.what,
            "old_path": difference.old_path,
            "path": difference.path,
            "from_path": difference.from_path,
            "field": difference.field,
            "rule": difference.rule and difference.rule.id,
            "text": found.describe(difference),
        }
        for difference in found
    ]
    return report(found.verdict, full_names) | {"differences": differences}
