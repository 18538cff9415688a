"""Writes at positions that are data, with a reduction of the values that meet."""

from __future__ import annotations

from collections.abc import Sequence

from graphcore.formats.errors import UnsupportedError
from graphcore.formats.importing.operands import positions
from graphcore.ir import dims, dtypes
from graphcore.ir.dtypes import BOOL
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor


def element_index(indices: Tensor, axis: int) -> tuple[Tensor, ...]:
    """Builds an index of `indices` on `axis`, and each element's position on the others."""
    return tuple(indices if at == axis else positions(indices, at) for at in range(indices.ndim))


def scattered(x: Tensor, index: Sequence[Tensor], updates: Tensor, reduction: str) -> Tensor:
    """Combines `updates` with `x[index]`, by "none", "add", "mean", "mul", "max" or "min"."""
    index = tuple(index)
    if reduction == "none":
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
    offsets = x.graph.arange(dims.product(x.shape)).reshape(x.shape)[index].ravel()
    values = updates.ravel()
    order = fn.argsort(values, descending=not greatest)
    if not greatest and dtypes.is_float(x.dtype):
        order = fn.argsort(-values)  # This keeps NaN last.
    written = flat.at[offsets[order]].set(values[order])
    return (fn.maximum if greatest else fn.minimum)(flat, written).reshape(x.shape)
