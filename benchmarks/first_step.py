"""How long a new process takes to finish its first training step, against JAX."""

from __future__ import annotations

import statistics
import tempfile
from collections import defaultdict
from collections.abc import Collection

from benchmarks import timing
from benchmarks.contenders import OURS
from benchmarks.markdown import Section, duration, spread
from benchmarks.race import Race
from benchmarks.worker import Worker, WorkerError
from benchmarks.workload import Array

FIRST_STEPS = "mlp-small", "gpt-train"
PEER = "jax"
STARTS = {f"{OURS}, empty cache": OURS, f"{OURS}, warm cache": OURS, PEER: PEER}
"""The processes of a round, in order. They share a cache folder, which the first one fills."""


def first_step(workload: str, contenders: Collection[str], rounds: int) -> Section:
    race = Race({label: [] for label, name in STARTS.items() if name in contenders})
    with_import: dict[str, list[float]] = defaultdict(list)
    ours: list[Array] = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as cache:
            for label in list(race.times):
                try:
                    with Worker(GRAPHCORE_CACHE_DIR=cache) as worker:
                        first = worker.run(timing.first_call, workload, STARTS[label])
                except WorkerError as error:
                    race.fail(label, str(error), faulty=label != PEER)
                    continue
                ours = ours or [first.result]
                if race.check(label, [first.result], ours):
                    race.times[label].append(first.seconds)
                    with_import[label].append(first.seconds + first.import_seconds)

    compared = PEER in race.times and not race.faulty
    rows = [
        [
            label,
            duration(statistics.median(times)),
            spread(race.ratios(PEER, label)) if compared and label != PEER else "",
            duration(statistics.median(with_import[label])),
        ]
        for label, times in race.times.items()
    ]
    return Section(
        f"First step of {workload}",
        f"A new process builds {workload}, compiles it and runs it once. The clock starts after "
        "`import graphcore` or `import jax`; loading graphcore's backend is timed.",
        ["contender", "first step", "JAX's time over ours", "with the import"],
        rows,
        [f"{label} failed: {reason}" for label, reason in race.failures.items()],
        race.faulty,
    )
