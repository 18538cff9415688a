"""Pools, and their backward ops."""

from __future__ import annotations

from typing import Any

from graphcore.formats.importing.rules import Rules
from graphcore.formats.pytorch.context import Context
from graphcore.ir import dims, ops
from graphcore.language.functions.indexing import checked
from graphcore.language.tensor import Tensor
from graphcore.nn.pooling import Pool, adaptive_pool, sliding_pool
from graphcore.nn.spatial import integers

RULES = Rules()


def _ranks(*names: str) -> list[str]:
    return [name.format(rank) for name in names for rank in (2, 3)]


def _rank(ctx: Context) -> int:
    return 3 if "3d" in ctx.op else 2


def _pool(ctx: Context, x: Tensor, result: Tensor | Context) -> Pool:
    """Returns the windows of `x`. An adaptive pool has as many as `result` has elements."""
    rank = _rank(ctx)
    if "adaptive" in ctx.op:
        return adaptive_pool(ctx.op, x, rank, list(result.shape[-rank:]))

    def each(name: str, default: Any) -> tuple[int, ...]:
        return integers(ctx.op, name, ctx.fixed(name) or default, rank, 0)

    sizes = each("kernel_size", None)
    window = sizes, each("stride", sizes), each("dilation", 1)
    pads = [(width, width) for width in each("padding", 0)]
    return sliding_pool(ctx.op, x.node, window, pads, ctx["ceil_mode"], ctx["count_include_pad"])


def _places(ctx: Context, x: Tensor, result: Tensor | Context) -> Tensor:
    """Returns the windows of each element's position within its own channel."""
    sizes = x.shape[-_rank(ctx) :]
    places = ctx.graph.arange(dims.product(sizes)).reshape(1, *sizes)
    return ctx.wrap(_pool(ctx, places, result).values)


def _averages(ctx: Context, x: Tensor, result: Tensor | Context) -> Tensor:
    return ctx.wrap(_pool(ctx, x, result).average(ctx["divisor_override"]))


@RULES.op(*_ranks("avg_pool{}d", "_adaptive_avg_pool{}d"))
def average_pool(ctx: Context, x: Tensor, *how: Any) -> Tensor:
    return _averages(ctx, x, ctx)


@RULES.op(*_ranks("avg_pool{}d_backward", "_adaptive_avg_pool{}d_backward"))
def average_pool_backward(ctx: Context, g: Tensor, *how: Any) -> Tensor:
    return ctx.adjoint(lambda x: _averages(ctx, x, g), g)


@RULES.op(*_ranks("max_pool{}d_with_indices", "adaptive_max_pool{}d"))
def max_pool(ctx: Context, x: Tensor, *how: Any) -> list[Tensor]:
    pool = _pool(ctx, x, ctx)
    results = pool.greatest(), pool.first_greatest(_places(ctx, x, ctx).node)
    return list(map(ctx.wrap, results))


@RULES.op(*_ranks("max_pool{}d_with_indices_backward", "adaptive_max_pool{}d_backward"))
def max_pool_backward(ctx: Context, g: Tensor, x: Tensor, *how: Any) -> Tensor:
    """Differentiates a sum of each window's chosen element, which needs no scatter."""

    def chosen(x: Tensor) -> Tensor:
        pool = _pool(ctx, x, g)
        winners = ops.spread(ctx["indices"].node, pool.values, pool.axes)
        is_chosen = ops.equal(ops.broadcasted(_places(ctx, x, g).node, winners.shape), winners)
        return ctx.wrap(ops.sum_(ops.where(is_chosen, pool.values, 0), axes=pool.axes))

    return ctx.adjoint(chosen, g)


@RULES.op(*_ranks("max_unpool{}d"))
def max_unpool(ctx: Context, x: Tensor, places: Tensor, *how: Any) -> Tensor:
    rank = _rank(ctx)
    shape = dims.product(x.shape[:-rank]), dims.product(x.shape[-rank:])
    zeros = ctx.full((shape[0], length := dims.product(ctx.shape[-rank:])), 0, x.dtype)
    columns = ctx.wrap(checked(ctx.op, places.reshape(shape).node, length, wrap=False))
    return zeros.at[ctx.graph.arange(shape[0])[:, None], columns].set(x.reshape(shape))
