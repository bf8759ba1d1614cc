"""All that differs between two graphs, and the verdicts of all drivers, as data that prints well."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import attrs

from hipgraphs.explain.differences import Difference, Effect, differences
from hipgraphs.explain.verdicts import headline, place, way_out
from hipgraphs.explain.wording import both_values
from hipgraphs.graph.snapshot import snapshot_of
from hipgraphs.update.check import check_update
from hipgraphs.update.comparison import Comparison, Profile
from hipgraphs.update.profiles import PROFILES
from hipgraphs.update.verdict import Verdict

if TYPE_CHECKING:
    from hipgraphs.graph.graph import Graph

EFFECTS: tuple[Effect, ...] = ("blocking", "hazardous", "harmless")
MAX_PRINTED = 50


@attrs.frozen(eq=False, repr=False)
class Diff:
    """A sequence of differences, those that block the update first. It is false if the graphs are the same."""

    verdict: Verdict
    differences: tuple[Difference, ...]

    @property
    def blocking(self) -> tuple[Difference, ...]:
        return self._with("blocking")

    @property
    def hazardous(self) -> tuple[Difference, ...]:
        return self._with("hazardous")

    @property
    def harmless(self) -> tuple[Difference, ...]:
        return self._with("harmless")

    def _with(self, effect: Effect) -> tuple[Difference, ...]:
        return tuple(difference for difference in self.differences if difference.effect == effect)

    def describe(self, difference: Difference) -> str:
        """One difference as a line of text."""
        pair, what = self.verdict.comparison, difference.what
        graph, path = (pair.old, difference.old_path) if difference.path is None else (pair.new, difference.path)
        subject = place(graph, path) if path else "the graph"
        if difference.from_path and path:
            subject = f"edge {graph.describe(difference.from_path)} -> {graph.describe(path)}"
        if what not in ("changed", "order"):
            return f"{what.split()[1]} {subject}"
        before, after = both_values(difference.old, difference.new)
        if what == "order":
            return f"{subject}: the order of its {difference.field} was {before}; it is now {after}"
        return f"{subject}: {difference.field} {before} -> {after}"

    def text(self, limit: int | None = MAX_PRINTED) -> str:
        """At most `limit` differences of each effect, then the rules that they meet."""
        lines = [f"{headline(self.verdict)}: {self._counts()}"]
        for effect in EFFECTS:
            found = self._with(effect)
            for difference in found[:limit]:
                rule = f"  [{difference.rule.id}]" if difference.rule else ""
                lines.append(f"  {effect:<9}  {self.describe(difference)}{rule}")
            if limit is not None and len(found) > limit:
                lines.append(f"  {effect:<9}  and {len(found) - limit:,} more")
        for met in dict.fromkeys(difference.rule for difference in self.differences if difference.rule):
            lines.append(f"{met.id}: {met.summary} {way_out(self.verdict, met)}")
        lines += [f"Not checked: {unknown}" for unknown in self.verdict.unknowns]
        return "\n".join(lines)

    def _counts(self) -> str:
        counts = Counter(difference.effect for difference in self.differences)
        return ", ".join(f"{counts[effect]:,} {effect}" for effect in EFFECTS if counts[effect]) or "no differences"

    def __iter__(self) -> Iterator[Difference]:
        return iter(self.differences)

    def __len__(self) -> int:
        return len(self.differences)

    def __getitem__(self, index: int) -> Difference:
        return self.differences[index]

    def __str__(self) -> str:
        return self.text()

    def __repr__(self) -> str:
        return f"<Diff on {self.verdict.driver}: {self._counts()}>"


def diff(old: Graph | Any, new: Graph | Any, driver: str | Profile = "hip", *, priorities: bool = False) -> Diff:
    """Every difference between two graphs, each marked as blocking, hazardous or harmless for an update.

    The arguments are those of `check_update`, which stops at the driver's first refusal.
    """
    verdict = check_update(old, new, driver, priorities=priorities)
    checked = verdict.comparison
    found = differences(Comparison(checked.old, checked.new, checked.profile), verdict.refusal is not None)
    return Diff(verdict, tuple(sorted(found, key=lambda difference: EFFECTS.index(difference.effect))))


class Verdicts(Mapping[str, Verdict]):
    """Each driver's verdict, by its name. It is true if the update is safe on all."""

    def __init__(self, verdicts: Mapping[str, Verdict]) -> None:
        self._verdicts = dict(verdicts)

    @property
    def safe(self) -> bool:
        return all(verdict.safe for verdict in self.values())

    def __bool__(self) -> bool:
        return self.safe

    def __getitem__(self, driver: str) -> Verdict:
        return self._verdicts[driver]

    def __iter__(self) -> Iterator[str]:
        return iter(self._verdicts)

    def __len__(self) -> int:
        return len(self._verdicts)

    def __repr__(self) -> str:
        rows = [("driver", "result", "safe", "at", "rules"), *map(_row, self.values())]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _row(verdict: Verdict) -> tuple[str, str, str, str, str]:
    findings = [finding for finding in (verdict.refusal, *verdict.hazards) if finding]
    at = place(verdict.comparison.new, findings[0].at) if findings and findings[0].at else ""
    rules = ", ".join(dict.fromkeys(finding.rule.id for finding in findings))
    return verdict.driver, verdict.code.name, "yes" if verdict.safe else "no", at, rules


def check_all(old: Graph | Any, new: Graph | Any, *, priorities: bool = False) -> Verdicts:
    """The verdict of every driver that the checker knows: a mapping by name, which prints as a table."""
    before, after = snapshot_of(old, "old"), snapshot_of(new, "new")
    return Verdicts({name: check_update(before, after, name, priorities=priorities) for name in PROFILES})
