"""A node that runs another graph, and what it shares with all that hold graphs."""

from __future__ import annotations

from typing import Any

import attrs

from hipgraphs.errors import GraphError
from hipgraphs.graph.limits import MAX_NESTING
from hipgraphs.graph.op import Op
from hipgraphs.graph.params import Param
from hipgraphs.graph.snapshot import Snapshot, snapshot_of
from hipgraphs.memory.ranges import Access, all_accesses

_NOT_IN_A_CHILD = ("conditional", "alloc", "free")


class Holder(Op):
    __slots__ = ()

    @property
    def params(self) -> tuple[Param, ...]:
        return tuple(param for body in self.bodies for param in body.params.values())

    def accesses(self) -> list[Access] | None:
        return all_accesses(body.accesses for body in self.bodies)


def as_body(graph: Any, role: str, forbidden: tuple[str, ...], *, throughout: bool) -> Snapshot:
    body = snapshot_of(graph, role)
    if body.depth >= MAX_NESTING:
        raise GraphError(f"graphs can be nested at most {MAX_NESTING} deep")
    for op_type in body.all_op_types if throughout else body.op_types:
        if op_type.kind in forbidden:
            raise GraphError(f"{role} cannot hold {op_type.kind} nodes: CUDA refuses them there")
    return body


@attrs.frozen(eq=False)
class Child(Holder):
    kind = "child"
    graph: Snapshot

    @classmethod
    def make(cls, graph: Any) -> Child:
        return cls(as_body(graph, "a child graph", _NOT_IN_A_CHILD, throughout=False))

    @property
    def bodies(self) -> tuple[Snapshot, ...]:
        return (self.graph,)
