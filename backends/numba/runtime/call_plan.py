"""Plans a call at some sizes: how each kernel is split between threads, and the driver's table."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from itertools import accumulate, count
from typing import NamedTuple

import numpy as np

from graphcore.backends.arguments import ARENA, ArgumentTable, Place, Scratch, rounded
from graphcore.backends.numba.codegen.generator import MAX_SETTINGS, Work
from graphcore.backends.numba.codegen.scalar_calls import status_words
from graphcore.backends.numba.codegen.selection import streamed_argument
from graphcore.backends.numba.runtime.abi import JUMP, UNLIMITED, WINDOW_WORDS, Entry, Jump, Table
from graphcore.backends.numba.runtime.chunking import (
    DISPATCH,
    Chunking,
    chunked,
    threads_worth_waking,
    total_cycles,
)
from graphcore.backends.numba.runtime.codes import Code
from graphcore.compilers.kernels.kir import Buffer, Kernel
from graphcore.compilers.schedule import steps
from graphcore.compilers.schedule.memory_plan import aligned
from graphcore.compilers.schedule.schedule import Schedule
from graphcore.compilers.schedule.steps import Block, Step
from graphcore.ir import Size, TensorSpec, dims
from graphcore.ir.dtypes import INT64, Array
from graphcore.ir.limits import MAX_INTEGER
from graphcore.runtime.resources import check_memory

REMEMBERED_CHUNKINGS = 4
"""For each kernel. Most do not depend on the size that has changed since the last call."""

CHUNKING_WORDS = len(Chunking(Work(0, 0.0), 0, 0).words)

_PROGRESS = Buffer(TensorSpec((), INT64))
"""Stands for the word of the bases that says how far a paused kernel has come."""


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
    cycles: float
    """Those of running each kernel once."""


class Planner:
    """Plans a schedule's calls. Its tables number the distinct codes in order of first use."""

    def __init__(self, schedule: Schedule, codes: dict[Kernel, Code], threads: int) -> None:
        self.schedule, self._threads = schedule, threads
        self._codes, self.uses = codes, Counter(codes.values())
        given = (size for code in self.uses for size in code.emitted.parameters)
        limits = (block.limit for block in schedule.blocks)
        sizes = *given, *limits, *(row.spec.nbytes for row in schedule.rows)
        self.parameters = list(dict.fromkeys(size for size in sizes if not isinstance(size, int)))
        remembered = lru_cache(REMEMBERED_CHUNKINGS)
        self._chunkings = {code: remembered(partial(chunked, code)) for code in self.uses}

        arrays = [*schedule.inputs, *schedule.variables, *schedule.outputs, *schedule.constants]
        status = max((status_words(kernel.failures) for kernel in codes), default=1)
        # After the arrays' come a kernel's progress, the rows' addresses, and the blocks' counts.
        first = ARENA + 2 + len(arrays) + len(schedule.rows)
        self._counters = dict(zip(schedule.blocks, count(first)))
        self._status_words = status
        self.header = aligned((status + first + len(schedule.blocks)) * INT64.itemsize)
        self.argument_table = ArgumentTable(schedule, codes, [*arrays, _PROGRESS], self.header)
        self.starts = [*accumulate(map(self._length, schedule.steps), initial=int(Table.ENTRIES))]
        """The offset of each step's entry, and then the end of the table."""
        head = {
            Table.END: self.starts[-1],
            Table.BASES: 1 + len(arrays),
            Table.STATUS_WORDS: status,
        }
        words = [*(_Word(head[field]) for field in sorted(head)), *self._entries()]
        self.fixed, self.picks = (np.array(each, INT64) for each in zip(*words, strict=True))
        """The two fields of each `_Word` of the table."""

    def plan(self, sizes: Mapping[str, int]) -> CallPlan:
        given = {code: code.numbers(sizes) for code in self.uses}
        chunkings = {code: self._chunkings[code](own, 1) for code, own in given.items()}
        cycles = total_cycles(chunkings, self.uses)
        if threads_worth_waking(self._threads, cycles, bool(self.schedule.blocks)) > 1:
            chunkings = {c: self._chunkings[c](own, self._threads) for c, own in given.items()}

        workspaces = []
        for code, chunking in chunkings.items():
            pitch = rounded(chunking.pitch) if given[code] else chunking.pitch
            workspaces.append(pitch * (self._threads if chunking.is_shared else 1))
        scratch = self.argument_table.plan(sizes, workspaces)
        if scratch.nbytes > MAX_INTEGER:  # No table could hold the offsets.
            check_memory(scratch.nbytes, "a call at these sizes")
        numbers = [_wrapped(dims.evaluate(size, sizes)) for size in self.parameters]
        numbers += (word for chunking in chunkings.values() for word in chunking.words)
        varying = np.concatenate([scratch.offsets, np.array(numbers, INT64)])
        table = self.fixed + varying[self.picks]
        threads = self._threads if any(each.is_shared for each in chunkings.values()) else 1
        return CallPlan(table, threads, scratch, self.header + scratch.nbytes, chunkings, cycles)

    def counts(self, at: int, arena: Array) -> list[tuple[Block, int]]:
        """Reads from a call's arena how many steps each block around the step `at` has done."""
        bases = arena[: self.header].view(INT64)[self._status_words :]
        around = (block for block, (start, end) in self.schedule.blocks.items() if start < at < end)
        return [(block, int(bases[self._counters[block]])) for block in around]

    def _length(self, step: Step) -> int:
        if isinstance(step, Kernel):
            parameters = self._codes[step].emitted.parameters
            return Entry.WORDS + 2 * len(step.arguments) + MAX_SETTINGS + len(parameters)
        windows = step.block.windows if isinstance(step, steps.Jump) else ()
        return Jump.WINDOWS + WINDOW_WORDS * len(windows)

    def _entries(self) -> Iterator[_Word]:
        """Yields the words of each step's entry."""
        places, upcoming = self.argument_table.places, self._next_weights()
        picks = count(1 + max((place.block for place in places.values()), default=0))
        parameters = {size: _Word(pick=next(picks)) for size in self.parameters}
        functions = {code: at for at, code in enumerate(self.uses)}
        varying = {c: [_Word(pick=next(picks)) for _ in range(CHUNKING_WORDS)] for c in self.uses}
        variables, has_written = set(self.schedule.variables), False

        def given(size: Size) -> _Word:
            return _Word(_wrapped(size)) if isinstance(size, int) else parameters[size]

        for at, step in enumerate(self.schedule.steps):
            if not isinstance(step, Kernel):
                yield from self._jump(at, given)
                continue
            has_written |= not variables.isdisjoint(self.schedule.targets(step.written))
            code, workspace, weights = self._codes[step], places[step], upcoming[step]
            cost, units, slice_, grain, pitch, *settings = varying[code]
            stored = places[weights] if weights else Place()
            entry = {
                Entry.FUNCTION: _Word(functions[code]),
                Entry.COST: _Word() if has_written else cost,
                Entry.LENGTH: _Word(self.starts[at + 1] - self.starts[at]),
                Entry.UNITS: units,
                Entry.SLICE: slice_,
                Entry.GRAIN: grain,
                Entry.WORKSPACE: _Word(workspace.offset, workspace.block),
                Entry.WORKSPACE_PITCH: pitch,
                Entry.WEIGHTS_BASE: _Word(stored.base),
                Entry.WEIGHTS_OFFSET: _Word(stored.offset),
                Entry.WEIGHTS_BYTES: _Word(int(weights.spec.nbytes) if weights else 0),
            }
            yield from (entry[field] for field in sorted(entry))
            for place in self.argument_table.arguments(step):
                yield from _address(place)
            yield from (*settings, *map(given, code.emitted.parameters))

    def _jump(self, at: int, given: Callable[[Size], _Word]) -> Iterator[_Word]:
        """Yields a jump's entry. A host call is one to itself that uses up any budget."""
        step, table, starts = self.schedule.steps[at], self.argument_table, self.starts
        entry = dict.fromkeys(range(Jump.WINDOWS), _Word())
        entry |= {Jump.FUNCTION: _Word(JUMP), Jump.LENGTH: _Word(starts[at + 1] - starts[at])}
        if not isinstance(step, steps.Jump):
            entry |= {
                Jump.COST: _Word(UNLIMITED),
                Jump.EXIT: _Word(starts[at]),
                Jump.OPENS: _Word(1),
            }
            yield from entry.values()
            return
        block, (first, last) = step.block, self.schedule.blocks[step.block]
        flag_base, flag_offset = _address(table.place_of(block.flag) if block.flag else Place())
        entry |= {
            Jump.COST: _Word(DISPATCH),
            Jump.COUNTER: _Word(self._counters[block]),
            Jump.OPENS: _Word(step.opens),
            Jump.LIMIT: given(block.limit),
            Jump.FLAG_BASE: flag_base,
            Jump.FLAG_OFFSET: flag_offset,
            Jump.RUNS_IF: _Word(block.runs_if),
            Jump.REVERSE: _Word(block.reverse),
            Jump.BODY: _Word(starts[first + 1]),
            Jump.EXIT: _Word(starts[last + 1]),
        }
        yield from entry.values()
        for row, whole in block.windows:
            yield _Word(table.places[row].base)
            yield from (*_address(table.place_of(whole)), given(row.spec.nbytes))

    def _next_weights(self) -> dict[Kernel, Buffer | None]:
        """Finds for each kernel the next variable or constant that a later one streams."""
        schedule, upcoming, following = self.schedule, dict[Kernel, Buffer | None](), None
        stored = {*schedule.variables, *schedule.constants}
        streamed = {code: streamed_argument(code.generator) for code in self.uses}
        for kernel, code in reversed(self._codes.items()):
            upcoming[kernel] = following
            if (at := streamed[code]) is not None:
                target = schedule.alias_targets[list(kernel.arguments)[at]]
                if target in stored and not dims.symbols(target.spec.shape):
                    following = target
        return upcoming


def _address(place: Place) -> tuple[_Word, _Word]:
    return _Word(place.base), _Word(place.offset, place.block)


def _wrapped(number: int) -> int:
    """Wraps a number as 64-bit arithmetic does. A stride may overflow where it is never used."""
    return (number + 2**63) % 2**64 - 2**63
