"""Takes a call on from each of its pauses, in which Python runs host calls and signal handlers."""

from __future__ import annotations

import threading
from collections.abc import Mapping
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


def to_the_end(
    drive: Drive, planner: Planner, plan: CallPlan, sizes: Mapping[str, int], host: Host | None
) -> Drive:
    """Returns a stand-in for `drive`. Each bucket is combined where the memory plan has put it."""
    calls = {
        start: (host and HostRunner(step, planner.argument_table, sizes, host), following)
        for step, (start, following) in zip(
            planner.schedule.steps, pairwise(planner.starts), strict=True
        )
        if isinstance(step, HostCall)
    }

    def run(table: int, arrays: tuple[Array, ...], pool: int) -> int:
        # No other thread runs handlers, and a pause would have it wait for the GIL.
        is_main = threading.current_thread() is threading.main_thread()
        budget = CYCLES_BETWEEN_PAUSES if is_main else UNLIMITED
        resume, start = resumable(drive, table, arrays, pool), 0
        while (outcome := resume(start, budget)) < 0:
            if (start := -outcome) in calls:
                call, start = calls[start]
                if call:
                    memory = arrays[call.bucket.base - ARENA].reshape(-1).view(BYTE)
                    call(memory[plan.scratch.offset_of(call.bucket) :])
        return outcome

    return run
