"""The disk cache of compiled kernels.

An entry is a checksum and a payload, put in place by one rename. So readers need no lock, and writers that
race only repeat each other's work.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

_CHECKSUM_SIZE = hashlib.sha256().digest_size
_unwritable: set[Path] = set()


def directory() -> Path:
    """$HIPGRAPHS_CACHE_DIR, else hipgraphs in the user's cache folder."""
    if chosen := os.environ.get("HIPGRAPHS_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "hipgraphs")


def fetch(key: Sequence[object], build: Callable[[], bytes]) -> bytes:
    """What `build` returns, from disk if it is there and whole. `key` is all that it depends on, as JSON."""
    path = directory() / f"{hashlib.sha256(json.dumps(key).encode()).hexdigest()}.kernel"
    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        if entry[:_CHECKSUM_SIZE] == _checksum(path, entry[_CHECKSUM_SIZE:]):
            return entry[_CHECKSUM_SIZE:]
    payload = build()
    try:
        _write(path, _checksum(path, payload) + payload)
    except OSError as error:
        if path.parent not in _unwritable:
            _unwritable.add(path.parent)
            warnings.warn(
                f"Cannot write the kernel cache in {path.parent} ({error.strerror}), so every run compiles "
                "its kernels again. Set HIPGRAPHS_CACHE_DIR to a writable folder.",
                RuntimeWarning,
                stacklevel=2,
            )
    return payload


def _checksum(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).digest()


def _write(path: Path, entry: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # entries are code that will be run
    descriptor, partial = tempfile.mkstemp(dir=path.parent, suffix=".partial")
    try:
        with open(descriptor, "wb") as file:
            file.write(entry)
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)
