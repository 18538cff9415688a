"""Ops that read or write at positions which are data."""

from __future__ import annotations

from typing import Any

from graphcore import nn
from graphcore.formats.errors import UnsupportedError
from graphcore.formats.importing.operands import sliced
from graphcore.formats.importing.rules import Rules
from graphcore.formats.importing.scattering import element_index, scattered
from graphcore.formats.pytorch.context import Context
from graphcore.formats.pytorch.ops.elementwise import cast
from graphcore.ir import Size, dims, dtypes
from graphcore.ir.dtypes import BOOL, INT64
from graphcore.language import functions as fn
from graphcore.language.functions.gathering import taken
from graphcore.language.functions.indexing import checked
from graphcore.language.tensor import Tensor

RULES = Rules(take=lambda ctx, x, index: fn.take(x, index))

_REDUCTIONS = {
    None: "none",
    "add": "add",
    "amax": "max",
    "amin": "min",
    "mean": "mean",
    "multiply": "mul",
    "prod": "mul",
    "sum": "add",
}


def _within(ctx: Context, index: Tensor, size: Size) -> Tensor:
    """Checks positions that may not count from the end."""
    return ctx.wrap(checked(ctx.op, index.node, size, wrap=False))


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and (index.dtype == BOOL or index.dtype.kind == "u")


def _numpy_index(indices: list[Tensor | None]) -> tuple[Any, ...]:
    if any(map(_is_mask, indices)):
        raise UnsupportedError("it selects by a mask")
    return tuple(slice(None) if index is None else index for index in indices)


@RULES.op("index", "_unsafe_index")
def index(ctx: Context, x: Tensor, indices: list[Tensor | None]) -> Tensor:
    return x[_numpy_index(indices)]


@RULES.op("index_put", "_unsafe_index_put")
def index_put(
    ctx: Context, x: Tensor, indices: list[Tensor | None], values: Tensor, adds: bool
) -> Tensor:
    values, (*skipped, mask) = cast(values, x.dtype), indices
    if mask is not None and _is_mask(mask) and all(index is None for index in skipped):
        rest = x.ndim - len(skipped) - mask.ndim
        if values.ndim <= rest or values.size == 1:  # The same for each element that is chosen.
            chosen = mask.reshape(*mask.shape, *[1] * rest).astype(BOOL)
            values = values.reshape(()) if values.size == 1 else values
            return fn.where(chosen, x + values if adds else values, x)
    place = x.at[_numpy_index(indices)]
    return place.add(values) if adds else place.set(values)


@RULES.op("put")
def put(ctx: Context, x: Tensor, index: Tensor, values: Tensor, adds: bool) -> Tensor:
    return scattered(x.ravel(), [index.ravel()], values.ravel(), "add" if adds else "none")


