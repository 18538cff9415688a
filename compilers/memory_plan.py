"""Plans scratch memory: buffers that are never live together share the bytes of one arena.

Lifetimes are fixed when a program is compiled. Offsets are worked out for each set of sizes.
"""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from graphcore.compilers.kernels.ir import Buffer
from graphcore.compilers.kernels.schedule import Schedule
from graphcore.variables import ALIGNMENT

MAX_BLOCKS_BY_SIZE = 1000
"""Placing the largest blocks first packs best, but takes quadratic time."""


class Lifetime(NamedTuple):
    """The first kernel and the last that use some memory."""

    first: int
    last: int


class Plan(NamedTuple):
    offsets: list[int]
    nbytes: int


def lifetimes(schedule: Schedule) -> dict[Buffer, Lifetime]:
    """When each scratch buffer is live."""
    given = set(schedule.given)
    spans: dict[Buffer, Lifetime] = {}
    for at, kernel in enumerate(schedule.kernels):
        for home in map(schedule.homes.__getitem__, kernel.arguments):
            if home not in given:
                spans[home] = Lifetime(spans[home].first if home in spans else at, at)
    return spans


def aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def plan_memory(spans: Sequence[Lifetime], nbytes: Sequence[int]) -> Plan:
    """An aligned offset for each block, such that two that are live together never overlap."""
    sizes = list(map(aligned, nbytes))
    ways = [_in_order, _largest_first] if len(sizes) <= MAX_BLOCKS_BY_SIZE else [_in_order]
    plans = (
        Plan(offsets, max(map(sum, zip(offsets, sizes, strict=True)), default=0))
        for offsets in (place(spans, sizes) for place in ways)
    )
    return min(plans, key=lambda plan: plan.nbytes)


def _largest_first(spans: Sequence[Lifetime], sizes: Sequence[int]) -> list[int]:
    """Each block takes the lowest gap that the larger ones live with it have left."""
    offsets = [0] * len(sizes)
    placed: list[tuple[int, int, Lifetime]] = []
    for block in sorted(range(len(sizes)), key=lambda block: -sizes[block]):
        span, size, offset = spans[block], sizes[block], 0
        for start, end, other in placed:
            if other.first <= span.last and span.first <= other.last:
                if start - offset >= size:
                    break
                offset = max(offset, end)
        offsets[block] = offset
        bisect.insort(placed, (offset, offset + size, span))
    return offsets


def _in_order(spans: Sequence[Lifetime], sizes: Sequence[int]) -> list[int]:
    """Each block takes the place of the latest one of its size to die, which is still cached."""
    offsets = [0] * len(sizes)
    free: dict[int, list[int]] = defaultdict(list)
    births = [(span.first, False, block) for block, span in enumerate(spans)]
    deaths = [(span.last, True, block) for block, span in enumerate(spans)]
    top = 0
    for _, dies, block in sorted(births + deaths):
        size = sizes[block]
        if dies:
            free[size].append(offsets[block])
        elif free[size]:
            offsets[block] = free[size].pop()
        else:
            offsets[block], top = top, top + size
    return offsets
