"""Ops that keep as many elements as their data says."""

from __future__ import annotations

from graphcore.formats.errors import FormatError
from graphcore.formats.importing.operands import conformed
from graphcore.formats.importing.rules import Rules
from graphcore.formats.onnx.context import Context
from graphcore.formats.onnx.errors import check_outside_body
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor
from graphcore.transforms.control import while_loop

RULES = Rules()


def _indices(ctx: Context, x: Tensor) -> tuple[Tensor, ...]:
    """As `nonzero`. Those of a constant are constants."""
    if (value := ctx.importer.constants.value(x.node)) is not None and value.dtype != object:
        return tuple(map(ctx.graph.constant, value.nonzero()))
    check_outside_body()
    return fn.nonzero(x)


@RULES.op("NonZero")
def non_zero(ctx: Context, x: Tensor) -> Tensor:
    return fn.stack(_indices(ctx, x if x.ndim else x[None]))[: x.ndim]


@RULES.op("Compress")
def compress(ctx: Context, x: Tensor, condition: Tensor) -> Tensor:
    if condition.ndim != 1:
        raise FormatError(f"the condition must be a vector, not {condition.spec}")
    return fn.take(x, _indices(ctx, condition)[0], ctx["axis"])


@RULES.op("Unique")
def unique(ctx: Context, x: Tensor) -> list[Tensor]:
    check_outside_body()
    y, first, inverse, counts = fn.unique(x, True, True, True, ctx["axis"])
    if ctx["sorted"]:
        return [y, first, inverse.ravel(), counts]
    order = fn.argsort(first)
    y = fn.take(y, order, ctx["axis"] or 0)
    return [y, first[order], fn.argsort(order)[inverse.ravel()], counts[order]]


def _overlaps(low: Tensor, high: Tensor, best: Tensor) -> Tensor:
    """Returns the intersection over the union of each box with the `best` one of each class."""
    own_low, own_high = (fn.take_along_axis(x, best, 1)[:, :, None] for x in (low, high))
    low, high = low[:, None], high[:, None]
    shared = fn.maximum(fn.minimum(high, own_high) - fn.maximum(low, own_low), 0).prod(-1)
    areas = (high - low).prod(-1) + (own_high - own_low).prod(-1)
    return fn.where(shared > 0, shared / (areas - shared), 0)


@RULES.op("NonMaxSuppression")
def suppress(
    ctx: Context,
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    overlap: Tensor | None = None,
    least: Tensor | None = None,
) -> Tensor:
    """At each step, every class of every image takes its best box and drops those it overlaps."""
    check_outside_body()
    batch, _, count = scores.shape
    if most is None or 0 in scores.shape:
        return ctx.graph.zeros((0, 3), "int64")
    # One more box, which is never alive, leaves a best one to look for when there are none.
    boxes = fn.pad(conformed(ctx.op, boxes, (batch, count, 4)), [(0, 0), (0, 1), (0, 0)])
    scores = fn.pad(scores, [(0, 0), (0, 0), (0, 1)], constant_values=float("nan"))
    first, second = fn.split(boxes, 2, -1)
    if ctx.choice("center_point_box", 0, 1):
        first, second = first - second / 2, first + second / 2
    low, high = fn.minimum(first, second), fn.maximum(first, second)
    order, limit = ctx.graph.arange(count + 1), 0 if overlap is None else overlap.reshape(())

    def step(carry: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        taken, alive, picks = carry
        top = fn.where(alive, scores, -float("inf")).max(-1, keepdims=True)
        best = fn.argmax(alive & (scores == top), -1, keepdims=True)
        picks = fn.where((order == taken) & alive.any(-1, keepdims=True), best, picks)
        return taken + 1, alive & (order != best) & ~(_overlaps(low, high, best) > limit), picks

    alive = ~fn.isnan(scores) if least is None else scores > least.reshape(())
    start = ctx.scalar(0), alive, ctx.graph.full(scores.shape, -1, "int64")
    *_, picks = while_loop(lambda c: (c[0] < most.reshape(())) & c[1].any(), step, start)
    image, kind, turn = fn.nonzero(picks >= 0)
    return fn.stack([image, kind, picks[image, kind, turn]], -1)
