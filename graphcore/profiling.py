"""Times a program's kernels, on copies of the variables that it would change."""

from __future__ import annotations

import statistics
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphcore.backend import KernelInfo
from graphcore.variables import Slot

MIN_CALLS = 3
"""The fewest from which a median ignores the first, cold one."""

MIN_SECONDS = 0.25


class KernelTime(NamedTuple):
    kernel: KernelInfo
    seconds: float


class Profile(tuple[KernelTime, ...]):
    """The median time of each kernel, in the order that they run. It prints the slowest first."""

    @property
    def seconds(self) -> float:
        return sum(each.seconds for each in self)

    def __repr__(self) -> str:
        lines, total = [f"{'kernel':>6} {'µs':>10} {'share':>6}  ops"], self.seconds
        for at, (kernel, seconds) in sorted(enumerate(self), key=lambda row: -row[1].seconds):
            ops = ", ".join(op + f" x{n}" * (n > 1) for op, n in Counter(kernel.ops).items())
            lines.append(f"{at:6} {seconds * 1e6:10.1f} {seconds / (total or 1):6.1%}  {ops}")
        return "\n".join([*lines, f"{'all':>6} {total * 1e6:10.1f}"])


def measure(
    kernels: Sequence[KernelInfo],
    call: Callable[[Sequence[Slot]], Sequence[float]],
    slots: Sequence[Slot],
    written: Sequence[bool],
) -> Profile:
    """Every call starts from the values in `slots`, and gets a copy of those that are `written`."""
    rounds: list[Sequence[float]] = []
    deadline = time.perf_counter() + MIN_SECONDS
    while len(rounds) < MIN_CALLS or time.perf_counter() < deadline:
        pairs = zip(slots, written, strict=True)
        rounds.append(call([slot.copy() if changes else slot for slot, changes in pairs]))
    return Profile(map(KernelTime, kernels, map(statistics.median, zip(*rounds, strict=True))))
