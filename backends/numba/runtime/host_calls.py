"""Runs a schedule that has host calls in it, as one native call for each stretch between them."""

from __future__ import annotations

from collections.abc import Mapping

from graphcore.backend import Host
from graphcore.backends.arguments import ARENA
from graphcore.backends.numba.llvm.pointers import BYTE
from graphcore.backends.numba.runtime.call_plan import CallPlan, Planner
from graphcore.backends.numba.runtime.python_entry import Drive, address
from graphcore.backends.steps import HostRunner
from graphcore.compilers.schedule.steps import HostCall
from graphcore.ir.dtypes import INT64, Array


def hosted(
    drive: Drive, planner: Planner, plan: CallPlan, sizes: Mapping[str, int], host: Host
) -> Drive:
    """Returns a stand-in for `drive`. Each bucket is combined where the memory plan has put it."""
    entries, first, stop, stretches = plan.entries(), 0, 0, []
    for step in planner.schedule.steps:
        if isinstance(step, HostCall):
            call = HostRunner(step, planner.argument_table, sizes, host)
            offset = plan.scratch.offset_of(call.bucket)
            stretches.append((first, plan.table_of(entries[first:stop]), call, offset))
            first = stop
        else:
            stop += 1
    last = plan.table_of(entries[first:])

    def run(_: int, arrays: tuple[Array, ...], pool: int) -> int:
        for first, table, call, offset in stretches:
            if failed := drive(address(table), arrays, pool):
                return first + failed
            # A status of 0 would say that the whole call has succeeded.
            arrays[0][: INT64.itemsize].view(INT64)[0] = -1
            call(arrays[call.bucket.base - ARENA].reshape(-1).view(BYTE)[offset:])
        return drive(address(last), arrays, pool)  # No kernel of it can fail.

    return run
