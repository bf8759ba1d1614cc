"""Long runs that must end with right results and flat memory: python -m benchmarks.soak [--scale 0.1]"""

from __future__ import annotations

import argparse
import gc
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import hipgraphs as hg

STEPS, CYCLES = 1_000_000, 20_000
WARM_UP_SHARE = 0.2
"""Memory is compared with its peak over this first part, by when drivers' pools have filled."""
ALLOWED_GROWTH = 8 << 20
MIX = hg.Kernel("__global__ void mix(unsigned* y, const unsigned* x, unsigned a) { *y = *y * 31u + *x + a; }", "mix")

Report = Callable[[int], None]


def mixed(y: int, x: int, a: int) -> int:
    return (y * 31 + x + a) % 2**32


def rebind_and_launch(dev: hg.Device, steps: int, report: Report) -> bool:
    """Every step rebinds a scalar, every tenth a buffer too, and every thousandth a buffer that is new."""
    y, inputs, g = dev.zeros(1, "u4"), [dev.array(np.uint32([value])) for value in range(3)], hg.Graph()
    g.kernel(MIX, y, hg.Param("x", inputs[0]), hg.Param("a", 0), grid=1, block=1)
    exe, expected = g.instantiate(dev), 0
    for step in range(steps):
        x = step // 10 % 3
        if step % 1000 == 0:
            inputs[x] = dev.array(np.full(1 << 16, x, "u4"))[:1]
        if step % 10:
            exe.launch(a=step)
        else:
            exe.launch(a=step, x=inputs[x])
        expected = mixed(expected, x, step)
        report(step)
    return bool(y.numpy()[0] == expected)


def build_update_destroy(dev: hg.Device, cycles: int, report: Report) -> bool:
    """Every graph has new memory, a child and an event, and every tenth a host node."""
    y, out, expected, calls = dev.zeros(1, "u4"), dev.zeros(1, "u4", space="pinned"), 0, iter(range(2 * cycles + 1))

    def build(x: int, a: int) -> hg.Graph:
        g, inner, scratch = hg.Graph(), hg.Graph(), dev.empty(1 << 12, "u4")
        inner.empty()
        g.memset(scratch, x)
        g.child(inner)
        g.kernel(MIX, y, scratch, a, grid=1, block=1)
        g.record(hg.Event())
        if a % 10 == 0:
            g.host(lambda: next(calls))
        g.memcpy(out, y)
        return g

    for cycle in range(cycles):
        exe = build(1, cycle).instantiate(dev)
        exe.launch()
        exe.update(build(2, cycle))
        exe.launch()
        del exe
        expected = mixed(mixed(expected, 1, cycle), 2, cycle)
        report(cycle)
    return bool(out.numpy()[0] == expected) and next(calls) == 2 * len(range(0, cycles, 10))


def host_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def device_bytes(dev: hg.Device) -> int:
    if dev.kind == "cpu":
        return 0
    if dev.kind == "hip" and "hsa_standin" in sys.modules:
        return int(sys.modules["hsa_standin"].device_memory(dev.ordinal).bytes)
    free, total = dev.backend.call("MemGetInfo")
    return int(total - free)


def soak(dev: hg.Device, work: Callable[[hg.Device, int, Report], bool], count: int) -> bool:
    samples: list[tuple[int, int]] = []

    def report(done: int) -> None:
        if done % max(count // 100, 1) == 0:
            dev.synchronize()
            gc.collect()
            samples.append((host_bytes(), device_bytes(dev)))

    start = time.perf_counter()
    right = work(dev, count, report)
    warm = max(1, int(len(samples) * WARM_UP_SHARE))
    host, device = np.max(samples[warm:], axis=0) - np.max(samples[:warm], axis=0)
    print(
        f"{work.__name__} x {count:,} on {dev}: {time.perf_counter() - start:.1f} s, result "
        f"{'right' if right else 'WRONG'}; peak memory grew {host / 2**20:.1f} MiB on the host, "
        f"{device / 2**20:.1f} MiB on the device"
    )
    return right and max(host, device) <= ALLOWED_GROWTH


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help=f"of {STEPS:,} steps and {CYCLES:,} cycles")
    scale, dev = parser.parse_args().scale, hg.device()
    runs = (rebind_and_launch, STEPS), (build_update_destroy, CYCLES)
    passed = [soak(dev, work, int(count * scale)) for work, count in runs]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
