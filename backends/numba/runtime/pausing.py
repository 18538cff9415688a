"""Takes a call on from each of its pauses, in which Python runs host calls and signal handlers."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise

from graphcore.backend import Host
from graphcore.backends.arguments import ARENA
from graphcore.backends.numba.llvm.pointers import BYTE
from graphcore.backends.numba.runtime.abi import UNLIMITED
from graphcore.backends.numba.runtime.call_plan import CallPlan, Planner
from graphcore.backends.numba.runtime.python_entry import Drive, resumable
from graphcore.backends.steps import HostRunner
from graphcore.compilers.schedule.steps import HostCall
from graphcore.ir.dtypes import Array

CYCLES_BETWEEN_PAUSES = 200_000_000
"""Ctrl-C then takes effect within a second, even if the cost model is out by ten times."""


def may_pause(planner: Planner, plan: CallPlan) -> bool:
    is_straight = len(planner.schedule.steps) == len(planner.schedule.kernels)
    return not is_straight or plan.cycles >= CYCLES_BETWEEN_PAUSES


def host_calls(
    planner: Planner, plan: CallPlan, sizes: Mapping[str, int], host: Host | None
) -> dict[int, Callable[[Sequence[Array]], int]]:
    """Returns, by its entry, what runs each host call and gives the entry to go on from."""

    def run(call: HostRunner, following: int, arrays: Sequence[Array]) -> int:
        memory = arrays[call.bucket.base - ARENA].reshape(-1).view(BYTE)
        call(memory[plan.scratch.offset_of(call.bucket) :])
        return following

    entries = zip(planner.schedule.steps, pairwise(planner.starts), strict=True)
    return {
        start: partial(run, HostRunner(step, planner.argument_table, sizes, host), following)
        for step, (start, following) in entries
        if isinstance(step, HostCall)
    }


def to_the_end(
    drive: Drive, planner: Planner, plan: CallPlan, sizes: Mapping[str, int], host: Host | None
) -> Drive:
    """Returns a stand-in for `drive`. Each bucket is used where the memory plan has put it."""
    calls = host_calls(planner, plan, sizes, host)

    def run(table: int, arrays: tuple[Array, ...], pool: int) -> int:
        # No other thread runs handlers, and a pause would have it wait for the GIL.
        is_main = threading.current_thread() is threading.main_thread()
        budget = CYCLES_BETWEEN_PAUSES if is_main else UNLIMITED
        resume, start = resumable(drive, table, arrays, pool), 0
        while (outcome := resume(start, budget)) < 0:
            if (start := -outcome) in calls:
                start = calls[start](arrays)
        return outcome

    return run
