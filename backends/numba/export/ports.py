"""An exported library's table of inputs, outputs and state, and the functions that go by it."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum

from graphcore.backends.numba.export.c_function import CFunction, encoded
from graphcore.backends.numba.export.interface import Instance, Status, TensorInfo
from graphcore.backends.numba.export.model import ALL_VALID, ExportedModel, Port
from graphcore.backends.numba.export.sizes import SizeTable, looked_up
from graphcore.backends.numba.llvm.listing import LlvmModule
from graphcore.backends.numba.llvm.pointers import Pointer, pointer_at
from graphcore.backends.numba.llvm.values import Integer, Value
from graphcore.ir.dtypes import INT64


class Row(IntEnum):
    """A tensor's row. A text is an offset into the texts, and a size is a `SizeTable.word`."""

    NAME, DTYPE, ITEMSIZE, BYTES, OFFSET, LENGTHS, RANK, SHAPE = range(8)


class PortTable:
    """The tensors of one kind: `input`, `output` or `state`."""

    def __init__(self, kind: str, tensors: Sequence[Port], sizes: SizeTable) -> None:
        self.kind, self.count, self._texts = kind, len(tensors), bytearray()
        self._width = Row.SHAPE + max((tensor.spec.ndim for tensor in tensors), default=0)
        self._rows: list[int] = []
        for name, spec, offset, lengths in tensors:
            row = [self._text(name), self._text(spec.dtype.name), spec.dtype.itemsize]
            row += sizes.word(spec.nbytes), offset, lengths, spec.ndim, *map(sizes.word, spec.shape)
            self._rows += row + [0] * (self._width - len(row))

    def row(self, f: CFunction, index: Integer) -> Pointer:
        return f.words(self._rows) + index * self._width

    def checked_row(self, f: CFunction, index: Value) -> Pointer:
        template = f"there is no {self.kind} %lld; the model has {self.count}"
        f.fail_if((index < 0) | (index >= self.count), Status.BAD_ARGUMENT, template, index)
        return self.row(f, index)

    def text(self, f: CFunction, offset: Value) -> Pointer:
        return f.data(bytes(self._texts)) + offset

    def check_buffer(
        self, f: CFunction, row: Pointer, data: Value, has: Value, needs: Value
    ) -> None:
        """Fails unless a caller's buffer can hold the tensor."""
        name, what = self.text(f, row[Row.NAME]), f"the {self.kind} '%s'"
        is_short = has.view("uint64") < needs.view("uint64")
        template = f"{what} has %lld bytes, but its buffer has %llu"
        f.fail_if(is_short, Status.SHORT_BUFFER, template, name, needs, has)
        f.fail_if((needs > 0) & data.equals(0), Status.BAD_ARGUMENT, f"{what} is at NULL", name)

    def _text(self, text: str) -> int:
        start = len(self._texts)
        self._texts += encoded(text)
        return start


def emit_describe(
    module: LlvmModule,
    model: ExportedModel,
    tensors: PortTable,
    sizes: SizeTable,
    find: CFunction | None,
) -> CFunction:
    """Defines `describe_input` or one of its like. State has no dims, and so nothing to `find`."""
    f = CFunction(module, model.symbol(f"describe_{tensors.kind}"), "ipp" if find else "ip")
    (index, *dims, info), values = f.arguments, f.array(INT64, len(sizes) + 1)
    f.needs(tensor=info)
    row = tensors.checked_row(f, index)
    if find:
        f.attempt(find, *dims, values)
    info[TensorInfo.NAME] = tensors.text(f, row[Row.NAME]).address
    info[TensorInfo.DTYPE] = tensors.text(f, row[Row.DTYPE]).address
    info[TensorInfo.BYTES], info[TensorInfo.RANK] = looked_up(row[Row.BYTES], values), row[Row.RANK]
    with f.loop(0, row[Row.RANK]) as axis:
        info[axis + TensorInfo.SHAPE] = looked_up(row[axis + Row.SHAPE], values)
    f.finish(Status.OK)
    return f


def emit_state_access(
    module: LlvmModule, model: ExportedModel, state: PortTable, writes: bool
) -> CFunction:
    """Defines `read_state` or `write_state`."""
    f = CFunction(module, model.symbol("write_state" if writes else "read_state"), "piii")
    instance, index, data, given = f.arguments
    f.needs(model=instance)
    row = state.checked_row(f, index)
    state.check_buffer(f, row, data, given, nbytes := row[Row.BYTES])
    if writes:  # A longer value is one of another shape or dtype.
        template = "the state '%s' has %lld bytes, not %llu"
        name = state.text(f, row[Row.NAME])
        f.fail_if(given.differs(nbytes), Status.BAD_ARGUMENT, template, name, nbytes, given)
    memory = instance[Instance.MEMORY]
    own = memory + row[Row.OFFSET]
    with f.when(nbytes > 0), f.holding_state(instance, writes):
        f.c_call("memcpy", *((own, data) if writes else (data, own)), nbytes)
        if writes:
            lengths = pointer_at(memory + row[Row.LENGTHS], INT64)
            with f.when(row[Row.LENGTHS] > 0), f.loop(0, row[Row.SHAPE]) as at:
                lengths[at] = ALL_VALID
    f.finish(Status.OK)
    return f
