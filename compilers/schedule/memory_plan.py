"""Plans scratch memory: buffers that are never live together share the bytes of one arena.

Lifetimes are fixed when a program is compiled. Offsets are worked out for each set of sizes.
"""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from graphcore.compilers.kernels.kir import Buffer
from graphcore.compilers.kernels.machine import ALIGNMENT
from graphcore.compilers.schedule.schedule import Schedule
from graphcore.compilers.schedule.steps import with_blocks

MAX_BLOCKS_BY_SIZE = 1000
"""Placing the largest blocks first packs best, but takes quadratic time."""

BIN_STEPS = 16
"""Blocks are binned by the runs of so many steps that they live in, so few are compared."""

_ENDLESS = 1 << 128


class Lifetime(NamedTuple):
    """The first step and the last that use some memory."""

    first: int
    last: int


class Plan(NamedTuple):
    offsets: list[int]
    nbytes: int


def lifetimes(schedule: Schedule) -> dict[Buffer, Lifetime]:
    """Returns when each scratch buffer is live."""
    given = set(schedule.given)
    spans: dict[Buffer, Lifetime] = {}
    for at, (step, around) in enumerate(with_blocks(schedule.steps)):
        for target in map(schedule.alias_targets.__getitem__, step.arguments):
            if target not in given:
                first, last = spans.get(target, (at, at))
                # What comes from before a loop is needed again by its next step.
                ends = (
                    end for start, end in map(schedule.blocks.__getitem__, around) if first < start
                )
                spans[target] = Lifetime(first, max(last, next(ends, at)))
    return spans


def aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def plan_memory(spans: Sequence[Lifetime], nbytes: Sequence[int]) -> Plan:
    """Gives each block an aligned offset, such that two that are live together never overlap."""
    blocks = [block for block, size in enumerate(nbytes) if size]
    spans, sizes = [spans[block] for block in blocks], [aligned(nbytes[block]) for block in blocks]
    ways = [_in_order, _largest_first] if len(sizes) <= MAX_BLOCKS_BY_SIZE else [_in_order]
    plans = (
        Plan(offsets, max(map(sum, zip(offsets, sizes, strict=True)), default=0))
        for offsets in (place(spans, sizes) for place in ways)
    )
    best = min(plans, key=lambda plan: plan.nbytes)
    placed = dict(zip(blocks, best.offsets, strict=True))
    return Plan([placed.get(block, 0) for block in range(len(nbytes))], best.nbytes)


def _largest_first(spans: Sequence[Lifetime], sizes: Sequence[int]) -> list[int]:
    """Gives each block the lowest gap that the larger ones live with it have left."""
    offsets = [0] * len(sizes)
    placed: defaultdict[int, set[tuple[int, int, Lifetime]]] = defaultdict(set)
    for block in sorted(range(len(sizes)), key=lambda block: -sizes[block]):
        span, size, offset = spans[block], sizes[block], 0
        bins = [placed[at] for at in range(span.first // BIN_STEPS, span.last // BIN_STEPS + 1)]
        for start, end, other in sorted(bins[0].union(*bins[1:])):
            if other.first <= span.last and span.first <= other.last:
                if start - offset >= size:
                    break
                offset = max(offset, end)
        offsets[block] = offset
        for each in bins:
            each.add((offset, offset + size, span))
    return offsets


def _in_order(spans: Sequence[Lifetime], sizes: Sequence[int]) -> list[int]:
    """Gives each block, as it is born, the smallest gap that it fits."""
    offsets, gaps = [0] * len(sizes), _Gaps()
    births = [(span.first, False, block) for block, span in enumerate(spans)]
    deaths = [(span.last, True, block) for block, span in enumerate(spans)]
    for _, dies, block in sorted(births + deaths):
        if dies:
            gaps.release(offsets[block], offsets[block] + sizes[block])
        else:
            offsets[block] = gaps.take(sizes[block])
    return offsets


class _Gaps:
    """The free ranges of an arena that has no end. Neighbours merge."""

    def __init__(self) -> None:
        self._by_size: list[tuple[int, int]] = []
        self._ends: dict[int, int] = {}
        self._starts: dict[int, int] = {}
        self.release(0, _ENDLESS)

    def take(self, size: int) -> int:
        _, start = self._by_size[bisect.bisect_left(self._by_size, (size, 0))]
        end = self._remove(start)
        if start + size < end:
            self.release(start + size, end)
        return start

    def release(self, start: int, end: int) -> None:
        if start in self._starts:
            start = self._starts[start]
            self._remove(start)
        if end in self._ends:
            end = self._remove(end)
        self._ends[start], self._starts[end] = end, start
        bisect.insort(self._by_size, (end - start, start))

    def _remove(self, start: int) -> int:
        end = self._ends.pop(start)
        del self._starts[end]
        del self._by_size[bisect.bisect_left(self._by_size, (end - start, start))]
        return end
