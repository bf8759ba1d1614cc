"""The calls from device code to CUDA's runtime that restrict which kernel may replace which."""

from __future__ import annotations

import functools
import re

DeviceCalls = tuple[str, ...]
"""Some of `DEVICE_CALLS`, in its order."""

DYNAMIC_PARALLELISM, GRAPH_LAUNCH, NODE_UPDATE = "dynamic parallelism", "graph launch", "node update"
DEVICE_CALLS = {
    DYNAMIC_PARALLELISM: "__cuda_syscall_cnpv2",
    GRAPH_LAUNCH: "cudaGraphLaunch",
    NODE_UPDATE: "cudaGraphKernelNode",
}
"""How the names of the functions that the driver supplies for each begin."""

_COMMENT = re.compile(r"//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)


@functools.lru_cache(maxsize=256)
def named_in(code: str | bytes) -> DeviceCalls:
    """Those of a whole source or binary. Only a driver can tell which of its kernels make them."""
    data = code if isinstance(code, bytes) else _COMMENT.sub(" ", code).encode()
    return tuple(call for call, name in DEVICE_CALLS.items() if name.encode() in data)