@RULES.op("masked_scatter")
def masked_scatter(ctx: Context, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    return _masked_in(ctx, fn.broadcast_to(x, ctx.shape), mask, source)


def _masked_in(ctx: Context, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    chosen = fn.broadcast_to(mask, x.shape).ravel()
    rank = _within(ctx, fn.where(chosen, fn.cumsum(chosen), 0), source.size + 1)
    values = fn.pad(source.ravel(), (1, 0))[rank]
    return fn.where(chosen, values, x.ravel()).reshape(x.shape)


@RULES.op("masked_scatter_backward")
def masked_scatter_backward(ctx: Context, g: Tensor, mask: Tensor, shape: Any) -> Tensor:
    return ctx.adjoint(lambda source: _masked_in(ctx, fn.zeros_like(g), mask, source), g)


@RULES.op("nonzero_static")
def nonzero_static(ctx: Context, x: Tensor) -> Tensor:
    """Lists the indices of the first elements that are not 0, and pads the list to its size."""
    (count, _), truths = ctx.shape, x.ravel().astype(BOOL)
    if 0 in (*ctx.shape, x.size):
        return ctx.full(ctx.shape, ctx["fill_value"], INT64)
    ranks = fn.minimum(fn.where(truths, fn.cumsum(truths) - 1, count), count)
    places = ctx.full((count + 1,), -1, INT64).at[ranks].set(ctx.graph.arange(x.size))
    places = sliced(places, 0, 0, count)
    columns = [places // dims.product(x.shape[at + 1 :]) % size for at, size in enumerate(x.shape)]
    return fn.where(places[:, None] < 0, ctx["fill_value"], fn.stack(columns, -1))


@RULES.op("embedding")
def embedding(ctx: Context, table: Tensor, index: Tensor, padding: int, *how: bool) -> Tensor:
    y = nn.embedding(index, table, None if ctx.fixed("padding_idx") < 0 else padding)
    if ctx["scale_grad_by_freq"]:
        return ctx.sloped(y, lambda y: y / _frequencies(ctx, index, table.shape[0]), y)
    return y


def _frequencies(ctx: Context, index: Tensor, rows: Size) -> Tensor:
    counts = ctx.full((rows,), 0, dtypes.compute_dtype(ctx.dtype)).at[index].add(1)
    return counts[index][..., None]


@RULES.op("embedding_dense_backward")
def embedding_backward(
    ctx: Context, g: Tensor, index: Tensor, rows: Size, padding: Size, by_frequency: bool
) -> Tensor:
    if by_frequency:
        g = g / _frequencies(ctx, index, rows)
    g = g if padding == -1 else fn.where((index == padding)[..., None], 0, g)
    return ctx.full(ctx.shape, 0, g.dtype).at[index].add(g)


@RULES.op("index_select")
def index_select(ctx: Context, x: Tensor, dim: int, index: Tensor) -> Tensor:
    x, axis = ctx.with_axis(x)
    return ctx.wrap(taken(x.node, _within(ctx, index.ravel(), x.shape[axis]).node, axis))


@RULES.op("gather")
def gather(ctx: Context, x: Tensor, dim: int, index: Tensor) -> Tensor:
    if 0 in index.shape:
        return ctx.full(ctx.shape, 0, ctx.dtype)
    (x, axis), (index, _) = ctx.with_axis(x), ctx.with_axis(index)
    return x[element_index(_within(ctx, index, x.shape[axis]), axis)]


def _reduced(
    ctx: Context, x: Tensor, index: tuple[Tensor, ...], values: Tensor, how: str
) -> Tensor:
    """Scatters by a reduction. Unless `include_self`, what is written to starts afresh."""
    y = _combined(ctx, x, index, values := cast(values, x.dtype), how)
    if how not in ("max", "min") or ctx["include_self"] is not False:
        return y
    # PyTorch counts an element that it leaves out among the ties, though it gives it no share.
    own, given = (x == y).astype(y.dtype), (values == y[index]).astype(y.dtype)
    ties = fn.maximum(own.at[index].add(given), 1)
    own = own.at[index].set(0)
    return ctx.sloped(y, lambda x, v: (x * own).at[index].add(v * given) / ties, x, values)


def _combined(
    ctx: Context, x: Tensor, index: tuple[Tensor, ...], values: Tensor, how: str
) -> Tensor:
    if ctx["include_self"] is not False:
        return scattered(x, index, values, how)
    least, most = dtypes.extremes(x.dtype)
    cleared = x.at[index].set({"max": least, "min": most, "mul": 1}.get(how, 0))
    if how != "mean":
        return scattered(cleared, index, values, how)
    counts = fn.maximum(fn.zeros_like(x).at[index].add(1), 1)
    total = cleared.at[index].add(values)
    return total / counts if dtypes.is_float(x.dtype) else total // counts


@RULES.op("scatter", "scatter_add", "scatter_reduce")
def scatter(ctx: Context, x: Tensor, dim: int, index: Tensor, values: Any, *how: str) -> Tensor:
    if 0 in index.shape:
        return x
    (x, axis), (index, _) = ctx.with_axis(x), ctx.with_axis(index)
    if not isinstance(values, Tensor) or not values.ndim:
        values = ctx.full(index.shape, values, x.dtype)
    for at, size in enumerate(index.shape):
        values = sliced(values, at, 0, size)
    reduction = "add" if ctx.op == "scatter_add" else _REDUCTIONS[ctx["reduce"]]
    return _reduced(
        ctx, x, element_index(_within(ctx, index, x.shape[axis]), axis), values, reduction
    )


@RULES.op("index_add", "index_copy", "index_reduce")
def index_write(
    ctx: Context, x: Tensor, dim: int, index: Tensor, values: Tensor, *_: str
) -> Tensor:
    (x, axis), (values, _axis) = ctx.with_axis(x), ctx.with_axis(values)
    if ctx.op == "index_add" and (isinstance(ctx["alpha"], Tensor) or ctx["alpha"] != 1):
        values = values * ctx.operand(ctx["alpha"], values.dtype)
    rows, values = _within(ctx, index.ravel(), x.shape[axis]), fn.moveaxis(values, axis, 0)
    reduction = "add" if ctx.op == "index_add" else _REDUCTIONS[ctx["reduce"]]
    return fn.moveaxis(_reduced(ctx, fn.moveaxis(x, axis, 0), (rows,), values, reduction), 0, axis)


@RULES.op("index_fill")
def index_fill(ctx: Context, x: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    x, axis = ctx.with_axis(x)
    chosen = ctx.full((x.shape[axis],), False, BOOL).at[index.ravel()].set(True)
    chosen = chosen.reshape(x.shape[axis], *[1] * (x.ndim - axis - 1))
    return fn.where(chosen, ctx.full((), value, x.dtype), x)


@RULES.op("repeat_interleave.Tensor")
def repeat_interleave(ctx: Context, counts: Tensor) -> Tensor:
    """Returns each position, as often as its count says. The total has to be given."""
    ends, total = fn.cumsum(ctx.checked(counts, counts >= 0, "a count is negative")), ctx.shape[0]
    last = ctx.checked(counts.sum(), counts.sum() == total, "output_size is not the counts' sum")
    marks = ctx.full((total + 1,), 0, INT64).at[fn.minimum(ends, last)].add(1)
    return sliced(fn.cumsum(marks), 0, 0, total)
