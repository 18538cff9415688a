"""Keeps the checks behind a tensor of which a model reads only the shape.

A shape folds to dims, with no edge to its tensor. But it is only right in the calls that meet that
tensor's constraints and checks: the shape of `a + b` is that of `a` only if neither broadcasts.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from operator import or_
from typing import Any

from graphcore.ir import Node, ops
from graphcore.ir.node import ancestry, recording
from graphcore.language.tensor import Tensor
from graphcore.source import attributed_to


class Measured:
    """The nodes whose shapes have been read. A set of them is an integer, with a bit for each."""

    def __init__(self) -> None:
        self._nodes: list[Node] = []
        self._behind = defaultdict[str, int](int)
        """Those that each value of the main graph depends on."""

    def add(self, *tensors: Tensor) -> None:
        self._nodes += (x.node for x in tensors)

    @contextmanager
    def defining(self, outputs: Iterable[str], reads: Iterable[str]) -> Iterator[None]:
        """Encloses the building of a node of the main graph."""
        start = len(self._nodes)
        yield
        own = (1 << len(self._nodes)) - (1 << start)
        behind = reduce(or_, map(self._behind.__getitem__, reads), own)
        self._behind.update(dict.fromkeys(outputs, behind))

    @contextmanager
    def apart(self) -> Iterator[list[Node]]:
        """Gives the list of those that are added meanwhile, and then forgets them."""
        outer, self._nodes = self._nodes, []
        try:
            yield self._nodes
        finally:
            self._nodes = outer

    def in_body(self, build: Callable[[], Sequence[Any]]) -> list[Any]:
        """Builds the body that is being traced. Its last result takes the checks made inside it."""
        inside = recording.get()
        assert inside is not None
        with self.apart() as own:
            *results, last = build()

        def operands(node: Node) -> Sequence[Node]:
            return node.operands if node in inside else ()

        behind = ancestry(own, operands)
        self._nodes += (node for node in behind if node not in inside)
        if isinstance(last, Tensor):
            reached = set(
                ancestry((y.node for y in (*results, last) if isinstance(y, Tensor)), operands)
            )
            last = _with_checks(last, (node for node in behind if node in inside), reached)
        return [*results, last]

    def guarded(self, outputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Gives each output of the model the checks that it depends on, and does not reach."""
        reached = defaultdict[Node, int](int)
        for at, node in enumerate(self._nodes):
            reached[node] |= 1 << at
        for node in ancestry(y.node for y in outputs.values()) if self._nodes else ():
            reached[node] = reduce(or_, map(reached.__getitem__, node.operands), reached[node])
        found = dict(outputs)
        for name, y in outputs.items():
            if lost := self._behind[name] & ~reached[y.node]:
                nodes = (node for at, node in enumerate(self._nodes) if lost >> at & 1)
                found[name] = _with_checks(y, ancestry(nodes), set(ancestry([y.node])))
        return found


def _with_checks(y: Tensor, nodes: Iterable[Node], reached: Container[Node]) -> Tensor:
    """Returns `y`, along with those of `nodes` that assume a size and are not `reached`."""
    lost = [x for x in nodes if x not in reached and not x.is_tuple and _assumes(x)]
    with attributed_to(y.node.source):
        return y.graph.core.wrap(ops.along_with(y.node, *lost)) if lost else y


def _assumes(node: Node) -> bool:
    whole = ops.producer(node)
    inner = (x for region in whole.regions.values() for x in region.module.all_nodes())
    has_needs = any(region.module.constraints for region in whole.regions.values())
    return has_needs or any(x.constraints or _is_assumption(x) for x in (whole, *inner))


def _is_assumption(node: Node) -> bool:
    """Other checks, as of an index, say nothing of a shape, and would cost each call some work."""
    return node.op is ops.check and node.attrs["error"] == "AssertionError"
