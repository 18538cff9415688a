"""Scans along an axis (or over `x` flattened, as in NumPy), and differences."""

from __future__ import annotations

from typing import Any

from graphcore.ir import dims, ops
from graphcore.ir.dtypes import BOOL
from graphcore.language.functions.arguments import integer, one_axis, or_flattened
from graphcore.language.functions.naming import operation
from graphcore.language.functions.operands import unwrap
from graphcore.language.functions.reductions import accumulated
from graphcore.language.tensor import Tensor

__all__ = ["cummax", "cummin", "cumprod", "cumsum", "diff"]


def _scan(scan: ops.Scan, x: Tensor, axis: int | None, dtype: Any = None) -> Tensor:
    node, axis = or_flattened(scan.name, unwrap(scan.name, x), axis)
    node = node if scan.reduction.combine.idempotent else accumulated(node, dtype)
    return x.graph.core.wrap(scan(node, axis=axis))


@operation
def cumsum(x: Tensor, axis: int | None = None, dtype: Any = None) -> Tensor:
    """The sum of each element and those before it."""
    return _scan(ops.cumsum, x, axis, dtype)


@operation
def cumprod(x: Tensor, axis: int | None = None, dtype: Any = None) -> Tensor:
    """The product of each element and those before it."""
    return _scan(ops.cumprod, x, axis, dtype)


@operation
def cummax(x: Tensor, axis: int | None = None) -> Tensor:
    """The greatest element so far; NaN from the first NaN on."""
    return _scan(ops.cummax, x, axis)


@operation
def cummin(x: Tensor, axis: int | None = None) -> Tensor:
    """The least element so far; NaN from the first NaN on."""
    return _scan(ops.cummin, x, axis)


@operation
def diff(x: Tensor, n: int = 1, axis: int = -1) -> Tensor:
    """Each element less the one before it, `n` times over. Of bools, whether the two differ."""
    node = unwrap("diff", x)
    axis = one_axis("diff", node, axis)
    for order in range(1, integer("diff", "n", n, 0) + 1):
        length = dims.maximum(x.shape[axis] - order, 0)
        later = ops.sliced(node, axis, node.shape[axis] - length, length)
        earlier = ops.sliced(node, axis, 0, length)
        node = ops.xor(later, earlier) if x.dtype == BOOL else later - earlier
        if length == 0:
            break
    return x.graph.core.wrap(node)
