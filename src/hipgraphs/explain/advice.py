"""The way out, for whoever made the nodes."""

from __future__ import annotations

from collections.abc import Sequence

from hipgraphs.explain.cause import Cause
from hipgraphs.update.hip_rules import PARTIAL_WRITE
from hipgraphs.update.rule import Rule
from hipgraphs.update.verdict import Verdict

_CACHE = "an executable for each shape: hg.ExecutableCache."


def way_out(verdict: Verdict, rule: Rule, causes: Sequence[Cause] = (), captured: bool = False) -> str:
    """Names `align` exactly when it works, and asks no change of nodes that a library chose."""
    if verdict.alignable:
        streams = " So would one order of forks and joins." * captured
        return f"hipgraphs.align(old, new, driver={verdict.driver!r}) fixes this.{streams}"
    if rule is PARTIAL_WRITE:
        return rule.remedy
    if libraries := list(dict.fromkeys(filter(None, (cause.library for cause in causes)))):
        return f"{' and '.join(libraries[:2])} chose these nodes, usually by shape. Keep {_CACHE}"
    if captured and not (causes and all(cause.what == "changed" and cause.fields != ("type",) for cause in causes)):
        return f"Capture the same work both times, or keep {_CACHE}"
    remedy = "Reordering is not enough: instantiate the new graph." if "align(" in rule.remedy else rule.remedy
    return f"If a library made these nodes, keep {_CACHE} If you did: {remedy}" if captured else remedy
