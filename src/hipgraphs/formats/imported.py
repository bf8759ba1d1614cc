"""Launches that a driver already took, to which the limits on new nodes do not apply."""

from __future__ import annotations

import functools
import math

from hipgraphs.graph.nodes.kernel import Dim3, LaunchConfig
from hipgraphs.graph.params import as_int


@functools.lru_cache(maxsize=4096)
def imported_config(
    grid: Dim3, block: Dim3, shared: int, cooperative: bool, priority: int, cluster: Dim3 | None = None
) -> LaunchConfig:
    """HIP allows taller grids and deeper blocks than a portable graph may have."""
    for size in (*grid, *block, *(cluster or ()), shared):
        as_int("a launch size", size, 0, 2**32)
    return LaunchConfig(grid, block, shared, cooperative, priority, cluster, grid, (), math.prod(block))
