"""`hipgraphs check`."""

from __future__ import annotations

import argparse
from typing import Any

from hipgraphs.cli.output import NOT_SAFE, SAFE, add_pair, drivers_of, print_json, print_reports
from hipgraphs.explain.diff import Verdicts
from hipgraphs.formats.files import load
from hipgraphs.update.check import check_update
from hipgraphs.update.rule import Finding
from hipgraphs.update.verdict import Verdict


def add_parser(subparsers: Any) -> None:
    summary = "say whether a driver will update OLD's executable with NEW, and get it right"
    parser = subparsers.add_parser(
        "check", help=summary, description=summary, epilog="Exit status: 0 safe, 1 not safe, 2 bad input."
    )
    add_pair(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    old, new = load(arguments.old), load(arguments.new)
    verdicts = Verdicts(
        {driver: check_update(old, new, driver, priorities=arguments.priorities) for driver in drivers_of(arguments)}
    )
    if arguments.json:
        print_json({driver: report(verdict) for driver, verdict in verdicts.items()})
    else:
        print_reports({verdict.driver: str(verdict) for verdict in verdicts.values()})
    return SAFE if verdicts.safe else NOT_SAFE


def report(verdict: Verdict) -> dict[str, Any]:
    return {
        "driver": verdict.driver,
        "code": verdict.code.name,
        "safe": verdict.safe,
        "path": verdict.path,
        "from_path": verdict.from_path,
        "rule": verdict.refusal and verdict.refusal.rule.id,
        "hazards": [_hazard(hazard) for hazard in verdict.hazards],
        "unknowns": verdict.unknowns,
        "explanation": str(verdict),
    }


def _hazard(hazard: Finding) -> dict[str, Any]:
    return {"rule": hazard.rule.id, "path": hazard.at, "summary": hazard.rule.summary}
