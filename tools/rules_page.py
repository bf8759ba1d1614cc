"""The manual's page of rules, made from the rules: `python tools/rules_page.py > docs/rules.md`."""

from __future__ import annotations

from hipgraphs.update.profiles import RULES
from hipgraphs.update.rule import Rule

_INTRODUCTION = """\
# Rules and hazards

<!-- Generated: python tools/rules_page.py > docs/rules.md -->

A refusal is an error code from the driver. A hazard is a way in which the driver goes wrong without saying so.
`Verdict.refusal.rule.id` and each hazard's `rule.id` name a row here.

- The call is the whole-graph `update`, the `setter` for one node, or both. A setter answers only yes or no, so the
  code in a verdict on one is the nearest that an update has.
- "Measured" means that the real driver disagrees with the checker once the rule is switched off
  ([testing](testing.md)). Any other rule is tested only against a stated verdict.
- [The HIP page](hip.md#how-it-is-verified) says how HIP was measured.
- `cuda` stands for the one measured version, `cuda-13.0`, which is driver 580. Any other gets its rules, and a warning.
- `hip` stands for all measured versions: the refusals of 6.3 and the hazards of every one.
- Whatever a row's evidence says, 7.14 (which stands for later releases too) and `hip-dev` (AMD's development source)
  have not been run. Their rules are [read from source](hip.md#hip-714-and-later).
"""
_VENDORS = {"cuda": "CUDA", "hip": "HIP"}


def page() -> str:
    parts = [_INTRODUCTION]
    for vendor, title in _VENDORS.items():
        for heading, refuses in (("refusals", True), ("hazards", False)):
            rules = [rule for rule in RULES if rule.id.startswith(f"{vendor}.") and bool(rule.code) == refuses]
            parts.append(f"## {title} {heading}\n\n{_table(rules)}")
    return "\n".join(parts)


def _table(rules: list[Rule]) -> str:
    rows = [_cells(rule) for rule in rules]
    lines = [[*rows[0]], ["---"] * len(rows[0]), *([*row.values()] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _cells(rule: Rule) -> dict[str, str]:
    cells = {"rule": f"`{rule.id}`"}
    if rule.code:
        cells["code"] = f"`{rule.code.name}`"
    cells["versions"] = ", ".join(driver.partition("-")[2] for driver in rule.drivers)
    call = "both" if len(rule.calls) > 1 else rule.calls[0]
    return cells | {"call": call, "what": rule.summary, "way out": rule.remedy, "evidence": rule.evidence}


if __name__ == "__main__":
    print(page(), end="")
