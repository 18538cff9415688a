"""Reverse-mode differentiation. Gradients are ordinary nodes: they fuse and differentiate too."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence

from graphcore.errors import UsageError
from graphcore.ir import Composite, Node, dtypes, ops
from graphcore.ir.node import ancestry
from graphcore.source import GradientSource, attributed_to


def backward(
    seeds: Mapping[Node, Node], wrt: Sequence[Node], leaves: Container[Node] = ()
) -> dict[Node, Node]:
    """Returns the gradient of each node between `wrt` and the keys of `seeds`, given theirs.

    To save time, the walk stops at `leaves`, and at nodes too shallow to depend on `wrt`.
    """
    floor = min((node.depth for node in wrt), default=0)
    order = ancestry(seeds, lambda x: x.operands if x.depth > floor and x not in leaves else ())
    active = set(wrt)
    for node in order:
        passes_gradient = dtypes.is_float(node.dtype) and node.op is not ops.stop_gradient
        if passes_gradient and not active.isdisjoint(node.operands):
            active.add(node)

    gradients = dict(seeds)
    for node in reversed(order):
        if node in gradients and not active.isdisjoint(node.operands):
            with attributed_to(GradientSource.at(node.source, node.op.name)):
                parts = _pull_back(node, gradients[node])
                for x, part in zip(node.operands, parts, strict=False):
                    if part is not None and x in active:
                        gradients[x] = gradients[x] + part if x in gradients else part
    return gradients


def _pull_back(node: Node, gradient: Node) -> Sequence[Node | None]:
    """What `node` adds to the gradient of each of its operands."""
    if node.op.differentiate:
        parts = node.op.differentiate(gradient, node, *node.operands, **node.attrs)
        return [parts] if isinstance(parts, Node) else parts
    if isinstance(node.op, Composite):
        # Fresh copies keep apart operands that are the same node, or that depend on each other.
        operands = [ops.copy(operand) for operand in node.operands]
        found = backward({node.op.expand(*operands, **node.attrs): gradient}, operands, operands)
        return [found.get(operand) for operand in operands]
    advice = "; give `scalar_op` a `gradient=`" if isinstance(node.op, ops.UserOp) else ""
    raise UsageError(f"grad: the op {node.op.name!r} has no derivative{advice}")
