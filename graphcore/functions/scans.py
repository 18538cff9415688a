"""Running totals along an axis. With no `axis`, they run over `x` flattened, as in NumPy."""

from __future__ import annotations

from typing import Any

from graphcore.functions.arguments import or_flattened
from graphcore.functions.naming import operation
from graphcore.functions.operands import unwrap
from graphcore.functions.reductions import accumulated
from graphcore.ir import Node, ops
from graphcore.tensor import Tensor


def _scan(scan: ops.Scan, node: Node, axis: int | None) -> Node:
    node, axis = or_flattened(scan.name, node, axis)
    return scan(node, axis=axis)


@operation
def cumsum(x: Tensor, axis: int | None = None, dtype: Any = None) -> Tensor:
    """The sum of each element and those before it."""
    node = _scan(ops.cumsum, accumulated(unwrap("cumsum", x), dtype), axis)
    return x.graph._wrap(node)


@operation
def cumprod(x: Tensor, axis: int | None = None, dtype: Any = None) -> Tensor:
    """The product of each element and those before it."""
    node = _scan(ops.cumprod, accumulated(unwrap("cumprod", x), dtype), axis)
    return x.graph._wrap(node)


@operation
def cummax(x: Tensor, axis: int | None = None) -> Tensor:
    """The greatest element so far; NaN from the first NaN on."""
    node = _scan(ops.cummax, unwrap("cummax", x), axis)
    return x.graph._wrap(node)


@operation
def cummin(x: Tensor, axis: int | None = None) -> Tensor:
    """The least element so far; NaN from the first NaN on."""
    node = _scan(ops.cummin, unwrap("cummin", x), axis)
    return x.graph._wrap(node)
