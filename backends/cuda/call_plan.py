"""Generates a module's kernels, and plans a call of them at some sizes. It needs no GPU."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from graphcore.backends.cuda.codegen import GPU, TYPICAL_PROCESSORS, generate
from graphcore.backends.steps import describe
from graphcore.compilers.kernels.failures import SizeLimit
from graphcore.compilers.kernels.kir import Buffer, Kernel
from graphcore.compilers.kernels.text import format_kernel
from graphcore.compilers.schedule import memory_plan
from graphcore.compilers.schedule.schedule import build_schedule
from graphcore.compilers.schedule.steps import HostCall
from graphcore.ir import Module, TensorSpec, dims
from graphcore.ir.dtypes import INT64, Array, DType
from graphcore.ir.spec import resolve_shape

MAX_STAGED = 256 << 10
"""Inputs and outputs up to this size share one copy each way, through page-locked memory. Larger
ones go by themselves: the driver then overlaps its own staging with the transfer."""

ARENA = 0
"""The number of the base address that is the arena's. Those of `Generated.apart` follow."""

_CALM = Buffer(TensorSpec((2,), INT64))
"""The status of a program that has no checks. It stays 0, so no call has to copy it."""


class Generated:
    """A module's kernels in CUDA C, for all sizes."""

    def __init__(self, module: Module, processors: int = TYPICAL_PROCESSORS) -> None:
        self.schedule = schedule = build_schedule(module, GPU)
        self.limit = SizeLimit(module)
        self.blocks = memory_plan.scratch_blocks(schedule)
        texts = {kernel: format_kernel(kernel) for kernel in schedule.kernels}
        alike = {text: kernel for kernel, text in texts.items()}
        codes = {text: generate(kernel, processors) for text, kernel in alike.items()}
        self.codes = {kernel: codes[text] for kernel, text in texts.items()}
        self.sources = {code: code.source for code in codes.values()}
        listings = {k: (text, partial(str, codes[text].listing)) for k, text in texts.items()}
        self.kernels = [describe(step, listings, comment="// ") for step in schedule.steps]
        self.failures = [node for kernel in schedule.kernels for node in kernel.failures]
        """The checks, which are numbered from 1."""
        outputs = list(schedule.outputs)
        self.returned = outputs[: len(module.outputs)]
        self.replacements = outputs[len(module.outputs) :]
        """The next values of the variables that may change shape."""
        self.constants = schedule.constants | ({} if self.failures else {_CALM: np.zeros(2, INT64)})
        self.apart = [*self.constants, *schedule.variables, *self.replacements]
        """The buffers that outlast a call, and so are not in the arena."""


class Port(NamedTuple):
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
    pointers: list[tuple[int, int]]
    """The number of a base address, and an offset from it."""
    numbers: tuple[int, ...]


class CallPlan:
    """A call at some sizes: where its memory is, and its launches.

    The arena holds the small inputs, the status, the small outputs, the large ones, and scratch.
    The staging memory mirrors its start. So the copy in also clears the status, and the copy out
    also reads it.
    """

    def __init__(self, generated: Generated, sizes: Mapping[str, int]) -> None:
        generated.limit.check(sizes)
        self.sizes, schedule = sizes, generated.schedule
        works = {code: code.work(sizes) for code in generated.sources}
        nbytes = [
            dims.evaluate(block.spec.nbytes, sizes)
            if isinstance(block, Buffer)
            else works[generated.codes[block]].workspace
            for block in generated.blocks
        ]
        offsets, self.scratch_bytes = memory_plan.plan_memory([*generated.blocks.values()], nbytes)

        status = Buffer(TensorSpec((2 if generated.failures else 0,), INT64))
        specs = {buffer: buffer.spec for buffer in (*schedule.inputs, status)}
        specs |= {buffer: schedule.outputs[buffer] for buffer in generated.returned}
        self.arena_bytes = 0
        ports = self._place(specs.items(), staged=True)
        self.staged_bytes = self.arena_bytes
        ports |= self._place(specs.items(), staged=False)
        self.inputs = [ports[buffer] for buffer in schedule.inputs]
        self.outputs = [ports[buffer] for buffer in generated.returned]
        self.status = ports[status]
        start, self.arena_bytes = self.arena_bytes, self.arena_bytes + self.scratch_bytes

        scratch = zip(generated.blocks, offsets, strict=True)
        places = {block: (ARENA, start + offset) for block, offset in scratch}
        places |= {buffer: (ARENA, port.offset) for buffer, port in ports.items()}
        places |= {buffer: (at, 0) for at, buffer in enumerate(generated.apart, ARENA + 1)}
        self.launches: list[PlannedLaunch] = []
        self.buckets: dict[int, tuple[int, int]] = {}
        """For each host call, the base address of its bucket and the offset from that."""
        failure = 1
        for at, step in enumerate(schedule.steps):
            found = ((places[target], within) for target, within in schedule.places(step))
            pointers = [(base, offset + within) for (base, offset), within in found]
            if isinstance(step, HostCall):
                self.buckets[at] = pointers[0] if pointers else (ARENA, 0)
                continue
            pointers = [places.get(_CALM, places[status]), places[step], *pointers]
            numbers = failure, *(sizes[symbol.name] for symbol in step.symbols)
            self.launches += [
                PlannedLaunch(at, step, function, int(blocks), pointers, (*numbers, *settings))
                for function, blocks, settings in works[generated.codes[step]].launches
            ]
            failure += len(step.failures)

    def _place(
        self, specs: Iterable[tuple[Buffer, TensorSpec]], staged: bool
    ) -> dict[Buffer, Port]:
        """Adds the small ones, or else the large ones, to the end of the arena."""
        ports = {}
        for buffer, spec in specs:
            nbytes = dims.evaluate(spec.nbytes, self.sizes)
            if (nbytes <= MAX_STAGED) == staged:
                shape = resolve_shape(spec.shape, self.sizes)
                ports[buffer] = Port(self.arena_bytes, shape, spec.dtype, staged)
                self.arena_bytes += memory_plan.aligned(nbytes)
        return ports
