"""Chooses the intermediates that are not stored row-major.

What attention gives is stored as it is read, with its heads merged. A convolution has its channels
last, so that its lanes run along them and it reads its input where that lies, with no patches to
gather. What is computed from its result keeps that layout, so nothing is transposed.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from graphcore.compilers.fusion.accesses import Pattern, reads
from graphcore.compilers.fusion.permuted import channels_last_order
from graphcore.ir import Kind, Node, Size, ops

MIN_CHANNELS = 12
"""Fewer would leave most of a vector empty."""


def as_permuted(nodes: Iterable[Node]) -> dict[Node, tuple[int, ...]]:
    """The order of the axes of each result of attention whose heads are then moved."""
    return {
        node.operands[0]: node.attrs["order"]
        for node in nodes
        if node.op is ops.permute
        and ops.producer(node.operands[0]).op.kind is Kind.ATTENTION
        and node.attrs["order"][-1] == node.ndim - 1
    }


def channels_last(
    materialized: Collection[Node], live: Iterable[Node], fixed: Mapping[Node, tuple[int, ...]]
) -> dict[Node, tuple[int, ...]]:
    """The order of the axes of those nodes, given in order, that follow from a convolution.

    So do those that follow from an input, or from a node of a `fixed` order, that lies that way.
    """
    channels = {x: 1 for x, order in fixed.items() if order == channels_last_order(x.ndim)}
    channels |= {x: x.ndim - 1 for x in _inputs_with_channels_last(live)}
    known = {*materialized, *channels}
    row_major: set[Node] = set()
    patches = {node.operands[0]: node for node in materialized if node.op is ops.overlap_add}
    for node in (node for node in materialized if node not in fixed):
        if node in patches and node.op is ops.contract:
            axis: int | None = patches[node].ndim - len(patches[node].attrs["steps"]) - 1
        elif sliding := _windows_summed(node):
            sources = [x for x, _ in reads(node, known)]
            axis = _own_channels(
                node, *sliding, {x.shape[channels[x]] for x in sources if x in channels}
            )
            if axis is None:  # As a convolution in narrow groups, whose lanes run along the rows.
                row_major.update(x for x in sources if x.op is ops.pad)
        else:
            axis = _inherited_channels(node, reads(node, known), channels)
        if axis is not None and axis >= 0 and _is_wide(node, axis):
            channels[node] = axis
    return {
        node: (*(at for at in range(node.ndim) if at != axis), axis)
        for node, axis in channels.items()
        if node not in row_major and any(size != 1 for size in node.shape[axis + 1 :])
    }


def _inherited_channels(
    node: Node, sources: Sequence[tuple[Node, Pattern]], channels: Mapping[Node, int]
) -> int | None:
    """The axis that runs along the channels of a source.

    Where a model makes an image of its tokens, those are the last axis of a row-major source.
    """
    found = [pattern[channels[x]] for x, pattern in sources if x in channels]
    if node.ndim >= 4 or (node.ndim == 3 and node.op is ops.pad):
        lasts = (pattern[-1] for x, pattern in sources if x not in channels and x.ndim > 1)
        found += [loop for loop in lasts if loop == 1]
    return next((loop for loop in found if loop is not None and loop < node.ndim), None)


def _inputs_with_channels_last(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in (node for node in nodes if node.op is ops.permute and node.ndim >= 4):
        is_last = ops.inverse(node.attrs["order"]) == channels_last_order(node.ndim)
        if is_last and node.operands[0].op is ops.input_ and _is_wide(node, 1):
            yield node.operands[0]


def _windows_summed(node: Node) -> tuple[str, str] | None:
    """The labels of the windows and of the result, if `node` is a convolution."""
    if node.op is ops.contract:
        *labels, out = node.attrs["subscripts"].labels
        for x, own in zip(node.operands, labels, strict=True):
            while x.op in (ops.slice_, ops.reshape, ops.broadcast):
                x = x.operands[0]
            if x.op is ops.windows and own[-1] not in out:
                return own, out
    return None


def _own_channels(node: Node, windows: str, out: str, given: Collection[Size]) -> int | None:
    """The axis of the filters, unless they are few or come in narrow groups.

    A depthwise convolution has that of its groups, if they are the channels that it is `given`.
    """
    filters = [at for at, label in enumerate(out) if label not in windows]
    groups = [at for at, label in enumerate(out) if node.attrs["subscripts"].count(label) == 3]
    if not filters and len(groups) == 1 and node.operands[0].op is ops.reshape:  # Merged groups.
        return groups[0]
    if len(filters) != 1:
        return None
    if not groups:
        return filters[0] if _is_wide(node, filters[0]) else None
    return groups[0] if node.shape[filters[0]] == 1 and node.shape[groups[0]] in given else None


def _is_wide(node: Node, axis: int) -> bool:
    return isinstance(size := node.shape[axis], int) and size >= MIN_CHANNELS
