"""Whether a captured graph draws PyTorch's random numbers, whose generator only PyTorch's own replay advances."""

from __future__ import annotations

import numpy as np

from hipgraphs.checks import warn
from hipgraphs.errors import CaptureWarning
from hipgraphs.graph.snapshot import Snapshot
from hipgraphs.graph.source import Source
from hipgraphs.memory.allocators import CachedBlocks

_BLOCK_ALIGNMENT = 512


def warn_if_random(graph: Snapshot) -> None:
    if any(map(_has_generator, graph.captures)):
        warn(
            "the graph draws random numbers, as dropout and sampling do, and will draw the same ones on every launch: "
            "PyTorch advances its generator only in replay(). hipgraphs.graphed advances it; checking and drawing the "
            "graph are not affected.",
            CaptureWarning,
        )


def _has_generator(source: Source) -> bool:
    """A captured PhiloxCudaState points to a seed and an offset of one word each, and has a count and a true flag."""
    at = source.pointers[:-1][np.diff(source.pointers) == 1]
    seeds, offsets, counts, flags = (source.words.take(at + step, mode="clip") for step in range(4))
    # The count has 32 bits in older versions, and the flag then shares its word.
    captured = (flags.astype("u1") == 1) & (counts < 1 << 40) | ((counts >> np.uint64(32)).astype("u1") == 1)
    aligned = ((seeds | offsets) & np.uint64(_BLOCK_ALIGNMENT - 1) == 0) & (counts & np.uint64(3) == 0)
    likely = captured & aligned & (seeds != offsets)
    pairs = set(zip(seeds[likely].tolist(), offsets[likely].tolist(), strict=True))
    scalars = CachedBlocks().scalars() if pairs else set()
    return any(seed in scalars and offset in scalars for seed, offset in pairs)
