"""Moves a scale for each channel onto the weight of the convolution or matrix product before it.

In evaluation a batch norm is such a scale and a shift, whether `nn` or an exporter wrote it. The
new weight stays an expression of the variables, so it follows them when they are set, and a
backend computes it only then.
"""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from graphcore.compilers.passes import Pass
from graphcore.ir import Module, Node, Size, dims, ops
from graphcore.ir.dtypes import FLOAT32, FLOAT64
from graphcore.ir.module import reader_counts

SCALINGS = ops.mul, ops.div
SHIFTS = ops.add, ops.sub


class _Product(NamedTuple):
    """A convolution or a contraction of data by a fixed weight."""

    node: Node
    weight: Node
    weight_axes: tuple[int, ...]
    """Those that become the channels. They are neighbours in the result, and in this order."""
    before: int
    after: int
    """How many axes of the result lie on each side of the channels."""

    @property
    def channels(self) -> Size:
        return dims.product(self.weight.shape[axis] for axis in self.weight_axes)

    def channel_axes(self, node: Node) -> range:
        return range(self.before, node.ndim - self.after)


@Pass
def fold_batch_norm(module: Module) -> Module:
    """Folds each batch norm in evaluation into the convolution or the linear layer before it.

    It is not among the default passes, since it is not exact: the weight rounds once more, and an
    infinite scale gives NaN where it gave an infinity.
    """
    readers, fixed = reader_counts(module), set[Node]()
    products: dict[Node, _Product] = {}  # By the last node of the chain that follows each.
    scaled: set[Node] = set()
    for node in module.live_nodes():
        changes = node.op is ops.input_ or node in module.updates
        if not changes and fixed.issuperset(node.operands):
            fixed.add(node)
        elif product := _product(node, fixed):
            products[node] = product
        for x in node.operands:
            if x in products and readers[x] == 1 and _is_per_channel(node, x, products[x], fixed):
                products[node] = products.pop(x)
                if node.op in SCALINGS or x in scaled:
                    scaled.add(node)
    return module.rewrite(lambda node: _folded(node, fixed), only=scaled & products.keys())


def _product(node: Node, fixed: Container[Node]) -> _Product | None:
    """Finds a product by a fixed weight. Not in 16 bits, which a scale would cost precision."""
    if node.dtype not in (FLOAT32, FLOAT64):
        return None
    if node.op is ops.convolve and (weight := node.operands[1]) in fixed:
        rank = len(node.attrs["steps"])
        axes = tuple(range(weight.ndim - rank - 1))
        return _Product(node, weight, axes, node.ndim - rank - len(axes), rank)
    if node.op is ops.contract:
        *sides, out = node.attrs["subscripts"].labels
        for weight, labels in zip(node.operands, sides, strict=True):
            kept = "".join(label for label in labels if label in out)
            if weight in fixed and kept and (before := out.find(kept)) >= 0:
                axes = tuple(map(labels.index, kept))
                return _Product(node, weight, axes, before, node.ndim - before - len(kept))
    return None


def _is_per_channel(node: Node, x: Node, product: _Product, fixed: Container[Node]) -> bool:
    """Whether `node` only regroups, scales or shifts the channels of `x`."""
    if node.op is ops.reshape:
        ends = [(y.shape[: product.before], y.shape[::-1][: product.after]) for y in (x, node)]
        return ends[0] == ends[1] and node.ndim >= product.before + product.after
    if node.op not in (*SCALINGS, *SHIFTS):
        return False
    left, right = node.operands
    if left is not x and node.op in (ops.sub, ops.div):
        return False
    other = right if left is x else left
    return other in fixed and _by_channel(other, product) is not None


def _by_channel(node: Node, product: _Product) -> Node | None:
    """A vector of the value of `node` in each channel, if it varies along no other axis."""
    if node.op is ops.full:
        return ops.full(value=node.attrs["value"], shape=(product.channels,))
    source = node.operands[0] if node.op is ops.broadcast else node
    shape, axes = (1,) * (node.ndim - source.ndim) + source.shape, product.channel_axes(node)
    if any(size != 1 for axis, size in enumerate(shape) if axis not in axes):
        return None
    while source.op is ops.reshape:
        source = source.operands[0]
    if source.spec.size != product.channels:
        source = ops.reshaped(source, shape[axes.start : axes.stop])
        source = ops.broadcasted(source, node.shape[axes.start : axes.stop])
    return ops.reshaped(source, (product.channels,))


def _folded(last: Node, fixed: Container[Node]) -> Node:
    chain, node = [], last
    while not (product := _product(node, fixed)):
        chain.append(node)
        [node] = (x for x in node.operands if x not in fixed)

    scale: Node | None = None
    shift: Node | None = None
    for link in reversed(chain):
        for value in filter(None, (_by_channel(x, product) for x in link.operands if x in fixed)):
            if scale and link.op in SCALINGS:
                scale = link.op(scale, value)
            elif link.op in SCALINGS:
                scale = value if link.op is ops.mul else 1 / value
            if shift:
                shift = link.op(shift, value)
            elif link.op in SHIFTS:
                shift = value if link.op is ops.add else -value

    weight = product.weight
    weight = weight * _along(scale, product.weight_axes, weight) if scale else weight
    result = node.with_operands(weight if x is product.weight else x for x in node.operands)
    result = ops.reshaped(result, last.shape)
    return result + _along(shift, product.channel_axes(last), last) if shift else result


def _along(vector: Node, axes: Container[int], like: Node) -> Node:
    return ops.spread(vector, like, tuple(axis for axis in range(like.ndim) if axis not in axes))
