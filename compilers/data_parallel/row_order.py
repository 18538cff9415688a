"""Follows the order of rows that share their axis with other sizes, as `Laps`.

A shard's elements stand for the whole batch's only while every cut falls between laps, and while
the operands of each op have their rows in one order. A draw or an `arange` has no order of its own:
it takes that of the rows which it meets, and is numbered to suit.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import accumulate

from graphcore.compilers.data_parallel.laps import Laps, joined
from graphcore.compilers.data_parallel.shards import Shards
from graphcore.ir import Kind, Module, Node, Size, ops


def numbered_by_laps(module: Module, shards: Shards) -> Module:
    """Writes each `iota` of several laps in terms of `iota`s of one, which ranks can number.

    It has to precede `cse`, which would merge those of two draws that are alike but for the order.
    """
    order = _RowOrder(module, shards)
    order.follow()
    order.infer()
    several = {
        node
        for node in order.numberings
        if (laps := order.laps.get(node)) and laps != Laps.one(order.length(node))
    }
    # An iota has no operands, so `rewrite` hands over the very node.
    return module.rewrite(lambda node: _numbered(node, order.laps[node]), several)


def check_row_order(module: Module, shards: Shards) -> None:
    """Refuses an op that cuts across rows, or pairs rows that are in different orders."""
    order = _RowOrder(module, shards)
    order.laps |= {node: Laps.one(order.length(node)) for node in order.numberings}
    order.follow()


def _numbered(iota: Node, laps: Laps) -> Node:
    """The same values as `iota`. Once split, each of its laps goes on from the rank before."""
    parts = []
    for start, length in zip([0, *accumulate(laps.lengths)], laps.lengths, strict=False):
        shape = laps.repeats, length
        period, offset = (ops.broadcasted(ops.dim(size=n), shape) for n in (laps.period, start))
        parts.append(
            ops.iota(shape=shape, axis=0) * period + offset + ops.iota(shape=shape, axis=1)
        )
    line = ops.concatenate(*parts, axis=1) if len(parts) > 1 else parts[0]
    axis = iota.attrs["axis"]
    upright = tuple(size if at == axis else 1 for at, size in enumerate(iota.shape))
    return ops.broadcasted(ops.reshaped(line, upright), iota.shape)


class _RowOrder:
    def __init__(self, module: Module, shards: Shards) -> None:
        self._shards = shards
        self.laps: dict[Node, Laps] = {}
        """Of the nodes for which they are known. They are not for an input of `4*batch`."""
        self._sources: dict[Node, list[Node]] = {}
        """Each node's operands that hold rows. Rows that are all alike fit any order, and are left
        out, as keys too."""
        self.numberings: list[Node] = []
        """The iotas that number the whole batch's rows, unlike those that pick a rank's own."""
        picking = {shards.origin(x) for node in module.nodes for x in shards.row_indices(node)}
        for node in module.nodes:
            numbers = node.op is ops.iota and shards.needs_others(node)
            sources = [x for x in node.operands if x in self._sources and shards.holds_rows(x)]
            if sources or numbers or (node.op is ops.input_ and shards.holds_rows(node)):
                self._sources[node] = sources
            if numbers and node not in picking:
                self.numberings.append(node)

    def length(self, node: Node) -> Size:
        return node.shape[self._axis(node)]

    def follow(self) -> None:
        """Works out the laps that a node's operands prove, and refuses an op that mixes rows."""
        for node, sources in self._sources.items():
            known = [self.laps[x] for x in sources if x in self.laps]
            if known and self._keeps_rows(node):
                if len(set(known)) > 1 and not self._moves_rows(node):
                    raise self._shards.refusal(node, "pairs rows that are in different orders")
                if laps := self._from_sources(node):
                    self.laps[node] = laps
                elif node.op in (ops.reshape, ops.slice_):
                    reason = f"cuts across the rows of {sources[0].spec}, to give {node.spec}"
                    raise self._shards.refusal(node, reason)
            if self._shards.holds_rows(node) and _is_one_dim(length := self.length(node)):
                self.laps.setdefault(node, Laps.one(length))

    def infer(self) -> None:
        """Spreads the known laps both ways. Where they do not reach, it takes the plainest."""
        self._spread()
        for node, sources in self._sources.items():
            if node.op is ops.slice_ and node in self.laps and sources[0] not in self.laps:
                start = node.attrs["starts"][self._axis(node)]
                if laps := self.laps[node].around(start, self.length(sources[0])):
                    self.laps[sources[0]] = laps
                    self._spread()
        for node in reversed(self._sources):
            is_open = node not in self.laps and self._shards.holds_rows(node)
            if is_open and any(x not in self.laps for x in self.numberings):
                self.laps[node] = Laps.one(self.length(node))
                self._spread()

    def _spread(self) -> None:
        count = None
        while count != len(self.laps):
            count = len(self.laps)
            for node in [*self._sources, *reversed(self._sources)]:
                if any(x not in self.laps for x in (node, *self._sources[node])):
                    for other, laps in self._implied(node):
                        if laps:
                            self.laps.setdefault(other, laps)

    def _implied(self, node: Node) -> Iterator[tuple[Node, Laps | None]]:
        """What the laps of `node` say of its operands', and theirs of its own."""
        sources, own = self._sources[node], self.laps.get(node)
        if not self._moves_rows(node):
            peers = self._peers(node)
            if node.op is ops.conform or len(set(map(self.length, peers))) == 1:
                laps = next((self.laps[x] for x in peers if x in self.laps), None)
                yield from ((x, laps and self._fitted(laps, x)) for x in peers)
        elif not own:
            yield node, self._from_sources(node)
        elif node.op is ops.reshape:
            [x] = sources
            yield x, own.reshaped(node.shape, self._axis(node), x.shape, self._axis(x))
        elif node.op is ops.concatenate:
            lengths = [x.shape[self._axis(node)] for x in node.operands]
            for x, start in zip(node.operands, [0, *accumulate(lengths)], strict=False):
                if x in sources:
                    yield x, own.sliced(start, self.length(x))

    def _from_sources(self, node: Node) -> Laps | None:
        sources, axis = self._sources[node], self._axis(node)
        known = [self.laps[x] for x in sources if x in self.laps]
        if not known or not self._moves_rows(node):
            return known[0] if known else None
        if node.op is ops.reshape:
            return known[0].reshaped(sources[0].shape, self._axis(sources[0]), node.shape, axis)
        if node.op is ops.slice_:
            return known[0].sliced(node.attrs["starts"][axis], self.length(node))
        if node.op is ops.concatenate and len(known) == len(sources):
            return joined([self.laps.get(x) or Laps.one(x.shape[axis]) for x in node.operands])
        return None

    def _fitted(self, laps: Laps, node: Node) -> Laps | None:
        """`laps` in terms of the dims of `node`, which `conform` may have written another way."""
        return laps.reshaped((laps.repeats * laps.period,), 0, (self.length(node),), 0)

    def _keeps_rows(self, node: Node) -> bool:
        """Not if it picks them by index, renames their dim, or adds some that fit any order."""
        peers = self._peers(node)
        if self._shards.row_indices(node) or node.op is ops.conform:
            return False
        if node.op is ops.reshape:
            # The algebra cannot follow sizes that only a call can show to be equal.
            return bool(peers[0].spec.size == peers[-1].spec.size != 0)
        if node.op is ops.concatenate and self._moves_rows(node):
            return self._sources[node] == [*node.operands]
        return self._moves_rows(node) or len(set(map(self.length, peers))) == 1

    def _moves_rows(self, node: Node) -> bool:
        if not self._shards.holds_rows(node) or not self._sources[node]:
            return False
        if node.op is ops.slice_ or node.op.kind in (Kind.PAD, Kind.ASSEMBLY):
            return any(x.shape[self._axis(node)] != self.length(node) for x in node.operands)
        return node.op is ops.reshape

    def _peers(self, node: Node) -> list[Node]:
        """Those among `node` and its operands that hold rows."""
        return [x for x in (node, *self._sources[node]) if self._shards.holds_rows(x)]

    def _axis(self, node: Node) -> int:
        return self._shards.axis(node) or 0


def _is_one_dim(size: Size) -> bool:
    return not isinstance(size, int) and bool(size.atom)
