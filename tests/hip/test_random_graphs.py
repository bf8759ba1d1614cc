"""Random graphs must leave the same bytes on HIP as on the CPU device, however they were changed on the way.

HIPGRAPHS_HIP_SEEDS=2000 makes a longer run.
"""

import contextlib
import os
import random

import hsa_standin
import numpy as np
import pytest

import hipgraphs as hg
from tests.hip.random_graphs import Memory, RandomGraph

SEEDS = int(os.environ.get("HIPGRAPHS_HIP_SEEDS", "10"))


def history(memory, seed, schedule=contextlib.nullcontext):
    """What is in memory after each step in the life of one executable."""
    rng, made = random.Random(seed), RandomGraph(memory, seed)
    with made.graph.instantiate(memory.dev) as exe:
        yield "instantiate", memory.after(exe, schedule)
        for step in rng.choices(["set", "change", "disable", "update", "become", "become another"], k=3):
            if step == "set" and "salt" in exe.params:
                exe.set(salt=rng.randrange(100))
            elif step == "change" and made.kernels:
                exe.change(rng.choice(made.kernels), salt=rng.randrange(100))
            elif step == "disable" and made.kernels:
                exe.disable(rng.choice(made.kernels))
            elif step.startswith(("update", "become")):
                exe.enable(*made.kernels)
                seed += step == "become another"
                made = RandomGraph(memory, seed, rng.random())
                safe = hg.check_update(exe, made.graph, "hip") and hg.check_update(exe, made.graph, "cuda")
                (exe.update if safe and step == "update" else exe.become)(made.graph)
            yield step, memory.after(exe, schedule)


@pytest.mark.standin
@pytest.mark.parametrize("ordinal", [0, 1])
@pytest.mark.parametrize("reverse", [False, True])
def test_hip_matches_the_cpu_device(ordinal, reverse):
    hip, cpu = Memory(hg.device(f"hip:{ordinal}"), hg.device(f"hip:{1 - ordinal}")), Memory(hg.device("cpu"))
    schedule = hsa_standin.reversed_schedule if reverse else contextlib.nullcontext
    first = (2 * ordinal + reverse) * 1_000_000
    for seed in range(first, first + SEEDS):
        for (step, found), (_, expected) in zip(history(hip, seed, schedule), history(cpu, seed), strict=True):
            np.testing.assert_array_equal(found, expected, f"seed {seed}, after {step}")
