"""Tells which nodes hold a rank's own rows of the batch, and which ops can work on those alone.

A node's shape tells: its rows lie along the axis whose size is a multiple of a sharded dim.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from graphcore.compilers.fusion.accesses import is_sequential
from graphcore.errors import UsageError
from graphcore.ir import Kind, Node, Size, dims, ops
from graphcore.ir.constraints import Constraint
from graphcore.ir.dims import Symbol


class Shards:
    def __init__(self, names: Iterable[str], constraints: Sequence[Constraint]) -> None:
        """Shards `names`, and any dim that has to equal a sharded size, as the labels' might."""
        self.names = set(names)
        sides = [(need.left, need.right) for need in constraints if need.relation == "=="]
        sides += [(right, left) for left, right in sides]
        while found := [
            other
            for size, equal in sides
            if self.mentioned(size) and not self.mentioned(equal)
            if len(other := dims.symbols([equal])) == 1
        ]:
            self.names.update(*found)

    def mentioned(self, size: Size) -> bool:
        return not self.names.isdisjoint(dims.symbols([size]))

    def adds_up(self, size: Size) -> bool:
        """Whether the whole batch's `size` is the sum of the shards': each term has one dim."""
        factors = ([a for a in term if self.mentioned(a.dim)] for term in dims.terms(size))
        return all(len(own) == 1 and isinstance(own[0], Symbol) for own in factors)

    def axis(self, node: Node) -> int | None:
        """Returns the axis along which its rows lie, if it has any."""
        return next((at for at, size in enumerate(node.shape) if self.mentioned(size)), None)

    def holds_rows(self, node: Node) -> bool:
        return self.axis(node) is not None

    def reduces_rows(self, node: Node) -> bool:
        return not self.holds_rows(node) and any(map(self.holds_rows, node.operands))

    def needs_other_ranks(self, node: Node) -> bool:
        """Whether a primitive's value on one rank is not what the whole batch would give."""
        if node.op is ops.dim:
            return self.mentioned(node.attrs["size"])
        if node.op is ops.iota:
            return bool(self.axis(node) == node.attrs["axis"])
        return self.reduces_rows(node)

    def row_indices(self, node: Node) -> list[Node]:
        """Returns the operands that pick rows, which count from the shard's start."""
        if node.op is ops.check_index and self.mentioned(node.attrs["size"]):
            return [node.operands[0]]
        if node.op.kind not in (Kind.GATHER, Kind.SCATTER):
            return []
        axes = node.attrs["axes"]
        pairs = zip(node.operands[-len(axes) :], axes, strict=True)
        return [index for index, axis in pairs if axis == self.axis(node.operands[0])]

    def origin(self, index: Node) -> Node:
        """Returns the node whose values `index` has, past any casts, checks and reshapes."""
        while index.op.keeps_values:
            index = index.operands[0]
        return index

    def check(self, node: Node) -> None:
        """Refuses a primitive that needs other ranks' rows, and not just their reduction."""
        is_control = ops.producer(node).op.kind is Kind.CONTROL  # `loops.py` looks inside those.
        if not is_control and (reason := self.fault(node)):
            raise self.refusal(node, reason)

    def refusal(self, node: Node, reason: str) -> UsageError:
        return UsageError(
            f"cannot shard {', '.join(map(repr, sorted(self.names)))}: {node.op.name} "
            f"{reason}. Each rank has its own rows alone, and ranks share only sums, "
            "products, maxima and minima over the rows",
            node.source,
        )

    def fault(self, node: Node) -> str | None:
        """Returns the reason why a primitive cannot be sharded, if there is one."""
        op, axis = node.op, self.axis(node)
        sizes = [size for size in node.shape if self.mentioned(size)]
        if len(sizes) > 1:
            return f"gives {node.spec}, which pairs rows with other rows"
        if sizes and not self.adds_up(sizes[0]):
            return f"gives {node.spec}, which is not a multiple of the rows"
        if op is ops.variable and sizes:
            return f"{node.attrs['name']!r} would differ between ranks; make it an input"
        if not all(map(self._is_own_row, self.row_indices(node))):
            return "picks rows by an index other than arange"
        if self.reduces_rows(node):
            sums = op.kind is Kind.CONTRACTION or (op.kind is Kind.SCATTER and op.linear)
            reduces = sums or op.kind is Kind.REDUCTION
            return None if reduces else f"makes {node.spec} of particular rows"
        if axis is None:
            placed = op is not ops.dim and any(map(self.mentioned, node.sizes()))
            return "takes a position from the number of rows" if placed else None
        return self._mixing(node, axis)

    def _mixing(self, node: Node, axis: int) -> str | None:
        op, attrs = node.op, node.attrs
        if op is not ops.broadcast and set(map(self.axis, node.operands)) == {None}:
            return f"makes rows of {node.operands[0].spec}, whose sizes name no sharded dim"
        if is_sequential(node) and attrs["axis"] == axis:
            return "runs from row to row"
        if starts := attrs.get("starts"):
            # Whole multiples of the rows are what a concatenation along them, and back, gives.
            moved = any(self.mentioned(start) for at, start in enumerate(starts) if at != axis)
            fixed = not all(map(self.holds_rows, node.operands))
            if moved or fixed or attrs["steps"][axis] != 1 or not self.adds_up(starts[axis]):
                return "moves or picks rows by their places"
        if op is ops.reshape:
            [x] = node.operands
            old = self.axis(x) or 0
            regrouped = dims.product(x.shape[:old]) != dims.product(node.shape[:axis])
            if regrouped and x.shape[old] == node.shape[axis]:
                return f"deals the rows of {x.spec} out anew, as {node.spec}"
        return None

    def _is_own_row(self, index: Node) -> bool:
        return (origin := self.origin(index)).op is ops.iota and self.needs_other_ranks(origin)
