"""An exported library's `run` and `scratch_bytes`: they check a call's arguments, and plan it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from graphcore.backends.numba.export.c_function import CFunction
from graphcore.backends.numba.export.execution import emit_execute
from graphcore.backends.numba.export.interface import CallerBuffer, Context, Instance, Status
from graphcore.backends.numba.export.memory import next_multiple, release
from graphcore.backends.numba.export.model import ExportedModel
from graphcore.backends.numba.export.planner import Sections, emit_plan
from graphcore.backends.numba.export.ports import PortTable, Row
from graphcore.backends.numba.export.sizes import SizeTable, looked_up
from graphcore.backends.numba.llvm.listing import LlvmModule
from graphcore.backends.numba.llvm.pointers import Pointer, pointer_at
from graphcore.backends.numba.llvm.values import Integer, Value, greater, lesser
from graphcore.compilers.kernels.machine import ALIGNMENT
from graphcore.ir.dtypes import INT64


class _Given(NamedTuple):
    """A caller's buffer, and as much of it as its tensor takes."""

    place: Integer
    row: Pointer
    span: Pointer
    start: Value
    nbytes: Value

    def overlaps(self, start: Value, nbytes: Value) -> Value:
        return greater(self.start, start) < lesser(self.start + self.nbytes, start + nbytes)


class CallWriter:
    """Writes the functions of a call. Each thread that is in one has a `Context` of its own."""

    def __init__(
        self,
        module: LlvmModule,
        model: ExportedModel,
        sizes: SizeTable,
        find_sizes: CFunction,
        allocate: CFunction,
    ) -> None:
        self._module, self._model, self._sizes = module, model, sizes
        self._find_sizes, self._allocate = find_sizes, allocate
        self._plan = emit_plan(module, model, sizes)

    def emit_scratch_bytes(self) -> CFunction:
        f = CFunction(self._module, self._model.symbol("scratch_bytes"), "ppp")
        instance, dims, result = f.arguments
        f.needs(model=instance, bytes=result)
        with self._planned(f, instance, self._values(f, dims)) as context:
            result[0] = context[Context.ARENA_BYTES] + ALIGNMENT
        f.finish(Status.OK)
        return f

    def emit_run(self, inputs: PortTable, outputs: PortTable) -> CFunction:
        in_arena = self._emit_in_arena(inputs, outputs)
        f = CFunction(self._module, self._model.symbol("run"), "ppppp")
        instance, dims, *arrays, scratch = f.arguments
        f.needs(model=instance)
        values = self._values(f, dims)
        for tensors, spans in zip((inputs, outputs), arrays, strict=True):
            _check_buffers(f, tensors, spans, values)
        for own in _each(f, outputs, arrays[1], values):
            _check_apart(f, "an output", own, outputs, arrays[1], values, before=own.place)
            _check_apart(f, "an output", own, inputs, arrays[0], values)
        with self._planned(f, instance, values) as context:
            status = f.call(in_arena, instance, context, values, *arrays, scratch)
        f.finish(status)
        return f

    def _emit_in_arena(self, inputs: PortTable, outputs: PortTable) -> CFunction:
        """Defines what finds a planned call its scratch memory, and runs it."""
        execute = emit_execute(self._module, self._model, self._sizes)
        f = CFunction(self._module, "run_in_arena", "pppppp")
        instance, context, values, *arrays, scratch = f.arguments
        nbytes, arena = context[Context.ARENA_BYTES], f.variable(0)
        for is_lent in f.either(scratch.address.differs(0)):
            if is_lent:
                start, has, needs = (
                    scratch[CallerBuffer.DATA],
                    scratch[CallerBuffer.BYTES],
                    nbytes + ALIGNMENT,
                )
                f.fail_if(start.equals(0), Status.BAD_ARGUMENT, "the scratch memory is at NULL")
                template = "this call needs %lld bytes of scratch memory, but was lent %llu"
                is_short = has.view("uint64") < needs.view("uint64")
                f.fail_if(is_short, Status.SHORT_BUFFER, template, needs, has)
                lent = _Given(0, scratch, scratch, start, needs)
                for tensors, spans in zip((inputs, outputs), arrays, strict=True):
                    _check_apart(f, "the scratch memory", lent, tensors, spans, values)
                arena.value = next_multiple(start)
            else:
                arena.value = self._own_arena(f, context, nbytes)
        with f.holding_state(instance, writes=bool(self._model.request.module.updates)):
            status = f.call(execute, instance, context, values, *arrays, arena.value)
        f.finish(status)
        return f

    def _own_arena(self, f: CFunction, context: Pointer, nbytes: Value) -> Value:
        with f.when(context[Context.CAPACITY] < nbytes):
            # Room to grow, as a decoder's needs do with each token. Unused pages cost nothing.
            release(f, context[Context.ARENA])
            context[Context.CAPACITY], capacity = 0, nbytes + nbytes // 8
            context[Context.ARENA] = f.call(self._allocate, capacity, nbytes)
            template = "cannot allocate %lld bytes for a call at these dims"
            f.fail_if(context[Context.ARENA].equals(0), Status.NO_MEMORY, template, nbytes)
            context[Context.CAPACITY] = capacity
        return context[Context.ARENA]

    def _values(self, f: CFunction, dims: Pointer) -> Pointer:
        values = f.array(INT64, len(self._sizes) + 1)
        f.attempt(self._find_sizes, dims, values)
        return values

    @contextmanager
    def _planned(self, f: CFunction, instance: Pointer, values: Pointer) -> Iterator[Pointer]:
        """Lends a `Context` that is planned for these sizes. The block may not leave early."""
        with f.locked(instance + Instance.SPARE_LOCK):
            taken = f.variable(instance[Instance.SPARE])
            with f.when(taken.value.differs(0)):
                instance[Instance.SPARE] = pointer_at(taken.value, INT64)[Context.NEXT]
        with f.when(taken.value.equals(0), likely=False):
            taken.value = f.call(self._allocate, Sections.of(self._model).end * INT64.itemsize, 0)
            f.fail_if(taken.value.equals(0), Status.NO_MEMORY, "cannot allocate a call's plan")
        context = pointer_at(taken.value, INT64)
        f.call(self._plan, context, values, instance[Instance.THREADS])
        yield context
        with f.locked(instance + Instance.SPARE_LOCK):
            context[Context.NEXT], instance[Instance.SPARE] = (
                instance[Instance.SPARE],
                context.address,
            )


