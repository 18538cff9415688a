"""Plans a call at some sizes: how each kernel is shared out, where its memory is, its table.

Generating text meets a new size at every token. So what does not depend on the sizes is worked out
once, and the rest is remembered for the few numbers that it does depend on.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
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
from graphcore.compilers.kernels.kir import Buffer, Kernel
from graphcore.compilers.schedule import memory_plan
from graphcore.compilers.schedule.memory_plan import aligned
from graphcore.compilers.schedule.schedule import Schedule
from graphcore.compilers.schedule.steps import HostCall, Step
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
    loaded: Loaded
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


class _Word(NamedTuple):
    """A word of a table, for all sizes."""

    fixed: int = 0
    pick: int = 0
    """Which of `CallPlan.numbers` is added to that. The first of them is 0."""


class _Place(NamedTuple):
    """Where some memory is, as a kernel's words give it."""

    base: _Word
    offset: _Word


_STATUS, _NOWHERE = _Place(_Word(ARENA), _Word()), _Place(_Word(), _Word())


class CallPlan(NamedTuple):
    """A call at some sizes. Its arena holds the status, the base addresses, and then scratch."""

    table: Array
    threads: int
    scratch_bytes: int
    arena_bytes: int
    cuts: Mapping[Code, Cut]
    numbers: Array
    """All that depends on the sizes: 0, the dims, each cut's words, each block's offset."""

    def entries(self) -> list[Array]:
        """Returns the words of each kernel."""
        entries, rest = [], self.table[Table.ENTRIES :]
        while len(rest):
            entries.append(rest[: rest[Entry.LENGTH]])
            rest = rest[rest[Entry.LENGTH] :]
        return entries

    def table_of(self, entries: Sequence[Array]) -> Array:
        """Returns a table that runs just those kernels."""
        return np.concatenate([[len(entries)], self.table[1 : Table.ENTRIES], *entries])

    def split(self) -> list[Array]:
        """Returns a table that runs nothing, and then one for each kernel alone."""
        return [self.table_of([]), *(self.table_of([entry]) for entry in self.entries())]


