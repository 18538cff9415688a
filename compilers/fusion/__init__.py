"""Fusion: chooses which nodes are computed together, in one kernel.

`roots` picks the nodes that are computed once for each element; the rest are recomputed wherever
they are read. `grouping` then puts roots that can share a loop nest into one group.
"""

from collections.abc import Iterable
from dataclasses import replace

from graphcore.compilers.fusion.accesses import TILED, natural_rows
from graphcore.compilers.fusion.grouping import group_roots
from graphcore.compilers.fusion.roots import choose_roots
from graphcore.compilers.inline import inline_except
from graphcore.ir import Composite, Group, Member, Module, Node, ops
from graphcore.passes import Pass


@Pass
def fuse(module: Module) -> Module:
    """Groups nodes into kernels: chains, producers with reductions, and matmuls with epilogues."""
    if any(isinstance(node.op, Composite) and node.op not in TILED for node in module.nodes):
        module = inline_except(TILED)(module)
    return replace(module, groups=group_roots(choose_roots(module, fusing=True)))


def unfused(module: Module) -> tuple[Group, ...]:
    """A kernel for each node that computes something."""
    return tuple(map(_alone, choose_roots(module, fusing=False)))


def with_long_sorts_apart(groups: Iterable[Group], longest: int) -> list[Group]:
    """A group that sorts rows which may be longer becomes one for each of its members."""
    found: list[Group] = []
    for group in groups:
        sorts = (node for node, _ in group if node.op is ops.argsort)
        lengths = (node.operands[0].shape[node.attrs["axis"]] for node in sorts)
        if all(isinstance(length, int) and length <= longest for length in lengths):
            found.append(group)
        else:
            found += (_alone(node) for node, _ in group)
    return found


def _alone(node: Node) -> Group:
    return (Member(node, natural_rows(node)),)
