"""Fusion: chooses which nodes are computed together, in one kernel.

`materialization` picks the nodes that are computed once for each element; the rest are recomputed
wherever they are read. `grouping` then puts those that can share a loop nest into one group.
"""

from collections.abc import Iterable
from dataclasses import replace

from graphcore.compilers.fusion.accesses import in_memory_order, is_sequential, natural_rows, writer
from graphcore.compilers.fusion.filter_groups import with_groups_merged
from graphcore.compilers.fusion.grouping import group_nodes
from graphcore.compilers.fusion.materialization import choose_materialized
from graphcore.compilers.inline import inline_except, is_inlined
from graphcore.compilers.passes import Pass
from graphcore.ir import Group, Kind, Member, Module, Node, ops

KEPT_COMPOSITES = frozenset(
    [*ops.of_kind(Kind.ATTENTION, Kind.EFFECT, Kind.CONTROL), ops.block_product]
)
"""A schedule has steps for these, so they are not inlined."""


@Pass
def fuse(module: Module) -> Module:
    """Groups nodes into kernels: chains, producers with reductions, and matmuls with epilogues."""
    if any(is_inlined(node, KEPT_COMPOSITES) for node in module.nodes):
        module = inline_except(KEPT_COMPOSITES)(module)
    module = with_groups_merged(module)
    return replace(module, groups=group_nodes(choose_materialized(module, fusing=True)))


def unfused(module: Module) -> tuple[Group, ...]:
    """A kernel for each node that computes something."""
    groups: dict[Node, Group] = {}
    for node in choose_materialized(module, fusing=False):
        groups[writer(node)] = groups.get(writer(node), ()) + _alone(node)
    return tuple(groups.values())


def groups_of(module: Module) -> tuple[Group, ...]:
    """Returns the groups. A carry, which was an output when its body was fused, may need a copy."""
    if module.groups is None:
        return unfused(module)
    grouped = {node for group in module.groups for node, _ in group}
    carries = dict.fromkeys(map(in_memory_order, module.updates.values()))
    return *module.groups, *(_alone(y) for y in carries if y.op is ops.permute and y not in grouped)


def with_long_rows_apart(groups: Iterable[Group], longest: int) -> list[Group]:
    """Takes apart each group with a sort, or several scans, of rows that may be longer."""

    def is_long(node: Node) -> bool:
        length = node.operands[0].shape[node.attrs["axis"]]
        return not isinstance(length, int) or length > longest

    found: list[Group] = []
    for group in groups:
        long = [node.op.kind for node, _ in group if is_sequential(node) and is_long(node)]
        apart = Kind.SORT in long or len(long) > 1
        found += [_alone(node) for node, _ in group] if apart else [group]
    return found


def _alone(node: Node) -> Group:
    return (Member(node, natural_rows(node)),)
