"""Running totals along an axis (or over `x` flattened, as in NumPy), and differences."""

from __future__ import annotations

from typing import Any

from graphcore.ir import Node, dims, ops
from graphcore.ir.dtypes import BOOL
from graphcore.language.functions.arguments import integer, one_axis, or_flattened
from graphcore.language.functions.naming import operation
from graphcore.language.functions.operands import unwrap
from graphcore.language.functions.reductions import accumulated
from graphcore.language.tensor import Tensor


def _scan(scan: ops.Scan, node: Node, axis: int | None) -> Node:
    node, axis = or_flattened(scan.name, node, axis)
    return scan(node, axis=axis)


@operation
def cumsum(x: Tensor, axis: int | None = None, dtype: Any = None) -> Tensor:
    """The sum of each element and those before it."""
    node = _scan(ops.cumsum, accumulated(unwrap("cumsum", x), dtype), axis)
    return x.graph.core.wrap(node)


@operation
def cumprod(x: Tensor, axis: int | None = None, dtype: Any = None) -> Tensor:
    """The product of each element and those before it."""
    node = _scan(ops.cumprod, accumulated(unwrap("cumprod", x), dtype), axis)
    return x.graph.core.wrap(node)


@operation
def cummax(x: Tensor, axis: int | None = None) -> Tensor:
    """The greatest element so far; NaN from the first NaN on."""
    node = _scan(ops.cummax, unwrap("cummax", x), axis)
    return x.graph.core.wrap(node)


@operation
def cummin(x: Tensor, axis: int | None = None) -> Tensor:
    """The least element so far; NaN from the first NaN on."""
    node = _scan(ops.cummin, unwrap("cummin", x), axis)
    return x.graph.core.wrap(node)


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
