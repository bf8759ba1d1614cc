"""The shared libraries in this process."""

from __future__ import annotations

import re
from pathlib import Path


def loaded(name: str) -> list[Path]:
    """Each loaded copy of a library such as "amdhip64". A wheel's copy may have a hash after the name."""
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        paths = (line.rstrip("\n").split(maxsplit=5)[5] for line in maps if f"/lib{name}" in line)
        files = map(Path, dict.fromkeys(paths))
        return [file for file in files if re.match(rf"lib{name}(-[0-9a-f]{{8}})?\.so", file.name)]
