"""`hipgraphs draw`."""

from __future__ import annotations

import argparse
import sys
from typing import Any

from hipgraphs.cli.output import FILE_HELP
from hipgraphs.explain.drivers import check_all
from hipgraphs.formats.files import load
from hipgraphs.formats.pictures.drawing import draw
from hipgraphs.update.check import check_update


def add_parser(subparsers: Any) -> None:
    summary = "draw a graph, or the verdict on two graphs"
    parser = subparsers.add_parser("draw", help=summary, description=summary)
    parser.add_argument("old", metavar="FILE", help=FILE_HELP)
    parser.add_argument("new", metavar="NEW", nargs="?", help="draw the verdict on updating FILE with this")
    parser.add_argument("--driver", help="whose verdict (default: the first driver on which the update is not safe)")
    parser.add_argument("--no-fold", dest="fold", action="store_false", help="draw every node of a large graph")
    output = parser.add_mutually_exclusive_group()
    output.add_argument("-o", "--output", help="a .svg or .dot file (default: print the picture)")
    output.add_argument("--format", choices=("svg", "dot"), help="what to print (default: svg)")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    subject: Any = load(arguments.old)
    if arguments.new and arguments.driver:
        subject = check_update(subject, load(arguments.new), arguments.driver)
    elif arguments.new:
        subject = min(check_all(subject, load(arguments.new)).values(), key=lambda verdict: verdict.safe)
    picture = draw(subject, arguments.output, fold=arguments.fold)
    if arguments.output is None:
        sys.stdout.buffer.write((picture.dot if arguments.format == "dot" else picture.svg).encode())
    return 0
