"""The command line's entry point. A subcommand is a module whose `add_parser` sets a default `run(arguments)`."""

from __future__ import annotations

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from types import ModuleType

from hipgraphs import __version__
from hipgraphs.errors import Error

COMMANDS: tuple[ModuleType, ...] = ()
BAD_INPUT = 2


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="hipgraphs", description="Check, compare and draw GPU graphs.")
    parser.add_argument("--version", action="version", version=f"hipgraphs {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in COMMANDS:
        command.add_parser(subparsers)
    arguments = parser.parse_args(argv)
    try:
        status: int = arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes again at exit, and would complain there.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except (Error, OSError) as error:
        print(f"hipgraphs: {' '.join(str(error).splitlines())}", file=sys.stderr)
        return BAD_INPUT
    return status
