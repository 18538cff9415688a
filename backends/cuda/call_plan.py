"""Generates a module's kernels, and plans a call of them at some sizes. It needs no GPU."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from graphcore.backends.arguments import ArgumentTable, Place, Scratch
from graphcore.backends.cuda.codegen import GPU, TYPICAL_PROCESSORS, generate
from graphcore.backends.steps import describe
from graphcore.compilers.kernels.kir import Buffer, Kernel
from graphcore.compilers.kernels.text import format_kernel
from graphcore.compilers.schedule.hoisting import Hoisted, hoist
from graphcore.compilers.schedule.memory_plan import aligned
from graphcore.compilers.schedule.schedule import Schedule, build_schedule
from graphcore.ir import Module, TensorSpec, dims
from graphcore.ir.dtypes import INT64, Array, DType
from graphcore.ir.spec import resolve_shape

MAX_STAGED = 256 << 10
"""Inputs and outputs up to this size share one copy each way, through page-locked memory. Larger
ones go by themselves: the driver then overlaps its own staging with the transfer."""

_NO_FAILURE = Buffer(TensorSpec((2,), INT64))
"""The status of a program that has no checks. It stays 0, so no call has to copy it."""


def lowered(module: Module) -> Hoisted:
    """Schedules a module, with its work on frozen weights set apart."""
    return hoist(build_schedule(module, GPU), lambda kernel, *_: [kernel])


class Generated:
    """A schedule's kernels in CUDA C, for all sizes."""

    def __init__(self, schedule: Schedule, processors: int = TYPICAL_PROCESSORS) -> None:
        self.schedule = schedule
        texts = {kernel: format_kernel(kernel) for kernel in schedule.kernels}
        alike = {text: kernel for kernel, text in texts.items()}
        codes = {text: generate(kernel, processors) for text, kernel in alike.items()}
        self.codes = {kernel: codes[text] for kernel, text in texts.items()}
        self.sources = {code: code.source for code in codes.values()}
        self.kernels = list(describe(schedule.steps, lambda k: codes[texts[k]].listing, "// "))
        self.failures = [node for kernel in schedule.kernels for node in kernel.failures]
        """The checks, which are numbered from 1."""
        outputs, count = (
            list(schedule.outputs.items()),
            len(schedule.outputs) - len(schedule.resized),
        )
        self.replacements = dict(outputs[count:])
        """The next values of the variables that may change shape."""
        zeros = {} if self.failures else {_NO_FAILURE: np.zeros(2, INT64)}
        self.constants = schedule.constants | zeros
        status = Buffer(TensorSpec((2 if self.failures else 0,), INT64))
        self.outputs = list(dict(outputs[:count]))
        self.copied = {b: b.spec for b in (*schedule.inputs, status)} | dict(outputs[:count])
        """What a call copies to the arena or from it, in order."""
        persistent = *self.constants, *schedule.variables, *self.replacements
        self.table = ArgumentTable(schedule, self.codes, [*self.copied, *persistent])
        self.status = self.table.places[status if self.failures else _NO_FAILURE]


class Transfer(NamedTuple):
    """An array that a call copies to the arena or from it."""

    offset: int
    shape: tuple[int, ...]
    dtype: DType
    staged: bool

    def view(self, staging: Array) -> Array:
        return np.ndarray(self.shape, self.dtype, staging, self.offset)


class PlannedLaunch(NamedTuple):
    """A launch with its arguments."""

    step: int
    kernel: Kernel
    function: str
    blocks: int
    pointers: list[Place]
    numbers: tuple[int, ...]


class Addresses(NamedTuple):
    """Resolves the places of one call."""

    bases: list[int]
    scratch: Scratch

    def __call__(self, place: Place) -> int:
        # An offset can be negative where a kernel guards its accesses.
        return (self.bases[place.base] + self.scratch.offset_of(place)) % (1 << 64)


class CallPlan:
    """A call at some sizes: where its memory is, and its launches.

    The arena holds the small inputs, the status, the small outputs, the large ones, and scratch.
    The staging memory mirrors its start. So the copy in also clears the status, and the copy out
    also reads it. The inputs and outputs that are `external` lie elsewhere on the GPU.
    """

    def __init__(
        self, generated: Generated, sizes: Mapping[str, int], external: Collection[Buffer] = ()
    ) -> None:
        schedule = generated.schedule
        self.sizes = sizes = schedule.sums.completed(sizes)
        works = {code: code.work(sizes) for code in generated.sources}
        self.scratch = generated.table.plan(sizes, (work.workspace for work in works.values()))

        nbytes = {b: dims.evaluate(spec.nbytes, sizes) for b, spec in generated.copied.items()}
        nbytes |= dict.fromkeys(external, 0)
        transfers, end, self.staged_bytes = {}, 0, 0
        for buffer in sorted(nbytes, key=lambda buffer: nbytes[buffer] > MAX_STAGED):
            spec, staged = generated.copied[buffer], nbytes[buffer] <= MAX_STAGED
            transfers[buffer] = Transfer(end, resolve_shape(spec.shape, sizes), spec.dtype, staged)
            end += aligned(nbytes[buffer])
            self.staged_bytes = end if staged else self.staged_bytes
        copied = [transfers[buffer] for buffer in generated.copied]
        self.inputs = copied[: len(schedule.inputs)]
        self.status, *self.outputs = copied[len(schedule.inputs) :]
        self._starts = end, *(transfer.offset for transfer in copied)
        self._external = [generated.table.places[buffer].base for buffer in external]
        self._bases = generated.table.bases
        self.arena_bytes = end + self.scratch.nbytes

        self.launches: list[PlannedLaunch] = []
        failure, table = 1, generated.table
        for at, step in enumerate(schedule.steps):
            if isinstance(step, Kernel):
                pointers = [generated.status, table.places[step], *table.arguments(step)]
                numbers = failure, *(sizes[symbol.name] for symbol in step.symbols)
                self.launches += [
                    PlannedLaunch(at, step, function, int(blocks), pointers, (*numbers, *settings))
                    for function, blocks, settings in works[generated.codes[step]].launches
                ]
                failure += len(step.failures)

    def addresses(self, arena: int, *others: int) -> Addresses:
        """Returns what resolves places, given the arena, the external arrays and the persistent."""
        count = len(self._external)
        bases = [0, *(arena + start for start in self._starts), *others[count:]]
        for base, address in zip(self._external, others, strict=False):
            bases[base] = address
        return Addresses(bases + [0] * (self._bases - len(bases)), self.scratch)
