"""A verdict in words."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hipgraphs.update.verdict import Verdict


def explain(verdict: Verdict) -> str:
    new = verdict.comparison.new
    where = "" if verdict.path is None else f" at {new.describe(verdict.path)}"
    lines = [f"{verdict.code.name} on {verdict.driver}{where}"]
    for finding in filter(None, (verdict.refusal, *verdict.hazards)):
        for field, old, value in finding.changes:
            lines += [f"  {field}:", f"    instantiated  {old}", f"    new           {value}"]
        lines.append(f"  {finding.rule.summary} {finding.rule.remedy}")
    return "\n".join(lines)
