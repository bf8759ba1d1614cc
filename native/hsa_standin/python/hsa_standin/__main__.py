"""The launcher behind ../../run."""

import argparse
import os
import sys

from hsa_standin.activation import VERSION_VARIABLE, VERSIONS, prepare_environment

parser = argparse.ArgumentParser(prog="run", description="Run a command with HIP on the HSA stand-in.")
parser.add_argument("--runtime", choices=VERSIONS, help=f"the version of AMD's runtime (default {VERSIONS[0]})")
parser.add_argument("command")
parser.add_argument("arguments", nargs=argparse.REMAINDER)
options = parser.parse_args()

if options.runtime:
    os.environ[VERSION_VARIABLE] = options.runtime
if reason := prepare_environment():
    sys.exit(f"run: {reason}")
try:
    os.execvp(options.command, [options.command, *options.arguments])
except OSError as error:
    sys.exit(f"run: cannot start {options.command}: {error.strerror}")
