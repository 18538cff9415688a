"""Computes, while compiling, what depends on constants alone."""

import numpy as np

from graphcore.compilers.passes import Pass
from graphcore.compilers.simplify import arithmetic_of_fulls
from graphcore.errors import GraphError
from graphcore.ir import Kind, Literal, Module, Node, ops
from graphcore.ir.dtypes import Array
from graphcore.ir.op import evaluate_constants

MAX_FOLDED_BYTES = 1 << 20
"""Past this, a stored constant would cost more in memory and bandwidth than computing it does."""

MAX_WIDENED = 1 << 8
"""A kernel widens for nothing as it reads, and multiplies narrow numbers faster."""


@Pass
def constant_folding(module: Module) -> Module:
    """Replaces small subgraphs of constants by their values."""
    return module.rewrite(_folded)


def _folded(node: Node) -> Node:
    # A broadcast is free in a kernel, and so is an iota: storing either would add loads.
    if node.op is ops.broadcast or (node.op.kind is Kind.GENERATED and node.op is not ops.dim):
        return node
    if not node.op.evaluator or node.op.kind is Kind.EFFECT or not _is_known(node):
        return node
    if splat := arithmetic_of_fulls.apply(node):
        return splat
    if not _is_small(node) or (ops.is_widening(node) and int(node.spec.size) > MAX_WIDENED):
        return node
    try:
        return _literal(node, *evaluate_constants(node))
    except GraphError:
        return node  # A failing check fails at each call, as it would have.


def _is_known(node: Node) -> bool:
    """Whether all operands are constants. A broadcast one counts only beside a stored one."""
    stored = broadcast = False
    for x in node.operands:
        if x.op is ops.constant:
            stored = True
        elif x.op is ops.broadcast and x.operands[0].op is ops.constant:
            broadcast = True
        elif x.op is not ops.full:
            return False
    return stored or not broadcast


def _is_small(node: Node) -> bool:
    nodes = node, *node.operands
    return all(not list(x.sizes()) and int(x.spec.nbytes) <= MAX_FOLDED_BYTES for x in nodes)


def _literal(node: Node, value: Array) -> Node:
    bits = np.ascontiguousarray(value).reshape(-1).view(f"u{value.itemsize}")
    if bits.size and (bits == bits[0]).all():
        return ops.full(value=Literal(value.reshape(-1)[0]), shape=node.shape)
    return node if node.op is ops.constant else ops.constant(value=Literal(value))
