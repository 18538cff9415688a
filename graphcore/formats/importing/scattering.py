"""Writes at positions that are data, with a reduction of the values that meet."""

from __future__ import annotations

from collections.abc import Sequence

from graphcore.formats.importing.operands import positions
from graphcore.ir import dims, dtypes
from graphcore.ir.dtypes import BOOL
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor
from graphcore.transforms.control import scan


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
        return _mean(x, index, updates)
    greatest, flat = reduction in ("max", "add"), x.ravel()
    offsets = x.graph.arange(dims.product(x.shape)).reshape(x.shape)[index].ravel()
    values = updates.ravel()
    if reduction == "mul" and x.dtype != BOOL:
        return _product(flat, offsets, values).reshape(x.shape)
    # Of a repeated index the last write stays, so writing in order leaves the extreme.
    order = fn.argsort(values, descending=not greatest)
    if not greatest and dtypes.is_float(x.dtype):
        order = fn.argsort(-values)  # This keeps NaN last.
    written = flat.at[offsets[order]].set(values[order])
    return (fn.maximum if greatest else fn.minimum)(flat, written).reshape(x.shape)


def _product(flat: Tensor, offsets: Tensor, values: Tensor) -> Tensor:
    """Writes the running product of each offset's values, of which the last stays."""
    order = fn.argsort(offsets)
    offsets = offsets[order]

    def step(last: list[Tensor], row: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        offset, old, value = row
        product = fn.where(offset == last[0], last[1], old) * value
        return [offset, product], product

    start = [flat.graph.constant(-1, offsets.dtype), flat.graph.ones((), flat.dtype)]
    return flat.at[offsets].set(scan(step, start, [offsets, flat[offsets], values[order]])[1])


def _mean(x: Tensor, index: tuple[Tensor, ...], updates: Tensor) -> Tensor:
    """Averages each element with its updates. Integers round down, and never overflow."""
    if dtypes.is_float(x.dtype):
        return x.at[index].add(updates) / fn.ones_like(x).at[index].add(1)
    wide = dtypes.UINT64 if x.dtype == dtypes.UINT64 else dtypes.INT64
    counts = fn.ones_like(x, wide).at[index].add(1)
    old, new, shares = x.astype(wide), updates.astype(wide), counts[index]
    rests = (old % counts).at[index].add(new % shares)
    return ((old // counts).at[index].add(new // shares) + rests // counts).astype(x.dtype)
