"""Runs a test's code in a process of its own: for faults that ruin a device, signals, forks and exits."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

PRELUDE = """
import os, signal, sys, threading, time
import numpy as np
import hipgraphs as hg
from tests.runtime.kernels import *
"""


def run_script(dev, code, **environment):
    opening = "" if dev is None else f"dev = hg.device({dev.kind!r})\n"
    return subprocess.run(
        [sys.executable, "-c", PRELUDE + opening + textwrap.dedent(code)],
        cwd=Path(__file__).parents[2],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
