"""The errors of a call that kernels run: sizes too large to index, and a check that fails."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from graphcore.errors import GraphError, ShapeError
from graphcore.ir import Module, Node, dims
from graphcore.ir.dims import BinaryOp, Size
from graphcore.ir.dtypes import INT64
from graphcore.ir.limits import MAX_INTEGER
from graphcore.ir.op import evaluate

MAX_ELEMENTS = 1 << 60
"""No index into a tensor this large, stored or not, overflows 64 bits."""


class SizeLimit:
    """Refuses the dims at which a tensor has too many elements, or a size overflows."""

    def __init__(self, module: Module) -> None:
        nodes = list(module.all_nodes())
        self._nodes = {node.spec.size: node for node in nodes}
        self._expressions = {n: node for node in nodes for n in node.sizes() if not n.name}

    def check(self, sizes: Mapping[str, int]) -> None:
        for size, node in self._nodes.items():
            if dims.evaluate(size, sizes) > MAX_ELEMENTS:
                raise ShapeError(f"{node.op.name}: {node.spec} has too many elements", node.source)
        # Constraints are checked in Python's integers, and say nothing of a value that wraps.
        for size, node in self._expressions.items():
            if _magnitude(size, sizes) > MAX_INTEGER:
                raise ShapeError(f"{node.op.name}: {size} overflows 64 bits", node.source)


def _magnitude(size: Size, sizes: Mapping[str, int]) -> int:
    """The most that a kernel can meet on its way to the value of `size`."""
    total = inner = 0
    for monomial, factor in dims.terms(size).items():
        for atom in monomial:
            factor *= dims.evaluate(atom.dim, sizes) or 1
            if isinstance(atom, BinaryOp):
                inner = max(inner, _magnitude(atom.left, sizes), _magnitude(atom.right, sizes))
        total += abs(factor)
    return max(total, inner)


def error_at(node: Node, word: int, sizes: Mapping[str, int]) -> GraphError:
    """The error of the check `node`, from its reference evaluation of the int64 `word` at fault."""
    try:
        evaluate(node, [np.array(word, INT64).astype(node.operands[0].dtype)], sizes)
    except GraphError as error:
        return error
    raise AssertionError(f"a kernel failed {node} on {word}, which passes")
