"""Finds the outputs that can be written in their own order of axes, with no copy."""

from __future__ import annotations

from collections import Counter

from graphcore.compilers.fusion.accesses import in_memory_order, read_in_place
from graphcore.ir import Kind, Module, Node, ops


def channels_last_order(ndim: int) -> tuple[int, ...]:
    return 0, *range(2, ndim), 1


def stored_permuted(module: Module) -> dict[Node, Node]:
    """Finds the outputs that only move channels last, or merge heads, and gives their operands.

    Such an operand is stored once, in the output's order, and its other readers find it there.
    """
    outputs = Counter(map(in_memory_order, module.outputs))
    found = {y: y.operands[0] for y, count in outputs.items() if count == 1 and _keeps_lanes(y)}
    if not found:
        return found
    live, sources = module.live_nodes(), Counter(found.values())
    plain = {*outputs, *map(in_memory_order, module.updates.values())}
    plain.update(x for node in live for x in read_in_place(node))
    plain.update(in_memory_order(part) for node in module.effects for part in node.operands)
    read = {in_memory_order(x) for node in live if not node.op.keeps_order for x in node.operands}
    read.update(map(in_memory_order, module.updates.values()))
    return {y: x for y, x in found.items() if sources[x] == 1 and x not in plain and y not in read}


def _keeps_lanes(node: Node) -> bool:
    if node.op is not ops.permute or node.ndim < 4:
        return False
    kind, order = ops.producer(node.operands[0]).op.kind, node.attrs["order"]
    if kind is Kind.ATTENTION:
        return bool(order[-1] == node.ndim - 1)
    is_computed = kind in (Kind.ELEMENTWISE, Kind.CONTRACTION, Kind.REDUCTION, Kind.PAD)
    return order == channels_last_order(node.ndim) and (
        is_computed or node.operands[0].op is ops.concatenate
    )
