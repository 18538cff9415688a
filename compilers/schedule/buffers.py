"""Gives a buffer to each node that passes between kernels, with its layout and its place."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from graphcore.compilers.fusion.accesses import (
    has_own_kernels,
    in_memory_order,
    read_in_place,
    reads,
    writer,
)
from graphcore.compilers.fusion.permuted import stored_permuted
from graphcore.compilers.kernels.kir import Buffer
from graphcore.compilers.kernels.machine import Machine
from graphcore.compilers.schedule import host_steps, layouts
from graphcore.compilers.schedule.placement import placed_images
from graphcore.ir import Group, Kind, Module, Node, ops


class Assigned(NamedTuple):
    buffers: dict[Node, Buffer]
    in_buckets: set[Node]
    """The operands of an all-reduce that are written straight into its bucket."""
    permuted_outputs: dict[Node, Buffer]
    """The outputs that no kernel computes, each with the buffer of its operand."""


def assign_buffers(
    module: Module, groups: Sequence[Group], machine: Machine, given: Mapping[Node, Buffer]
) -> Assigned:
    """Chooses the buffers of a module. Those of a body's parameters are `given`."""
    group_of = {member.node: at for at, group in enumerate(groups) for member in group}
    permuted = {y: x for y, x in stored_permuted(module).items() if y not in group_of}
    in_buckets = host_steps.placed_parts(module, group_of)
    by_regions = (x for node in group_of if node.is_tuple for x in read_in_place(node))
    row_major = {*map(in_memory_order, module.results), *in_buckets, *by_regions}

    live, fixed = module.live_nodes(), {x: y.attrs["order"] for y, x in permuted.items()}
    orders = layouts.channels_last(group_of, live, fixed) if machine.channels_last else {}
    orders |= layouts.as_permuted(live) | fixed
    buffers = {
        node: Buffer(node.spec, order=None if node in row_major else orders.get(node))
        for node in (*_stored_nodes(module, group_of), *fixed)
    }
    buffers |= {node: Buffer(ops.bucket_of(node).packed) for node in module.effects}
    buffers |= given
    buffers |= placed_images(groups, buffers, {*row_major, *fixed, *given})
    return Assigned(buffers, in_buckets, {y: buffers[x] for y, x in permuted.items()})


def _stored_nodes(module: Module, group_of: Mapping[Node, int]) -> list[Node]:
    """Lists the module's sources and results, and what one kernel leaves for another."""
    stored = [node for node in module.nodes if node.op.kind is Kind.STORED]
    stored += [node for node in map(in_memory_order, module.results) if node in group_of]
    for node, at in group_of.items():
        stored += [source for source, _ in reads(node, group_of) if group_of[source] != at]
        stored += [node] if has_own_kernels(writer(node)) and not node.is_tuple else []
    return stored
