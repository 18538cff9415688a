"""Sorting. It is stable in both directions, and NaN counts as the greatest value."""

from __future__ import annotations

from typing import Any, NamedTuple

from graphcore.functions.arguments import count_of, flag, one_axis, or_flattened
from graphcore.functions.gathering import taken_along
from graphcore.functions.naming import operation
from graphcore.functions.operands import unwrap
from graphcore.ir import ops
from graphcore.tensor import Tensor


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


@operation
def argsort(x: Tensor, axis: int | None = -1, descending: bool = False) -> Tensor:
    """The positions that put `axis` in order."""
    node, axis = or_flattened("argsort", unwrap("argsort", x), axis)
    order = ops.argsort(node, axis=axis, descending=flag("argsort", "descending", descending))
    return x.graph._wrap(order)


@operation
def sort(x: Tensor, axis: int | None = -1, descending: bool = False) -> Tensor:
    """`x` in order along `axis`."""
    node, axis = or_flattened("sort", unwrap("sort", x), axis)
    order = ops.argsort(node, axis=axis, descending=flag("sort", "descending", descending))
    return x.graph._wrap(taken_along(node, order, axis))


@operation
def top_k(x: Tensor, k: Any, axis: int = -1, largest: bool = True) -> TopK:
    """The `k` greatest (or least) elements along `axis`, the best first, and their positions."""
    node, count = unwrap("top_k", x), count_of("top_k", "k", k)
    axis = one_axis("top_k", node, axis)
    complaint = f"top_k: cannot take {count} elements from axis {axis} of {x.spec}"
    node = ops.requiring(node, count, x.shape[axis], complaint)
    node = ops.requiring(node, 0, count, complaint)
    order = ops.argsort(node, axis=axis, descending=flag("top_k", "largest", largest))
    best = ops.sliced(order, axis, 0, count)
    return TopK(x.graph._wrap(taken_along(node, best, axis)), x.graph._wrap(best))
