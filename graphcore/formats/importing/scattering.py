"""Writes at positions that are data, with a reduction of the values that meet."""

from __future__ import annotations

from collections.abc import Sequence

from graphcore.formats.importing.operands import positions
from graphcore.ir import dtypes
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
        return _mean(x, index, updates)
    if reduction == "mul" and x.dtype != BOOL:
        return x.at[index].mul(updates)
    # A sum of bools is their maximum, and a product their minimum.
    return x.at[index].max(updates) if reduction in ("max", "add") else x.at[index].min(updates)


def _mean(x: Tensor, index: tuple[Tensor, ...], updates: Tensor) -> Tensor:
    """Averages each element with its updates. Integers round down, and never overflow."""
    if dtypes.is_float(x.dtype):
        return x.at[index].add(updates) / fn.ones_like(x).at[index].add(1)
    wide = dtypes.UINT64 if x.dtype == dtypes.UINT64 else dtypes.INT64
    counts = fn.ones_like(x, wide).at[index].add(1)
    old, new, shares = x.astype(wide), updates.astype(wide), counts[index]
    rests = (old % counts).at[index].add(new % shares)
    return ((old // counts).at[index].add(new // shares) + rests // counts).astype(x.dtype)
