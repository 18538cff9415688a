"""Counts one node's arithmetic, and the memory that it touches, for profiles."""

from __future__ import annotations

import math
from collections.abc import Mapping

from graphcore.compilers.cost import Cost
from graphcore.compilers.kernels.counting import is_arithmetic
from graphcore.ir import Kind, Node, dims, ops
from graphcore.ir.spec import resolve_shape


def node_cost(node: Node, sizes: Mapping[str, int]) -> Cost:
    if node.op.kind in (Kind.VIEW, Kind.RESULT):
        return Cost(0, 0)
    written = dims.evaluate(node.spec.nbytes, sizes)
    read = {x: _held(x, sizes) for x in node.operands}
    if node.op is ops.gather:
        read[node.operands[0]] = min(read[node.operands[0]], written)
    flops = _operations(node, sizes) if is_arithmetic(node.op, node.dtype) else 0
    return Cost(flops, written + sum(read.values()))


def _operations(node: Node, sizes: Mapping[str, int]) -> int:
    shapes = [resolve_shape(x.shape, sizes) for x in node.operands]
    if node.op is ops.contract:
        left, right, _ = node.attrs["subscripts"].labels
        extents = dict(zip([*left, *right], shapes[0] + shapes[1], strict=True))
        return 2 * math.prod(extents.values())
    if node.op is ops.recurrence:
        return 2 * math.prod(shapes[0])
    if isinstance(node.op, ops.CombiningScatter):
        return math.prod(shapes[1])
    counted = node.op.kind in (Kind.ELEMENTWISE, Kind.REDUCTION, Kind.SCAN, Kind.CONTRACTION)
    return math.prod(shapes[0]) if counted else 0


def _held(node: Node, sizes: Mapping[str, int]) -> int:
    """Counts the bytes behind an operand: few, if it is a broadcast or a repeated number."""
    least = dims.evaluate(node.spec.nbytes, sizes)
    while node.op.kind is Kind.VIEW:
        node = node.operands[0]
        least = min(least, dims.evaluate(node.spec.nbytes, sizes))
    return 0 if node.op is ops.full else least
