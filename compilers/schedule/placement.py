"""Chooses the images that are written straight into the padded or joined image that holds them.

A pad then only has its margins to fill, and a concatenation nothing to copy.
"""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable, Mapping

from graphcore.compilers.fusion.accesses import has_own_kernels, writer
from graphcore.compilers.kernels.kir import Buffer, Slice
from graphcore.ir import Group, Node, Shape, ops
from graphcore.ir.ops.movement import offsets, replaced


def placed_images(
    groups: Collection[Group], buffers: Mapping[Node, Buffer], fixed: Container[Node]
) -> dict[Node, Buffer]:
    """Returns the slices for those nodes, but for the `fixed`, that lie as their wholes do."""
    computed = {node for group in groups for node, _ in group}
    found: dict[Node, Buffer] = {}
    # Backwards, so that a whole is in its own place before its parts are given theirs.
    for whole in (group[0].node for group in reversed([*groups]) if len(group) == 1):
        if whole in fixed or whole not in buffers or not (order := buffers[whole].order):
            continue
        for part, starts in _parts(whole):
            is_movable = part.op is ops.concatenate or not has_own_kernels(writer(part))
            is_free = part in computed and part not in fixed and part not in found
            if is_movable and is_free and buffers[part].order == order:
                target = found.get(whole, buffers[whole])
                found[part] = Slice(part.spec, order=order, whole=target, starts=starts)
    return found


def _parts(whole: Node) -> Iterable[tuple[Node, Shape]]:
    if whole.op is ops.pad:
        [x], is_dense = whole.operands, set(whole.attrs["steps"]) == {1}
        return [(x, whole.attrs["starts"])] if is_dense and x.shape != whole.shape else []
    if whole.op is not ops.concatenate:
        return []
    corner, axis = (0,) * whole.ndim, whole.attrs["axis"]
    starts = (replaced(corner, axis, at) for at in offsets(whole.operands, axis))
    return zip(whole.operands, starts, strict=True)
