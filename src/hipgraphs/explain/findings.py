"""What the driver finds at one node, in words: the field, and both values."""

from __future__ import annotations

from collections.abc import Iterator

from hipgraphs.explain.names import Names, is_node, origin_of, place
from hipgraphs.explain.screen import lines_of
from hipgraphs.explain.wording import MAX_LISTED, both_values, listed, written_changes
from hipgraphs.graph.snapshot import Path
from hipgraphs.update.comparison import Comparison
from hipgraphs.update.counterparts import surplus
from hipgraphs.update.rule import Change, Finding


def details(pair: Comparison, finding: Finding, names: Names) -> list[str]:
    return [lines_of(*map(names.shorten, lines)) for lines in _details(pair, finding)]


def _details(pair: Comparison, finding: Finding) -> Iterator[list[str]]:
    changes = written_changes(pair, finding)
    if finding.old_at and finding.at and _is_surprising(pair, finding.old_at, finding.at):
        yield [f"  It is paired with the instantiated {place(pair.old, finding.old_at)}."]
    for change in changes[:MAX_LISTED]:
        before, after = both_values(change.old, change.new)
        if change.field == "already written":
            yield [f"  Already written: {after}"]
        else:
            yield [f"  {_heading(pair, finding, change)}:", f"    instantiated  {before}", f"    new           {after}"]
    if len(changes) > MAX_LISTED:
        yield [f"  Also changed: {listed([change.field for change in changes[MAX_LISTED:]])}"]
    for word, graph, paths in zip(("Removed", "Added"), (pair.old, pair.new), surplus(pair, finding), strict=True):
        if paths:
            yield [f"  {word}: {listed([graph.describe(path) + origin_of(graph, path) for path in paths])}"]


def _heading(pair: Comparison, finding: Finding, change: Change) -> str:
    if change.field == "dependencies":
        if change.old == change.new:
            return "Its dependencies look the same, but are paired with other nodes"
        same = sorted(change.old) == sorted(change.new)
        return "Its dependencies are the same, in another order" if same else "Its dependencies differ"
    if change.field == "edge kind" and finding.from_path:
        return f"Its edge from {pair.new.describe(finding.from_path)} is of another kind"
    if change.field == "nodes":
        return "The number of nodes differs"
    return "The exits differ" if change.field == "exits" else f"Changed {change.field}"


def _is_surprising(pair: Comparison, old: Path, new: Path) -> bool:
    if not (is_node(pair.old, old) and is_node(pair.new, new)):
        return old != new
    name = pair.new.node_at(new).name
    return pair.old.node_at(old).name != name if name else pair.old.describe(old) != pair.new.describe(new)
