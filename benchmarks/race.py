"""Races the contenders on one workload: results are checked first, then timed in turns."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from benchmarks import timing
from benchmarks.contenders import OURS
from benchmarks.worker import Worker, WorkerError
from benchmarks.workload import Array, Workload

RELATIVE_TOLERANCE = 1e-4
"""Room for float32 sums taken in another order, and too little for a narrower type."""
ABSOLUTE_TOLERANCE = 1e-5
"""As a share of the largest element: cancellation leaves the small ones no relative accuracy."""


@dataclass
class Race:
    """How each contender fared."""

    times: dict[str, list[float]] = field(default_factory=dict)
    """Seconds, one figure a round."""
    failures: dict[str, str] = field(default_factory=dict)
    """Why a contender has no times."""
    faulty: bool = False
    """Whether graphcore failed, or a result differed. Then no ratio can be trusted."""
    tolerance: float | None = None

    def fail(self, contender: str, reason: str, faulty: bool) -> None:
        self.times.pop(contender, None)
        self.failures[contender] = reason
        self.faulty |= faulty

    def check(self, contender: str, results: Sequence[Array], ours: Sequence[Array]) -> bool:
        """Whether `results` agree with `ours`. If not, the contender is out."""
        pairs = zip(results, ours, strict=False)
        reason = next(filter(None, (difference(*pair, self.tolerance) for pair in pairs)), None)
        if reason:
            self.fail(contender, f"its result is not graphcore's: {reason}", faulty=True)
        return reason is None

    def time(
        self, workload: str, workers: Mapping[str, Worker], rounds: int, seconds: float
    ) -> None:
        """Each round starts with another contender, so that none always follows the same one."""
        for turn in range(rounds):
            names = list(self.times)
            first = turn % max(len(names), 1)
            for name in names[first:] + names[:first]:
                try:
                    self.times[name].append(workers[name].run(timing.time_round, workload, seconds))
                except WorkerError as error:
                    self.fail(name, str(error), faulty=name == OURS)

    def fastest_peer(self) -> str | None:
        compared = OURS in self.times and not self.faulty
        peers = [name for name in self.times if compared and name != OURS]
        return min(peers, key=lambda name: statistics.median(self.times[name]), default=None)

    def ratios(self, peer: str, ours: str = OURS) -> list[float]:
        """The peer's time over ours, in each round."""
        return [a / b for a, b in zip(self.times[peer], self.times[ours], strict=True)]


def difference(found: Array, expected: Array, tolerance: float | None = None) -> str | None:
    """How two results differ by more than rounding, if they do. A NaN never agrees."""
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        return f"{found.dtype}{list(found.shape)}, not {expected.dtype}{list(expected.shape)}"
    slack = (tolerance or ABSOLUTE_TOLERANCE) * np.abs(found).max()
    if np.isfinite(slack) and np.allclose(found, expected, RELATIVE_TOLERANCE, slack):
        return None
    return f"off by up to {np.abs(found - expected).max():.2g}"


def run_race(
    workload: Workload, workers: Mapping[str, Worker], rounds: int, seconds: float
) -> Race:
    race = Race(tolerance=workload.tolerance)
    ours: list[Array] = []
    for name in [OURS, *(name for name in workers if name != OURS)]:
        if name not in workload.contenders:
            continue
        try:
            results = workers[name].run(timing.set_up, workload.name, name)
        except WorkerError as error:
            race.fail(name, str(error), faulty=name == OURS)
            continue
        if name == OURS:
            ours = results
        if name == OURS or not workload.is_stable or race.check(name, results, ours):
            race.times[name] = []
    race.time(workload.name, workers, rounds, seconds)
    return race
