"""Sums over the steps of a scan, such as the gradient of a weight that its body captures.

A sum of products is best made after the loop, as one product of the stacked factors. Where those
would take too much memory, it is a carry.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce

from graphcore.compilers.control.tracing import LoopTrace
from graphcore.ir import Node, TensorSpec, dims, dtypes, ops
from graphcore.ir.ops.contraction import LETTERS

MAX_STACKED = 4
"""The stacked factors may be so many times the carries and the rows that a step reads anyway."""

MIN_STACKED_TOTAL = 64
"""A total of fewer elements costs a step less to add to than its factors cost to store."""

_LINEAR_VIEWS = ops.copy, ops.permute, ops.reshape, ops.conform


class Totals:
    def __init__(
        self,
        loop: LoopTrace,
        rows: Sequence[Node],
        stacked: Sequence[Node],
        terms: Sequence[Node | None],
    ) -> None:
        """Readies `loop` to sum each of `terms`. It reads `rows`, and `stacked` cost no more."""
        self._loop, self._terms = loop, terms
        self._room = MAX_STACKED * sum(dims.estimate(row.spec.nbytes) for row in rows)
        self._free = {*rows, *stacked}
        self.factors: list[Node] = []
        """What the loop has to stack."""
        self._carries: dict[Node, Node] = {}
        for term in dict.fromkeys(filter(None, terms)):
            if not self._stacks(term):
                self._carry(term)

    def finished(
        self, lasts: Mapping[Node, Node], stacks: Mapping[Node, Node]
    ) -> Iterator[Node | None]:
        """Yields the total of each term, given the loop's last carries and its stacks."""
        for term in self._terms:
            if term in self._carries:
                yield ops.converted(lasts[self._carries[term]], term.dtype)
            else:
                yield term and reduce(ops.add, (_total(x, stacks) for x in self._addends(term)))

    def _addends(self, term: Node) -> list[Node]:
        """Takes apart the chain of sums that autodiff has made of a tensor's several uses."""
        found = []
        while term.op is ops.add and self._loop.is_inside(term):
            term, last = term.operands
            found.append(last)
        return [term, *reversed(found)]

    def _stacks(self, term: Node) -> bool:
        """Stacks the factors of `term`, if it has some and there is room."""
        sums = list(map(_under_views, self._addends(term)))
        if dims.estimate(term.spec.size) < MIN_STACKED_TOTAL:
            return False
        if not all(x.op in (ops.contract, ops.sum_) and self._loop.is_inside(x) for x in sums):
            return False
        factors = dict.fromkeys(x for each in sums for x in each.operands if x not in self.factors)
        needed = sum(dims.estimate(x.spec.nbytes) for x in factors if not self._is_free(x))
        if needed > self._room:
            return False
        self._room -= needed
        self.factors += factors
        return True

    def _is_free(self, factor: Node) -> bool:
        """Whether it is stacked already."""
        while factor.op is ops.copy and factor not in self._free:
            [factor] = factor.operands
        return factor in self._free

    def _carry(self, term: Node) -> None:
        spec = TensorSpec(term.shape, dtypes.compute_dtype(term.dtype))
        total = self._carries[term] = self._loop.carry(ops.filled(spec, 0))
        with self._loop:
            self._loop.nexts[total] = reduce(_plus, self._addends(term), total)


def _plus(total: Node, term: Node) -> Node:
    """Adds `term`. The few rows of an embedding's gradient go straight to their places."""
    if term.op is ops.scatter_add and ops.is_zero(term.operands[0]):
        _, rows, *indices = term.operands
        return ops.scatter_add(total, ops.upcast(rows), *indices, **term.attrs)
    return total + ops.upcast(term)


def _under_views(node: Node) -> Node:
    while node.op in _LINEAR_VIEWS:
        [node] = node.operands
    return node


def _total(term: Node, stacks: Mapping[Node, Node]) -> Node:
    if term.op in _LINEAR_VIEWS:
        return term.with_operands([_total(term.operands[0], stacks)])
    if term.op is ops.sum_:
        axes = [0, *(axis + 1 for axis in term.attrs["axes"])]
        return ops.sum_(stacks[term.operands[0]], axes=axes)
    left, right, out = term.attrs["subscripts"].labels
    step, (a, b) = next(x for x in LETTERS if x not in left + right), term.operands
    return ops.contracted(stacks[a], step + left, stacks[b], step + right, out)
