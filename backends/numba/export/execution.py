"""The heart of an exported call: it finds each buffer, runs the driver, and explains a failure."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from graphcore.backends.arguments import ARENA
from graphcore.backends.numba.codegen.planning import size_of
from graphcore.backends.numba.export.c_function import CFunction
from graphcore.backends.numba.export.interface import CallerBuffer, Context, Instance, Status
from graphcore.backends.numba.export.model import ExportedModel, Lengths
from graphcore.backends.numba.export.planner import Sections
from graphcore.backends.numba.export.sizes import SizeTable
from graphcore.backends.numba.llvm.listing import LlvmModule
from graphcore.backends.numba.llvm.pointers import Pointer, pointer_at
from graphcore.backends.numba.llvm.values import Integer, Value, select
from graphcore.backends.numba.runtime.abi import UNLIMITED, Table
from graphcore.backends.numba.runtime.driver import Driver
from graphcore.ir import ops
from graphcore.ir.dtypes import INT64


class _Append(NamedTuple):
    """What a call adds to one row of a key-value cache."""

    length: Pointer
    past: Integer
    end: Integer


def emit_execute(module: LlvmModule, model: ExportedModel, sizes: SizeTable) -> CFunction:
    """Defines `(instance, context, values, inputs, outputs, arena)`, which runs a planned call."""
    f, planner = CFunction(module, "execute", "pppppp"), model.planner
    instance, context, values, inputs, outputs, arena = f.arguments
    table, memory = context + Sections.of(model).table, instance[Instance.MEMORY]
    bases = arena + table[Table.STATUS_WORDS]
    bases[0], bases[ARENA] = 0, arena.address
    _fill_bases(f, model, bases, inputs, outputs, memory)

    for length, past, _ in _appends(f, model, sizes, values, memory):
        template = "KVCache: past is %lld, but the sequence in the cache has only %lld positions"
        f.fail_if(length[0] < past, Status.BAD_SIZE, template, past, length[0])
    kernels = [
        module.linked(f"kernel{at}", code.emitted.listing) for at, code in enumerate(planner.uses)
    ]
    pool = pointer_at(select(context[Context.IS_SHARED] > 0, instance[Instance.POOL], 0))
    start = f.variable(0)
    with f.while_(lambda: start.value >= 0):  # It pauses only after a century of cycles.
        outcome = f.call(Driver(), table, f.addresses(kernels), bases, pool, start.value, UNLIMITED)
        with f.when(outcome > 0, likely=False):
            _explain(f, model, sizes, values, outcome, arena)
            f.leave(Status.CHECK_FAILED)
        start.value = select(outcome < 0, -outcome, -1)
    for length, _, end in _appends(f, model, sizes, values, memory):
        length[0] = end
    f.finish(Status.OK)
    return f


def _fill_bases(
    f: CFunction,
    model: ExportedModel,
    bases: Pointer,
    inputs: Pointer,
    outputs: Pointer,
    memory: Value,
) -> None:
    schedule, places = model.planner.schedule, model.planner.argument_table.places
    order = {tensor.name: at for at, tensor in enumerate(model.inputs)}
    for buffer, node in zip(schedule.inputs, model.request.module.inputs, strict=True):
        bases[places[buffer].base] = inputs[
            order[node.attrs["name"]] * CallerBuffer.LENGTH + CallerBuffer.DATA
        ]
    for at, buffer in enumerate(schedule.outputs):
        bases[places[buffer].base] = outputs[at * CallerBuffer.LENGTH + CallerBuffer.DATA]
    offsets = model.image.offsets
    stored = [(places[buffer].base, offsets[buffer]) for buffer in offsets if buffer in places]
    pairs = f.words(stored)
    with f.loop(0, 2 * len(stored), 2) as pair:
        bases[pairs[pair]] = memory + pairs[pair + 1]


def _appends(
    f: CFunction, model: ExportedModel, sizes: SizeTable, values: Pointer, memory: Value
) -> Iterator[_Append]:
    """Yields inside loops over the caches that the call appends to, and over their rows."""
    for place, caches in model.request.appends.items():
        batch, past, count = (size_of(size, sizes.named(values)) for size in place)
        offsets = f.words([model.image.offsets[Lengths(cache)] for cache in caches])
        with f.loop(0, len(caches)) as cache, f.loop(0, batch) as row:
            yield _Append(pointer_at(memory + offsets[cache], INT64) + row, past, past + count)


def _explain(
    f: CFunction,
    model: ExportedModel,
    sizes: SizeTable,
    values: Pointer,
    entry: Value,
    status: Pointer,
) -> None:
    """Reports the check that has failed, in the words that Python would raise."""
    planner, named = model.planner, sizes.named(values)
    for start, step in zip(planner.starts, planner.schedule.steps, strict=False):
        for number, node in enumerate(step.failures, 1):
            with f.when(entry.equals(start) & status[0].equals(number)):
                if node.op is ops.check_index:
                    size, template = node.attrs["size"], "%s %lld is out of range for size %lld"
                    f.report(template, node.attrs["what"], status[number], size_of(size, named))
                else:
                    f.report("%s", node.attrs["message"])
