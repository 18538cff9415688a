"""Ops that read or write at positions which are data."""

from __future__ import annotations

from collections.abc import Sequence

from graphcore.formats.errors import FormatError, UnsupportedError
from graphcore.formats.importing.operands import along, conformed, positions
from graphcore.formats.importing.rules import Rules
from graphcore.formats.importing.scattering import element_index, scattered
from graphcore.formats.onnx.context import Context
from graphcore.ir import limits
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor

RULES = Rules(Gather=lambda ctx, x, indices: fn.take(x, indices, ctx["axis"]))


def _element_index(ctx: Context, x: Tensor, indices: Tensor) -> tuple[Tensor, ...]:
    """Builds an index of `indices` on the op's axis, and each element's position on the others."""
    if indices.ndim != x.ndim:
        raise FormatError(f"the indices {indices.spec} must have as many axes as {x.spec}")
    return element_index(indices, ctx.axis(x))


def _tuple_index(indices: Tensor) -> tuple[Tensor, ...]:
    if not indices.ndim or not isinstance(indices.shape[-1], int):
        raise UnsupportedError(f"the last axis of the indices {indices.spec} needs dims=")
    limits.check("the number of indexed axes", indices.shape[-1], limits.MAX_RANK)
    return tuple(fn.moveaxis(indices, -1, 0))


@RULES.op("GatherElements")
def gather_elements(ctx: Context, x: Tensor, indices: Tensor) -> Tensor:
    return x[_element_index(ctx, x, indices)]


@RULES.op("GatherND")
def gather_nd(ctx: Context, x: Tensor, indices: Tensor) -> Tensor:
    index, batch = _tuple_index(indices), ctx["batch_dims"] or 0
    if not index or not 0 <= batch < indices.ndim:
        raise FormatError(f"{indices.spec} cannot index {x.spec} with batch_dims = {batch}")
    x = conformed(ctx.op, x, indices.shape[:batch] + x.shape[batch:])
    return x[(*(positions(index[0], axis) for axis in range(batch)), *index)]


@RULES.op("ScatterElements", "Scatter")
def scatter_elements(ctx: Context, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    updates = conformed(ctx.op, updates, indices.shape)
    return _scattered(ctx, x, _element_index(ctx, x, indices), updates)


@RULES.op("ScatterND")
def scatter_nd(ctx: Context, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    if 0 <= (count := x.ndim + indices.ndim - 1 - updates.ndim) <= x.ndim and indices.ndim:
        indices = conformed(ctx.op, indices, (*indices.shape[:-1], count))
    index = _tuple_index(indices)
    updates = conformed(ctx.op, updates, indices.shape[:-1] + x.shape[len(index) :])
    if not index:
        everything = ctx.graph.zeros(indices.shape[:-1], "int64")
        return _scattered(ctx, x[None], [everything], updates)[0]
    return _scattered(ctx, x, index, updates)


def _scattered(ctx: Context, x: Tensor, index: Sequence[Tensor], updates: Tensor) -> Tensor:
    reduction = ctx.choice("reduction", None, "none", "add", "mean", "mul", "max", "min")
    return scattered(x, index, updates, reduction or "none")


@RULES.op("TensorScatter")
def tensor_scatter(
    ctx: Context, cache: Tensor, new: Tensor, starts: Tensor | None = None
) -> Tensor:
    if (axis := ctx.axis(cache)) == 0:
        raise FormatError("the axis cannot be that of the batch")
    cache, new = fn.moveaxis(cache, axis, 1), fn.moveaxis(new, axis, 1)
    offsets = ctx.graph.arange(new.shape[1]) + (0 if starts is None else starts[:, None])
    if ctx.choice("mode", "linear", "circular") == "circular":
        offsets %= cache.shape[1]
    samples = ctx.graph.arange(cache.shape[0])[:, None]
    return fn.moveaxis(cache.at[samples, offsets].set(new), 1, axis)


@RULES.op("ReverseSequence")
def reverse_sequence(ctx: Context, x: Tensor, lengths: Tensor) -> Tensor:
    time = ctx.choice("time_axis", 0, 1)
    steps, ends = positions(x, time), along(lengths, ctx.choice("batch_axis", 1 - time), x.ndim)
    return fn.take_along_axis(x, fn.where(steps < ends, ends - 1 - steps, steps), time)
