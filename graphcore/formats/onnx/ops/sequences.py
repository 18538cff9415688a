"""Sequences of tensors, whose lengths are known on loading."""

from __future__ import annotations

from itertools import accumulate

from graphcore.formats.errors import FormatError
from graphcore.formats.importing.operands import conformed, sliced
from graphcore.formats.importing.rules import Rules
from graphcore.formats.onnx.context import Context
from graphcore.formats.onnx.errors import NotConstantError
from graphcore.ir.ops.movement import replaced
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor, TensorList

RULES = Rules(
    ConcatFromSequence=lambda ctx, items: (fn.stack if ctx["new_axis"] else fn.concatenate)(
        list(items), ctx["axis"]
    ),
    SequenceConstruct=lambda ctx, *items: TensorList(items),
    SequenceEmpty=lambda ctx: TensorList([]),
    SequenceLength=lambda ctx, items: ctx.scalar(len(items)),
)


def _position(ctx: Context, items: TensorList, last: int) -> int:
    """Returns the op's `position`, counted from the start. By default it is the `last`."""
    at: int = last if ctx.inputs.get("position") is None else ctx.number("position")
    if not -len(items) <= at <= last or last < 0:
        raise FormatError(f"the position {at} is not in a sequence of {len(items)}")
    return at + len(items) if at < 0 else at


@RULES.op("SequenceAt")
def sequence_at(ctx: Context, items: TensorList, position: Tensor) -> Tensor:
    if ctx.is_fixed("position"):
        return list(items)[_position(ctx, items, len(items) - 1)]
    return fn.stack(list(items))[position.reshape(())]


@RULES.op("SequenceInsert")
def insert(
    ctx: Context, items: TensorList, x: Tensor, position: Tensor | None = None
) -> TensorList:
    at = _position(ctx, items, len(items))
    return TensorList([*items[:at], x, *items[at:]])


@RULES.op("SequenceErase")
def erase(ctx: Context, items: TensorList, position: Tensor | None = None) -> TensorList:
    at = _position(ctx, items, len(items) - 1)
    return TensorList([*items[:at], *items[at + 1 :]])


@RULES.op("SplitToSequence")
def split(ctx: Context, x: Tensor, given: Tensor | None = None) -> TensorList:
    length = x.shape[axis := ctx.axis(x)]
    if given is not None and given.ndim:
        sizes = ctx.sizes("split")
    elif not isinstance(length, int):
        raise NotConstantError(f"the sequence's length depends on {length}; fix that with dims=")
    elif (each := 1 if given is None else ctx.number("split")) < 1:
        raise FormatError(f"it cannot split into parts of {each}")
    else:
        ctx.importer.count_nodes(length // each)
        sizes = [min(each, length - start) for start in range(0, length, each)]
    *starts, total = accumulate(sizes, initial=0)
    x = conformed(ctx.op, x, replaced(x.shape, axis, total))
    parts = [sliced(x, axis, *part) for part in zip(starts, sizes, strict=True)]
    drops_axis = given is None and not ctx["keepdims"]
    return TensorList(fn.squeeze(part, axis) if drops_axis else part for part in parts)