def release_spare(f: CFunction, instance: Pointer) -> None:
    with f.while_(lambda: instance[Instance.SPARE].differs(0)):
        context = pointer_at(instance[Instance.SPARE], INT64)
        instance[Instance.SPARE] = context[Context.NEXT]
        release(f, context[Context.ARENA])
        release(f, context.address)


def _each(
    f: CFunction, tensors: PortTable, spans: Pointer, values: Pointer, before: Integer | None = None
) -> Iterator[_Given]:
    """Yields inside a loop over a caller's buffers."""
    with f.loop(0, tensors.count if before is None else before) as index:
        row, span = tensors.row(f, index), spans + index * CallerBuffer.LENGTH
        yield _Given(index, row, span, span[CallerBuffer.DATA], looked_up(row[Row.BYTES], values))


def _check_buffers(f: CFunction, tensors: PortTable, spans: Pointer, values: Pointer) -> None:
    if tensors.count:
        f.needs(**{f"{tensors.kind}s": spans})
    for _, row, span, start, nbytes in _each(f, tensors, spans, values):
        tensors.check_buffer(f, row, start, span[CallerBuffer.BYTES], nbytes)
        f.fail_if(
            (start & (row[Row.ITEMSIZE] - 1)).differs(0),
            Status.BAD_ARGUMENT,
            f"the {tensors.kind} '%s' is not aligned to its elements",
            tensors.text(f, row[Row.NAME]),
        )


def _check_apart(
    f: CFunction,
    what: str,
    written: _Given,
    tensors: PortTable,
    spans: Pointer,
    values: Pointer,
    before: Integer | None = None,
) -> None:
    """Fails if memory that the call writes is also that of one of `tensors`."""
    for other in _each(f, tensors, spans, values, before):
        f.fail_if(
            written.overlaps(other.start, other.nbytes),
            Status.BAD_ARGUMENT,
            f"{what} overlaps the {tensors.kind} '%s'",
            tensors.text(f, other.row[Row.NAME]),
        )