class Planner:
    """Plans a schedule's calls. `codes` has the code of each of its kernels, in order."""

    def __init__(self, schedule: Schedule, codes: Sequence[Code], threads: int) -> None:
        self.schedule, self._threads = schedule, threads
        self._codes, self._uses = dict(zip(schedule.kernels, codes, strict=True)), Counter(codes)
        self._blocks = memory_plan.scratch_blocks(schedule)
        self._nbytes = list({b.spec.nbytes: b for b in self._blocks if isinstance(b, Buffer)})
        self._names = {code: [s.name for s in code.generator.kernel.symbols] for code in self._uses}
        self._symbols = sorted({name for names in self._names.values() for name in names})
        self._first_cut = 1 + len(self._symbols)
        self._cuts = {code: lru_cache(REMEMBERED_CUTS)(partial(_cut, code)) for code in self._uses}
        self._offsets: dict[tuple[int, ...], tuple[Array, int]] = {}

        arrays = [*schedule.inputs, *schedule.variables, *schedule.outputs]
        status = max((status_words(kernel.failures) for kernel in schedule.kernels), default=1)
        self._header = aligned((status + ARENA + 1 + len(arrays)) * INT64.itemsize)
        self._places = self._locate(arrays)
        head = {
            Table.KERNELS: len(codes),
            Table.ARRAYS: 1 + len(arrays),
            Table.BASES_OFFSET: status,
        }
        words = [*(_Word(head[field]) for field in sorted(head)), *self._entries()]
        self._fixed, self._picks = (np.array(each, INT64) for each in zip(*words, strict=True))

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
        varying = np.concatenate([numbers, offsets])
        table = self._fixed + varying[self._picks]
        threads = self._threads if any(cut.is_shared for cut in cuts.values()) else 1
        return CallPlan(table, threads, nbytes, self._header + nbytes, cuts, varying)

    def bucket(self, call: HostCall, plan: CallPlan) -> tuple[int, int]:
        """Returns the number of the base address of a host call's bucket, and its offset."""
        base, offset = next(self._arguments(call), _STATUS)
        return base.fixed, offset.fixed + int(plan.numbers[offset.pick])

    def _planned(self, blocks: tuple[int, ...]) -> tuple[Array, int]:
        """Returns the offset of each block of the arena, and their extent."""
        if (found := self._offsets.get(blocks)) is None:
            sized = dict(zip([*self._nbytes, *self._uses], blocks, strict=True))
            keys = (
                b.spec.nbytes if isinstance(b, Buffer) else self._codes[b] for b in self._blocks
            )
            spans = list(self._blocks.values())
            offsets, nbytes = memory_plan.plan_memory(spans, [sized[key] for key in keys])
            if nbytes > MAX_INTEGER:  # No table could hold the offsets.
                check_memory(nbytes, "a call at these sizes")
            if len(self._offsets) >= MAX_REMEMBERED:
                self._offsets.clear()
            found = self._offsets[blocks] = np.array(offsets, INT64), nbytes
        return found

    def _locate(self, arrays: Sequence[Buffer]) -> dict[Buffer | Kernel, _Place]:
        """Returns the place of each alias target, and of each kernel's workspace."""
        blocks = enumerate(self._blocks, self._first_cut + len(self._uses) * _CUT_WORDS)
        places = {block: _Place(_Word(ARENA), _Word(self._header, at)) for at, block in blocks}
        places |= {b: _Place(_Word(base), _Word()) for base, b in enumerate(arrays, ARENA + 1)}
        constants = self.schedule.constants.items()
        return places | {b: _Place(_Word(), _Word(driver.address(x))) for b, x in constants}

    def _arguments(self, step: Step) -> Iterator[_Place]:
        for target, start in self.schedule.places(step):
            base, offset = self._places[target]
            yield _Place(base, _Word(offset.fixed + start, offset.pick))

    def _entries(self) -> Iterator[_Word]:
        """Yields the words of each kernel's entry."""
        cuts = {code: self._first_cut + at * _CUT_WORDS for at, code in enumerate(self._uses)}
        coming = self._coming_weights()
        for kernel, code in self._codes.items():
            words = [word for place in (_STATUS, *self._arguments(kernel)) for word in place]
            words += (_Word(pick=1 + self._symbols.index(name)) for name in self._names[code])
            units, grain, pitch, *settings = (_Word(pick=cuts[code] + n) for n in range(_CUT_WORDS))
            weights = coming[kernel]
            base, offset = self._places[weights] if weights else _NOWHERE
            entry = {
                Entry.LENGTH: _Word(Entry.WORDS + len(words) + len(settings)),
                Entry.FUNCTION: _Word(code.loaded.address),
                Entry.UNITS: units,
                Entry.GRAIN: grain,
                Entry.WORKSPACE: self._places[kernel].offset,
                Entry.WORKSPACE_PITCH: pitch,
                Entry.WEIGHTS_BASE: base,
                Entry.WEIGHTS_OFFSET: offset,
                Entry.WEIGHTS_BYTES: _Word(int(weights.spec.nbytes) if weights else 0),
            }
            yield from (*(entry[field] for field in sorted(entry)), *words, *settings)

    def _coming_weights(self) -> dict[Kernel, Buffer | None]:
        """Finds for each kernel the next variable or constant that a later one streams."""
        schedule, coming, following = self.schedule, dict[Kernel, Buffer | None](), None
        stored = {*schedule.variables, *schedule.constants}
        streamed = {code: streamed_argument(code.generator) for code in self._uses}
        for kernel, code in reversed(self._codes.items()):
            coming[kernel] = following
            if (at := streamed[code]) is not None:
                target = schedule.alias_targets[list(kernel.arguments)[at]]
                if target in stored and not dims.symbols(target.spec.shape):
                    following = target
        return coming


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
