"""What the tracer shares with the traced processes: a folder of messages, and a page of counters."""

from __future__ import annotations

import ctypes
import fcntl
import mmap
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from hipgraphs.trace.messages import Message

ACTIVITIES = ("captures", "instantiations", "updates", "node_changes", "launches")
BACKLOG_BYTES = 16 << 20
"""A process waits while more than this is unread."""
_DISK_BLOCK = 4096


class Total(NamedTuple):
    calls: int
    failures: int
    seconds: float


class Counters(ctypes.Structure):
    """native/trace/session.h has the same layout."""

    _fields_ = (
        ("count_launches", ctypes.c_uint64),
        ("backlog_limit", ctypes.c_uint64),
        ("bytes_read", ctypes.c_uint64),
        ("bytes_sent", ctypes.c_uint64),
        ("messages_begun", ctypes.c_uint64),
        ("messages_sent", ctypes.c_uint64),
        ("messages_lost", ctypes.c_uint64),
        ("tallies", ctypes.c_uint64 * 3 * len(ACTIVITIES)),
    )


class Session:
    def __init__(self, folder: Path, file: BinaryIO) -> None:
        self.folder, self._file = folder, file
        self._counters = Counters.from_buffer(mmap.mmap(file.fileno(), 0))
        fcntl.flock(file, fcntl.LOCK_EX)

    def sent(self) -> Iterator[Message]:
        """The messages that are waiting, in order."""
        # A listing may miss a file that arrives meanwhile and still see a later one, so those are left for next time.
        newest = self._counters.messages_sent
        for number in self._numbers("sent"):
            if number <= newest:
                path = self.folder / "sent" / str(number)
                data = path.read_bytes()
                path.unlink()
                self._counters.bytes_read += len(data) + _DISK_BLOCK
                yield Message(data)

    def unfinished(self) -> Iterator[Message]:
        """The calls that have not returned. Once the program has ended, those in which a process died."""
        for number in self._numbers("begun"):
            try:
                yield Message((self.folder / "begun" / str(number)).read_bytes())
            except FileNotFoundError:  # from a process that has outlived the program
                continue

    def _numbers(self, box: str) -> list[int]:
        return sorted(int(path.name) for path in self.folder.glob(f"{box}/*"))

    def leave(self) -> None:
        """Let go of the lock by which a waiting process knows that there is still a reader."""
        fcntl.flock(self._file, fcntl.LOCK_UN)

    @property
    def lost(self) -> int:
        return int(self._counters.messages_lost)

    def totals(self) -> dict[str, Total]:
        return {
            activity: Total(calls, failures, nanoseconds / 1e9)
            for activity, (calls, failures, nanoseconds) in zip(ACTIVITIES, self._counters.tallies, strict=True)
            if activity != "launches" or self._counters.count_launches
        }


@contextmanager
def open_session(count_launches: bool) -> Iterator[Session]:
    with tempfile.TemporaryDirectory(prefix="hipgraphs-trace-", ignore_cleanup_errors=True) as name:
        folder = Path(name).absolute()
        for box in ("begun", "sent"):
            (folder / box).mkdir()
        with open(folder / "counters", "w+b", buffering=0) as file:
            file.write(Counters(count_launches=count_launches, backlog_limit=BACKLOG_BYTES))
            yield Session(folder, file)
