"""Ops that read or write at positions which are data."""

from __future__ import annotations

from collections.abc import Sequence

from graphcore.formats.errors import FormatError
from graphcore.formats.onnx.call import Call, Rules
from graphcore.formats.onnx.errors import UnsupportedError
from graphcore.formats.onnx.ops.operands import along, conformed
from graphcore.ir import dims, dtypes, limits
from graphcore.ir.dtypes import BOOL
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor

RULES = Rules()


@RULES.op("Gather")
def gather(call: Call, x: Tensor, indices: Tensor) -> Tensor:
    return fn.take(x, indices, call["axis"])


def _positions(x: Tensor, axis: int) -> Tensor:
    return along(x.graph.arange(x.shape[axis]), axis, x.ndim)


def _element_index(call: Call, x: Tensor, indices: Tensor) -> tuple[Tensor, ...]:
    """`indices` on the op's axis, and each element's own position on the others."""
    if indices.ndim != x.ndim:
        raise FormatError(f"the indices {indices.spec} must have as many axes as {x.spec}")
    axis = call.axis(x)
    return tuple(indices if at == axis else _positions(indices, at) for at in range(x.ndim))


def _tuple_index(indices: Tensor) -> tuple[Tensor, ...]:
    if not indices.ndim or not isinstance(indices.shape[-1], int):
        raise UnsupportedError(f"the last axis of the indices {indices.spec} must be fixed")
    limits.check("the number of indexed axes", indices.shape[-1], limits.MAX_RANK)
    return tuple(fn.moveaxis(indices, -1, 0))


@RULES.op("GatherElements")
def gather_elements(call: Call, x: Tensor, indices: Tensor) -> Tensor:
    return x[_element_index(call, x, indices)]


@RULES.op("GatherND")
def gather_nd(call: Call, x: Tensor, indices: Tensor) -> Tensor:
    index, batch = _tuple_index(indices), call["batch_dims"] or 0
    if not index or not 0 <= batch < indices.ndim:
        raise FormatError(f"{indices.spec} cannot index {x.spec} with batch_dims = {batch}")
    x = conformed(call.op, x, indices.shape[:batch] + x.shape[batch:])
    return x[(*(_positions(index[0], axis) for axis in range(batch)), *index)]


@RULES.op("ScatterElements", "Scatter")
def scatter_elements(call: Call, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    updates = conformed(call.op, updates, indices.shape)
    return _scattered(call, x, _element_index(call, x, indices), updates)


@RULES.op("ScatterND")
def scatter_nd(call: Call, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    index = _tuple_index(indices)
    updates = conformed(call.op, updates, indices.shape[:-1] + x.shape[len(index) :])
    if not index:
        everything = call.graph.zeros(indices.shape[:-1], "int64")
        return _scattered(call, x[None], [everything], updates)[0]
    return _scattered(call, x, index, updates)


def _scattered(call: Call, x: Tensor, index: Sequence[Tensor], updates: Tensor) -> Tensor:
    index = tuple(index)
    reduction = call.choice("reduction", None, "none", "add", "mean", "mul", "max", "min")
    if reduction in (None, "none"):
        return x.at[index].set(updates)
    if reduction == "add" and x.dtype != BOOL:
        return x.at[index].add(updates)
    if reduction == "mean":
        if not dtypes.is_float(x.dtype):
            raise UnsupportedError("the mean of integers is not supported")
        total = x.at[index].add(updates)
        return total / fn.ones_like(total).at[index].add(1)
    if reduction == "mul" and x.dtype != BOOL:
        raise UnsupportedError("reduction = 'mul' is not supported")
    # Of a repeated index the last write stays, so writing in order leaves the extreme.
    greatest, flat = reduction in ("max", "add"), x.ravel()
    places = call.graph.arange(dims.product(x.shape)).reshape(x.shape)[index].ravel()
    values = updates.ravel()
    order = fn.argsort(values, descending=not greatest)
    if not greatest and dtypes.is_float(x.dtype):
        order = fn.argsort(-values)  # This keeps NaN last.
    written = flat.at[places[order]].set(values[order])
    return (fn.maximum if greatest else fn.minimum)(flat, written).reshape(x.shape)


@RULES.op("TensorScatter")
def tensor_scatter(call: Call, cache: Tensor, new: Tensor, starts: Tensor | None = None) -> Tensor:
    if (axis := call.axis(cache)) == 0:
        raise FormatError("the axis cannot be that of the batch")
    cache, new = fn.moveaxis(cache, axis, 1), fn.moveaxis(new, axis, 1)
    places = call.graph.arange(new.shape[1]) + (0 if starts is None else starts[:, None])
    if call.choice("mode", "linear", "circular") == "circular":
        places %= cache.shape[1]
    samples = call.graph.arange(cache.shape[0])[:, None]
    return fn.moveaxis(cache.at[samples, places].set(new), 1, axis)


@RULES.op("ReverseSequence")
def reverse_sequence(call: Call, x: Tensor, lengths: Tensor) -> Tensor:
    time = call.choice("time_axis", 0, 1)
    steps, ends = _positions(x, time), along(lengths, call.choice("batch_axis", 1 - time), x.ndim)
    return fn.take_along_axis(x, fn.where(steps < ends, ends - 1 - steps, steps), time)
