"""Whether a buffer, event or function in one file is the one in another.

Verdicts depend on it, and an address would differ from run to run. So a thing is known by its description and an
instance number: how many other things with that description this process saved or loaded before it.
"""

from __future__ import annotations

import re
import threading
import weakref
from collections.abc import Hashable
from typing import NamedTuple

from hipgraphs.graph.nodes import Event
from hipgraphs.memory.allocation import MAX_BUFFER_BYTES, Allocation

_MODELLED = 1 << 63


class Description(NamedTuple):
    """A buffer's members in a file."""

    name: str | None
    bytes: int
    space: str
    device: int
    role: str | None
    pitched: tuple[int, int] | None
    pooled: bool
    skew: int


class Identities:
    """For the files of this process or, if `standalone`, for one file that is compared with those of other runs."""

    def __init__(self, *, standalone: bool = False) -> None:
        self.standalone = standalone
        self._numbers: dict[tuple[Hashable, Hashable], int] = {}
        self._taken: set[tuple[Hashable, int]] = set()
        self._next: dict[Hashable, int] = {}
        self._addresses: dict[tuple[Hashable, int], int] = {}
        self._kept: list[object] = []
        self._lock = threading.RLock()

    def number(self, description: Hashable, thing: Hashable) -> int:
        with self._lock:
            if (description, thing) not in self._numbers:
                number = self._next.get(description, 0)
                while (description, number) in self._taken:
                    number += 1
                self._next[description] = number + 1
                self.claim(description, thing, number)
            return self._numbers[description, thing]

    def claim(self, description: Hashable, thing: Hashable, number: int) -> None:
        """Note the number of a thing that a file brought."""
        with self._lock:
            self._numbers.setdefault((description, thing), number)
            self._taken.add((description, number))

    def object_number(self, description: Hashable, thing: object) -> int:
        """The number of a live object. Bound methods are made anew on each access, so they go by their owner."""
        owner = getattr(thing, "__self__", None)
        if owner is None and type(thing).__eq__ is not object.__eq__ and isinstance(thing, Hashable):
            return self.number(description, ("value", hash(thing)))  # such as a captured C function and its data
        holder = thing if owner is None else owner
        key = ("object", id(holder), id(getattr(thing, "__func__", None)))
        with self._lock:
            if (description, key) not in self._numbers:
                try:
                    weakref.finalize(holder, self._numbers.pop, (description, key), None)
                except TypeError:
                    self._kept.append(holder)  # or another object could take its id
            return self.number(description, key)

    def memory_number(self, description: Hashable, address: int) -> int:
        number = self.number(description, address)
        if address >= _MODELLED:  # real addresses are reused, so placeholders must not take them
            self._addresses.setdefault((description, number), address)
        return number

    def memory_address(self, description: Description, number: int) -> int:
        """One modelled address for this buffer, whichever file it comes from."""
        with self._lock:
            if (description, number) not in self._addresses:
                room = min(description.bytes + description.skew, MAX_BUFFER_BYTES)
                address = Allocation.modelled(room).address + description.skew
                self._addresses[description, number] = address
                self.claim(description, address, number)
            return self._addresses[description, number]


PROCESS = Identities()


class SavedEvent(Event):
    """An event from a file. The checker sees it as equal to the same event from another file."""

    __slots__ = ("identity",)

    def __init__(self, identity: Hashable) -> None:
        super().__init__()
        self.identity = identity

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SavedEvent) and self.identity == other.identity

    def __hash__(self) -> int:
        return hash(self.identity)

    def __repr__(self) -> str:
        return f"<event {self.identity}>"


def numbered(name: str, number: int) -> str:
    """Tells apart functions that are known only by one name."""
    return f"{name}#{number}" if number else name


def unnumbered(name: str) -> str:
    return re.sub(r"#[0-9]+\Z", "", name)
