"""Dims that a call finds in its data. A node with one in its sizes depends on what binds it."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping

from graphcore.ir import dims, ops
from graphcore.ir.node import Node, ancestry


def binders_among(nodes: Iterable[Node]) -> dict[str, Node]:
    """Returns the `bind_dim` nodes, by the names of their dims."""
    return {node.attrs["size"].name: node for node in nodes if node.op is ops.bind_dim}


def names_in(node: Node) -> set[str]:
    """Returns the dims that a node needs to be known."""
    if node.op is ops.bind_dim:
        return set()
    return dims.symbols(node.sizes()).union(*(need.names() for need in node.constraints))


def sources(
    binders: Mapping[str, Node], leaves: Container[Node] = ()
) -> Callable[[Node], list[Node]]:
    """Returns what lists a node's operands, and before them the nodes that bind its dims."""

    def of(node: Node) -> list[Node]:
        if node in leaves or node.op.external:
            return []
        names = sorted(name for name in names_in(node) if name in binders) if binders else ()
        return [*map(binders.__getitem__, names), *node.operands]

    return of


def with_binders(roots: Iterable[Node], binders: Mapping[str, Node]) -> list[Node]:
    """Returns the ancestry of `roots`, with what binds its dims. A variable gives its own."""
    nodes = ancestry(roots := list(roots))
    if not binders:
        return nodes
    given = dims.symbols(size for node in nodes if node.op.external for size in node.shape)
    return ancestry(roots, sources({k: x for k, x in binders.items() if k not in given}))
