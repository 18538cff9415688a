"""Plans a call at some sizes: how each kernel is split between threads, and the driver's table."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import count
from typing import NamedTuple

import numpy as np

from graphcore.backends.arguments import ARENA, ArgumentTable, Place, Scratch, rounded
from graphcore.backends.numba.codegen.generator import MAX_SETTINGS, Work
from graphcore.backends.numba.codegen.scalar_calls import status_words
from graphcore.backends.numba.codegen.selection import streamed_argument
from graphcore.backends.numba.runtime.abi import Entry, Table
from graphcore.backends.numba.runtime.codes import Code
from graphcore.compilers.kernels.kir import Buffer, Kernel
from graphcore.compilers.schedule.memory_plan import aligned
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

REMEMBERED_CHUNKINGS = 4
"""For each kernel. Most do not depend on the size that has changed since the last call."""


class Chunking(NamedTuple):
    """A kernel's work, split into chunks."""

    work: Work
    grain: int
    """The units in a chunk."""

    @property
    def is_shared(self) -> bool:
        return self.grain < self.work.units

    @property
    def words(self) -> list[int]:
        """Returns the units, the grain, the workspace's pitch, and then all the settings."""
        units, _, workspace, settings = self.work
        spare = [0] * (MAX_SETTINGS - len(settings))
        return [units, self.grain, aligned(workspace), *settings, *spare]


_CHUNKING_WORDS = len(Chunking(Work(0, 0), 0).words)


class _Word(NamedTuple):
    """A word of a table, for all sizes."""

    fixed: int = 0
    pick: int = 0
    """Which of a call's numbers is added: scratch offsets, parameters, each chunking's words."""


class CallPlan(NamedTuple):
    """A call at some sizes. Its arena holds the status, the base addresses, and then scratch."""

    table: Array
    threads: int
    scratch: Scratch
    arena_bytes: int
    chunkings: Mapping[Code, Chunking]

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


