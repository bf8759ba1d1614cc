"""Python imports this at start-up once the folder is on PYTHONPATH, so child processes get the stand-in too."""

import sys

import hsa_standin

if reason := hsa_standin.activate():
    print(f"hsa_standin: {reason}", file=sys.stderr)
