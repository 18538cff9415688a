"""Sorting. It is stable in both directions, and NaN counts as the greatest value."""

from __future__ import annotations

from typing import Any, NamedTuple

from graphcore.ir import Node, ops
from graphcore.language.functions.arguments import count_of, flag, one_axis, or_flattened
from graphcore.language.functions.gathering import taken_along
from graphcore.language.functions.naming import operation
from graphcore.language.functions.operands import unwrap
from graphcore.language.tensor import Tensor

__all__ = ["argsort", "sort", "top_k"]


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


def _order(op: str, x: Node, axis: int, descending: bool) -> Node:
    descending = flag(op, "descending", descending)
    return ops.argsort(x, axis=axis, descending=descending, count=x.shape[axis])


@operation
def argsort(x: Tensor, axis: int | None = -1, descending: bool = False) -> Tensor:
    """The positions that put `axis` in order."""
    node, axis = or_flattened("argsort", unwrap("argsort", x), axis)
    return x.graph.core.wrap(_order("argsort", node, axis, descending))


@operation
def sort(x: Tensor, axis: int | None = -1, descending: bool = False) -> Tensor:
    """`x` in order along `axis`."""
    node, axis = or_flattened("sort", unwrap("sort", x), axis)
    return x.graph.core.wrap(taken_along(node, _order("sort", node, axis, descending), axis))


@operation
def top_k(x: Tensor, k: Any, axis: int = -1, largest: bool = True) -> TopK:
    """The `k` greatest (or least) elements along `axis`, the best first, and their positions."""
    node, count = unwrap("top_k", x), count_of("top_k", "k", k)
    axis = one_axis("top_k", node, axis)
    best = ops.argsort(node, axis=axis, descending=flag("top_k", "largest", largest), count=count)
    return TopK(x.graph.core.wrap(taken_along(node, best, axis)), x.graph.core.wrap(best))
