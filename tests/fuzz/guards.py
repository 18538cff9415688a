"""Runs `numba` programs with every buffer against guard pages, and unwritten memory poisoned.

It stands between a program and the native driver. For each call it gives every buffer pages of its
own, points a copy of the table at them, and afterwards copies back what the kernels wrote. So the
kernels, and the way that they are shared between threads, are the product's own.
"""

import contextlib
from functools import partial
from itertools import pairwise
from typing import NamedTuple
from unittest import mock

import numpy as np

from graphcore.backends.arguments import ARENA
from graphcore.backends.numba.runtime import pausing, python_entry
from graphcore.backends.numba.runtime.abi import UNLIMITED, WINDOW_WORDS, Entry, Jump
from graphcore.backends.numba.runtime.call_plan import Planner
from graphcore.backends.steps import HostRunner
from graphcore.compilers.kernels.kir import Kernel
from graphcore.compilers.schedule.steps import HostCall
from graphcore.ir import dims
from tests.guard_pages import Fenced

WORD_BYTES = 8


class Mode(NamedTuple):
    at_end: bool | None
    """Which end of each buffer lies against a guard page. With None, they stay where they are."""
    poison: int
    """The byte that fills what no kernel has written yet."""


# 0xFF makes NaN, which spreads through arithmetic. 0x7F makes numbers that win every comparison.
ENDS, STARTS, PLANNED = Mode(True, 0xFF), Mode(False, 0x7F), Mode(None, 0xFF)


class StrayWrite(AssertionError):
    """A kernel wrote beside a buffer, though not as far as a guard page."""


class Guards:
    def __init__(self):
        self._mode, self._calls = PLANNED, {}

    @contextlib.contextmanager
    def installed(self):
        """Guards the programs that are compiled and first called meanwhile."""
        make_plan, drive = Planner.plan, partial(self._drive, python_entry.native_driver())

        def noted(planner, sizes):
            plan = make_plan(planner, sizes)
            self._calls[python_entry.address(plan.table)] = planner, plan, sizes
            return plan

        with (
            mock.patch.object(Planner, "plan", noted),
            mock.patch.object(python_entry, "native_driver", return_value=drive),
        ):
            yield self

    def call(self, mode, program, *inputs):
        with mock.patch.object(self, "_mode", mode):
            return program(*inputs)

    def _drive(self, drive, table, arrays, pool):
        planner, plan, sizes = self._calls[table]
        schedule, (arena, *others) = planner.schedule, arrays
        buffers = *schedule.inputs, *schedule.variables, *schedule.outputs, *schedule.constants
        given = dict(zip(buffers, others[:-1], strict=True))
        written = schedule.targets(buffer for step in schedule.steps for buffer in step.written)
        # Constants that are written are weights in their prepared form.
        for array in arena, *(given[b] for b in written - {*schedule.variables} if b in given):
            _bytes(array)[...] = self._mode.poison
        if self._mode.at_end is None:
            calls = pausing.host_calls(planner, plan, sizes, None)
            resume = python_entry.resumable(drive, table, arrays, pool)
            return _to_the_end(resume, 0, calls, arrays)  # It pauses after every entry and slice.

        fenced = partial(Fenced, at_end=self._mode.at_end, fill=self._mode.poison)
        header, blocks = fenced(plan.arena_bytes - plan.scratch.nbytes), {}
        used = schedule.targets(buffer for step in schedule.steps for buffer in step.arguments)
        for target in used.difference(schedule.rows):
            block = blocks[target] = fenced(dims.evaluate(target.spec.nbytes, sizes))
            if target in given:
                block.bytes[...] = _bytes(given[target])
            if target not in written:
                block.freeze()
        workspaces = [
            fenced(
                -(-chunking.work.workspace // WORD_BYTES) * WORD_BYTES,
                count=plan.threads if chunking.is_shared else 1,
            )
            for chunking in map(plan.chunkings.get, planner._codes.values())
        ]
        moved = _pointed_at(plan.table, planner, header, blocks, workspaces)
        start, arrays = python_entry.address(moved), (header.bytes, *others)
        resume = python_entry.resumable(drive, start, arrays, pool)
        failed = _to_the_end(resume, UNLIMITED, _host_calls(planner, sizes), blocks)

        arena[: len(header.bytes)] = header.bytes
        for target in written & given.keys():
            _bytes(given[target])[...] = blocks[target].bytes
        if not all(block.is_intact for block in (header, *blocks.values(), *workspaces)):
            raise StrayWrite("a kernel wrote beside a buffer or a workspace")
        return failed


def _to_the_end(resume, budget, calls, memory):
    outcome = resume(0, budget)
    while outcome < 0:
        outcome = resume(calls[-outcome](memory) if -outcome in calls else -outcome, budget)
    return outcome


def _host_calls(planner, sizes):
    """As `pausing.host_calls`, for buckets in blocks of their own."""

    def run(step, following, blocks):
        bucket = blocks[planner.schedule.alias_targets[step.bucket]]
        HostRunner(step, planner.argument_table, sizes, None)(bucket.bytes)
        return following

    entries = zip(planner.schedule.steps, pairwise(planner.starts), strict=True)
    return {
        start: partial(run, step, following)
        for step, (start, following) in entries
        if isinstance(step, HostCall)
    }


def _pointed_at(table, planner, header, blocks, workspaces):
    """A copy of `table` whose steps use these blocks. Base 0 is the address 0."""
    table, schedule, workspaces = table.copy(), planner.schedule, iter(workspaces)

    def point(words, buffer, shift=0):
        if block := blocks.get(schedule.alias_targets[buffer]):  # Else it is a loop's row.
            words[:2] = 0, block.address + shift * buffer.spec.dtype.itemsize

    for step, start in zip(schedule.steps, planner.starts, strict=False):
        entry = table[start:]
        if isinstance(step, HostCall):
            continue
        if isinstance(step, Kernel):
            workspace = next(workspaces)
            entry[Entry.WORKSPACE] = workspace.address - header.address
            entry[Entry.WORKSPACE_PITCH] = workspace.pitch
            for at, (buffer, shift) in enumerate(step.arguments.items()):
                point(entry[Entry.WORDS + 2 * at :], buffer, shift)
            continue
        if (flag := step.block.flag) and (block := blocks.get(schedule.alias_targets[flag])):
            entry[Jump.FLAG_BASE :][:2] = ARENA, block.address - header.address
        for at, window in enumerate(step.block.windows):
            point(entry[Jump.WINDOWS + WINDOW_WORDS * at + 1 :], window.whole)
    return table


def _bytes(array):
    assert array.flags.c_contiguous
    return array.reshape(-1).view(np.uint8)
