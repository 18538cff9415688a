"""State updates, which a layer attaches to its result with `ops.with_update`.

Each has a sequence number, and a function from its variable's old value to the new one. Several
of one variable apply in sequence, each to the value that the one before has left. Two in a row
with the very same `value` are one update, on two results.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from graphcore.ir import binding, ops
from graphcore.ir.node import Node, ancestry


def among(nodes: Iterable[Node]) -> list[Node]:
    """The state updates among `nodes`, in sequence."""
    updates = [node for node in nodes if node.op is ops.with_update]
    return sorted(updates, key=lambda update: update.attrs["sequence"])


def body(update: Node) -> list[Node]:
    """The nodes that lead from the old value to the new one, each after its operands."""
    x, variable, value, *captured = update.operands
    outside, found = {x, *captured}, {variable: None}
    for node in ancestry([value], lambda node: () if node in outside else node.operands):
        if node not in outside and not found.keys().isdisjoint(node.operands):
            found[node] = None
    return list(found)[1:]


def applied(update: Node, old: Node) -> Node:
    """The value that `update` gives a variable which holds `old`."""
    _, variable, value, *_ = update.operands
    new = {variable: old}
    for node in body(update):
        new[node] = node.with_operands(new.get(x, x) for x in node.operands)
    return new.get(value, value)


def in_text_order(nodes: Sequence[Node]) -> list[Node]:
    """Orders `nodes` so that `TextReader` recovers each state update from their lines.

    The updates of one variable come in sequence, and each body comes after the update before its
    own. Every other node comes as early as it can, and still after its operands.
    """
    rank: dict[Node, float] = {}
    last: dict[Node, Node] = {}
    for update in among(nodes):
        _, variable, value, *_ = update.operands
        if previous := last.get(variable):
            for each in previous, update:
                rank[each] = max(rank.get(each, 0), each.attrs["sequence"])
            for node in body(update):
                rank[node] = max(rank.get(node, 0), previous.attrs["sequence"] + 0.5)
        if not previous or value is not previous.operands[2]:
            last[variable] = update
    sources = binding.sources(binding.binders_among(nodes) if rank else {})
    for node in nodes if rank else ():
        rank[node] = max(rank.get(x, 0) for x in (node, *sources(node)))
    return sorted(nodes, key=lambda node: rank.get(node, 0))


class TextReader:
    """Finds what each state update of a text captures, which only the order of its lines says.

    A body is what stands below the last update of its variable, less what the result comes from.
    """

    def __init__(self) -> None:
        self._lines: dict[Node, int] = {}
        self._first_reads: dict[Node, int] = {}
        """For each variable, the first line to read it since its last update."""
        self._values: dict[Node, Node] = {}

    def read(self, node: Node) -> Node:
        """Returns the next line's `node`; a state update with its captured operands added."""
        for x in node.operands:
            if x.op is ops.variable:
                self._first_reads.setdefault(x, len(self._lines))
        if node.op is ops.with_update:
            node = node.with_operands([*node.operands, *self._captured(*node.operands)])
        self._lines[node] = len(self._lines)
        return node

    def _captured(self, x: Node, variable: Node, value: Node) -> list[Node]:
        start = self._first_reads[variable]
        if value is not self._values.get(variable):
            del self._first_reads[variable]
        self._values[variable] = value

        def operands(node: Node) -> Sequence[Node]:
            return node.operands if self._lines.get(node, -1) >= start else ()

        shared = set(ancestry([x], operands))
        reached = ancestry([value], lambda node: () if node in shared else operands(node))
        return [
            node for node in reached if node.operands and (node in shared or not operands(node))
        ]
