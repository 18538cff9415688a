"""Finds what a module needs, down to single results, carries and operands of its control ops."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import reduce
from operator import or_

from graphcore.compilers.control.dependence import Dependence, members
from graphcore.ir import Kind, Module, Node, ops


class Liveness:
    def __init__(self, module: Module, roots: Iterable[Node]) -> None:
        self.nodes = {*roots, *module.checks}
        self.outputs: defaultdict[Node, set[int]] = defaultdict(set)
        """The outputs that the regions of each control op have to give."""
        for node in reversed(module.nodes):
            if node not in self.nodes:
                continue
            if node.op is ops.result:
                self.outputs[node.operands[0]].add(node.attrs["index"])
            is_control = node.op.kind is Kind.CONTROL
            self.nodes.update(self._operands(node) if is_control else node.operands)

    def _operands(self, node: Node) -> list[Node]:
        outputs, dependence = self.outputs[node], Dependence()
        if not outputs:  # A tuple needs a part.
            outputs.add(0)
        needs = map(dependence.of_results(node).__getitem__, outputs)
        read = list(members(reduce(or_, needs, dependence.of_checks(node))))
        if node.op is not ops.cond:
            outputs.update(at for at in read if at < ops.carry_count(node))
        return [node.operands[at] for at in read]
