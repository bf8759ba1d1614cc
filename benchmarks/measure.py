"""Timing rivals against each other, and printing the result."""

import gc
import math
import os
import platform
import re
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

Sampler = Callable[[], float]
"""Does the work, and returns the microseconds that one piece of it took."""


@dataclass(frozen=True)
class Timing:
    samples: Sequence[float]

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def spread(self) -> float:
        """Half the range between the quartiles, as a share of the median."""
        if len(self.samples) < 2:
            return 0.0
        low, _, high = statistics.quantiles(self.samples, n=4, method="inclusive")
        return (high - low) / 2 / self.median

    def __str__(self) -> str:
        return duration(self.median) + (f" ±{self.spread:.0%}" if len(self.samples) > 1 else "")


def timed(work: Callable[[], object], *, repeats: int = 1, settle: Callable[[], object] | None = None) -> Sampler:
    """Times `repeats` calls by the host's clock. `settle` runs after the clock stops.

    For the time from launch to finish, let `work` wait for the device. For the cost of the call alone, let `settle`.
    """

    def sample() -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            work()
        elapsed = time.perf_counter() - start
        if settle is not None:
            settle()
        return 1e6 * elapsed / repeats

    return sample


def interleave(
    samplers: Mapping[str, Sampler], *, rounds: int = 15, warm_up: int = 2, patience: float = math.inf
) -> dict[str, Timing]:
    """One sample from each rival in every round, each round starting one further on, so that drift hits all alike.

    A rival that has taken `patience` seconds sits out the rest; if it got no further than warming up, that counts.
    The garbage collector stays on, but what existed before is hidden from it: no rival pays for another's imports.
    """
    names = list(samplers)
    samples: dict[str, list[float]] = {name: [] for name in names}
    spent = dict.fromkeys(names, 0.0)
    gc.freeze()
    try:
        for number in range(warm_up + rounds):
            for place in range(len(names)):
                name, start = names[(number + place) % len(names)], time.perf_counter()
                if spent[name] < patience:
                    samples[name].append(samplers[name]())
                    spent[name] += time.perf_counter() - start
    finally:
        gc.unfreeze()
    return {name: Timing(taken[warm_up:] or taken[-1:]) for name, taken in samples.items()}


def duration(microseconds: float) -> str:
    """Three significant digits, in a unit that fits."""
    unit, scale = ("s", 1e6) if microseconds >= 999_500 else ("ms", 1e3) if microseconds >= 999.5 else ("us", 1)
    return f"{microseconds / scale:#.3g}".rstrip(".") + f" {unit}"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Markdown, aligned so that it also reads well in a terminal."""
    cells = [list(header), ["---"] * len(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells)


def hardware(device: object) -> str:
    """The line that goes with every figure."""
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    host = f"{cpu[1] if cpu else platform.machine()}, {os.cpu_count()} cores"
    return f"{device}; {host}; Python {platform.python_version()}"
