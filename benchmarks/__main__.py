"""Measure hipgraphs against C++ and the other Python libraries, and print the table."""

import argparse
import importlib.util
import json
import sys
import time
import warnings
from pathlib import Path

import hipgraphs as hg
from benchmarks.calls import RIVALS, call_rows
from benchmarks.measure import hardware
from benchmarks.pure import pure_rows
from benchmarks.report import as_table
from benchmarks.shapes import shape_rows

PARTS = ("captured", "shapes", "calls", "pure")


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--device", help='such as "cuda" or "hip"; by default the best one')
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="the parts to run")
    parser.add_argument("--smoke", action="store_true", help="tiny sizes, which only show that the code works")
    parser.add_argument("--json", type=Path, help="write every sample here, for `python -m benchmarks.plot`")
    options = parser.parse_args(arguments)
    device, rows, by_lanes, start = hg.device(options.device), [], {}, time.perf_counter()
    with warnings.catch_warnings(action="ignore", category=hg.PerformanceWarning):
        for row in _rows(device, options.only, options.smoke, by_lanes):
            rows.append(row)
            print(f"{time.perf_counter() - start:5.1f} s  {row.work} {row.nodes or ''}", file=sys.stderr)
            if options.json:  # after each row, so that a run that is cut short loses nothing
                figures = {"hardware": hardware(device), "rows": rows, "lanes": by_lanes}
                options.json.write_text(json.dumps(figures, default=vars))
    print(f"{hardware(device)}. Medians, ± half the range between the quartiles.")
    if device.kind == "hip" and not Path("/dev/kfd").exists():
        print("Host cost only: this is AMD's runtime over the HSA stand-in, with no GPU.")
    print(f"\n{as_table(rows)}")


def _rows(device, parts, smoke, by_lanes):
    effort = 0.01 if smoke else 1
    if "captured" in parts and device.kind == "cuda" and importlib.util.find_spec("transformers"):
        from benchmarks.captured import captured_rows

        yield from captured_rows(device, effort)
    if "shapes" in parts:
        rows, timings = shape_rows(device, *((10, 8, 10) if smoke else (1024, 256, 1000)), effort)
        by_lanes |= timings
        yield from rows
    if "calls" in parts and device.kind in RIVALS:
        yield from call_rows(device, (10,) if smoke else (10, 1000, 10_000), effort)
    if "pure" in parts:
        yield from pure_rows((100, 200) if smoke else (10_000, 100_000, 1_000_000), effort)


if __name__ == "__main__":
    main()
