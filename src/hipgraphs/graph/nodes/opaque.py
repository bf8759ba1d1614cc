"""An imported node that can be checked but not run."""

from __future__ import annotations

import attrs

from hipgraphs.graph.op import Op


@attrs.frozen(eq=False)
class Opaque(Op):
    """An imported node of a type that the model does not describe."""

    kind: str  # type: ignore[misc]
    detail: str = ""
