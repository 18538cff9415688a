"""Functions that pick elements by positions held in tensors."""

from __future__ import annotations

from typing import Any

from graphcore.errors import ShapeError
from graphcore.ir import Node, TensorSpec, dtypes, ops
from graphcore.ir.dtypes import INT64
from graphcore.ir.ops.indexing import along_axis
from graphcore.ir.ops.movement import replaced
from graphcore.language.functions.arguments import count_of, one_axis, or_flattened
from graphcore.language.functions.indexing import checked, index_node
from graphcore.language.functions.naming import operation
from graphcore.language.functions.operands import (
    Operand,
    broadcast_shapes,
    graph_of,
    node_of,
    result_dtype,
    stretched,
)
from graphcore.language.tensor import Tensor

__all__ = ["one_hot", "take", "take_along_axis"]


def taken(x: Node, index: Node, axis: int) -> Node:
    """`x` at positions along `axis` that are known to be in range. Their axes take its place."""
    gathered = ops.gather(x, index, axes=(axis,))
    rest = range(index.ndim, gathered.ndim)
    return ops.permuted(gathered, [*rest[:axis], *range(index.ndim), *rest[axis:]])


def taken_along(x: Node, index: Node, axis: int) -> Node:
    """For each position in `index`, the element of `x` there on `axis`, and in line on the rest."""
    zeros = ops.filled(TensorSpec(index.shape, INT64), 0)
    indices = (
        zeros if x.shape[at] == 1 and at != axis else own
        for at, own in enumerate(along_axis(index, axis))
    )
    return ops.gather(x, *indices, axes=tuple(range(x.ndim)))


@operation
def take(x: Operand, indices: Operand, axis: int | None = None) -> Tensor:
    """The elements at `indices` along `axis`, or else of `x` flattened."""
    graph = graph_of("take", [x, indices])
    node, axis = or_flattened("take", node_of(graph, x, "take", result_dtype("take", [x])), axis)
    index = checked("take", index_node("take", graph, indices), node.shape[axis])
    return graph.core.wrap(taken(node, index, axis))


@operation
def take_along_axis(x: Operand, indices: Operand, axis: int | None = -1) -> Tensor:
    """Picks from each line along `axis` by that line's own indices. The other axes broadcast."""
    op = "take_along_axis"
    graph = graph_of(op, [x, indices])
    node, axis = or_flattened(op, node_of(graph, x, op, result_dtype(op, [x])), axis)
    index = index_node(op, graph, indices)
    shape = broadcast_shapes([replaced(node.shape, axis, 1), index.shape])
    if shape is None or index.ndim != node.ndim:
        raise ShapeError(
            f"{op}: the indices {index.spec} must have as many axes as {node.spec}, and broadcast "
            f"with it on all but axis {axis}"
        )
    own = [has if has == 1 else needs for has, needs in zip(node.shape, shape, strict=True)]
    node = ops.conformed(node, replaced(own, axis, node.shape[axis]), op)
    index = stretched(op, checked(op, index, node.shape[axis]), shape)
    return graph.core.wrap(taken_along(node, index, axis))


@operation
def one_hot(indices: Tensor, num_classes: Any, dtype: Any = "int64", axis: int = -1) -> Tensor:
    """A new `axis` of `num_classes` zeros, with a one at each index. None may be negative."""
    graph, classes = graph_of("one_hot", [indices]), count_of("one_hot", "num_classes", num_classes)
    index = checked("one_hot", index_node("one_hot", graph, indices), classes, wrap=False)
    axis = one_axis("one_hot", index, axis, index.ndim + 1)
    places = ops.iota(shape=(*index.shape[:axis], classes, *index.shape[axis:]), axis=axis)
    hot = ops.equal(places, ops.spread(index, places, (axis,)))
    return graph.core.wrap(ops.converted(hot, dtypes.as_dtype(dtype)))
