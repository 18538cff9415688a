"""Runs `numba` programs with every buffer against guard pages, and unwritten memory poisoned.

It stands between a program and the native driver. For each call it gives every buffer pages of its
own, points a copy of the table at them, and afterwards copies back what the kernels wrote. So the
kernels, and the way that they are shared between threads, are the product's own.
"""

import contextlib
from functools import partial
from typing import NamedTuple
from unittest import mock

import numpy as np

from graphcore.backends.numba.runtime import launching
from graphcore.backends.numba.runtime.driver import Entry, Table
from graphcore.backends.numba.runtime.layout import Planner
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
        lay_out, drive = Planner.layout, partial(self._drive, launching.native_driver())

        def noted(planner, sizes):
            layout = lay_out(planner, sizes)
            self._calls[launching.address(layout.table)] = planner, layout, sizes
            return layout

        with (
            mock.patch.object(Planner, "layout", noted),
            mock.patch.object(launching, "native_driver", return_value=drive),
        ):
            yield self

    def call(self, mode, program, *inputs):
        with mock.patch.object(self, "_mode", mode):
            return program(*inputs)

    def _drive(self, drive, table, arrays, pool):
        planner, layout, sizes = self._calls[table]
        plan, (arena, *others) = planner._plan, arrays
        given = dict(zip([*plan.inputs, *plan.variables, *plan.outputs], others, strict=True))
        given |= plan.constants
        written = {plan.homes[buffer] for kernel in plan.kernels for buffer in kernel.written}
        # Constants that are written are weights in their prepared form.
        for array in arena, *(given[b] for b in written - {*plan.variables} if b in given):
            _bytes(array)[...] = self._mode.poison
        if self._mode.at_end is None:
            return drive(table, arrays, pool)

        fenced = partial(Fenced, at_end=self._mode.at_end, fill=self._mode.poison)
        header, blocks = fenced(layout.arena_bytes - layout.scratch_bytes), {}
        for home in {plan.homes[buffer] for kernel in plan.kernels for buffer in kernel.arguments}:
            block = blocks[home] = fenced(dims.evaluate(home.spec.nbytes, sizes))
            if home in given:
                block.bytes[...] = _bytes(given[home])
            if home not in written:
                block.freeze()
        workspaces = [
            fenced(
                -(-cut.work.workspace // WORD_BYTES) * WORD_BYTES,
                count=layout.threads if cut.is_shared else 1,
            )
            for cut in map(layout.cuts.get, planner._codes)
        ]
        moved = _pointed_at(layout.table, plan, header, blocks, workspaces)
        failed = drive(launching.address(moved), (header.bytes, *others), pool)

        arena[: len(header.bytes)] = header.bytes
        for home in written & given.keys():
            _bytes(given[home])[...] = blocks[home].bytes
        if not all(block.is_intact for block in (header, *blocks.values(), *workspaces)):
            raise StrayWrite("a kernel wrote beside a buffer or a workspace")
        return failed


def _pointed_at(table, plan, header, blocks, workspaces):
    """A copy of `table` whose kernels use these blocks. Base 0 is the address 0."""
    table = table.copy()
    entry = table[Table.ENTRIES :]
    for kernel, workspace in zip(plan.kernels, workspaces, strict=True):
        entry[Entry.WORKSPACE] = workspace.address - header.address
        entry[Entry.WORKSPACE_PITCH] = workspace.pitch
        for at, (buffer, shift) in enumerate(kernel.arguments.items(), 1):
            address = blocks[plan.homes[buffer]].address + shift * buffer.spec.dtype.itemsize
            entry[Entry.WORDS + 2 * at :][:2] = 0, address
        entry = entry[entry[Entry.LENGTH] :]
    assert not len(entry)
    return table


def _bytes(array):
    assert array.flags.c_contiguous
    return array.reshape(-1).view(np.uint8)
