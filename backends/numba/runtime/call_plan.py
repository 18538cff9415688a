"""Lays out a call at some sizes: how each kernel is shared out, where its memory is, its table.

Generating text meets a new size at every token. So what does not depend on the sizes is worked out
once, and the rest is remembered for the few numbers that it does depend on.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from graphcore.backends.numba.codegen.generator import MAX_SETTINGS, Generator, Work
from graphcore.backends.numba.codegen.scalar_calls import status_words
from graphcore.backends.numba.codegen.selection import streamed_argument
from graphcore.backends.numba.llvm.linker import Loaded
from graphcore.backends.numba.runtime import driver
from graphcore.backends.numba.runtime.driver import ARENA, Entry, Table
from graphcore.compilers.kernels.ir import Buffer
from graphcore.compilers.schedule import memory_plan
from graphcore.compilers.schedule.memory_plan import Lifetime, aligned
from graphcore.compilers.schedule.schedule import Schedule
from graphcore.ir import dims
from graphcore.ir.dtypes import INT64, Array
from graphcore.ir.limits import MAX_INTEGER
from graphcore.runtime.resources import check_memory

MIN_SHARED_PROGRAM = 50_000
"""Below this many cycles a call stays on one thread: waking another takes about as long."""

MIN_CHUNK = 6_000
"""The cycles below which a chunk costs more to hand over, with its data, than to do."""

CHUNKS_PER_THREAD = 8
"""So that a thread which is late or slow holds the others up for little."""

SIZE_BITS = 4
"""A block that varies is rounded up to so many significant bits, so one plan serves many sizes."""

REMEMBERED_CUTS = 4
"""For each kernel. Most do not depend on the size that has changed since the last call."""

MAX_REMEMBERED = 1024


class Choice(NamedTuple):
    """What tuning has found for a kernel. None leaves it to the cost model."""

    vectors: int | None = None
    """The registers side by side in a tile, or in a step of a loop."""
    split: int | None = None
    """The chunks for each thread, or 0 for one thread alone. It holds at `sizes` only."""
    sizes: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Code:
    """A compiled kernel."""

    generator: Generator
    loaded: Loaded | None
    """A host step has no machine code."""
    text: str
    choice: Choice

    def numbers(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(sizes[symbol.name] for symbol in self.generator.kernel.symbols)


class Cut(NamedTuple):
    """A kernel's work, as it is shared out."""

    work: Work
    grain: int
    """The units in a chunk."""

    @property
    def is_shared(self) -> bool:
        return self.grain < self.work.units

    @property
    def words(self) -> list[int]:
        spare = [0] * (MAX_SETTINGS - len(self.work.settings))
        return [
            self.work.units,
            self.grain,
            aligned(self.work.workspace),
            *self.work.settings,
            *spare,
        ]


_CUT_WORDS = len(Cut(Work(0, 0), 0).words)


class CallPlan(NamedTuple):
    """The arena holds a header, which is the status and then the base addresses, and scratch."""

    table: Array
    threads: int
    scratch_bytes: int
    arena_bytes: int
    cuts: Mapping[Code, Cut]

    def entries(self) -> list[Array]:
        """The words of each kernel."""
        entries, rest = [], self.table[Table.ENTRIES :]
        while len(rest):
            entries.append(rest[: rest[Entry.LENGTH]])
            rest = rest[rest[Entry.LENGTH] :]
        return entries

    def table_of(self, entries: Sequence[Array]) -> Array:
        """A table that runs just those kernels."""
        return np.concatenate([[len(entries)], self.table[1 : Table.ENTRIES], *entries])

    def split(self) -> list[Array]:
        """A table that runs nothing, and then one for each kernel alone."""
        return [self.table_of([]), *(self.table_of([entry]) for entry in self.entries())]


