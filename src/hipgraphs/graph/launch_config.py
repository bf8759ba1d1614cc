"""How a kernel is launched: its grid, block, shared memory and attributes."""

from __future__ import annotations

import functools
import math
from typing import Any

import attrs

from hipgraphs.checks import as_int
from hipgraphs.errors import GraphError
from hipgraphs.graph.params import Expression, Param, as_size, params_in
from hipgraphs.kernels.attributes import DEVICE_UPDATABLE, Attributes, attributes_of

Dim3 = tuple[int, int, int]
MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_BLOCK = (1024, 1024, 64)
MAX_THREADS = 1024
MAX_CLUSTER_BLOCKS = 16
MAX_SHARED_BYTES = 2**20


@attrs.frozen
class LaunchConfig:
    grid: Dim3
    block: Dim3
    shared: int
    attributes: Attributes
    stated_grid: tuple[int | Expression, ...]
    params: tuple[Param, ...]
    threads: int
    device_updatable: bool = attrs.field(init=False, eq=False, repr=False)

    @device_updatable.default
    def _is_device_updatable(self) -> bool:
        return DEVICE_UPDATABLE in dict(self.attributes)

    @property
    def cooperative(self) -> bool:
        return bool(self.attributes) and "cooperative" in dict(self.attributes)

    @property
    def priority(self) -> int:
        return int(dict(self.attributes).get("priority", 0))

    @property
    def cluster(self) -> Dim3 | None:
        return dict(self.attributes).get("cluster")

    def arguments(self) -> dict[str, Any]:
        """What `Graph.kernel` takes to make this."""
        return {
            "grid": self.stated_grid, "block": self.block, "shared": self.shared, "cooperative": self.cooperative,
            "priority": self.priority, "cluster": self.cluster,
        }  # fmt: skip

    @property
    def carried(self) -> Attributes:
        """The attributes that only a capture can have."""
        return tuple((name, value) for name, value in self.attributes if type(value) is bytes)

    def changed(self, **changes: Any) -> LaunchConfig:
        if not changes:
            return self
        return _interned_config.__wrapped__(**self.arguments() | changes, carried=self.carried)


def launch_config(grid: Any, block: Any, shared: Any, cooperative: Any, priority: Any, cluster: Any) -> LaunchConfig:
    try:
        return _interned_config(grid, block, shared, cooperative, priority, cluster)
    except TypeError:  # a list cannot be looked up; any other cause is raised again
        return _interned_config.__wrapped__(grid, block, shared, cooperative, priority, cluster)


@functools.lru_cache(maxsize=4096, typed=True)
def _interned_config(
    grid: Any, block: Any, shared: Any, cooperative: Any, priority: Any, cluster: Any, carried: Attributes = ()
) -> LaunchConfig:
    stated = _three("grid", grid)
    gx, gy, gz = (as_size(f"grid.{a}", n, top) for a, n, top in zip("xyz", stated, MAX_GRID, strict=True))
    threads = _fixed_dim3("block", block, MAX_BLOCK)
    if math.prod(threads) > MAX_THREADS:
        raise GraphError(f"the block {threads} has {math.prod(threads):,} threads; the most is {MAX_THREADS:,}")
    if cluster is not None:
        cluster = _fixed_dim3("cluster", cluster, (MAX_CLUSTER_BLOCKS,) * 3)
        if math.prod(cluster) > MAX_CLUSTER_BLOCKS or gx % cluster[0] or gy % cluster[1] or gz % cluster[2]:
            raise GraphError(
                f"the cluster {cluster} must divide the grid {gx, gy, gz} and have at most {MAX_CLUSTER_BLOCKS} blocks"
            )
    params, priority = params_in(*stated), as_int("priority", priority, -(2**31), 2**31 - 1)
    return LaunchConfig(
        (gx, gy, gz),
        threads,
        as_int("shared", shared, 0, MAX_SHARED_BYTES),
        attributes_of(dict(carried, cooperative=bool(cooperative), priority=priority, cluster=cluster)),
        stated if params else (gx, gy, gz),
        params,
        math.prod(threads),
    )


def _three(what: str, given: Any) -> tuple[Any, ...]:
    sizes = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not 1 <= len(sizes) <= 3:
        raise GraphError(f"{what} has one to three sizes, not {len(sizes)}")
    return sizes + (1,) * (3 - len(sizes))


def _fixed_dim3(what: str, sizes: Any, highest: Dim3) -> Dim3:
    x, y, z = (as_int(f"{what}.{a}", n, 1, top) for a, n, top in zip("xyz", _three(what, sizes), highest, strict=True))
    return x, y, z


@functools.lru_cache(maxsize=4096)
def imported_config(grid: Dim3, block: Dim3, shared: int, attributes: Attributes) -> LaunchConfig:
    """A launch that a driver already took. HIP allows taller grids and deeper blocks than a portable graph may have."""
    for size in (*grid, *block, *dict(attributes).get("cluster", ()), shared):
        as_int("a launch size", size, 0, 2**32)
    return LaunchConfig(grid, block, shared, attributes, grid, (), math.prod(block))