class Planner:
    """Plans a schedule's calls. Its tables number the distinct codes in order of first use."""

    def __init__(self, schedule: Schedule, codes: dict[Kernel, Code], threads: int) -> None:
        self.schedule, self._threads = schedule, threads
        self._codes, self._uses = codes, Counter(codes.values())
        given = (size for code in self._uses for size in code.emitted.parameters)
        self._parameters = list(dict.fromkeys(size for size in given if not isinstance(size, int)))
        remembered = lru_cache(REMEMBERED_CHUNKINGS)
        self._chunkings = {code: remembered(partial(_chunked, code)) for code in self._uses}

        arrays = [*schedule.inputs, *schedule.variables, *schedule.outputs, *schedule.constants]
        status = max((status_words(kernel.failures) for kernel in codes), default=1)
        self._header = aligned((status + ARENA + 1 + len(arrays)) * INT64.itemsize)
        self.argument_table = ArgumentTable(schedule, codes, arrays, self._header)
        head = {
            Table.KERNELS: len(codes),
            Table.BASES: 1 + len(arrays),
            Table.STATUS_WORDS: status,
        }
        words = [*(_Word(head[field]) for field in sorted(head)), *self._entries()]
        self._fixed, self._picks = (np.array(each, INT64) for each in zip(*words, strict=True))

    def plan(self, sizes: Mapping[str, int]) -> CallPlan:
        given = {code: code.numbers(sizes) for code in self._uses}
        chunkings = {code: self._chunkings[code](own, 1) for code, own in given.items()}
        cycles = sum(each.work.cycles * self._uses[code] for code, each in chunkings.items())
        if self._threads > 1 and cycles >= MIN_SHARED_PROGRAM:
            chunkings = {c: self._chunkings[c](own, self._threads) for c, own in given.items()}

        workspaces = []
        for code, chunking in chunkings.items():
            pitch = aligned(chunking.work.workspace)
            pitch = rounded(pitch) if given[code] else pitch
            workspaces.append(pitch * (self._threads if chunking.is_shared else 1))
        scratch = self.argument_table.plan(sizes, workspaces)
        if scratch.nbytes > MAX_INTEGER:  # No table could hold the offsets.
            check_memory(scratch.nbytes, "a call at these sizes")
        numbers = [_wrapped(dims.evaluate(size, sizes)) for size in self._parameters]
        numbers += (word for chunking in chunkings.values() for word in chunking.words)
        varying = np.concatenate([scratch.offsets, np.array(numbers, INT64)])
        table = self._fixed + varying[self._picks]
        threads = self._threads if any(each.is_shared for each in chunkings.values()) else 1
        return CallPlan(table, threads, scratch, self._header + scratch.nbytes, chunkings)

    def _entries(self) -> Iterator[_Word]:
        """Yields the words of each kernel's entry."""
        places, upcoming = self.argument_table.places, self._next_weights()
        picks = count(1 + max((place.block for place in places.values()), default=0))
        parameters = {size: _Word(pick=next(picks)) for size in self._parameters}
        functions = {code: at for at, code in enumerate(self._uses)}
        varying = {c: [_Word(pick=next(picks)) for _ in range(_CHUNKING_WORDS)] for c in self._uses}
        for kernel, code in self._codes.items():
            words: list[_Word] = []
            for base, offset, block in self.argument_table.arguments(kernel):
                words += _Word(base), _Word(offset, block)
            units, grain, pitch, *settings = varying[code]
            words += settings
            for size in code.emitted.parameters:
                words.append(_Word(_wrapped(size)) if isinstance(size, int) else parameters[size])
            workspace, weights = places[kernel], upcoming[kernel]
            stored = places[weights] if weights else Place()
            entry = {
                Entry.LENGTH: _Word(Entry.WORDS + len(words)),
                Entry.FUNCTION: _Word(functions[code]),
                Entry.UNITS: units,
                Entry.GRAIN: grain,
                Entry.WORKSPACE: _Word(workspace.offset, workspace.block),
                Entry.WORKSPACE_PITCH: pitch,
                Entry.WEIGHTS_BASE: _Word(stored.base),
                Entry.WEIGHTS_OFFSET: _Word(stored.offset),
                Entry.WEIGHTS_BYTES: _Word(int(weights.spec.nbytes) if weights else 0),
            }
            yield from (*(entry[field] for field in sorted(entry)), *words)

    def _next_weights(self) -> dict[Kernel, Buffer | None]:
        """Finds for each kernel the next variable or constant that a later one streams."""
        schedule, upcoming, following = self.schedule, dict[Kernel, Buffer | None](), None
        stored = {*schedule.variables, *schedule.constants}
        streamed = {code: streamed_argument(code.generator) for code in self._uses}
        for kernel, code in reversed(self._codes.items()):
            upcoming[kernel] = following
            if (at := streamed[code]) is not None:
                target = schedule.alias_targets[list(kernel.arguments)[at]]
                if target in stored and not dims.symbols(target.spec.shape):
                    following = target
        return upcoming


def _wrapped(number: int) -> int:
    """Wraps a number as 64-bit arithmetic does. A stride may overflow where it is never used."""
    return (number + 2**63) % 2**64 - 2**63


def _chunked(code: Code, numbers: tuple[int, ...], threads: int) -> Chunking:
    """Splits a kernel's work between the threads, if it is worth it."""
    names = (symbol.name for symbol in code.generator.kernel.symbols)
    sizes = dict(zip(names, numbers, strict=True))
    work = code.generator.work(sizes, 1)
    chunks = min(int(work.cycles / MIN_CHUNK), threads * CHUNKS_PER_THREAD)
    if code.choice.split is not None and code.choice.sizes == numbers:
        chunks = threads * code.choice.split
    if threads == 1 or chunks <= 1:
        return Chunking(work, work.units)
    work = code.generator.work(sizes, max(threads, chunks // CHUNKS_PER_THREAD))
    return Chunking(work, math.ceil(work.units / (chunks - chunks % threads or chunks)))