class Planner:
    """Each word of a table is a fixed number, plus one of a list that it makes for each size."""

    def __init__(self, schedule: Schedule, codes: Sequence[Code], threads: int) -> None:
        self._schedule, self._codes, self._threads = schedule, codes, threads
        self._uses = Counter(codes)
        self._lifetimes = memory_plan.lifetimes(schedule)
        self._nbytes = list(dict.fromkeys(buffer.spec.nbytes for buffer in self._lifetimes))
        self._names = {code: [s.name for s in code.generator.kernel.symbols] for code in self._uses}
        self._symbols = sorted({name for names in self._names.values() for name in names})
        self._cuts = {code: lru_cache(REMEMBERED_CUTS)(partial(_cut, code)) for code in self._uses}
        self._offsets: dict[tuple[int, ...], tuple[Array, int]] = {}

        arrays = 1 + len(schedule.inputs) + len(schedule.variables) + len(schedule.outputs)
        status = max((status_words(kernel.failures) for kernel in schedule.kernels), default=1)
        self._header = aligned((status + ARENA + arrays) * INT64.itemsize)
        head = {Table.KERNELS: len(codes), Table.ARRAYS: arrays, Table.BASES_OFFSET: status}
        words = [(head[field], 0) for field in sorted(head)] + self._entries()
        self._fixed, self._picks = np.array(words, INT64).T.copy()

    def plan(self, sizes: Mapping[str, int]) -> CallPlan:
        given = {code: code.numbers(sizes) for code in self._uses}
        cuts = {code: self._cuts[code](own, 1) for code, own in given.items()}
        cycles = sum(cut.work.cycles * self._uses[code] for code, cut in cuts.items())
        if self._threads > 1 and cycles >= MIN_SHARED_PROGRAM:
            cuts = {code: self._cuts[code](own, self._threads) for code, own in given.items()}

        blocks = [_rounded(dims.evaluate(n, sizes), not isinstance(n, int)) for n in self._nbytes]
        for code, cut in cuts.items():
            each = _rounded(aligned(cut.work.workspace), bool(given[code]))
            blocks.append(each * (self._threads if cut.is_shared else 1))
        offsets, nbytes = self._planned(tuple(blocks))
        numbers = [0, *(sizes[name] for name in self._symbols)]
        numbers += (word for cut in cuts.values() for word in cut.words)
        table = self._fixed + np.concatenate([numbers, offsets])[self._picks]
        threads = self._threads if any(cut.is_shared for cut in cuts.values()) else 1
        return CallPlan(table, threads, nbytes, self._header + nbytes, cuts)

    def _planned(self, blocks: tuple[int, ...]) -> tuple[Array, int]:
        """The offset of each scratch buffer and of each kernel's workspace, and their extent."""
        if (found := self._offsets.get(blocks)) is None:
            sized = dict(zip([*self._nbytes, *self._uses], blocks, strict=True))
            spans = [
                *self._lifetimes.values(),
                *(Lifetime(at, at) for at in range(len(self._codes))),
            ]
            keys = [*(buffer.spec.nbytes for buffer in self._lifetimes), *self._codes]
            offsets, nbytes = memory_plan.plan_memory(spans, [sized[key] for key in keys])
            if nbytes > MAX_INTEGER:  # No table could hold the offsets.
                check_memory(nbytes, "a call at these sizes")
            if len(self._offsets) >= MAX_REMEMBERED:
                self._offsets.clear()
            found = self._offsets[blocks] = np.array(offsets, INT64), nbytes
        return found

    def _entries(self) -> list[tuple[int, int]]:
        """For each word, its fixed part, and where in `plan`'s numbers the rest of it is."""
        schedule, first_cut = self._schedule, 1 + len(self._symbols)
        cuts = {code: first_cut + at * _CUT_WORDS for at, code in enumerate(self._uses)}
        first_block = first_cut + len(cuts) * _CUT_WORDS
        places = {b: (ARENA, self._header, at) for at, b in enumerate(self._lifetimes, first_block)}
        arrays = enumerate([*schedule.inputs, *schedule.variables, *schedule.outputs], ARENA + 1)
        places |= {buffer: (base, 0, 0) for base, buffer in arrays}
        places |= {b: (0, driver.address(array), 0) for b, array in schedule.constants.items()}

        table: list[tuple[int, int]] = []
        coming = self._coming_weights()
        for at, (kernel, code) in enumerate(zip(schedule.kernels, self._codes, strict=True)):
            words = [(ARENA, 0), (0, 0)]
            for buffer, shift in kernel.arguments.items():
                target, start = schedule.place(buffer, shift)
                base, offset, pick = places[target]
                words += (base, 0), (offset + start, pick)
            words += ((0, 1 + self._symbols.index(name)) for name in self._names[code])
            units, grain, pitch, *settings = ((0, cuts[code] + n) for n in range(_CUT_WORDS))
            weights = coming[at]
            base, offset, _ = places[weights] if weights else (0, 0, 0)
            entry = {
                Entry.LENGTH: (Entry.WORDS + len(words) + len(settings), 0),
                Entry.FUNCTION: (code.loaded.address if code.loaded else 0, 0),
                Entry.UNITS: units,
                Entry.GRAIN: grain,
                Entry.WORKSPACE: (self._header, first_block + len(self._lifetimes) + at),
                Entry.WORKSPACE_PITCH: pitch,
                Entry.WEIGHTS_BASE: (base, 0),
                Entry.WEIGHTS_OFFSET: (offset, 0),
                Entry.WEIGHTS_BYTES: (dims.evaluate(weights.spec.nbytes, {}) if weights else 0, 0),
            }
            table += *(entry[field] for field in sorted(entry)), *words, *settings
        return table

    def _coming_weights(self) -> list[Buffer | None]:
        """For each kernel, the next matrix that a later one streams from a variable or constant."""
        schedule, coming = self._schedule, list[Buffer | None]([None])
        stored = {
            b for b in (*schedule.variables, *schedule.constants) if not dims.symbols(b.spec.shape)
        }
        streamed = {code: streamed_argument(code.generator) for code in self._uses}
        for kernel, code in zip(schedule.kernels[:0:-1], self._codes[:0:-1], strict=True):
            at = streamed[code]
            target = None if at is None else schedule.alias_targets[list(kernel.arguments)[at]]
            coming.append(target if target in stored else coming[-1])
        return coming[::-1]


def _cut(code: Code, numbers: tuple[int, ...], threads: int) -> Cut:
    """Cuts a kernel's work for the threads, if it is worth it."""
    names = (symbol.name for symbol in code.generator.kernel.symbols)
    sizes = dict(zip(names, numbers, strict=True))
    work = code.generator.work(sizes, 1)
    chunks = min(int(work.cycles / MIN_CHUNK), threads * CHUNKS_PER_THREAD)
    if code.choice.split is not None and code.choice.sizes == numbers:
        chunks = threads * code.choice.split
    if threads == 1 or chunks <= 1:
        return Cut(work, work.units)
    work = code.generator.work(sizes, max(threads, chunks // CHUNKS_PER_THREAD))
    return Cut(work, math.ceil(work.units / (chunks - chunks % threads or chunks)))


def _rounded(nbytes: int, varies: bool) -> int:
    unit = 1 << max(nbytes.bit_length() - SIZE_BITS, 0) if varies else 1
    return -(-nbytes // unit) * unit
