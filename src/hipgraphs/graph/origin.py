"""Where in a program a node came from."""

from __future__ import annotations

import os

import attrs

from hipgraphs.errors import ArgumentError


@attrs.frozen
class Origin:
    """The framework's `operator` that made a node, and the `file`, `line` and `function` that called it.

    Any may be None. Assign one to `Node.origin`, and verdicts, diffs and pictures show it. No driver sees it. Raises
    `ArgumentError` unless the line is an int and the others are strings.
    """

    operator: str | None = None
    file: str | None = None
    line: int | None = None
    function: str | None = None

    def __attrs_post_init__(self) -> None:
        for field, kind in (("operator", str), ("file", str), ("line", int), ("function", str)):
            value = getattr(self, field)
            if value is not None and type(value) is not kind:
                raise ArgumentError(f"an origin's {field} is {kind.__name__} or None, not {type(value).__name__}")

    def __str__(self) -> str:
        """Such as `aten.mm at model.py:212 in forward`."""
        place = self.file and f"at {os.path.basename(self.file)}" + f":{self.line}" * (self.line is not None)
        return " ".join(filter(None, (self.operator, place, self.function and f"in {self.function}")))
