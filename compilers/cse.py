"""Common subexpression elimination."""

from collections.abc import Hashable

from graphcore.ir import Module, Node
from graphcore.passes import Pass


@Pass
def cse(module: Module) -> Module:
    """Merges nodes that apply the same op, with the same attributes, to the same operands."""
    first: dict[Hashable, Node] = {}
    return module.rewrite(lambda node: first.setdefault(node.key(), node))
