"""Finds the rows of a table that a gradient comes from, so that a step can leave the rest alone."""

from __future__ import annotations

from graphcore.compilers.row_updates import adds_rows
from graphcore.ir import Node, TensorSpec, ops
from graphcore.ir.dtypes import INT32
from graphcore.language.tensor import Tensor


def look_ups_of(gradient: Node) -> list[Node] | None:
    """Returns the look-ups whose gradients it is the sum of, perhaps scaled, if it is that."""
    found, pending = dict[Node, None](), [gradient]
    while pending:
        if ops.is_zero(node := pending.pop()):  # An unused table: the sum of no look-ups.
            continue
        wholes = [x for x in node.operands if x.op not in (ops.broadcast, ops.full)]
        wholes = wholes or list(filter(ops.is_zero, node.operands))
        if adds_rows(node):
            found[node] = None
        elif node.op in (ops.add, ops.copy, ops.cast):
            pending += node.operands
        elif len(wholes) == 1 and (
            node.op is ops.mul or (node.op is ops.div and wholes[0] is node.operands[0])
        ):
            pending += wholes
        else:
            return None
    return list(found)


def touched_rows(gradient: Tensor, look_ups: list[Node]) -> Tensor:
    """Returns whether each element lies in a row that was looked up."""
    counts = zeros = ops.filled(TensorSpec(gradient.shape[:1], INT32), 0)
    for index in dict.fromkeys(node.operands[2] for node in look_ups):
        ones = ops.filled(TensorSpec(index.shape, INT32), 1)
        counts += ops.scatter_add(zeros, ones, index, axes=(0,))
    rows = ops.not_equal(counts, 0)
    return gradient.graph.core.wrap(ops.spread(rows, gradient.node, tuple(range(1, gradient.ndim))))
