"""Bisection in a sorted table."""

from __future__ import annotations

from graphcore.compilers.control.tracing import LoopTrace
from graphcore.errors import ShapeError
from graphcore.ir import Node, TensorSpec, dtypes, ops
from graphcore.ir.dtypes import INT64
from graphcore.ir.ops.control import UNBOUNDED
from graphcore.language.functions.arguments import choice
from graphcore.language.functions.indexing import checked, index_node
from graphcore.language.functions.naming import operation
from graphcore.language.functions.operands import Operand, graph_of, may_match, promoted
from graphcore.language.tensor import Tensor

__all__ = ["searchsorted"]


@operation
def searchsorted(a: Operand, v: Operand, side: str = "left", sorter: Operand = None) -> Tensor:
    """The positions at which to insert `v` into the sorted vector `a`, to keep it in order.

    With `side="right"` a value goes after its equals. `sorter` holds the positions that put `a` in
    order, if it is not. NaN counts as the greatest value, as it does in `sort`.
    """
    op = "searchsorted"
    is_right = choice(op, "side", side, ["left", "right"]) == "right"
    graph, (table, values) = graph_of(op, [a, v]), promoted(op, [a, v])
    if table.ndim != 1:
        raise ShapeError(f"{op}: searches a vector, not {table.spec}; `vmap` it for several")
    if sorter is not None:
        order = index_node(op, graph, sorter)
        if not may_match(order.shape, table.shape):
            raise ShapeError(f"{op}: the sorter {order.spec} does not fit {table.spec}")
        order = checked(op, ops.conformed(order, table.shape, op), table.shape[0], wrap=False)
        table = ops.gather(table, order, axes=(0,))
    return graph.core.wrap(insertion_points(table, values, is_right))


def insertion_points(table: Node, values: Node, is_right: bool) -> Node:
    """Bisects the last axis of `table`. Its other axes, if any, are the first ones of `values`.

    A result is from `first` to `first + length`. Each step halves the length, whatever it finds,
    so all values take the same steps: in one kernel if the length is fixed, and else in a loop.
    """
    first, length = ops.filled(TensorSpec(values.shape, INT64), 0), table.shape[-1]

    def advanced(first: Node, half: Node) -> Node:
        rows = (ops.iota(shape=values.shape, axis=axis) for axis in range(table.ndim - 1))
        found = ops.gather(table, *rows, first + (half - 1), axes=tuple(range(table.ndim)))
        return ops.where(_goes_after(values, found, is_right), first + half, first)

    if isinstance(length, int):
        while length:
            first = advanced(first, ops.filled(first.spec, length - length // 2))
            length //= 2
        return first
    loop, size = LoopTrace(), ops.dim(size=length)
    goes_on, left, first = map(loop.carry, [size > 0, size, first])
    with loop:
        rest = ops.shift_right(left, 1)
        half = ops.broadcasted(left - rest, values.shape)
        loop.nexts = {goes_on: rest > 0, left: rest, first: advanced(first, half)}
    return loop.while_(UNBOUNDED)[first]


def _goes_after(value: Node, entry: Node, is_right: bool) -> Node:
    after = entry <= value if is_right else entry < value
    if not dtypes.is_float(value.dtype):
        return after
    is_nan = ops.not_equal(value, value)
    return after | (is_nan if is_right else is_nan & ops.equal(entry, entry))
