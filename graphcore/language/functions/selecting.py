"""Functions whose results have sizes that depend on values. Each such size is a new dim."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from graphcore.errors import ShapeError
from graphcore.ir import Node, TensorSpec, dims, dtypes, ops
from graphcore.ir.dtypes import BOOL, INT64
from graphcore.language.functions.arguments import flag, or_flattened
from graphcore.language.functions.naming import operation
from graphcore.language.functions.operands import size_filled, unwrap
from graphcore.language.tensor import Tensor

if TYPE_CHECKING:
    from graphcore.language.graph import Graph

__all__ = ["nonzero", "unique"]


def true_places(op: str, graph: Graph, mask: Node) -> Node:
    """Returns the positions, in row-major order, at which `mask` holds."""
    flat = ops.reshaped(mask, (mask.spec.size,))
    ones = ops.cast(flat, dtype=INT64)
    count = graph.core.tensors.bound_dim(op, ops.sum_(ones, axes=(0,)))
    # Each goes to its rank among them, and all the others to one place beyond.
    ranks = ops.where(flat, ops.cumsum(ones, axis=0) - 1, size_filled(flat.shape, count))
    blank = ops.filled(TensorSpec((count + 1,), INT64), 0)
    places = ops.scatter_set(blank, ops.iota(shape=flat.shape, axis=0), ranks, axes=(0,))
    return ops.sliced(places, 0, 0, count)


def true_indices(op: str, graph: Graph, mask: Node) -> list[Node]:
    """Returns, for each axis, the indices of the elements at which `mask` holds."""
    places, indices = true_places(op, graph, mask), list[Node]()
    for size in reversed(mask.shape[1:]):
        divisor = size_filled(places.shape, dims.maximum(size, 1))
        indices.insert(0, ops.mod(places, divisor))
        places = ops.floor_div(places, divisor)
    return [places, *indices]


@operation
def nonzero(x: Tensor) -> tuple[Tensor, ...]:
    """For each axis, the indices of the elements that are not 0, in row-major order."""
    if not (node := unwrap("nonzero", x)).ndim:
        raise ShapeError(f"nonzero: needs an axis, but got {x.spec}")
    indices = true_indices("nonzero", x.graph, ops.converted(node, BOOL))
    return tuple(map(x.graph.core.wrap, indices))


@operation
def unique(
    x: Tensor,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> Any:
    """The different elements of `x` in order, or its different slices along `axis`, as in NumPy.

    Each gets its gradient where it first occurs. All NaNs count as one element.
    """
    op = "unique"
    (node, at), graph = or_flattened(op, unwrap(op, x), axis), x.graph
    rows = ops.permuted(node, moved := (at, *(a for a in range(node.ndim) if a != at)))
    table = ops.reshaped(rows, (length := rows.shape[0], dims.product(rows.shape[1:])))
    order = _lexical_order(table)
    steps, ordered = ops.iota(shape=(length,), axis=0), ops.gather(table, order, axes=(0,))
    before = ops.gather(ordered, ops.maximum(steps - 1, 0), axes=(0,))
    differs = ops.not_equal(ordered, before)
    if dtypes.is_float(x.dtype) and node.ndim == 1:
        differs &= ops.equal(before, before)
    is_first = ops.max_(differs, axes=(1,)) | ops.equal(steps, 0)

    starts = true_places(op, graph, is_first)
    index = ops.gather(order, starts, axes=(0,))
    groups = ops.cumsum(ops.cast(is_first, dtype=INT64), axis=0) - 1
    inverse = ops.scatter_set(ops.filled(groups.spec, 0), groups, order, axes=(0,))
    counts = ops.scatter_add(
        ops.filled(starts.spec, 0), ops.filled(groups.spec, 1), groups, axes=(0,)
    )
    extras = {
        "return_index": (return_index, index),
        "return_inverse": (
            return_inverse,
            ops.reshaped(inverse, x.shape) if axis is None else inverse,
        ),
        "return_counts": (return_counts, counts),
    }
    results = [ops.permuted(ops.gather(rows, index, axes=(0,)), ops.inverse(moved))]
    results += (extra for name, (is_wanted, extra) in extras.items() if flag(op, name, is_wanted))
    return tuple(map(graph.core.wrap, results)) if results[1:] else graph.core.wrap(results[0])


def _lexical_order(table: Node) -> Node:
    """Returns the order of a matrix's rows, by a stable sort on each column from the last."""
    length, width = table.shape
    if not isinstance(width, int):
        raise ShapeError(f"unique: the slices that it compares need a fixed size, not {width}")
    order = ops.iota(shape=(length,), axis=0)
    for at in reversed(range(width)):
        column = ops.gather(ops.reshaped(ops.sliced(table, 1, at, 1), (length,)), order, axes=(0,))
        order = ops.gather(
            order, ops.argsort(column, axis=0, descending=False, count=length), axes=(0,)
        )
    return order
