"""Draws each workload's ratio against its fastest peer, with its range over the rounds."""

from __future__ import annotations

import statistics
from collections.abc import Mapping
from pathlib import Path

from benchmarks.race import Race

AHEAD, BEHIND = "#2a7fb8", "#d1603d"


def draw(races: Mapping[str, Race], path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    rows = [(name, peer, race) for name, race in races.items() if (peer := race.fastest_peer())]
    figure = Figure((7.5, 0.9 + 0.26 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for at, (_, peer, race) in enumerate(rows):
        middle = statistics.median(ratios := race.ratios(peer))
        spread = [[middle - min(ratios)], [max(ratios) - middle]]
        axes.barh(at, middle, xerr=spread, color=AHEAD if middle >= 1 else BEHIND, ecolor="#444")
        axes.text(max(ratios), at, f"  {middle:.2f}, {peer}", va="center", fontsize=8)
    axes.set_yticks(range(len(rows)), [name for name, _, _ in rows], fontsize=9)
    axes.set(xlabel="the fastest peer's time over graphcore's", ylim=(len(rows) - 0.4, -0.6))
    axes.axvline(1, color="black", linewidth=0.8)
    axes.margins(x=0.2)
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "chart"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
