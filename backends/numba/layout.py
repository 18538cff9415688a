"""Lays out a call at some sizes: how each kernel is shared out, where its memory is, its table."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from graphcore.backends.numba import runtime
from graphcore.backends.numba.driver import ARENA, Entry, Table
from graphcore.backends.numba.generator import Generator, Work
from graphcore.compilers.kernels.ir import Buffer
from graphcore.compilers.kernels.schedule import Schedule
from graphcore.compilers.memory_plan import Lifetime, aligned, plan_scratch
from graphcore.ir.dtypes import INT64, Array

MIN_SHARED_PROGRAM = 100_000
"""Below this many cycles a call stays on one thread: waking another takes about as long."""

MIN_CHUNK = 6_000
"""The cycles below which a chunk costs more to hand over, with its data, than to do."""

CHUNKS_PER_THREAD = 8
"""So that a thread which is late or slow holds the others up for little."""


@dataclass(frozen=True, eq=False)
class Code:
    """A compiled kernel."""

    generator: Generator
    address: int


class Layout:
    """The arena holds a header, which is the status and then the base addresses, and scratch."""

    def __init__(
        self,
        plan: Schedule,
        lifetimes: Mapping[Buffer, Lifetime],
        codes: Sequence[Code],
        sizes: Mapping[str, int],
        threads: int,
    ) -> None:
        self._plan, self._codes, self._sizes = plan, codes, sizes
        self._work_of = cache(lambda code, threads: code.generator.work(sizes, threads))
        self._work: list[Work] = [self._work_of(code, 1) for code in codes]
        if sum(work.cycles for work in self._work) < MIN_SHARED_PROGRAM:
            threads = 1
        self._grains = [self._share(at, threads) for at in range(len(codes))]
        shared = [grain < work.units for grain, work in zip(self._grains, self._work, strict=True)]
        self.threads = threads if any(shared) else 1

        workspaces = [
            aligned(work.workspace) * (threads if is_shared else 1)
            for work, is_shared in zip(self._work, shared, strict=True)
        ]
        scratch = plan_scratch(lifetimes, workspaces, sizes)
        self.scratch_bytes = scratch.nbytes

        arrays = [*plan.inputs, *plan.variables, *plan.outputs]
        self._arrays = 1 + len(arrays)
        self._status_words = 1 + max((len(kernel.failures) for kernel in plan.kernels), default=0)
        header = aligned((self._status_words + ARENA + self._arrays) * INT64.itemsize)
        self.arena_bytes = header + self.scratch_bytes
        self._workspaces = [header + offset for offset in scratch.workspaces]
        self._places = {b: (ARENA, header + at) for b, at in scratch.buffers.items()}
        self._places |= {buffer: (ARENA + 1 + at, 0) for at, buffer in enumerate(arrays)}
        self._places |= {b: (0, runtime.address(array)) for b, array in plan.constants.items()}

    def _share(self, at: int, threads: int) -> int:
        """Cuts a kernel's work for the threads if it is worth it. Gives the units in a chunk."""
        chunks = min(int(self._work[at].cycles / MIN_CHUNK), threads * CHUNKS_PER_THREAD)
        if threads == 1 or chunks <= 1:
            return self._work[at].units
        self._work[at] = self._work_of(self._codes[at], threads)
        return math.ceil(self._work[at].units / (chunks - chunks % threads or chunks))

    def table(self, kernels: Iterable[int]) -> Array:
        """What the driver reads to run the kernels of these numbers."""
        entries = list(map(self._entry, kernels))
        head = {
            Table.KERNELS: len(entries),
            Table.ARRAYS: self._arrays,
            Table.BASES_OFFSET: self._status_words,
        }
        return np.array([*_in_order(head), *(word for each in entries for word in each)], INT64)

    def _entry(self, at: int) -> list[int]:
        kernel, work, words = self._plan.kernels[at], self._work[at], [ARENA, 0]
        for buffer, shift in kernel.arguments.items():
            base, offset = self._places[self._plan.homes[buffer]]
            words += base, offset + shift * buffer.spec.dtype.itemsize
        words += *(self._sizes[symbol.name] for symbol in kernel.symbols), *work.settings
        entry = {
            Entry.LENGTH: Entry.WORDS + len(words),
            Entry.FUNCTION: self._codes[at].address,
            Entry.UNITS: work.units,
            Entry.GRAIN: self._grains[at],
            Entry.WORKSPACE: self._workspaces[at],
            Entry.WORKSPACE_PITCH: aligned(work.workspace),
        }
        return [*_in_order(entry), *words]


def _in_order(fields: Mapping[Table, int] | Mapping[Entry, int]) -> list[int]:
    return [word for _, word in sorted(fields.items())]
