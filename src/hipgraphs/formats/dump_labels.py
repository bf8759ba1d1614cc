"""What a node's label in a dump says. Each flag given to the driver adds lines to it, or turns it into a table."""

from __future__ import annotations

import re
import reprlib

from hipgraphs.errors import FormatError
from hipgraphs.formats.dump_syntax import DumpedNode

_TABLE = re.compile(r"\{([^{}]*+)\}\s*+\|(?:\s*+\|)?\s*+(?=\{([^{}]*+)\})")
_PAIR = re.compile(r"\{([^{}|]*+)\|([^{}|]*+)\}")
_LINE = re.compile(r"^(\w++): (.*+)", re.MULTILINE)
# HIP does not escape the braces in a demangled name, and may cut the name off between them.
_KERNEL_CELL = re.compile(r"\{ID \|[^|]*+\|(.*?)\}\s*+(?:\|\s*+\{|\}\Z)", re.DOTALL)
_ORDER = re.compile(r"\(topoId: ([0-9]{1,9})\)")


class Label:
    """`kind` is the driver's word for the node's type, or `graph_N` for a child."""

    __slots__ = ("is_table", "kind", "text")

    def __init__(self, node: DumpedNode) -> None:
        self.text = node.label.strip()
        self.is_table = self.text.startswith("{")
        word = re.match(r"\{\s*+(\w++)" if self.is_table else r"[0-9][^\n]*+\n(\w*+)", self.text)
        if word is None:
            raise FormatError(f"the label {reprlib.repr(self.text)} is not one that CUDA or HIP writes")
        # A plain kernel's second line is its name, which may be any word.
        self.kind: str = "KERNEL" if node.bold and not self.is_table else word[1]

    @property
    def visit(self) -> int | None:
        """CUDA's place for the node in its walk from the exits."""
        found = _ORDER.search(self.text)
        return int(found[1]) if found else None

    def fields(self) -> dict[str, list[str]]:
        """The values under each heading. A copy has two of most: the source's, then the destination's."""
        pairs = _PAIR.findall(self.text) if self.is_table else _LINE.findall(self.text)
        for headings, values in _TABLE.findall(self.text) if self.is_table else ():
            if headings.count("|") == values.count("|") != 1 or "bytesize" in headings:  # two cells are mostly a pair
                pairs += zip(headings.split("|"), values.split("|"), strict=True)
        found: dict[str, list[str]] = {}
        for heading, value in pairs:
            found.setdefault(heading.strip(), []).append(value.strip())
        return found

    def launch(self) -> tuple[str, str | None]:
        """A kernel's symbol, and what stands between its `<<<` and `>>>`."""
        cell = _KERNEL_CELL.match(self.text, max(self.text.find("{ID |"), 0)) if self.is_table else None
        if self.is_table and cell is None:
            raise FormatError("the kernel has no name")
        text = cell[1] if cell else self.text.partition("\n")[2]
        name, marker, rest = re.sub(r"\\(.)", r"\1", text).rpartition("<<<")
        symbol = (name if marker else rest).strip().partition("\n")[0]
        return symbol, rest.partition(">>>")[0] if marker else None

    def brief(self) -> list[str]:
        """What the plain form has in brackets: a copy's direction and bytes, or a memset's value and bytes."""
        found = re.search(r"^\(([^()]*+)\)", self.text, re.MULTILINE)
        if found is None:
            raise FormatError(f"the {self.kind} has no parameters")
        return found[1].split(",")


def number(text: str) -> int:
    """A count or an address as C prints it. Some platforms print a pointer with no 0x."""
    if text == "(nil)":
        return 0
    return int(text, 16 if text[:2] in ("0x", "0X") or (len(text) == 16 and text[0] == "0") else 10)
