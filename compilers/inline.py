"""Replaces composites by the primitives that define them."""

from graphcore.compilers.rewrite import Rewriter
from graphcore.ir import Composite, Module, Node
from graphcore.passes import Pass


def _expansion(node: Node) -> Node | None:
    return node.op.expand(*node.operands, **node.attrs) if isinstance(node.op, Composite) else None


@Pass
def inline(module: Module) -> Module:
    """Replaces each composite by its decomposition, until only primitives are left."""
    return module.rewrite(Rewriter(_expansion))
