"""Finds the rows of a table that a gradient comes from, so that a step can leave the rest alone."""

from __future__ import annotations

from graphcore.compilers.row_updates import adds_rows
from graphcore.ir import Node, TensorSpec, ops
from graphcore.ir.dtypes import INT32
from graphcore.language.tensor import Tensor


def look_ups_of(gradient: Node) -> list[Node]:
    """Returns the look-ups whose gradients it is the sum of, perhaps scaled; or else none."""
    found, pending = dict[Node, None](), [gradient]
    while pending:
        node = pending.pop()
        wholes = [x for x in node.operands if x.op not in (ops.broadcast, ops.full)]
        if adds_rows(node):
            found[node] = None
        elif node.op in (ops.add, ops.copy, ops.cast):
            pending += node.operands
        elif len(wholes) == 1 and (
            node.op is ops.mul or (node.op is ops.div and wholes[0] is node.operands[0])
        ):
            pending += wholes
        else:
            return []
    return list(found)


def touched_rows(gradient: Tensor, look_ups: list[Node]) -> Tensor:
    """Returns whether each element lies in a row that was looked up."""
    counts = []
    for index in dict.fromkeys(node.operands[2] for node in look_ups):
        zeros, ones = (
            ops.filled(TensorSpec(shape, INT32), value)
            for shape, value in [(gradient.shape[:1], 0), (index.shape, 1)]
        )
        counts.append(ops.scatter_add(zeros, ones, index, axes=(0,)))
    rows = ops.not_equal(sum(counts[1:], counts[0]), 0)
    return gradient.graph.core.wrap(ops.spread(rows, gradient.node, tuple(range(1, gradient.ndim))))
