"""Builds loops and branches from open bodies, which read whatever they like from outside.

A body is the nodes that are made while it is traced. Closing it turns all else into operands.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextvars import Token
from dataclasses import replace
from typing import Self

from graphcore.compilers.dead_code import dead_code
from graphcore.ir import Kind, Module, Node, Op, Region, Size, TensorSpec, lineage, ops
from graphcore.ir.constraints import Constraint
from graphcore.ir.node import ancestry, recording
from graphcore.ir.op import primitive


@primitive(Kind.PLACEHOLDER)
def argument(*, spec: TensorSpec) -> TensorSpec:
    """What an open body is given. Closing replaces it, so one that is left has escaped."""
    return spec


class Trace:
    """Records the nodes that are made inside its `with` blocks."""

    def __init__(self) -> None:
        self._made: set[Node] = set()
        self._tokens: list[Token[set[Node] | None]] = []
        self.constraints: Sequence[Constraint] = ()
        """What the body needs of its dims, beyond what its nodes say."""
        self.outside: set[Node] = set()
        """Nodes that were made inside, but are to be computed before the body."""

    def __enter__(self) -> Self:
        self._tokens.append(recording.set(self._made))
        return self

    def __exit__(self, *failure: object) -> None:
        recording.reset(self._tokens.pop())
        if (outer := recording.get()) is not None:
            outer |= self._made

    @property
    def nodes(self) -> list[Node]:
        """All that it has recorded and keeps inside, in no order."""
        return list(filter(self.is_inside, self._made))

    def is_inside(self, node: Node) -> bool:
        whole = ops.producer(node)
        return whole in self._made and not (whole.op.external or whole in self.outside)

    def reach(self, roots: Iterable[Node]) -> list[Node]:
        """The body's nodes that lead to `roots`, and those outside that they read, in order."""
        return ancestry(roots, lambda node: node.operands if self.is_inside(node) else ())

    def replaced(self, roots: Sequence[Node], given: Mapping[Node, Node]) -> list[Node]:
        """Returns `roots`, with the body reading each value of `given` in place of its key."""
        new = dict(given)
        with self:
            for node in self.reach(roots) if given else ():
                if node not in new and self.is_inside(node):
                    new[node] = node.with_operands(new.get(x, x) for x in node.operands)
        return [new.get(root, root) for root in roots]

    def captured(self, outputs: Sequence[Node]) -> list[Node]:
        return [node for node in self.reach(outputs) if not self.is_inside(node)]

    def closed(self, outputs: Sequence[Node], **arguments: Iterable[Node]) -> Region:
        """Returns the region of `outputs`. Each keyword names a run of its parameters.

        It keeps the checks that they depend on, but not the marks of state updates.
        """
        named = [(x, f"{role}{at}") for role, own in arguments.items() for at, x in enumerate(own)]
        parameters = tuple(ops.input_(name=name, shape=x.shape, dtype=x.dtype) for x, name in named)
        new = {x: parameter for (x, _), parameter in zip(named, parameters, strict=True)}
        for node in self.reach(outputs):
            if node not in new:
                new[node] = node.with_operands(map(new.__getitem__, node.operands))
                if node.op in (ops.with_update, ops.along_with):
                    new[node] = new[node.operands[0]]
        lineage.note(new.items())
        whole = Module.of([*parameters, *new.values()])
        whole = replace(
            whole, constraints=tuple(dict.fromkeys([*self.constraints, *whole.constraints]))
        )
        return Region(parameters, dead_code(replace(whole, outputs=tuple(new[y] for y in outputs))))


class LoopTrace(Trace):
    """The body of a loop."""

    def __init__(self) -> None:
        super().__init__()
        self.firsts: dict[Node, Node] = {}
        """The first value of each carry."""
        self.nexts: dict[Node, Node] = {}
        """Each carry's value in the next step."""
        self._wholes: dict[Node, Node] = {}

    def carry(self, first: Node) -> Node:
        with self:
            self.firsts[node := argument(spec=first.spec)] = first
        return node

    def row_of(self, whole: Node) -> Node:
        with self:
            self._wholes[node := argument(spec=TensorSpec(whole.shape[1:], whole.dtype))] = whole
        return node

    def scan(
        self, rows: Sequence[Node], length: Size, reverse: bool = False, history: bool = True
    ) -> tuple[dict[Node, Node], list[Node]]:
        """Returns the last value of each carry, and `rows` stacked.

        With `history` it also stacks the carries, for a gradient. If none reads them, they go.
        """
        more = [carry for carry in self.firsts if history and carry not in rows]
        counts = {"carries": len(self.firsts), "slices": len(self._wholes)}
        results = self._loop(ops.scan, [*rows, *more], length=length, reverse=reverse, **counts)
        return dict(zip(self.firsts, results, strict=False)), results[len(self.firsts) :][
            : len(rows)
        ]

    def while_(self, length: Size) -> dict[Node, Node]:
        """Returns the last value of each carry. The first says whether to go on."""
        return dict(zip(self.firsts, self._loop(ops.while_, [], length=length), strict=True))

    def _loop(self, op: Op, rows: Sequence[Node], **attrs: object) -> list[Node]:
        outputs = [*map(self.nexts.__getitem__, self.firsts), *rows]
        captured = self.captured(outputs)
        body = self.closed(outputs, carry=self.firsts, row=self._wholes, given=captured)
        operands = *self.firsts.values(), *self._wholes.values(), *captured
        return ops.unpacked(op(*operands, body=body, **attrs))


def branch(flag: Node, traces: Sequence[Trace], outputs: Sequence[Sequence[Node]]) -> list[Node]:
    """Returns the first of two lists of `outputs` if `flag` is true, and else the second."""
    sides = list(zip(traces, outputs, strict=True))
    captured = list(dict.fromkeys(x for trace, own in sides for x in trace.captured(own)))
    if_true, if_false = (trace.closed(own, given=captured) for trace, own in sides)
    return ops.unpacked(ops.cond(flag, *captured, if_true=if_true, if_false=if_false))


def rematerialized(trace: Trace, outputs: Sequence[Node]) -> list[Node]:
    captured = trace.captured(outputs)
    return ops.unpacked(ops.remat(*captured, body=trace.closed(outputs, given=captured)))


def called(region: Region, arguments: Sequence[Node]) -> list[Node]:
    """Returns the outputs of `region` on `arguments`, as new nodes."""
    return list(map(ops.inlined(region, arguments).__getitem__, region.outputs))
