"""Reverse-mode differentiation. Gradients are ordinary nodes: they fuse and differentiate too."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

from graphcore.compilers.control.dependence import Dependence
from graphcore.compilers.control.derivatives import Autodiff, pull_back
from graphcore.errors import UsageError
from graphcore.ir import Composite, Node, TupleSpec, dtypes, ops
from graphcore.ir.node import ancestry
from graphcore.source import MarkedSource, attributed_to


def backward(
    seeds: Iterable[tuple[Node, Node | None]], wrt: Sequence[Node], leaves: Container[Node] = ()
) -> dict[Node, Node]:
    """Returns the gradient of each node between `wrt` and some outputs, given a seed for each.

    An output may come twice. To save time, the walk stops at `leaves`, and at nodes too shallow to
    depend on `wrt`.
    """
    # A tuple's gradient is kept part by part, under the tuple and the index.
    gradients: dict[Any, Node] = {}

    def add(key: Any, part: Node) -> None:
        gradients[key] = gradients[key] + part if key in gradients else part

    for output, seed in seeds:
        if seed:
            add(output, seed)
    floor = min((node.depth for node in wrt), default=0)
    order = ancestry(gradients, lambda x: x.operands if x.depth > floor and x not in leaves else ())
    active = Dependence(_passes_gradients).dependents(order, wrt)
    for node in reversed(order):
        if active.isdisjoint(node.operands) or not (gradient := _gradient_of(node, gradients)):
            continue
        with attributed_to(MarkedSource.of_gradient(node.source, node.op.name)):
            for x, part in zip(node.operands, _pull_back(node, gradient, active), strict=False):
                if part is not None and x in active:
                    add((x, node.attrs["index"]) if x.is_tuple else x, part)
    return gradients


def _passes_gradients(node: Node) -> bool:
    return (dtypes.is_float(node.dtype) or node.is_tuple) and node.op is not ops.stop_gradient


def _gradient_of(node: Node, gradients: Mapping[Any, Node]) -> Node | list[Node | None] | None:
    if not isinstance(node.spec, TupleSpec):
        return gradients.get(node)
    parts = [gradients.get((node, at)) for at in range(len(node.spec.parts))]
    return parts if any(parts) else None


def _pull_back(
    node: Node, gradient: Node | list[Node | None], active: Container[Node]
) -> Sequence[Node | None]:
    """What `node` adds to the gradient of each of its operands."""
    if isinstance(gradient, list) and node.regions:
        wanted, by = (
            [x in active for x in node.operands],
            Autodiff(backward, Dependence(_passes_gradients)),
        )
        return pull_back(node, gradient, wanted, by)
    if node.op.differentiate:
        parts = node.op.differentiate(gradient, node, *node.operands, **node.attrs)
        return [parts] if isinstance(parts, Node) else parts
    if isinstance(node.op, Composite):
        # Fresh copies keep apart operands that are the same node, or that depend on each other.
        operands = [ops.copy(operand) for operand in node.operands]
        results = ops.unpacked(node.op.expand(*operands, **node.attrs))
        seeds = zip(results, gradient if isinstance(gradient, list) else [gradient], strict=True)
        found = backward(seeds, operands, operands)
        return [found.get(operand) for operand in operands]
    advice = "; give `scalar_op` a `gradient=`" if isinstance(node.op, ops.UserOp) else ""
    raise UsageError(f"grad: the op {node.op.name!r} has no derivative{advice}")
