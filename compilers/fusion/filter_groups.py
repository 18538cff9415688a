"""Gives a convolution in wide groups one axis of channels, as its readers have.

Its epilogue can then join it, and its channels can stay last. The kernel finds the groups again, as
it splits that loop to be rid of a division. No simplification may do this: an interpreter would
copy the input for each filter.
"""

from __future__ import annotations

from graphcore.ir import Module, Node, Shape, ops
from graphcore.ir.module import reader_counts

MIN_FILTERS = 8
"""With fewer in a group, the lanes had better run along the rows of the image."""


def with_groups_merged(module: Module) -> Module:
    """Merges the groups and the filters of each convolution that is only read with them merged."""
    found = [node for node in module.nodes if _group_axis(node) is not None]
    if not found:
        return module
    readers = reader_counts(module)
    return module.rewrite(_merged, only={x for x in found if readers[x.operands[0]] == 1})


def _group_axis(node: Node) -> int | None:
    """Finds the axis of the groups, if `node` merges it with a convolution's filters."""
    if node.op is not ops.reshape or (product := node.operands[0]).op is not ops.contract:
        return None
    patches, weight, out = product.attrs["subscripts"].labels
    is_grouped = bool(weight) and weight[0] in patches and weight[0] in out
    if product.operands[0].op is not ops.windows or not is_grouped:
        return None
    axis = out.index(weight[0])
    if axis + 1 == len(out) or out[axis + 1] in patches or patches.index(weight[0]) != axis:
        return None
    is_wide = isinstance(filters := product.shape[axis + 1], int) and filters >= MIN_FILTERS
    return axis if is_wide and _joined(product.shape, axis) == node.shape else None


def _joined(shape: Shape, axis: int) -> Shape:
    return *shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :]


def _merged(node: Node) -> Node:
    """Makes each filter a group of its own, which sees the same patches as its neighbours."""
    [product], axis = node.operands, _group_axis(node)
    assert axis is not None
    (patches, weight), (left, right, out) = product.operands, product.attrs["subscripts"].labels
    before, after = patches.shape[: axis + 1], patches.shape[axis + 1 :]
    shared = ops.reshaped(patches, (*before, 1, *after))
    shared = ops.broadcasted(shared, (*before, product.shape[axis + 1], *after))
    label = out[axis + 1]
    order = right[0] + label + right[1:].replace(label, "")
    weight = ops.permuted(weight, [right.index(each) for each in order])
    shared, weight = (
        ops.reshaped(x, _joined(x.shape, at)) for x, at in [(shared, axis), (weight, 0)]
    )
    return ops.contracted(shared, left, weight, order.replace(label, ""), out.replace(label, ""))
