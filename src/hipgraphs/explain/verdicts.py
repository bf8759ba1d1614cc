"""A verdict in words: the node, the field, both values, the rule and the way out."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hipgraphs.explain.wording import MAX_LISTED, as_written, both_values, listed, node_title
from hipgraphs.update.comparison import Comparison
from hipgraphs.update.counterparts import surplus
from hipgraphs.update.rule import Change, Finding, Rule

if TYPE_CHECKING:
    from hipgraphs.graph.snapshot import Path, Snapshot
    from hipgraphs.update.verdict import Verdict


def explain(verdict: Verdict) -> str:
    pair, refusal = verdict.comparison, verdict.refusal
    lines = [headline(verdict)]
    if refusal:
        lines += _details(verdict, refusal)
    by_rule: dict[Rule, list[Finding]] = {}
    for hazard in verdict.hazards:
        by_rule.setdefault(hazard.rule, []).append(hazard)
    for rule, (first, *others) in by_rule.items():
        lines += [f"Hazard {rule.id}{where(pair.new, first.at)}", *_details(verdict, first)]
        if others:
            lines.append(f"  Also at {listed([place(pair.new, other.at) for other in others])}.")
    if verdict.unknowns:
        lines += ["Not checked, because the graphs do not show it:", *_indented(list(verdict.unknowns))]
    return "\n".join(lines)


def headline(verdict: Verdict) -> str:
    start = f"{verdict.code.name} on {verdict.driver}"
    if verdict.refusal:
        return start + where(verdict.comparison.new, verdict.refusal.at)
    return f"{start}, but not safe" if verdict.hazards else start


def way_out(verdict: Verdict, rule: Rule) -> str:
    """Names `align` exactly when it works, which a rule alone cannot know."""
    if verdict.alignable:
        return f"hipgraphs.align(old, new, driver={verdict.driver!r}) fixes this."
    return "Reordering is not enough: instantiate the new graph." if "align(" in rule.remedy else rule.remedy


def _details(verdict: Verdict, finding: Finding) -> list[str]:
    pair, lines = verdict.comparison, []
    changes = written_changes(pair, finding)
    if finding.old_at and finding.at and _is_surprising(pair, finding.old_at, finding.at):
        lines.append(f"  It is paired with the instantiated {place(pair.old, finding.old_at)}.")
    for change in changes[:MAX_LISTED]:
        before, after = both_values(change.old, change.new)
        if change.field == "already written":
            lines.append(f"  Already written: {after}")
        else:
            lines += [
                f"  {_heading(pair, finding, change)}:",
                f"    instantiated  {before}",
                f"    new           {after}",
            ]
    if len(changes) > MAX_LISTED:
        lines.append(f"  Also changed: {listed([change.field for change in changes[MAX_LISTED:]])}")
    for word, graph, paths in zip(("Removed", "Added"), (pair.old, pair.new), surplus(pair, finding), strict=True):
        if paths:
            lines.append(f"  {word}: {listed([graph.describe(path) for path in paths])}")
    return [*lines, f"  {finding.rule.summary} {way_out(verdict, finding.rule)}"]


def written_changes(pair: Comparison, finding: Finding) -> list[Change]:
    if not (is_node(pair.old, finding.old_at) and is_node(pair.new, finding.at)):
        return list(finding.changes)
    assert finding.old_at is not None
    old, new = pair.old.op_at(finding.old_at), pair.new.op_at(finding.at)
    return [written for change in finding.changes for written in as_written(change, old, new)]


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


def is_node(graph: Snapshot, path: Path | None) -> bool:
    """False for the whole graph, and for a conditional node's body."""
    steps = list(path or ())
    while len(steps) > 1:
        op = graph.ops[steps.pop(0)]
        graph = op.bodies[0 if op.kind == "child" else steps.pop(0)]
    return bool(steps)


def where(graph: Snapshot, path: Path) -> str:
    return f" at {place(graph, path)}" if path else ""


def place(graph: Snapshot, path: Path) -> str:
    return node_title(graph, path) if is_node(graph, path) else f"body {path[-1]} of {graph.describe(path[:-1])}"


def _indented(items: list[str]) -> list[str]:
    rest = len(items) - MAX_LISTED
    return [f"  {item}" for item in items[:MAX_LISTED]] + [f"  and {rest:,} more"] * (rest > 0)
