"""Follows what depends on what, through the regions of loops and branches too.

A set of operands or parameters is the bits of an integer, so each region is gone through once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from operator import or_

from graphcore.ir import Kind, Node, Region, ops


class Dependence:
    def __init__(self, passes: Callable[[Node], bool] = lambda node: True) -> None:
        """`passes` says whether a node depends on its operands, for the purpose at hand."""
        self._passes = passes
        self._regions: dict[Region, dict[Node, int]] = {}

    def dependents(self, nodes: Iterable[Node], sources: Iterable[Node]) -> set[Node]:
        """Returns `sources`, and those of `nodes`, which come in order, that depend on them."""
        found, parts = set(sources), dict[Node, list[bool]]()
        for node in nodes:
            if found.isdisjoint(node.operands) or not self._passes(node):
                continue
            if node.is_tuple and node.regions:
                parts[node] = self.results(node, [x in found for x in node.operands])
            elif node.operands[0] in parts and not parts[node.operands[0]][node.attrs["index"]]:
                continue
            found.add(node)
        return found

    def results(self, node: Node, given: Sequence[bool]) -> list[bool]:
        """Says which results of a node with regions depend on its operands that are `given`."""
        return [any(given[at] for at in members(own)) for own in self.of_results(node)]

    def at_any_step(self, loop: Node, given: Sequence[bool]) -> list[bool]:
        """Says which parameters of a loop's body come to depend on the `given` operands."""
        count = ops.carry_count(loop)
        return [*self.results(loop, given)[:count], *given[count:]]

    def of_results(self, node: Node) -> list[int]:
        """Returns the operands that each result of a node with regions depends on."""
        sides = [[self._of_nodes(x)[y] for y in x.outputs] for x in node.regions.values()]
        return self._as_operands(node, [reduce(or_, own) for own in zip(*sides, strict=True)], True)

    def of_checks(self, node: Node) -> int:
        """Returns the operands that the checks inside a control op depend on."""
        found = (
            self._of_nodes(x)[check] for x in node.regions.values() for check in x.module.checks
        )
        return self._as_operands(node, [reduce(or_, found, 0)], False)[0]

    def _as_operands(self, node: Node, sets: Sequence[int], are_results: bool) -> list[int]:
        """Turns sets of parameters into sets of operands. A branch or a `while` adds its flag."""
        if node.op is ops.cond:
            return [own << 1 | 1 for own in sets]
        if node.op is ops.remat:
            return list(sets)
        body, count = node.attrs["body"], ops.carry_count(node)
        flag = int(node.op is ops.while_)
        carries = [
            self._of_nodes(body)[y] | 1 << at | flag for at, y in enumerate(body.outputs[:count])
        ]
        for via in range(count):  # Warshall's transitive closure.
            carries = [own | carries[via] if own >> via & 1 else own for own in carries]
        found = [
            reduce(or_, (carries[at] for at in members(own | flag) if at < count), own)
            for own in sets
        ]
        return [*carries, *found[count:]] if are_results else found

    def _of_nodes(self, region: Region) -> dict[Node, int]:
        """Returns the parameters that each node depends on, or that a control op needs to run."""
        if region in self._regions:
            return self._regions[region]
        found = self._regions[region] = {x: 1 << at for at, x in enumerate(region.parameters)}
        parts: dict[Node, list[int]] = {}
        for node in region.module.nodes:
            read: Sequence[Node] = node.operands
            if node.is_tuple and node.regions:
                parts[node] = self.of_results(node)
                if node.op.kind is Kind.CONTROL:
                    read = [read[at] for at in members(self.of_checks(node) | parts[node][0])]
            elif (whole := ops.producer(node)) in parts:
                read = [whole.operands[at] for at in members(parts[whole][node.attrs["index"]])]
            if node not in found:
                found[node] = (
                    reduce(or_, map(found.__getitem__, read), 0) if self._passes(node) else 0
                )
        return found


def members(bits: int) -> Iterator[int]:
    """Yields the places of the bits that are set."""
    while bits:
        yield (lowest := bits & -bits).bit_length() - 1
        bits ^= lowest
