"""A verdict in words: the cause, the rule and the way out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from hipgraphs.explain import findings
from hipgraphs.explain.advice import way_out
from hipgraphs.explain.cause import Cause, root_causes
from hipgraphs.explain.names import Names, place
from hipgraphs.explain.screen import COLUMNS, Section, fitted, lines_of, unfitted
from hipgraphs.explain.summaries import counted
from hipgraphs.explain.wording import MAX_LISTED, listed
from hipgraphs.graph.snapshot import Path, Snapshot
from hipgraphs.update.hip_rules import PARTIAL_WRITE
from hipgraphs.update.rule import Finding, Rule
from hipgraphs.update.verdict import Verdict

_FEW = 2
_TOLD_IN_FULL = 3
"""With more causes than this, each gets one line."""


def explain(verdict: Verdict, full_names: bool = False) -> str:
    sections = Explanation(verdict, full_names).sections() + not_checked(verdict.unknowns)
    return unfitted(sections) if full_names else fitted(sections)


class Explanation:
    """Where the node that the driver stops at is the whole story, its finding is told. Otherwise the causes are."""

    def __init__(self, verdict: Verdict, full_names: bool = False) -> None:
        self.verdict, self.pair = verdict, verdict.comparison
        self.names = Names(self.pair.old, self.pair.new, full=full_names)
        self.causes = root_causes(verdict)
        self.by_cause = bool(self.causes) and (self.names.captured or not self._finding_says_all())

    def headline(self, drivers: str | None = None) -> str:
        verdict, refusal = self.verdict, self.verdict.refusal
        start = f"{verdict.code.name} on {drivers or verdict.driver}"
        if refusal is None:
            return f"{start}, but not safe" if verdict.hazards else start
        if self.by_cause and not refusal.at and _is_count(refusal):
            return f"{start}: {counted(len(self.pair.old.ops), 'node')} became {len(self.pair.new.ops):,}"
        return start if self.by_cause and not self._is_at_cause(refusal) else start + self._where(refusal.at)

    def sections(self) -> list[Section]:
        hazards: dict[Rule, list[Finding]] = {}
        for hazard in self.verdict.hazards:
            hazards.setdefault(hazard.rule, []).append(hazard)
        sections = [self._refusal(self.verdict.refusal) if self.verdict.refusal else Section(self.headline())]
        sections += [self._hazard(rule, found) for rule, found in hazards.items()]
        return sections + self._rest(set(hazards)) if self.by_cause else sections

    def advice(self, rule: Rule) -> str:
        causes = [cause for cause in self.causes if cause.rule is rule]
        return way_out(self.verdict, rule, causes, self.names.captured and bool(self.causes))

    def _refusal(self, refusal: Finding) -> Section:
        blocking = [cause for cause in self.causes if cause.effect == "blocking"]
        ending = self._rule_and_advice(refusal.rule)
        if not self.by_cause:
            return Section(self.headline(), self._found(refusal, blocking), ending)
        if refusal.at and not self._is_at_cause(refusal):
            ending.insert(0, f"  The driver stops{self._where(refusal.at)}, which is only an echo of this.")
        return Section(self.headline(), self._told(blocking), ending)

    def _hazard(self, rule: Rule, found: list[Finding]) -> Section:
        first, others = found[0], found[1:]
        causes = [cause for cause in self.causes if cause.rule is rule]
        if self.by_cause and rule is PARTIAL_WRITE:
            written = counted(len(first.changes[0].new), "node")
            return Section(
                f"Hazard {rule.id}: the driver changes {written} before it refuses.", (), [f"  {rule.remedy}"]
            )
        if self.by_cause and causes:
            return Section(f"Hazard {rule.id}", self._told(causes), self._rule_and_advice(rule))
        ending = self._rule_and_advice(rule)
        if others:
            places = [self.names.shorten(place(self.pair.new, other.at)) for other in others[:MAX_LISTED]]
            ending.append(f"  {len(found):,} nodes in all. Also at {listed(places + [''] * len(others[MAX_LISTED:]))}.")
        heading = f"Hazard {rule.id}{self._where(first.at)}"
        structural = [cause for cause in causes if cause.what != "changed" and not self.by_cause]
        return Section(heading, self._found(first, structural), ending)

    def _found(self, finding: Finding, causes: Sequence[Cause]) -> list[str]:
        """The driver's finding, and the causes that it leaves out."""
        return findings.details(self.pair, finding, self.names) + [
            cause.text(self.names, "  Cause: " if cause.what == "order" else "  Also: ", brief=True)
            for cause in causes
            if not _is_told_by(cause, finding)
        ]

    def _rest(self, told: set[Rule]) -> list[Section]:
        """What would go wrong next, and a count of what would not."""
        later = [cause for cause in self.causes if cause.effect == "hazardous" and cause.rule not in told]
        rules = ", ".join(dict.fromkeys(cause.rule.id for cause in later if cause.rule))
        lines = [cause.text(self.names, brief=True) for cause in later]
        sections = [Section(f"If it were accepted, it would still not be safe ({rules}):", lines)] if later else []
        harmless = Counter[str]()
        for cause in self.causes:
            if cause.effect == "harmless":
                harmless.update(dict.fromkeys(cause.fields or [cause.what], len(cause.places)))
        if harmless:
            count = sum(len(cause.places) for cause in self.causes if cause.effect == "harmless")
            kinds = ", ".join(field for field, _ in harmless.most_common(5))
            sections.append(Section(f"The rest is harmless: {counted(count, 'change')} ({kinds})."))
        return sections

    def _told(self, causes: Sequence[Cause]) -> list[str]:
        return [cause.text(self.names, brief=len(causes) > _TOLD_IN_FULL) for cause in causes]

    def _rule_and_advice(self, rule: Rule) -> list[str]:
        summary, advice = f"  {rule.summary}", self.advice(rule)
        return [f"{summary} {advice}"] if len(summary + advice) < COLUMNS else [summary, f"  {advice}"]

    def _where(self, path: Path) -> str:
        return self.names.shorten(where(self.pair.new, path))

    def _is_at_cause(self, finding: Finding) -> bool:
        """Whether the driver stops at a node that changed, or at a graph that holds one, and not at an echo."""
        if _is_count(finding):
            return True
        return any(_is_at(cause, finding) for cause in self.causes if cause.rule is finding.rule)

    def _finding_says_all(self) -> bool:
        finding = self.verdict.refusal or self.verdict.hazards[0]
        reported = Counter(hazard.rule for hazard in self.verdict.hazards)

        def told_of(cause: Cause) -> int:
            """How many of a cause's places the findings would tell of."""
            if cause.what.startswith("node"):
                return _FEW if _is_count(finding) and cause.what != "node moved" else 0
            return max(reported[cause.rule], 1) if cause.what == "changed" and cause.rule else 1

        worst = [cause for cause in self.causes if cause.effect == self.causes[0].effect]
        if len(worst) > MAX_LISTED or any(len(cause.places) > told_of(cause) for cause in worst):
            return False
        return worst[0].what == "order" or self._is_at_cause(finding)


def _is_count(finding: Finding) -> bool:
    return any(change.field == "nodes" for change in finding.changes)


def _is_at(cause: Cause, finding: Finding) -> bool:
    at = (finding.old_at if cause.places[0].path is None else finding.at) or ()
    return bool(at) and any(path[: len(at)] == at for path in cause.paths)


def _is_told_by(cause: Cause, finding: Finding) -> bool:
    if cause.rule is not finding.rule:
        return False
    return cause.what.startswith("node") if _is_count(finding) else _is_at(cause, finding)


def not_checked(unknowns: Sequence[str]) -> list[Section]:
    lines = [lines_of(f"  {unknown}") for unknown in unknowns]
    return [Section("Not checked, because the graphs do not show it:", lines)] if unknowns else []


def where(graph: Snapshot, path: Path) -> str:
    return f" at {place(graph, path)}" if path else ""
