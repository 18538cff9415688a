"""Sequences of tensors: lists of a known length, or the rows of stacks."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import accumulate

from graphcore.formats.errors import FormatError, UnsupportedError
from graphcore.formats.importing.operands import conformed, sliced
from graphcore.formats.importing.rules import Rules
from graphcore.formats.onnx.context import Context
from graphcore.formats.onnx.errors import NotConstantError
from graphcore.ir import Size
from graphcore.ir.ops.movement import replaced
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor, TensorList

RULES = Rules(
    SequenceConstruct=lambda ctx, *items: TensorList(items),
    SequenceEmpty=lambda ctx: TensorList([]),
)


class Stacks(TensorList):
    """A sequence whose items are the rows of these tensors, so that its length may be a dim."""


class Appended(TensorList):
    """What a step of a native loop adds to a sequence that the loop carries."""

    def __init__(self, slot: int, items: Iterable[Tensor] = ()) -> None:
        super().__init__(items)
        self.slot = slot


def stacks_of(items: TensorList) -> Stacks:
    if isinstance(items, Appended):
        raise UnsupportedError("it reads a sequence that a loop carries")
    return items if isinstance(items, Stacks) else Stacks(x[None] for x in items)


def _listed(ctx: Context, items: TensorList) -> list[Tensor]:
    if not isinstance(items, Stacks | Appended):
        return list(items)
    if not isinstance(length := _length(items), int):
        raise NotConstantError(f"the sequence's length depends on {length}; fix that with dims=")
    ctx.importer.count_nodes(length)
    return [x for stack in items for x in stack]


def _length(items: TensorList) -> Size:
    return sum(stack.shape[0] for stack in stacks_of(items))


def _position(ctx: Context, items: list[Tensor], last: int) -> int:
    """Returns the op's `position`, counted from the start. By default it is the `last`."""
    at: int = last if ctx.inputs.get("position") is None else ctx.number("position")
    if not -len(items) <= at <= last or last < 0:
        raise FormatError(f"the position {at} is not in a sequence of {len(items)}")
    return at + len(items) if at < 0 else at


@RULES.op("SequenceLength")
def sequence_length(ctx: Context, items: TensorList) -> Tensor:
    return ctx.scalar(_length(items))


@RULES.op("ConcatFromSequence")
def concatenate(ctx: Context, items: TensorList) -> Tensor:
    if not isinstance(items, Stacks | Appended):
        return (fn.stack if ctx["new_axis"] else fn.concatenate)(list(items), ctx["axis"])
    first = stacks_of(items)[0]
    axis = ctx.axis(first, first.ndim - (not ctx["new_axis"]))
    parts = [fn.moveaxis(stack, 0, axis) for stack in items]
    if not ctx["new_axis"]:
        parts = [
            x.reshape(*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :])
            for x in parts
        ]
    return fn.concatenate(parts, axis)


@RULES.op("SequenceAt")
def sequence_at(ctx: Context, items: TensorList, position: Tensor) -> Tensor:
    if ctx.is_fixed("position") and isinstance(_length(items), int):
        listed = _listed(ctx, items)
        return listed[_position(ctx, listed, len(listed) - 1)]
    return fn.concatenate(list(stacks_of(items)))[position.reshape(())]


@RULES.op("SequenceInsert")
def insert(
    ctx: Context, items: TensorList, x: Tensor, position: Tensor | None = None
) -> TensorList:
    if position is None and isinstance(items, Appended):
        return Appended(items.slot, [*items, x])
    if position is None and isinstance(items, Stacks):
        return Stacks([*items, x[None]])
    listed = _listed(ctx, items)
    at = _position(ctx, listed, len(listed))
    return TensorList([*listed[:at], x, *listed[at:]])


@RULES.op("SequenceErase")
def erase(ctx: Context, items: TensorList, position: Tensor | None = None) -> TensorList:
    listed = _listed(ctx, items)
    at = _position(ctx, listed, len(listed) - 1)
    return TensorList([*listed[:at], *listed[at + 1 :]])


@RULES.op("SplitToSequence")
def split(ctx: Context, x: Tensor, given: Tensor | None = None) -> TensorList:
    length = x.shape[axis := ctx.axis(x)]
    drops_axis = given is None and not ctx["keepdims"]
    if given is not None and given.ndim:
        sizes = ctx.sizes("split")
    elif (each := 1 if given is None else ctx.number("split")) < 1:
        raise FormatError(f"it cannot split into parts of {each}")
    elif not isinstance(length, int):
        if each > 1:
            raise NotConstantError(f"the last part's size depends on {length}; fix that with dims=")
        return Stacks([fn.moveaxis(x if drops_axis else fn.expand_dims(x, axis + 1), axis, 0)])
    else:
        ctx.importer.count_nodes(length // each)
        sizes = [min(each, length - start) for start in range(0, length, each)]
    *starts, total = accumulate(sizes, initial=0)
    x = conformed(ctx.op, x, replaced(x.shape, axis, total))
    parts = [sliced(x, axis, *part) for part in zip(starts, sizes, strict=True)]
    return TensorList(fn.squeeze(part, axis) if drops_axis else part for part in parts)
