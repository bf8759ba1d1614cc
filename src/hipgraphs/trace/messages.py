"""What a traced process says about one call. native/trace/message.cpp writes it."""

from __future__ import annotations

import struct
from collections.abc import Iterator

_HEADER = struct.Struct("4Q")  # subject, key, and the sizes of the name and of the data
_VENDORS = ("cuda", "hip")


class Message:
    """Fields, each found by a name, a subject and a key. Those that a crash cut short are left out."""

    def __init__(self, data: bytes) -> None:
        self._fields: dict[tuple[str, int, int], bytes] = {}
        at = 0
        while at + _HEADER.size <= len(data):
            subject, key, name_size, size = _HEADER.unpack_from(data, at)
            start = at + _HEADER.size + name_size
            at = start + size
            if at <= len(data):
                self._fields[data[start - name_size : start].decode(), subject, key] = data[start:at]

    def get(self, name: str, subject: int = 0, key: int = 0) -> bytes | None:
        return self._fields.get((name, subject, key))

    def every(self, name: str) -> Iterator[tuple[int, int, bytes]]:
        """The subject, key and data of each field of this name, in the order written."""
        return ((subject, key, data) for (other, subject, key), data in self._fields.items() if other == name)

    def number(self, name: str, subject: int = 0, key: int = 0) -> int:
        return int.from_bytes(self.get(name, subject, key) or b"", "little")

    def text(self, name: str, subject: int = 0, key: int = 0) -> str:
        return (self.get(name, subject, key) or b"").decode(errors="replace")

    @property
    def vendor(self) -> str:
        return _VENDORS[self.number("vendor")]

    @property
    def version(self) -> tuple[int, int]:
        number = self.number("version")
        return (number // 1000, number % 1000 // 10) if self.vendor == "cuda" else divmod(number // 100_000, 100)

    @property
    def driver(self) -> str:
        """As the checker names it. Only a message with a graph has the version."""
        return "{}-{}.{}".format(self.vendor, *self.version) if self.number("version") else self.vendor

    @property
    def status(self) -> int | None:
        """What the driver returned, or None if it never did."""
        return None if self.get("status") is None else self.number("status")

    @property
    def seconds(self) -> float:
        return self.number("nanoseconds") / 1e9
