"""Which node the user means, after updates have paired the first graph's nodes with those of others."""

from __future__ import annotations

from collections.abc import Mapping
from weakref import ref

from hipgraphs.errors import ArgumentError
from hipgraphs.graph.nodes import KernelLaunch, Memcpy, Memset
from hipgraphs.graph.op import Op
from hipgraphs.graph.snapshot import Node, Path, only_match
from hipgraphs.runtime.live_graph import LiveGraph


class Directory:
    """A name that the present graph has wins. Anything else follows the pairing."""

    def __init__(self) -> None:
        self._earlier: dict[str | ref[Node], list[Path]] | None = None

    def find(self, live: LiveGraph, node: Node | str) -> Path:
        if not isinstance(node, Node | str):
            raise ArgumentError(f"expected a node or its name, not {type(node).__name__}")
        earlier = self._earlier or {}
        if isinstance(node, str):
            paths = live.named.get(node) or earlier.get(node, [])
        elif node in live.places or ref(node) not in earlier:
            paths = live.places.get(node, [])
        else:
            paths = _namesake(live, node.name) or earlier[ref(node)]
        path: Path = only_match(paths, node)
        return path

    def follow(self, old: LiveGraph, moved: Mapping[Path, Path] | None) -> None:
        """`old` has been replaced. `moved` gives the new path of each paired node, or is None if none has moved."""
        if self._earlier is None:
            self._earlier = {ref(node): paths for node, paths in old.places.items()}
            self._earlier.update(old.named.items())
        if moved is not None:
            self._earlier = {key: [moved[p] for p in paths if p in moved] for key, paths in self._earlier.items()}


def carried_over(old: LiveGraph, new: LiveGraph, moved: Mapping[Path, Path] | None) -> frozenset[Path]:
    """The nodes of `new` that stay disabled."""
    found = set()
    for path in old.disabled:
        paired = path if moved is None else moved.get(path)
        found.update(_namesake(new, old.name_at(path)) or ([] if paired is None else [paired]))
    return frozenset(path for path in found if can_disable(new.op_at(path)))


def can_disable(op: Op) -> bool:
    return isinstance(op, KernelLaunch | Memset | Memcpy)


def _namesake(live: LiveGraph, name: str | None) -> list[Path]:
    paths = [] if name is None else live.named.get(name, [])
    return paths if len(paths) == 1 else []
