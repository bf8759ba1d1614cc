"""Starting each small kernel of a chain while the one before it still runs, which hides the cost of its launch."""

from __future__ import annotations

import math

import attrs

from hipgraphs.graph.nodes import KernelLaunch
from hipgraphs.graph.op import Op
from hipgraphs.kernels.waiting import with_wait
from hipgraphs.passes.steps import Plan, successors_of

MAX_BLOCKS = 128
MAX_THREADS = 32 << 10
MAX_BYTES = 1 << 20
"""Past these, the blocks that wait take room that the running kernel needs, and the chain gets slower."""


def overlapped(plan: Plan) -> Plan:
    """Gives a programmatic edge to each link of a chain whose two kernels are small, and can be made to wait.

    Each kernel waits before it does anything, and so cannot end before the one that it follows has. Order therefore
    carries along a chain as it does with default edges. A kernel at an early edge of the author's own is left alone,
    since that edge may count on where the kernel lets the next one start.
    """
    taken = {node for index, step in enumerate(plan) for source, _ in step.early for node in (source, index)}
    waiting = [None if index in taken else _made_to_wait(step.op) for index, step in enumerate(plan)]
    steps, successors = list(plan), successors_of(plan)
    for index, step in enumerate(plan):
        if len(step.after) == 1 and len(successors[source := step.after[0]]) == 1:
            first, second = waiting[source], waiting[index]
            if first and second:
                steps[source] = attrs.evolve(steps[source], op=first)
                steps[index] = attrs.evolve(step, op=second, after=[], early=((source, "programmatic"),))
    return steps


def _made_to_wait(op: Op) -> KernelLaunch | None:
    if type(op) is not KernelLaunch or not _is_small(op) or not (kernel := with_wait(op.kernel)):
        return None
    return attrs.evolve(op, kernel=kernel)


def _is_small(op: KernelLaunch) -> bool:
    config, blocks, touched = op.config, math.prod(op.config.grid), op.accesses()
    if config.params or config.attributes or config.shared or touched is None:
        return False
    nbytes = sum(end - start for start, end, _ in touched)
    return blocks <= MAX_BLOCKS and blocks * config.threads <= MAX_THREADS and nbytes <= MAX_BYTES
