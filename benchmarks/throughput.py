"""The time of a call in steady state, for each workload and each contender."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

import typer

from benchmarks.chart import draw
from benchmarks.contenders import OURS
from benchmarks.machine import Limits
from benchmarks.markdown import Section, duration, spread
from benchmarks.race import Race, run_race
from benchmarks.worker import Worker
from benchmarks.workload import Workload


def throughput(
    workloads: Iterable[Workload],
    contenders: Sequence[str],
    limits: Limits,
    rounds: int,
    seconds: float,
    verdict: Callable[[Workload, Race], str] | None = None,
    chart: Path | None = None,
) -> Section:
    """With `verdict`, a last column says how each workload stands against its target."""
    races = {}
    section = Section(
        "Steady state",
        f"The median time of a call, over {rounds} alternating rounds. The ratio is the "
        "fastest peer's time over ours, with its range over the rounds: above 1, graphcore is "
        "ahead. A dash marks a peer that the workload does not apply to. All is float32, unless a "
        "workload's note says otherwise. The floor is the time of its operations at the peak rate, "
        "or of its bytes from memory, as a share of ours. It passes 100% where the data stay in "
        "the cache, or where Winograd's algorithm saves operations.",
        [
            "workload",
            "ratio",
            "against",
            *contenders,
            "our rate",
            "floor",
            *(["target"] if verdict else []),
        ],
    )
    with ExitStack() as stack:
        workers = {name: stack.enter_context(Worker()) for name in contenders}
        for workload in workloads:
            race = races[workload.name] = run_race(workload, workers, rounds, seconds)
            peer = race.fastest_peer()
            ratio = [spread(race.ratios(peer)), peer] if peer else ["", ""]
            times = [_time(race, name) for name in contenders]
            section.rows.append(
                [
                    workload.name,
                    *ratio,
                    *times,
                    _rate(workload, race),
                    _floor(workload, race, limits),
                ]
            )
            if verdict:
                section.rows[-1].append(verdict(workload, race))
            typer.echo(" | ".join(section.rows[-1]), err=True)  # The run may be cut short.
            section.notes.append(f"{workload.name}: {workload.what}")
            for name, reason in race.failures.items():
                section.notes.append(f"**{name} failed on {workload.name}**: {reason}")
            section.faulty |= race.faulty
    if chart:
        draw(races, chart)
    return section


def _time(race: Race, contender: str) -> str:
    if contender in race.times:
        return duration(statistics.median(race.times[contender]))
    return "failed" if contender in race.failures else "-"


def _rate(workload: Workload, race: Race) -> str:
    if OURS not in race.times:
        return ""
    seconds = statistics.median(race.times[OURS])
    if workload.tokens:
        return f"{workload.tokens / seconds:.0f} tokens/s"
    if workload.flops:
        return f"{workload.flops / seconds / 1e9:.0f} GFLOP/s"
    return f"{workload.traffic / seconds / 1e9:.0f} GB/s" if workload.traffic else ""


def _floor(workload: Workload, race: Race, limits: Limits) -> str:
    floor = max(workload.flops / limits.flops, workload.traffic / limits.bandwidth)
    return (
        f"{floor / statistics.median(race.times[OURS]):.0%}" if floor and OURS in race.times else ""
    )
