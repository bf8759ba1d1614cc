"""Whether a captured graph draws PyTorch's random numbers, whose generator only PyTorch's own replay advances."""

from __future__ import annotations

from typing import Any

import numpy as np

from hipgraphs.checks import warn
from hipgraphs.errors import CaptureWarning
from hipgraphs.graph.source import Addresses, ArgumentWords
from hipgraphs.memory.allocators import CachedBlocks

_BLOCK_ALIGNMENT = 512


def warn_if_random(arguments: list[ArgumentWords]) -> None:
    pairs = {pair for some in arguments for pair in _possible_generators(*some)}
    scalars = CachedBlocks().scalars() if pairs else set()
    if any(seed in scalars and offset in scalars for seed, offset in pairs):
        warn(
            "the graph draws random numbers, as dropout and sampling do, and will draw the same ones on every launch: "
            "PyTorch advances its generator only in replay(). hipgraphs.graphed advances it; checking and drawing the "
            "graph are not affected.",
            CaptureWarning,
        )


def _possible_generators(words: Addresses, pointers: np.ndarray[Any, Any]) -> set[tuple[int, int]]:
    """A captured PhiloxCudaState points to a seed and an offset of one word each, and has a count and a true flag."""
    aligned = pointers[words[pointers] & np.uint64(_BLOCK_ALIGNMENT - 1) == 0]
    at = aligned[:-1][aligned[1:] - aligned[:-1] == 1]
    seeds, offsets, counts, flags = (words.take(at + step, mode="clip") for step in range(4))
    # The count has 32 bits in older versions, and the flag then shares its word.
    captured = (flags.astype("u1") == 1) & (counts < 1 << 40) | ((counts >> np.uint64(32)).astype("u1") == 1)
    likely = captured & (counts & np.uint64(3) == 0) & (seeds != offsets)
    return set(zip(seeds[likely].tolist(), offsets[likely].tolist(), strict=True))
