"""Reductions, scans and the top k."""

from __future__ import annotations

from collections.abc import Callable
from itertools import chain

from graphcore.formats.importing.division import truncated_quotient
from graphcore.formats.importing.operands import sliced
from graphcore.formats.importing.rules import Rules
from graphcore.formats.onnx.context import Context
from graphcore.formats.onnx.folding import dim_vector
from graphcore.formats.onnx.ops.movement import without_chosen
from graphcore.ir import Size, dims, dtypes
from graphcore.language import functions as fn
from graphcore.language.functions.arguments import many_axes, one_axis
from graphcore.language.tensor import Tensor

RULES = Rules()

Axes = tuple[int, ...]
Reduction = Callable[[Tensor, Axes, bool], Tensor]


def _sum(x: Tensor, axes: Axes, keep: bool) -> Tensor:
    return x.sum(axes, keepdims=keep)


def _mean(x: Tensor, axes: Axes, keep: bool) -> Tensor:
    if dtypes.is_float(x.dtype):
        return x.mean(axes, keepdims=keep)
    total, count = _sum(x, axes, keep), dims.product(x.shape[axis] for axis in axes)
    return truncated_quotient(total, x.graph.constant(count, total.dtype))


def _as_float(x: Tensor) -> Tensor:
    return x if dtypes.is_float(x.dtype) else x.astype("float64")


_REDUCTIONS: dict[str, Reduction] = {
    "ReduceL1": lambda x, axes, keep: _sum(abs(x), axes, keep),
    "ReduceL2": lambda x, axes, keep: fn.norm(_as_float(x), 2, axes, keep),
    "ReduceLogSum": lambda x, axes, keep: fn.log(_sum(_as_float(x), axes, keep)),
    "ReduceLogSumExp": lambda x, axes, keep: fn.logsumexp(_as_float(x), axes, keep),
    "ReduceMax": fn.max,
    "ReduceMean": _mean,
    "ReduceMin": fn.min,
    "ReduceProd": lambda x, axes, keep: x.prod(axes, keepdims=keep),
    "ReduceSum": _sum,
    "ReduceSumSquare": lambda x, axes, keep: _sum(fn.square(x), axes, keep),
}


@RULES.op(*_REDUCTIONS)
def reduce(ctx: Context, x: Tensor, given: Tensor | None = None) -> Tensor:
    if not ctx.is_fixed("axes"):
        return _over_fed_axes(ctx, x)
    default = () if ctx["noop_with_empty_axes"] else None
    axes = many_axes(ctx.op, x.node, ctx.numbers("axes") or default)
    return _reduced(ctx, x, axes, bool(ctx["keepdims"]))


def _reduced(ctx: Context, x: Tensor, axes: Axes, keep: bool) -> Tensor:
    """Reduces. A maximum or a minimum of nothing is the dtype's extreme, as ONNX has it."""
    if ctx.op in ("ReduceMax", "ReduceMin"):
        # A size from data is often 0. A call that makes an input's size 0 is imported again.
        binders, widths = ctx.graph.core.tensors.binders, list[tuple[Size, Size]]([(0, 0)] * x.ndim)
        for axis in axes:
            if isinstance(size := x.shape[axis], int) or not dims.symbols([size]).isdisjoint(
                binders
            ):
                widths[axis] = 0, dims.is_less(size, 1)
        if any(after != 0 for _, after in widths):
            x = fn.pad(x, widths, constant_values=dtypes.extremes(x.dtype)[ctx.op == "ReduceMin"])
    return _REDUCTIONS[ctx.op](x, axes, keep).astype(x.dtype)


def _over_fed_axes(ctx: Context, x: Tensor) -> Tensor:
    """Splits each axis in two, of which a call makes one 1 long, and reduces the second."""
    chosen, sizes = ctx.chosen(x.ndim), dim_vector(ctx.graph, x.shape)
    kept, gone = (ctx.shape_from(fn.where(mask, 1, sizes)) for mask in (chosen, ~chosen))
    y = x.reshape(*chain.from_iterable(zip(kept, gone, strict=True)))
    y = _reduced(ctx, y, tuple(range(1, y.ndim, 2)), False)
    return y if ctx["keepdims"] else without_chosen(ctx, y, len(ctx.items("axes")))


@RULES.op("ArgMax", "ArgMin")
def arg_reduce(ctx: Context, x: Tensor) -> Tensor:
    function = fn.argmax if ctx.op == "ArgMax" else fn.argmin
    axis, keep = ctx.axis(x), bool(ctx["keepdims"])
    if ctx["select_last_index"]:
        return x.shape[axis] - 1 - function(fn.flip(x, axis), axis, keep)
    return function(x, axis, keep)


@RULES.op("CumSum", "CumProd")
def cumulative(ctx: Context, x: Tensor, given: Tensor) -> Tensor:
    if ctx.is_fixed("axis"):
        return _scanned(ctx, x, one_axis(ctx.op, x.node, ctx.number("axis")))
    sizes, at = dim_vector(ctx.graph, x.shape), ctx.graph.arange(x.ndim)
    axis = at[given.reshape(())]
    parts = (fn.where(side, sizes, 1).prod() for side in (at < axis, at == axis, at > axis))
    return _scanned(ctx, x.reshape(*map(ctx.bound, parts)), 1).reshape(x.shape)


def _scanned(ctx: Context, x: Tensor, axis: int) -> Tensor:
    scan, identity = (fn.cumsum, 0) if ctx.op == "CumSum" else (fn.cumprod, 1)
    y = fn.flip(x, axis) if ctx["reverse"] else x
    if ctx["exclusive"]:
        widths = [(int(at == axis), 0) for at in range(x.ndim)]
        y = sliced(fn.pad(y, widths, constant_values=identity), axis, 0, x.shape[axis])
    y = scan(y, axis).astype(x.dtype)
    return fn.flip(y, axis) if ctx["reverse"] else y


@RULES.op("TopK")
def top_k(ctx: Context, x: Tensor, k: Tensor | None = None) -> tuple[Tensor, Tensor]:
    count = ctx.size("k" if k is None else "K")
    return fn.top_k(x, count, ctx["axis"], largest=ctx["largest"] != 0)
