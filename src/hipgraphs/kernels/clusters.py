"""A cluster size that is compiled into a kernel, and so does not show in its launch."""

from __future__ import annotations

import re
from typing import Literal

from hipgraphs.kernels.declaration import find_kernels

FixedCluster = tuple[int, int, int] | Literal["unread"] | None
UNREAD: FixedCluster = "unread"
"""The kernel may have one, and only a compiler or a driver could say which."""

# PTX's directive, and the record in a cubin's .nv.info: its format, its tag, its length, and three sizes.
_IN_BINARY = re.compile(rb"\.reqnctapercluster|\x04\x3d\x0c\x00(?:[\x01-\x10]\x00\x00\x00){3}")


def fixed_cluster(code: str | bytes, name: str) -> FixedCluster:
    if isinstance(code, bytes):
        return UNREAD if _IN_BINARY.search(code) else None
    if "__cluster_dims__" not in code:
        return None
    kernels = find_kernels(code)
    stated = {found.cluster for found in kernels.get(name.partition("<")[0], ())} - {()}
    if not stated:
        seen = sum(bool(found.cluster) for declarations in kernels.values() for found in declarations)
        return None if seen == code.count("__cluster_dims__") else UNREAD  # a macro may hold the others
    sizes = "".join(stated.pop())
    if stated or not re.fullmatch(r"[1-9][0-9]?(,[1-9][0-9]?){0,2}", sizes):
        return UNREAD
    x, y, z = [*map(int, sizes.split(",")), 1, 1][:3]
    return x, y, z
