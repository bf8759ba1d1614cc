"""Measure elementwise nodes, packing, the solver and the decode loop. It needs an NVIDIA GPU, PyTorch and CuPy."""

import argparse
import sys
import warnings

import hipgraphs as hg
from benchmarks.measure import hardware

PARTS = ("elementwise", "packing", "loops")


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.workloads", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="the parts to run")
    parts = parser.parse_args(arguments).only
    try:
        device = hg.device("cuda")
        from benchmarks.workloads_loops import loops_report
        from benchmarks.workloads_ops import cupy, elementwise_report, packing_report, torch
    except (hg.DeviceError, ImportError) as error:
        sys.exit(f"This needs an NVIDIA GPU, PyTorch and CuPy: {error}")
    print(f"{hardware(device)}; PyTorch {torch.__version__}; CuPy {cupy.__version__}.")
    print("Medians, ± half the range between the quartiles.")
    reports = dict(zip(PARTS, (elementwise_report, packing_report, loops_report), strict=True))
    with warnings.catch_warnings(action="ignore", category=hg.PerformanceWarning):
        for part in parts:
            print(f"\n{reports[part](device)}")


if __name__ == "__main__":
    main()
