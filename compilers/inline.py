"""Replaces composites by the primitives that define them."""

from collections.abc import Container

from graphcore.compilers.passes import Pass
from graphcore.compilers.rewrite import Rewriter
from graphcore.ir import Composite, Module, Node, Op


def inline_except(kept: Container[Op]) -> Pass:
    """The pass for a backend that has kernels of its own for some composites."""

    def expansion(node: Node) -> Node | None:
        if isinstance(node.op, Composite) and node.op not in kept:
            return node.op.expand(*node.operands, **node.attrs)
        return None

    @Pass
    def inline(module: Module) -> Module:
        """Replaces each composite by its decomposition, until only primitives are left."""
        return module.rewrite(Rewriter(expansion))

    return inline


inline = inline_except(())
