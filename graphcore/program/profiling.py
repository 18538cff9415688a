"""Times a program's kernels, on copies of the variables that it would change."""

from __future__ import annotations

import itertools
import os
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from graphcore.backend import KernelInfo
from graphcore.drawing import markup
from graphcore.source import Source

MIN_CALLS = 3
"""The fewest from which a median ignores the first, cold one."""

MIN_SECONDS = 0.25

MAX_LISTED = 4
"""How many ops, and how many source lines, a row names: so that it stays one line long."""

_SIDES = ">>>>><<"
"""How each column is aligned."""


class KernelTime(NamedTuple):
    """A kernel's time and its cost. The cost is None if the backend cannot tell."""

    kernel: KernelInfo
    seconds: float
    flops: int | None
    bytes: int | None

    @property
    def gflops(self) -> float | None:
        """GFLOP/s, or None if it is unknown or the time was too short to measure."""
        return _rate(self.flops, self.seconds)

    @property
    def gbps(self) -> float | None:
        """GB/s, or None likewise."""
        return _rate(self.bytes, self.seconds)


class Profile(tuple[KernelTime, ...]):
    """The median time of each kernel, in the order that they run. It prints the slowest first."""

    @property
    def seconds(self) -> float:
        return sum(each.seconds for each in self)

    def __repr__(self) -> str:
        rows = self._rows()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        cells = (zip(_SIDES, row, widths, strict=True) for row in rows)
        lines = ("  ".join(f"{text:{side}{width}}" for side, text, width in row) for row in cells)
        return "\n".join(map(str.rstrip, lines))

    def _repr_html_(self) -> str:
        times = sorted((each.seconds for each in self), reverse=True)
        return markup.table(self._rows(), _SIDES, (x / (self.seconds or 1) for x in times))

    def _rows(self) -> list[list[str]]:
        rows = [["kernel", "µs", "share", "GFLOP/s", "GB/s", "ops", "source"]]
        total = self.seconds
        for at, row in sorted(enumerate(self), key=lambda pair: -pair[1].seconds):
            words = (
                row.kernel.place + summarize_ops(row.kernel.ops),
                _summarize_sources(row.kernel.sources),
            )
            figures = _figures(row.seconds, row.flops, row.bytes, total)
            rows.append([str(at), *figures, *map(_escaped, words)])
        flops, moved = sum(x.flops or 0 for x in self), sum(x.bytes or 0 for x in self)
        rows.append(["all", *_figures(total, flops, moved, total), "", ""])
        return rows


def measure(
    kernels: Sequence[KernelInfo],
    sizes: Mapping[str, int],
    call: Callable[[], Sequence[float]],
) -> Profile:
    rounds: list[Sequence[float]] = []
    deadline = time.perf_counter() + MIN_SECONDS
    while len(rounds) < MIN_CALLS or time.perf_counter() < deadline:
        rounds.append(call())
    rows = []
    for kernel, times in zip(kernels, zip(*rounds, strict=True), strict=True):
        flops, moved = kernel.cost(sizes) if kernel.cost else (None, None)
        rows.append(KernelTime(kernel, statistics.median(times), flops, moved))
    return Profile(rows)


def summarize_ops(ops: Iterable[str]) -> str:
    """A kernel's ops in a few words, as in `contract, add x2, tanh`."""
    names = [op + f" x{count}" * (count > 1) for op, count in Counter(ops).items()]
    return ", ".join(names[:MAX_LISTED]) + _more(len(names))


def _summarize_sources(sources: Iterable[Source]) -> str:
    """Lists source lines in a few words, as in `model.py:12,14 train.py:7`."""
    places = list(dict.fromkeys((each.file, each.line) for each in sources if each.line))
    files = itertools.groupby(places[:MAX_LISTED], key=lambda place: place[0])
    words = (f"{os.path.basename(f)}:{','.join(str(at) for _, at in own)}" for f, own in files)
    return " ".join(words) + _more(len(places))


def _more(count: int) -> str:
    return f" +{count - MAX_LISTED}" * (count > MAX_LISTED)


def _figures(seconds: float, flops: int | None, moved: int | None, total: float) -> list[str]:
    rates = _rate(flops, seconds), _rate(moved, seconds)
    times = f"{seconds * 1e6:.1f}", f"{seconds / (total or 1):.1%}"
    return [*times, *(f"{rate:.1f}" if rate else "-" for rate in rates)]


def _rate(count: int | None, seconds: float) -> float | None:
    return None if count is None or not seconds else count / seconds / 1e9


def _escaped(text: str) -> str:
    """Escapes control characters: a model's names must not drive the terminal or forge a row."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
