"""Common subexpression elimination."""

from collections.abc import Hashable

from graphcore.compilers.passes import Pass
from graphcore.ir import Module, Node


@Pass
def cse(module: Module) -> Module:
    """Merges nodes that apply the same op, with the same attributes, to the same operands."""
    first: dict[Hashable, Node] = {}
    return module.rewrite(lambda node: first.setdefault(node.key(), node))
