"""Fusion: chooses which nodes are computed together, in one kernel.

`roots` picks the nodes that are computed once for each element; the rest are recomputed wherever
they are read. `grouping` then puts roots that can share a loop nest into one group.
"""

from dataclasses import replace

from graphcore.compilers.fusion.accesses import TILED, natural_rows
from graphcore.compilers.fusion.grouping import group_roots
from graphcore.compilers.fusion.roots import choose_roots
from graphcore.compilers.inline import inline_except
from graphcore.ir import Composite, Group, Member, Module
from graphcore.passes import Pass


@Pass
def fuse(module: Module) -> Module:
    """Groups nodes into kernels: chains, producers with reductions, and matmuls with epilogues."""
    if any(isinstance(node.op, Composite) and node.op not in TILED for node in module.nodes):
        module = inline_except(TILED)(module)
    return replace(module, groups=group_roots(choose_roots(module, fusing=True)))


def unfused(module: Module) -> tuple[Group, ...]:
    """A kernel for each node that computes something."""
    return tuple((Member(node, natural_rows(node)),) for node in choose_roots(module, fusing=False))
