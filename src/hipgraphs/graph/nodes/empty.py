"""A node that does nothing."""

from __future__ import annotations

import attrs

from hipgraphs.graph.op import Op
from hipgraphs.memory.ranges import Access


@attrs.frozen(eq=False)
class Empty(Op):
    kind = "empty"

    def accesses(self) -> list[Access]:
        return []
