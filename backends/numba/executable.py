"""A compiled module: for each set of sizes, a table of kernels that one native call runs."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from graphcore.backend import KernelInfo, Runner
from graphcore.backends.numba import jit, runtime, scalar_calls
from graphcore.backends.numba.contraction import as_contraction
from graphcore.backends.numba.driver import ARENA, Entry, Table
from graphcore.backends.numba.generator import Generator, Work, emit_kernel
from graphcore.backends.numba.matmul import Matmul
from graphcore.backends.numba.nest import Nest
from graphcore.backends.numba.target import host
from graphcore.backends.numba.values import BYTE
from graphcore.compilers import memory_plan
from graphcore.compilers.kernels.ir import Buffer, Kernel
from graphcore.compilers.kernels.schedule import schedule
from graphcore.compilers.kernels.text import format_kernel
from graphcore.compilers.memory_plan import Lifetime, aligned
from graphcore.ir import Module, Node, dims, ops
from graphcore.ir.dtypes import INT64, UINT64, Array
from graphcore.ir.errors import BoundsError, GraphError, ShapeError, UsageError
from graphcore.ir.ops.indexing import out_of_range
from graphcore.ir.spec import resolve_shape
from graphcore.variables import Slot, aligned_empty

MIN_SHARED_PROGRAM = 100_000
"""Below this many cycles a call stays on one thread: waking another takes about as long."""

MIN_CHUNK = 6_000
"""The cycles below which a chunk costs more to hand over, with its data, than to do."""

CHUNKS_PER_THREAD = 8
"""So that a thread which is late or slow holds the others up for little."""

MIN_ALIGNED_OUTPUT = 1 << 16
"""From this many bytes, aligned stores repay the time that aligning an output takes."""

MAX_ELEMENTS = 1 << 60
"""No index into a tensor this large, stored or not, overflows 64 bits."""


class _Code(NamedTuple):
    generator: Generator
    address: int


class _Layout(NamedTuple):
    """A call at some sizes."""

    work: list[Work]
    grains: list[int]
    offsets: dict[Buffer, int]
    workspaces: list[int]
    nbytes: int


class NativeProgram:
    def __init__(self, module: Module, threads: int) -> None:
        self._schedule = schedule(module)
        self._threads = threads
        self._largest = {node.spec.size: node for node in module.nodes}
        self._lifetimes = memory_plan.lifetimes(self._schedule)
        self._arenas: list[Array] = []
        self._codes: list[_Code] = []
        self.kernels: list[KernelInfo] = []
        shared: dict[tuple[object, ...], _Code] = {}
        for kernel in self._schedule.kernels:
            text = format_kernel(kernel)
            users = [node for node in kernel.failures if isinstance(node.op, ops.UserOp)]
            links = [scalar_calls.compiled(node).library for node in users]
            if (text, *links) not in shared:
                generator = _generator(kernel)
                emit = partial(emit_kernel, generator)
                shared[text, *links] = _Code(generator, jit.address_of(text, emit, links))
            self._codes.append(shared[text, *links])
            source = partial(jit.source_of, text, partial(emit_kernel, self._codes[-1].generator))
            self.kernels.append(KernelInfo(kernel.ops, partial(str, text), source))
        self._drive = runtime.native_driver()

        plan = self._schedule
        self._arrays = [*plan.inputs, *plan.variables, *plan.outputs]
        self._status_words = 1 + max((len(k.failures) for k in plan.kernels), default=0)
        self._header = aligned(
            (self._status_words + ARENA + 1 + len(self._arrays)) * INT64.itemsize
        )

    def scratch_bytes(self, sizes: Mapping[str, int], /) -> int:
        return self._layout(sizes).nbytes

    def prepare(self, sizes: Mapping[str, int], /) -> Runner:
        layout = self._layout(sizes)
        table = self._table(layout, sizes)
        shared = any(
            grain < work.units for grain, work in zip(layout.grains, layout.work, strict=True)
        )
        threads, nbytes = self._threads if shared else 0, self._header + layout.nbytes
        makers = []
        for spec in self._schedule.outputs.values():
            large = dims.evaluate(spec.nbytes, sizes) >= MIN_ALIGNED_OUTPUT
            shape = resolve_shape(spec.shape, sizes)
            makers.append(partial(aligned_empty if large else np.empty, shape, spec.dtype))
        arenas, drive, resized = self._arenas, self._drive, self._schedule.resized[::-1]

        def run(
            inputs: Sequence[Array], slots: Sequence[Slot], table: Array = table
        ) -> list[Array]:
            outputs = [make() for make in makers]
            try:
                arena = arenas.pop()
            except IndexError:
                arena = aligned_empty((nbytes,), BYTE)
            if len(arena) < nbytes:
                arena = aligned_empty((max(nbytes, 2 * len(arena)),), BYTE)
            arrays = arena, *inputs, *[slot.array for slot in slots], *outputs
            if failed := drive(start, arrays, threads and runtime.pool(threads)):
                raise _failure(self._schedule.kernels[failed - 1], arena, sizes)
            arenas.append(arena)
            for at in resized:
                slots[at].array = outputs.pop()
            return outputs

        start = runtime.address(table)
        return run

    def _layout(self, sizes: Mapping[str, int]) -> _Layout:
        for size, node in self._largest.items():
            if dims.evaluate(size, sizes) > MAX_ELEMENTS:
                raise ShapeError(f"{node.op.name}: {node.spec} has too many elements", node.source)
        threads = self._threads
        work = [code.generator.work(sizes, 1) for code in self._codes]
        if sum(each.cycles for each in work) < MIN_SHARED_PROGRAM:
            threads = 1
        grains = []
        for at, code in enumerate(self._codes):
            chunks = min(int(work[at].cycles / MIN_CHUNK), threads * CHUNKS_PER_THREAD)
            chunks = chunks - chunks % threads if chunks > threads else chunks
            if threads > 1 and chunks > 1:
                work[at] = code.generator.work(sizes, threads)
            grains.append(math.ceil(work[at].units / (max(chunks, 1) if threads > 1 else 1)))

        spans = [*self._lifetimes.values(), *(Lifetime(at, at) for at in range(len(work)))]
        nbytes = [dims.evaluate(buffer.spec.nbytes, sizes) for buffer in self._lifetimes]
        for each, grain in zip(work, grains, strict=True):
            nbytes.append(aligned(each.workspace) * (threads if grain < each.units else 1))
        plan = memory_plan.plan_memory(spans, nbytes)
        offsets = [self._header + offset for offset in plan.offsets]
        scratch = dict(zip(self._lifetimes, offsets, strict=False))
        return _Layout(work, grains, scratch, offsets[len(scratch) :], plan.nbytes)

    def _table(self, layout: _Layout, sizes: Mapping[str, int]) -> Array:
        plan = self._schedule
        places = {buffer: (ARENA, offset) for buffer, offset in layout.offsets.items()}
        places |= {buffer: (ARENA + 1 + at, 0) for at, buffer in enumerate(self._arrays)}
        places |= {buffer: (0, runtime.address(array)) for buffer, array in plan.constants.items()}
        head = {
            Table.KERNELS: len(plan.kernels),
            Table.ARRAYS: 1 + len(self._arrays),
            Table.BASES_OFFSET: self._status_words,
        }
        table = [head[field] for field in sorted(head)]
        for at, kernel in enumerate(plan.kernels):
            work, words = layout.work[at], [ARENA, 0]
            for buffer, shift in kernel.arguments.items():
                base, offset = places[plan.homes[buffer]]
                words += base, offset + shift * buffer.spec.dtype.itemsize
            words += *(sizes[symbol.name] for symbol in kernel.symbols), *work.settings
            entry = {
                Entry.LENGTH: Entry.WORDS + len(words),
                Entry.FUNCTION: self._codes[at].address,
                Entry.UNITS: work.units,
                Entry.GRAIN: layout.grains[at],
                Entry.WORKSPACE: layout.workspaces[at],
                Entry.WORKSPACE_PITCH: aligned(work.workspace),
            }
            table += *(entry[field] for field in sorted(entry)), *words
        return np.array(table, INT64)


def _generator(kernel: Kernel) -> Generator:
    product = as_contraction(kernel)
    return Matmul(kernel, product, host()) if product else Nest(kernel, host())


def _failure(kernel: Kernel, arena: Array, sizes: Mapping[str, int]) -> GraphError:
    status = arena[: (len(kernel.failures) + 1) * INT64.itemsize].view(INT64)
    node: Node = kernel.failures[status[0] - 1]
    if node.op is not ops.check_index:
        return UsageError(
            f"{node.op.name} raised an exception; the numpy backend shows which", node.source
        )
    value = status.view(UINT64 if node.operands[0].dtype == UINT64 else INT64)[status[0]]
    size = dims.evaluate(node.attrs["size"], sizes)
    return BoundsError(out_of_range(int(value), size, node.attrs["what"]), node.source)
