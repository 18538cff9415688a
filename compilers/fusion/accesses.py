"""Which loop of a consumer runs along which axis of each node that it reads.

A root's loops are its own axes, followed by those that it reduces.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from typing import TypeAlias

from graphcore.ir import Node, Shape, ops
from graphcore.ir.ops.movement import inverse

Pattern: TypeAlias = tuple[int | None, ...]
"""For each axis of a node, the consumer's loop that indexes it plainly, if any does."""

STORED = frozenset({ops.input_, ops.variable, ops.constant})
GENERATED = frozenset({ops.full, ops.iota, ops.dim})
VIEWS = frozenset({ops.reshape, ops.conform, ops.permute, ops.broadcast, ops.slice_, ops.windows})
OVERWRITES = frozenset({ops.update_slice, ops.scatter_add, ops.scatter_set})
PIECEWISE = OVERWRITES | {ops.concatenate, ops.all_reduce}
"""Ops whose result several kernels write, a piece each."""
TILED = frozenset({ops.attention, ops.attention_gradient})
"""Composites that are not inlined, as they have a kind of kernel to themselves."""


def is_sequential(node: Node) -> bool:
    """Whether each element depends on others along the node's `axis`."""
    return isinstance(node.op, ops.Scan) or node.op in (ops.recurrence, ops.argsort)


def is_pointwise(node: Node) -> bool:
    """Whether one element can be computed alone, with no loop."""
    folds = isinstance(node.op, ops.Reduction) or node.op in (ops.contract, ops.overlap_add)
    return not (folds or is_sequential(node) or node.op in PIECEWISE or node.op in TILED)


def natural_rows(node: Node) -> tuple[int, ...]:
    """The axes along which a node's elements are independent. Those of size 1 need no loop."""
    along = node.attrs["axis"] if is_sequential(node) else None
    return tuple(axis for axis, size in enumerate(node.shape) if size != 1 and axis != along)


def loop_shape(node: Node) -> Shape:
    if isinstance(node.op, ops.Reduction):
        return *node.shape, *(node.operands[0].shape[axis] for axis in node.attrs["axes"])
    return node.operands[0].shape if node.op is ops.argsort else node.shape


def swept_loops(node: Node, rows: Sequence[int]) -> tuple[int, ...]:
    """The loops that run inside a row."""
    return tuple(at for at, size in enumerate(loop_shape(node)) if size != 1 and at not in rows)


def sweep(node: Node, rows: Sequence[int]) -> Shape:
    shape = loop_shape(node)
    return tuple(shape[at] for at in swept_loops(node, rows))


def kept_axes(old: Shape, new: Shape) -> dict[int, int]:
    """The axes at either end that a reshape leaves whole: their places in `old`, and in `new`."""
    olds, news = ([at for at, size in enumerate(shape) if size != 1] for shape in (old, new))
    kept = {}
    for end in 0, -1:
        while olds and news and old[olds[end]] == new[news[end]]:
            kept[olds.pop(end)] = news.pop(end)
    return kept


def reads(root: Node, roots: Container[Node]) -> list[tuple[Node, Pattern]]:
    """The other roots that `root` reads, through whatever is recomputed on the way."""
    found: dict[tuple[Node, Pattern], None] = {}
    pending = list(_operand_patterns(root, tuple(range(len(loop_shape(root))))))
    while pending:
        node, pattern = read = pending.pop()
        if node in roots:
            found[read] = None
        else:
            pending += _operand_patterns(node, pattern)
    return list(found)


def _operand_patterns(node: Node, pattern: Pattern) -> Iterator[tuple[Node, Pattern]]:
    for x in dict.fromkeys(node.operands[1:] if node.op is ops.gather else node.operands):
        sources = _axis_sources(node, x)
        yield x, tuple(pattern[sources[at]] if at in sources else None for at in range(x.ndim))
    if node.op is ops.gather:
        yield node.operands[0], (None,) * node.operands[0].ndim


def _axis_sources(node: Node, x: Node) -> dict[int, int]:
    """For the axes of `x` that one of `node`'s loops indexes plainly, that loop."""
    op, attrs, axes = node.op, node.attrs, range(x.ndim)
    if isinstance(op, ops.Elementwise) or is_sequential(node) or op is ops.concatenate:
        return {at: at for at in axes}
    if op in (ops.check_index, ops.gather, ops.conform):
        return {at: at for at in axes if x.shape[at] == node.shape[at]}
    if isinstance(op, ops.Reduction):
        order = [*(at for at in axes if at not in attrs["axes"]), *attrs["axes"]]
        return dict(enumerate(inverse(order)))
    if op is ops.reshape:
        return kept_axes(x.shape, node.shape)
    if op is ops.permute:
        return dict(enumerate(inverse(attrs["order"])))
    if op is ops.broadcast:
        return {at: at + node.ndim - x.ndim for at in axes if x.shape[at] != 1}
    if op in (ops.slice_, ops.pad):
        places = zip(axes, attrs["starts"], attrs["steps"], node.shape, strict=True)
        return {at: at for at, *place in places if place == [0, 1, x.shape[at]]}
    if op is ops.windows:
        return {at: at for at in axes[: x.ndim - len(attrs["sizes"])]}
    if op is ops.overlap_add:
        return {at: at for at in axes[: node.ndim - len(attrs["steps"])]}
    return {}
