"""What a picture shows, whatever it is written as. All text in a scene is printable."""

from __future__ import annotations

from typing import Literal, NamedTuple

Role = Literal["plain", "fold", "changed", "added", "removed", "hazard", "source", "blamed"]


class Look(NamedTuple):
    fill: str
    line: str
    meaning: str = ""


LOOKS: dict[Role, Look] = {
    "plain": Look("#ffffff", "#6e7781"),
    "fold": Look("#eaeef2", "#8c959f"),
    "changed": Look("#ddf4ff", "#0969da", "changed"),
    "added": Look("#dafbe1", "#1a7f37", "added"),
    "removed": Look("#fbefff", "#8250df", "removed"),
    "hazard": Look("#fff8c5", "#9a6700", "hazard"),
    "source": Look("#ffffff", "#cf222e", "blamed dependency"),
    "blamed": Look("#ffebe9", "#cf222e", "blamed"),
}
"""From the least important to the most. A picture brings its own paper, so it reads the same on a dark page."""

PAPER, INK, FAINT_INK = "#f6f8fa", "#1f2328", "#57606a"


class Box(NamedTuple):
    title: str
    lines: tuple[str, ...]
    role: Role
    tooltip: str


class Arrow(NamedTuple):
    source: int
    target: int
    role: Role = "plain"
    label: str = ""
    dashed: bool = False


class Panel(NamedTuple):
    """Every arrow points from an earlier box to a later one."""

    title: str
    boxes: list[Box]
    arrows: list[Arrow]


class Scene(NamedTuple):
    headline: str
    role: Role
    notes: list[str]
    panels: list[Panel]
