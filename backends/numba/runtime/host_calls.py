"""Runs a table that has host steps in it, as one native call for each stretch between them."""

from __future__ import annotations

from collections.abc import Mapping

from graphcore.backend import Host
from graphcore.backends.host_calls import HostCall
from graphcore.backends.numba.codegen.generator import Frame, Work
from graphcore.backends.numba.llvm.values import BYTE
from graphcore.backends.numba.runtime import driver
from graphcore.backends.numba.runtime.call_plan import CallPlan, Choice, Code
from graphcore.backends.numba.runtime.driver import ARENA, Drive, Entry
from graphcore.compilers.kernels.ir import Kernel
from graphcore.compilers.schedule.host_steps import HostStep
from graphcore.compilers.schedule.schedule import Schedule
from graphcore.ir.dtypes import INT64, Array

_BUCKET = Entry.WORDS + 2
"""Where an entry has the base and the offset of its first buffer: after those of the status."""


class _Idle:
    """A host step's entry has no units of work, so the native driver passes over it."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel

    def emit(self, frame: Frame, /) -> None: ...

    def work(self, sizes: Mapping[str, int], threads: int, /) -> Work:
        return Work(0, 0)


def idle_code(step: HostStep) -> Code:
    return Code(_Idle(step), None, step.text, Choice())


def hosted(
    drive: Drive, schedule: Schedule, plan: CallPlan, sizes: Mapping[str, int], host: Host
) -> Drive:
    """What stands in for `drive`. Each bucket is combined where the memory plan has put it."""
    entries, first, stretches = plan.entries(), 0, []
    for at, kernel in enumerate(schedule.kernels):
        if isinstance(kernel, HostStep):
            base, offset = entries[at][_BUCKET:][:2].tolist() if kernel.bucket else (ARENA, 0)
            call = HostCall(kernel, sizes, host)
            stretches.append((first, plan.table_of(entries[first:at]), call, base, offset))
            first = at + 1
    last = plan.table_of(entries[first:])

    def run(_: int, arrays: tuple[Array, ...], pool: int) -> int:
        for first, table, call, base, offset in stretches:
            if failed := drive(driver.address(table), arrays, pool):
                return first + failed
            # A status of 0 would say that the whole call has succeeded.
            arrays[0][: INT64.itemsize].view(INT64)[0] = -1
            call(arrays[base - ARENA].reshape(-1).view(BYTE)[offset:])
        return drive(driver.address(last), arrays, pool)  # No kernel of it can fail.

    return run
