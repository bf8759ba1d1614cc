"""The rows of the table, and the targets that they are held to."""

from dataclasses import dataclass, field

from benchmarks.measure import Timing, table

OURS = "hipgraphs"
NO_WAY = "no way"


@dataclass
class Row:
    work: str
    nodes: int | None
    cells: dict[str, Timing | str]
    notes: list[str] = field(default_factory=list)

    def note(self, text, met=None):
        self.notes.append(text if met is None else f"{text}: {'met' if met else '**missed**'}")

    def hold_to(self, name, most=None, timing=None):
        """Note our time over a rival's, and whether that is at most `most`."""
        timing = timing or self.cells.get(name)
        if isinstance(timing, Timing):
            ratio = self.cells[OURS].median / timing.median
            text = f"{ratio:.2f}x {name}"
            self.note(text) if most is None else self.note(f"{text}, at most {most:g}", ratio <= most)

    def speed_up(self, name, least=None):
        if isinstance(self.cells.get(name), Timing):
            ratio = self.cells[name].median / self.cells[OURS].median
            text = f"{ratio:.1f}x as fast as {name}"
            self.note(text) if least is None else self.note(f"{text}, at least {least:g}", ratio >= least)


def as_table(rows):
    names = list(dict.fromkeys(name for row in rows for name in row.cells))
    return table(
        ["work", "nodes", *names, "ratios and targets"],
        (
            [
                row.work,
                f"{row.nodes:,}" if row.nodes else "",
                *(row.cells.get(n, "") for n in names),
                "; ".join(row.notes),
            ]
            for row in rows
        ),
    )
