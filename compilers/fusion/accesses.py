"""Which loop of a consumer runs along which axis of each node that it reads.

A node's loops are its own axes, followed by those that it reduces.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

from graphcore.ir import Kind, Node, Shape, Size, ops
from graphcore.ir.dims import Unknown
from graphcore.ir.ops.movement import inverse

Pattern: TypeAlias = tuple[int | None, ...]
"""For each axis of a node, the consumer's loop that indexes it plainly, if any does."""

_POINTWISE = (
    *(Kind.STORED, Kind.GENERATED, Kind.ELEMENTWISE, Kind.CHECK),
    *(Kind.VIEW, Kind.PAD, Kind.GATHER, Kind.RESULT),
)
_WITH_OWN_KERNELS = (
    *(Kind.SCATTER, Kind.ASSEMBLY, Kind.ATTENTION),
    *(Kind.EFFECT, Kind.LIBRARY, Kind.CONTROL),
)


def is_pointwise(node: Node) -> bool:
    """Whether one element can be computed alone, with no loop."""
    return node.op.kind in _POINTWISE


def is_sequential(node: Node) -> bool:
    """Whether each element depends on others along the node's `axis`."""
    return node.op.kind in (Kind.SCAN, Kind.SORT)


def sums_over_batch(node: Node) -> bool:
    """Whether the node sums an image over all but its channels."""
    if node.op is not ops.sum_ or node.operands[0].ndim < 3:
        return False
    return bool(node.attrs["axes"] == (0, *range(2, node.operands[0].ndim)))


def has_own_kernels(node: Node) -> bool:
    """Whether the node is written to memory by kernels that no other node can join."""
    return node.op.kind in _WITH_OWN_KERNELS


def writer(node: Node) -> Node:
    """The node whose kernel writes `node`: itself, or the tuple of which it is a result.

    An all-reduce writes its bucket, of which its results are views.
    """
    whole = ops.producer(node)
    return node if whole.op.kind is Kind.EFFECT else whole


def only_indexes(node: Node) -> bool:
    """Whether the node costs nothing but arithmetic on an index."""
    return node.op.kind in (Kind.VIEW, Kind.GENERATED, Kind.RESULT)


def in_memory_order(node: Node) -> Node:
    """The node under any reshapes, whose buffer is also a buffer of `node`."""
    while node.op.keeps_order:
        node = node.operands[0]
    return node


def read_in_place(node: Node) -> list[Node]:
    """The nodes that a loop or a branch needs in row-major buffers. A first carry is copied."""
    if node.op.kind is not Kind.CONTROL:
        return []
    first = 0 if node.op is ops.cond else ops.carry_count(node)
    return list(map(in_memory_order, node.operands[first:]))


def natural_rows(node: Node) -> tuple[int, ...]:
    """The axes along which a node's elements are independent. Those of size 1 need no loop."""
    along = node.attrs["axis"] if is_sequential(node) else None
    return tuple(axis for axis, size in enumerate(node.shape) if size != 1 and axis != along)


def loop_shape(node: Node) -> Shape:
    if node.op.kind is Kind.REDUCTION:
        return *node.shape, *(node.operands[0].shape[axis] for axis in node.attrs["axes"])
    return node.operands[0].shape if node.op.kind is Kind.SORT else node.shape


def inner_loops(node: Node, rows: Sequence[int]) -> tuple[int, ...]:
    """The loops that run inside a row."""
    return tuple(at for at, size in enumerate(loop_shape(node)) if size != 1 and at not in rows)


def inner_shape(node: Node, rows: Sequence[int]) -> Shape:
    shape = loop_shape(node)
    return tuple(shape[at] for at in inner_loops(node, rows))


def reads(reader: Node, materialized: Container[Node]) -> list[tuple[Node, Pattern]]:
    """The materialised nodes that `reader` reads, through whatever is recomputed on the way."""
    found: dict[tuple[Node, Pattern], None] = {}
    pending = list(_operand_patterns(reader, tuple(range(len(loop_shape(reader))))))
    while pending:
        node, pattern = read = pending.pop()
        if node in materialized:
            found[read] = None
        else:
            pending += _operand_patterns(node, pattern)
    return list(found)


def _operand_patterns(node: Node, pattern: Pattern) -> Iterator[tuple[Node, Pattern]]:
    gathers = node.op.kind is Kind.GATHER
    for x in dict.fromkeys(node.operands[1:] if gathers else node.operands):
        sources = _axis_sources(node, x)
        yield x, tuple(pattern[sources[at]] if at in sources else None for at in range(x.ndim))
    if gathers:
        table, rest = node.operands[0], iter(pattern[node.operands[1].ndim :])
        yield (
            table,
            tuple(None if at in node.attrs["axes"] else next(rest) for at in range(table.ndim)),
        )


def _axis_sources(node: Node, x: Node) -> dict[int, int]:
    """For the axes of `x` that one of `node`'s loops indexes plainly, that loop."""
    op, attrs, axes = node.op, node.attrs, range(x.ndim)
    in_step = op.kind in (Kind.ELEMENTWISE, Kind.CHECK, Kind.GATHER)
    if in_step or is_sequential(node) or op is ops.concatenate:
        return {at: at for at in axes}
    if isinstance(op, ops.View):
        return _view_sources(op, x.shape, node.shape, **attrs)
    if op is ops.pad:
        return _view_sources(ops.slice_, x.shape, node.shape, **attrs)
    if op.kind is Kind.REDUCTION:
        order = [*(at for at in axes if at not in attrs["axes"]), *attrs["axes"]]
        return dict(enumerate(inverse(order)))
    if op is ops.overlap_add:
        return {at: at for at in axes[: node.ndim - len(attrs["steps"])]}
    return {}


@lru_cache(maxsize=1024)
def _view_sources(view: ops.View, old: Shape, new: Shape, /, **attrs: Any) -> dict[int, int]:
    """The axes that a view's index map passes on whole: their places in `old`, and in `new`."""
    loops: dict[Size, int] = {Unknown(f"%loop{at}").dim: at for at in range(len(new))}
    index = view.operand_index(tuple(loops), old, **attrs)
    return {at: loops[i] for at, i in enumerate(index) if i in loops and old[at] == new[loops[i]]}
