"""Draw the plot of docs/performance.md from the file that `python -m benchmarks --json` wrote."""

import argparse
import json
from pathlib import Path
from statistics import median

from matplotlib.figure import Figure

from benchmarks.measure import duration

_CALLS = [
    ("launch call", 10),
    ("new number for one node", 1000),
    ("new buffer for one node", 1000),
    ("new number for every node", 1000),
    ("build and lower", 1000),
    ("rebuild, check and update", 1000),
]
_COLOURS = {
    "hipgraphs": "#0072b2", "cuda.core": "#e69f00", "cuda-bindings": "#009e73", "CuPy": "#cc79a7", "PyTorch": "#d55e00",
}  # fmt: skip


def plot(figures):
    rows = {(row["work"], row["nodes"]): row["cells"] for row in figures["rows"]}
    figure = Figure(figsize=(11, 4.4), layout="constrained")
    calls, lanes = figure.subplots(1, 2, width_ratios=(3, 2))
    _plot_calls(calls, rows)
    _plot_lanes(lanes, figures["lanes"], next(cells for (work, _), cells in rows.items() if "kernels" in work))
    for axes in (calls, lanes):
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel(figures["hardware"], fontsize=8, color="dimgrey")
    return figure


def _median(cell):
    return median(cell["samples"])


def _plot_calls(axes, rows):
    for place, key in enumerate(_CALLS):
        cells = rows[key]
        names = [name for name in _COLOURS if isinstance(cells[name], dict)]
        for number, name in enumerate(names):
            ratio, y = _median(cells[name]) / _median(cells["C++"]), place + 0.17 * (number - (len(names) - 1) / 2)
            axes.barh(y, ratio - 1, 0.15, left=1, color=_COLOURS[name], label=None if place else name)
            axes.annotate(
                f" {ratio:.2f}" if ratio < 10 else f" {ratio:.0f}", (max(ratio, 1), y), va="center", fontsize=7
            )
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(_CALLS)), [f"{work}\n{nodes:,} nodes" for work, nodes in _CALLS], fontsize=9)
    axes.set(xscale="log", xlabel="time as a multiple of C++", title="Cost of a call")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.invert_yaxis()
    axes.legend(frameon=False, fontsize=9)


def _plot_lanes(axes, by_lanes, cells):
    times, captured = [*map(_median, by_lanes.values())], _median(cells["C++"])
    bars = axes.bar(
        [*list(by_lanes)[:-1], "no\nlanes"], times, color=[_COLOURS["hipgraphs"]] * (len(times) - 1) + ["grey"]
    )
    axes.bar_label(bars, [f"{time:,.0f}" for time in times], fontsize=8)
    axes.axhline(captured, color="black", linewidth=0.8, linestyle="--")
    axes.annotate(f"captured on one stream: {duration(captured)}", (0.55, captured), va="bottom", fontsize=9)
    axes.set(xlabel="lanes", ylabel="launch to finish, us", title=f"{int([*by_lanes][-1]):,} independent kernels")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.plot", description=__doc__)
    parser.add_argument("figures", type=Path)
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    plot(json.loads(options.figures.read_text())).savefig(options.picture, dpi=110)
