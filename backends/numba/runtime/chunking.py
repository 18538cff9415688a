"""Splits a kernel's work into slices, and those into chunks for threads, by `planning.py`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from graphcore.backends.numba.codegen.generator import MAX_SETTINGS, Work
from graphcore.backends.numba.codegen.planning import (
    Number,
    any_of,
    ceil_divide,
    choose,
    real,
    remainder,
    round_up,
    whole,
)
from graphcore.backends.numba.llvm.values import greater, lesser
from graphcore.backends.numba.runtime.abi import UNLIMITED
from graphcore.backends.numba.runtime.codes import Code
from graphcore.compilers.kernels.machine import ALIGNMENT

MIN_SHARED_PROGRAM = 50_000
"""Below this many cycles a call stays on one thread: waking another takes about as long."""

MIN_CHUNK = 6_000
"""The cycles below which a chunk costs more to hand over, with its data, than to do."""

CHUNKS_PER_THREAD = 8
"""So that a thread which is late or slow holds the others up for little."""

MAX_SLICE = 250_000_000
"""A kernel of more cycles runs in slices, between which the call can pause for Ctrl-C."""

DISPATCH = 50
"""The cycles that the driver takes over an entry."""


class Chunking(NamedTuple):
    """A kernel's work, split into slices, and those into chunks."""

    work: Work
    grain: Number
    """The units in a chunk."""
    slice: Number

    @property
    def is_shared(self) -> Number:
        return self.grain < self.slice

    @property
    def pitch(self) -> Number:
        """The bytes from one thread's workspace to the next."""
        return round_up(self.work.workspace, ALIGNMENT)

    @property
    def words(self) -> list[Number]:
        """Returns a slice's cost, the three counts, the workspace's pitch, and all the settings."""
        units, cycles, _, settings = self.work
        cost = DISPATCH + whole(cycles * real(self.slice) / real(greater(units, 1)))
        spare = [0] * (MAX_SETTINGS - len(settings))
        counts = units, self.slice, self.grain
        return [lesser(cost, UNLIMITED), *counts, self.pitch, *settings, *spare]


def total_cycles(chunkings: Mapping[Code, Chunking], uses: Mapping[Code, int]) -> Number:
    return sum(each.work.cycles * uses[code] for code, each in chunkings.items())


def threads_worth_waking(threads: Number, cycles: Number, has_loops: bool) -> Number:
    """Returns how many threads a call should share its kernels between."""
    return choose(any_of(has_loops, cycles >= MIN_SHARED_PROGRAM), threads, 1)


def chunked(code: Code, numbers: tuple[Number, ...], threads: Number) -> Chunking:
    """Splits a kernel's work between the threads, if it is worth it."""
    kernel, choice = code.generator.kernel, code.choice
    sizes = dict(zip((symbol.name for symbol in kernel.symbols), numbers, strict=True))
    work = code.generator.work(sizes, 1)
    slices = whole(work.cycles / MAX_SLICE) + 1
    chunks = lesser(whole(work.cycles / MIN_CHUNK), threads * CHUNKS_PER_THREAD)
    if choice.split is not None and choice.sizes == numbers:
        chunks = threads * choice.split
    is_alone = any_of(kernel.ordered, threads <= 1, chunks <= 1)
    threads, chunks = choose(is_alone, (1, 1), (threads, chunks))
    parts = greater(threads, chunks // CHUNKS_PER_THREAD) * slices
    if not isinstance(parts, int) or parts > 1:
        work = code.generator.work(sizes, parts)
    units = ceil_divide(work.units, slices)
    even = choose(chunks < threads, chunks, chunks - remainder(chunks, threads))
    return Chunking(work, ceil_divide(units, even), units)
