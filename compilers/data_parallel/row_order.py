"""Refuses a reshape or a slice that cuts across rows which share their axis with other sizes.

An axis of `4*batch` elements may go through the batch once, or four times, and its size does not
tell which. So this follows its *lap*: the length of one pass through the rows. A shard's elements
stand for the whole batch's only while every cut falls between laps, or within each row alike.
"""

from __future__ import annotations

from graphcore.compilers.data_parallel.shards import Shards
from graphcore.ir import Module, Node, Size, dims, ops


def check_row_order(module: Module, shards: Shards) -> None:
    laps: dict[Node, Size] = {}
    """Of the nodes for which it is known. It is not for an input of `4*batch`, or for a draw."""
    fills: set[Node] = set()
    """Those whose rows are all alike, and so fit any lap."""
    for node in module.nodes:
        if (axis := shards.axis(node)) is None:
            continue
        sources = [x for x in node.operands if shards.holds_rows(x) and x not in fills]
        if not sources and node.op not in (ops.input_, ops.iota):
            fills.add(node)
            continue
        lap, *others = {laps.get(x) for x in sources} or {None}
        if lap is not None and not others and _keeps_rows(node, sources, shards):
            if (lap := _next_lap(node, axis, lap, shards)) is None:
                reason = f"cuts across the rows of {sources[0].spec}, to give {node.spec}"
                raise shards.refusal(node, reason)
            laps[node] = lap
        elif not isinstance(size := node.shape[axis], int) and size.atom:
            laps[node] = size


def _keeps_rows(node: Node, sources: list[Node], shards: Shards) -> bool:
    """Not if it adds rows, picks them by index, or has them under another dim's name."""
    named = [dims.symbols(x.shape) & shards.names for x in (node, sources[0])]
    if named[0] != named[1] or shards.row_indices(node):
        return False
    if node.op is ops.reshape:
        # The algebra cannot follow sizes that only a call can show to be equal.
        return bool(node.spec.size == sources[0].spec.size != 0)
    if node.op is ops.slice_:
        return True
    lengths = [x.shape[shards.axis(x) or 0] for x in (node, *sources)]
    return len(set(lengths)) == 1 or (node.op is ops.concatenate and sources == [*node.operands])


def _next_lap(node: Node, axis: int, lap: Size, shards: Shards) -> Size | None:
    """Given that of its operands. None if it breaks that up."""
    if node.op is ops.reshape:
        [x] = node.operands
        elements = lap * dims.product(x.shape[(shards.axis(x) or 0) + 1 :])
        lap, rest = dims.split_multiple(elements, dims.product(node.shape[axis + 1 :]))
        return lap if rest == 0 and _divides(lap, node.shape[axis]) else None
    if node.op is ops.slice_:
        cuts = node.attrs["starts"][axis], node.shape[axis]
        return lap if all(_divides(lap, cut) for cut in cuts) else None
    return lap


def _divides(part: Size, size: Size) -> bool:
    return bool(dims.split_multiple(size, part)[1] == 0)
