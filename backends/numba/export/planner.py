"""An exported library's planner, which fills the driver's table for some dims and threads.

It splits kernels by the functions that a program runs in Python, traced. Scratch memory is stacked
in an order that is chosen here, so a plan takes no search, and is right at any sizes.
"""

from __future__ import annotations

from collections.abc import Mapping
from enum import IntEnum
from itertools import accumulate
from typing import NamedTuple

from graphcore.backends.numba.codegen.planning import choose, round_up, size_of, whole
from graphcore.backends.numba.export.c_function import CFunction
from graphcore.backends.numba.export.interface import Context
from graphcore.backends.numba.export.model import ExportedModel
from graphcore.backends.numba.export.sizes import SizeTable
from graphcore.backends.numba.llvm.listing import LlvmModule
from graphcore.backends.numba.llvm.pointers import Pointer
from graphcore.backends.numba.llvm.values import greater
from graphcore.backends.numba.runtime.call_plan import CHUNKING_WORDS
from graphcore.backends.numba.runtime.chunking import chunked, threads_worth_waking
from graphcore.backends.numba.runtime.codes import Code
from graphcore.compilers.kernels.machine import ALIGNMENT
from graphcore.compilers.schedule.memory_plan import plan_memory
from graphcore.errors import ShapeError
from graphcore.ir import Size, dims
from graphcore.ir.dtypes import FLOAT64, INT64
from graphcore.ir.limits import MAX_INTEGER


class Split(IntEnum):
    """What splitting a kernel gives besides its entry's words."""

    CYCLES, WORKSPACES, IS_SHARED = range(3)


class _Block(NamedTuple):
    """A row of the table of scratch blocks."""

    number: int
    first: int
    last: int
    size: int
    """The place of its bytes."""


class Sections(NamedTuple):
    """Where a plan's arrays start, in the words of a `Context`."""

    table: int
    numbers: int
    """Those that the table's words pick from."""
    nbytes: int
    """Those of each kind of block."""
    heights: int
    """How far the scratch memory is taken at each step."""
    end: int

    @classmethod
    def of(cls, model: ExportedModel) -> Sections:
        planner, blocks = model.planner, model.planner.argument_table
        numbers = 1 + len(blocks.keys) + len(planner.parameters)
        numbers += CHUNKING_WORDS * len(planner.uses)
        counts = len(planner.fixed), numbers, len(set(blocks.keys)), len(planner.schedule.steps)
        return cls(*accumulate(counts, initial=Context.DIMS + len(model.request.dims)))


def emit_plan(module: LlvmModule, model: ExportedModel, table: SizeTable) -> CFunction:
    """Defines `(context, values, threads)`, which plans a call, unless its last had these dims."""
    planner, layout = model.planner, Sections.of(model)
    splits = [emit_split(module, at, code, table) for at, code in enumerate(planner.uses)]
    f = CFunction(module, "plan", "ppi")
    context, values, threads = f.arguments
    is_planned = f.variable(context[Context.IS_PLANNED].differs(0))
    for at in range(len(model.request.dims)):
        is_planned.value &= context[Context.DIMS + at].equals(values[at])
        context[Context.DIMS + at] = values[at]
    with f.when(is_planned.value):
        f.leave(0)

    sizes, keys = table.named(values), planner.argument_table.keys
    kinds = {key: at for at, key in enumerate(dict.fromkeys(keys))}
    numbers, nbytes = context + layout.numbers, context + layout.nbytes
    for key, at in kinds.items():
        if isinstance(key, int | dims.Dim):
            nbytes[at] = round_up(size_of(key, sizes), ALIGNMENT)
    parameters = numbers + 1 + len(keys)
    for at, size in enumerate(planner.parameters):
        parameters[at] = size_of(size, sizes)

    # The first round finds what the call costs on one thread, and so how many it is worth.
    split, sharers = f.array(INT64, len(Split)), f.variable(1)
    with f.loop(0, 2):
        cycles, context[Context.IS_SHARED] = f.constant(0, FLOAT64), 0
        for at, (code, uses) in enumerate(planner.uses.items()):
            words = parameters + (len(planner.parameters) + at * CHUNKING_WORDS)
            f.call(splits[at], values, sharers.value, words, split)
            cycles += split[Split.CYCLES].view(FLOAT64) * uses
            nbytes[kinds[code]] = split[Split.WORKSPACES]
            context[Context.IS_SHARED] |= split[Split.IS_SHARED]
        sharers.value = threads_worth_waking(threads, cycles, bool(planner.schedule.blocks))

    _stack(f, _blocks(model, kinds), context, layout)
    context[Context.ARENA_BYTES] += planner.header
    fixed, picks = f.words(planner.fixed), f.words(planner.picks)
    with f.loop(0, len(planner.fixed)) as word:
        context[word + layout.table] = fixed[word] + numbers[picks[word]]
    context[Context.IS_PLANNED] = 1
    f.finish()
    return f


def emit_split(module: LlvmModule, number: int, code: Code, table: SizeTable) -> CFunction:
    """Defines `(values, threads, words, split)`, which splits one kernel's work."""
    f = CFunction(module, f"split{number}", "pipp")
    values, threads, words, split = f.arguments
    chunking = chunked(code, code.numbers(table.named(values)), threads)
    for at, word in enumerate(chunking.words):
        words[at] = word
    split.to(FLOAT64)[Split.CYCLES] = chunking.work.cycles
    split[Split.WORKSPACES] = chunking.pitch * choose(chunking.is_shared, threads, 1)
    split[Split.IS_SHARED] = whole(chunking.is_shared)
    f.finish()
    return f


def _blocks(model: ExportedModel, kinds: Mapping[object, int]) -> list[_Block]:
    """Lists the blocks from the lowest up, as the best plan for the largest dims has them."""
    table = model.planner.argument_table
    largest = {
        name: max(allowed[-1].start, dims.TYPICAL_DIM)
        if allowed[-1][-1] == MAX_INTEGER
        else allowed[-1][-1]
        for name, allowed in model.request.dims.items()
    }
    guesses = [0 if isinstance(key, Code) else _guess(key, largest) for key in table.keys]
    offsets = plan_memory(table.spans, guesses).offsets
    order = sorted(range(len(offsets)), key=lambda at: (not guesses[at], offsets[at]))
    return [_Block(1 + at, *table.spans[at], kinds[table.keys[at]]) for at in order]


def _guess(nbytes: Size, sizes: Mapping[str, int]) -> int:
    """Evaluates a size at dims that the model may not allow together. Only memory depends on it."""
    try:
        return max(dims.evaluate(nbytes, sizes), 1)
    except ShapeError:
        return 1


def _stack(f: CFunction, blocks: list[_Block], context: Pointer, layout: Sections) -> None:
    """Puts each block on top of those before it that are live with it."""
    heights, rows, top = context + layout.heights, f.words(blocks), f.variable(0)
    with f.loop(0, layout.end - layout.heights) as step:
        heights[step] = 0
    with f.loop(0, len(blocks) * (width := len(_Block._fields)), width) as start:
        number, first, last, kind = (rows[start + at] for at in range(width))
        nbytes, offset = context[kind + layout.nbytes], f.variable(0)
        with f.when(nbytes > 0):
            with f.loop(first, last + 1) as step:
                offset.value = greater(offset.value, heights[step])
            with f.loop(first, last + 1) as step:
                heights[step] = offset.value + nbytes
            top.value = greater(top.value, offset.value + nbytes)
        context[number + layout.numbers] = offset.value
    context[Context.ARENA_BYTES] = top.value
