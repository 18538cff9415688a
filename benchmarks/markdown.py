"""The report's form: Markdown, aligned so that it also reads well in a terminal."""

from __future__ import annotations

import statistics
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field

TEXT_WIDTH = 100


@dataclass
class Section:
    title: str
    text: str
    columns: list[str]
    rows: list[list[str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    faulty: bool = False
    """Whether graphcore failed, or disagreed with a peer."""

    def __str__(self) -> str:
        widths = [max(map(len, column)) for column in zip(self.columns, *self.rows, strict=True)]
        table = [
            "| " + " | ".join(map(str.ljust, row, widths)) + " |"
            for row in [self.columns, ["-" * width for width in widths], *self.rows]
        ]
        notes = [f"- {note}" for note in self.notes]
        blocks = [[f"## {self.title}"], textwrap.wrap(self.text, TEXT_WIDTH), table, notes]
        return "".join("\n".join(block) + "\n\n" for block in blocks if block)


def duration(seconds: float) -> str:
    """Three significant figures, in a unit that suits them."""
    rounded = float(f"{seconds:.3g}")
    unit, scale = ("s", 1) if rounded >= 1 else ("ms", 1e3) if rounded >= 1e-3 else ("µs", 1e6)
    return f"{rounded * scale:g} {unit}"


def spread(ratios: Sequence[float]) -> str:
    """The median, and the range."""
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
