"""What `tune=True` adds: each workload tuned and as it comes, in turns."""

from __future__ import annotations

import statistics
import tempfile
from collections.abc import Sequence

from benchmarks import timing
from benchmarks.contenders import OURS, TUNE_VARIABLE
from benchmarks.markdown import Section, duration, spread
from benchmarks.race import Race
from benchmarks.worker import Worker

TUNED = "mlp-small", "mlp-mnist", "cnn-train", "gpt-train", "softmax", "minilm-8x128", "resnet18"


def tuning(rounds: int, seconds: float, names: Sequence[str] = TUNED) -> Section:
    section = Section(
        "What tuning adds",
        "Each program as it comes, and after a search of the default length from an empty cache. "
        "The gain is the first time over the second, with its range over the rounds.",
        ["workload", "untuned", "tuned", "gain"],
    )
    with (
        tempfile.TemporaryDirectory() as cache,
        Worker(**{TUNE_VARIABLE: ""}) as plain,
        Worker(**{TUNE_VARIABLE: "1"}, GRAPHCORE_CACHE_DIR=cache) as tuned,
    ):
        workers = {"untuned": plain, "tuned": tuned}
        for name in names:
            race = Race({kind: [] for kind in workers})
            expected, found = (each.run(timing.set_up, name, OURS) for each in workers.values())
            if race.check("tuned", found, expected):
                race.time(name, workers, rounds, seconds)
            if race.failures:
                section.notes += [
                    f"**{name}, {kind}: {why}**" for kind, why in race.failures.items()
                ]
                section.faulty = True
                continue
            medians = (duration(statistics.median(times)) for times in race.times.values())
            section.rows.append([name, *medians, spread(race.ratios("untuned", "tuned"))])
    return section
