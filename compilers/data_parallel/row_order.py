"""Follows the order of rows that share their axis with other sizes, as `RowRuns`.

A shard's elements stand for the whole batch's only while every cut falls between runs, and while
the operands of each op have their rows in one order. A draw or an `arange` has no order of its own:
it takes that of the rows which it meets, and is numbered to suit.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import accumulate

from graphcore.compilers.data_parallel.row_runs import RowRuns, joined
from graphcore.compilers.data_parallel.shards import Shards
from graphcore.ir import Kind, Module, Node, Size, ops


def number_by_runs(module: Module, shards: Shards) -> Module:
    """Writes each `iota` of several runs in terms of `iota`s of one, which ranks can number.

    It has to precede `cse`, which would merge those of two draws that are alike but for the order.
    """
    order = _RowOrder(module, shards)
    order.follow()
    order.infer()
    several = {
        node
        for node in order.numberings
        if (runs := order.runs.get(node)) and runs != RowRuns.one(order.length(node))
    }
    # An iota has no operands, so `rewrite` hands over the very node.
    return module.rewrite(lambda node: _numbered(node, order.runs[node]), several)


def check_row_order(module: Module, shards: Shards) -> None:
    """Refuses an op that cuts across rows, or pairs rows that are in different orders."""
    order = _RowOrder(module, shards)
    order.runs |= {node: RowRuns.one(order.length(node)) for node in order.numberings}
    order.follow()


def _numbered(iota: Node, runs: RowRuns) -> Node:
    """Rebuilds `iota` so that, once split, each of its runs goes on from the rank before."""
    parts = []
    for start, length in zip([0, *accumulate(runs.lengths)], runs.lengths, strict=False):
        shape = runs.repeats, length
        period, offset = (ops.broadcasted(ops.dim(size=n), shape) for n in (runs.period, start))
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
        self.runs: dict[Node, RowRuns] = {}
        """The runs of each node, where known. Those of an input of `4*batch` are not."""
        self._sources: dict[Node, list[Node]] = {}
        """Each node's operands that hold rows. Rows that are all alike fit any order, and are left
        out, as keys too."""
        self.numberings: list[Node] = []
        """The iotas that number the whole batch's rows, unlike those that pick a rank's own."""
        picking = {shards.origin(x) for node in module.nodes for x in shards.row_indices(node)}
        for node in module.nodes:
            numbers = node.op is ops.iota and shards.needs_other_ranks(node)
            if node.op.kind is Kind.CONTROL:
                continue  # Each of its results stands for it.
            read = (
                whole.operands
                if (whole := ops.producer(node)).op.kind is Kind.CONTROL
                else node.operands
            )
            sources = [x for x in read if x in self._sources and shards.holds_rows(x)]
            if sources or numbers or (node.op is ops.input_ and shards.holds_rows(node)):
                self._sources[node] = sources
            if numbers and node not in picking:
                self.numberings.append(node)

    def length(self, node: Node) -> Size:
        return node.shape[self._axis(node)]

    def follow(self) -> None:
        """Works out the runs that a node's operands prove, and refuses an op that mixes rows."""
        for node, sources in self._sources.items():
            known = [self.runs[x] for x in sources if x in self.runs]
            if known and self._keeps_rows(node):
                if len(set(known)) > 1 and not self._moves_rows(node):
                    raise self._shards.refusal(node, "pairs rows that are in different orders")
                if runs := self._from_sources(node):
                    self.runs[node] = runs
                elif node.op.kind is Kind.VIEW:
                    reason = f"cuts across the rows of {sources[0].spec}, to give {node.spec}"
                    raise self._shards.refusal(node, reason)
            if self._shards.holds_rows(node) and _is_one_dim(length := self.length(node)):
                self.runs.setdefault(node, RowRuns.one(length))

    def infer(self) -> None:
        """Propagates the known runs both ways. Where they do not reach, it takes the simplest."""
        self._propagate()
        for node, sources in self._sources.items():
            if node.op is ops.slice_ and node in self.runs and sources[0] not in self.runs:
                start = node.attrs["starts"][self._axis(node)]
                if runs := self.runs[node].around(start, self.length(sources[0])):
                    self.runs[sources[0]] = runs
                    self._propagate()
        for node in reversed(self._sources):
            is_open = node not in self.runs and self._shards.holds_rows(node)
            if is_open and any(x not in self.runs for x in self.numberings):
                self.runs[node] = RowRuns.one(self.length(node))
                self._propagate()

    def _propagate(self) -> None:
        count = None
        while count != len(self.runs):
            count = len(self.runs)
            for node in [*self._sources, *reversed(self._sources)]:
                if any(x not in self.runs for x in (node, *self._sources[node])):
                    for other, runs in self._implied(node):
                        if runs:
                            self.runs.setdefault(other, runs)

    def _implied(self, node: Node) -> Iterator[tuple[Node, RowRuns | None]]:
        """Yields the runs that those of `node` imply for its operands, or theirs for it."""
        sources, own = self._sources[node], self.runs.get(node)
        if not self._moves_rows(node):
            peers = self._peers(node)
            if node.op is ops.conform or len(set(map(self.length, peers))) == 1:
                runs = next((self.runs[x] for x in peers if x in self.runs), None)
                yield from ((x, runs and self._fitted(runs, x)) for x in peers)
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

    def _from_sources(self, node: Node) -> RowRuns | None:
        sources, axis = self._sources[node], self._axis(node)
        known = [self.runs[x] for x in sources if x in self.runs]
        if not known or not self._moves_rows(node):
            return known[0] if known else None
        if node.op is ops.reshape:
            return known[0].reshaped(sources[0].shape, self._axis(sources[0]), node.shape, axis)
        if node.op is ops.slice_:
            return known[0].sliced(node.attrs["starts"][axis], self.length(node))
        if node.op is ops.concatenate and len(known) == len(sources):
            return joined([self.runs.get(x) or RowRuns.one(x.shape[axis]) for x in node.operands])
        return None

    def _fitted(self, runs: RowRuns, node: Node) -> RowRuns | None:
        """Rewrites `runs` in the dims of `node`, which `conform` may have renamed."""
        return runs.reshaped((runs.repeats * runs.period,), 0, (self.length(node),), 0)

    def _keeps_rows(self, node: Node) -> bool:
        """Whether its order follows from its operands': not if it picks, renames or adds rows."""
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
        """Returns those among `node` and its operands that hold rows."""
        return [x for x in (node, *self._sources[node]) if self._shards.holds_rows(x)]

    def _axis(self, node: Node) -> int:
        return self._shards.axis(node) or 0


def _is_one_dim(size: Size) -> bool:
    return not isinstance(size, int) and bool(size.atom)
