"""Turns one element of a node into a kernel value. Movement becomes arithmetic on the index."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphcore.compilers.fusion.accesses import only_indexes
from graphcore.compilers.kernels import kir
from graphcore.compilers.kernels.kir import Value
from graphcore.errors import BackendError
from graphcore.ir import Node, Size, dims, dtypes, ops
from graphcore.ir.dims import Axis
from graphcore.ir.dtypes import BOOL, INT64, DType
from graphcore.ir.ops.views import Index, flat

Guard: TypeAlias = Value | None
"""Where an element exists. Elsewhere its value is never used, and no memory may be touched."""

Source: TypeAlias = Callable[[Node, Index, Guard], Value | None]
"""Gives an element of a node that is not recomputed, and None for one that is."""


class Expressions:
    """Builds the values of one kernel."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._known: dict[tuple[Node, Index, Guard], Value] = {}
        self._numbers = itertools.count()
        self.computed: dict[Node, None] = {}

    def kernel(self, rows: tuple[Axis, ...], *body: kir.Statement) -> kir.Kernel:
        """The kernel of these statements, which are made of the values built so far."""
        names = tuple(node.op.name for node in self.computed if not only_indexes(node))
        return kir.Kernel(rows, body, names or ("copy",), tuple(self.computed))

    def axes(self, prefix: str, extents: Iterable[Size]) -> tuple[tuple[Axis, ...], Index]:
        """New axes over `extents`, and their index. An extent of 1 needs no axis."""
        made = [None if n == 1 else Axis(f"{prefix}{next(self._numbers)}", n) for n in extents]
        return tuple(filter(None, made)), tuple(axis.dim if axis else 0 for axis in made)

    def read(self, node: Node, index: Index, guard: Guard = None) -> Value:
        """Returns an element of `node`: loaded if it is stored, and else recomputed."""
        key = node, tuple(0 if n == 1 else i for i, n in zip(index, node.shape, strict=True)), guard
        if key not in self._known:
            empty = constant(node.dtype, 0) if 0 in node.shape else None
            self._known[key] = empty or self._source(*key) or self.compute(*key)
        return self._known[key]

    def compute(self, node: Node, index: Index, guard: Guard = None) -> Value:
        """An element of a pointwise node, from the elements of its operands."""
        value = self._element(node, index, guard)
        self.computed[node] = None
        return value

    def _element(self, node: Node, index: Index, guard: Guard) -> Value:
        op, attrs = node.op, node.attrs
        if op is ops.full or 0 in node.shape:
            return constant(node.dtype, attrs["value"].array if op is ops.full else 0)
        if op is ops.iota:
            return position(index[attrs["axis"]])
        if op is ops.dim:
            return position(attrs["size"])
        if isinstance(op, ops.Elementwise):
            operands = tuple(self.read(x, index, guard) for x in node.operands)
            origin = node if op.can_fail else None
            return kir.Apply(node.dtype, op, origin, operands=operands)
        if isinstance(op, ops.View):
            [x] = node.operands
            return self.read(x, op.operand_index(index, x.shape, **attrs), guard)
        if op is ops.result:  # Of an all-reduce, since the others have buffers.
            start = ops.bucket_of(bucket := node.operands[0]).starts[attrs["index"]]
            if value := self._source(bucket, (start + flat(index, node.shape),), guard):
                return value
        if op is ops.pad:
            places = zip(index, attrs["starts"], attrs["steps"], strict=True)
            return self.strided(node.operands[0], [(i - a, k) for i, a, k in places], guard)
        if op is ops.gather:
            x, *indices = node.operands
            place, inside = self.selected(x, indices, attrs["axes"], index, guard)
            return self.read(x, place, both(guard, inside))
        raise unsupported(node)

    def strided(self, x: Node, places: Sequence[tuple[Size, int]], guard: Guard = None) -> Value:
        """For `(offset, step)` on each axis, `x[offset / step]` if there is one, or else 0."""
        index, inside = [], None
        for (offset, step), size in zip(places, x.shape, strict=True):
            offset, step = (offset, step) if step > 0 else (-offset, -step)
            index.append(offset // step)
            inside = both(inside, within(offset - index[-1] * step, 1), within(index[-1], size))
        value = self.read(x, tuple(index), both(guard, inside))
        return apply(ops.where, inside, value, constant(x.dtype, 0)) if inside else value

    def selected(
        self, x: Node, indices: Sequence[Node], axes: Sequence[int], index: Index, guard: Guard
    ) -> tuple[Index, Guard]:
        """The place in `x` of an element that `indices` select, and whether it is inside `x`."""
        picked: dict[int, Size] = {}
        inside = None
        for axis, node in zip(axes, indices, strict=True):
            value, size = self.read(node, index[: node.ndim], guard), x.shape[axis]
            if isinstance(value, kir.Position) and not kir.indirections(value.index):
                picked[axis], test = value.index, within(value.index, size)
            else:
                picked[axis] = kir.Indirect(next(self._numbers), value, size).dim
                test = kir.Within(BOOL, size, index=picked[axis])
            inside = both(inside, test)
        rest = iter(index[indices[0].ndim :])
        return tuple(picked[at] if at in picked else next(rest) for at in range(x.ndim)), inside


def unsupported(node: Node) -> BackendError:
    return BackendError(f"{node.op.name}: kernels cannot compute this op", node.source)


def reading(buffers: Mapping[Node, kir.Buffer]) -> Expressions:
    """Expressions that load whatever has a buffer, and recompute the rest."""
    return Expressions(
        lambda node, index, guard: load(buffers[node], index, guard) if node in buffers else None
    )


def offset_in(buffer: kir.Buffer, index: Sequence[Size]) -> Size:
    order = buffer.order or range(buffer.spec.ndim)
    return flat([index[at] for at in order], [buffer.spec.shape[at] for at in order])


def _located(buffer: kir.Buffer, index: Index) -> tuple[kir.Buffer, Size]:
    while isinstance(buffer, kir.Slice):
        index, buffer = tuple(map(operator.add, index, buffer.starts)), buffer.whole
    return buffer, offset_in(buffer, index)


def load(buffer: kir.Buffer, index: Index, guard: Guard = None, rereads: bool = False) -> Value:
    (whole, offset), operands = _located(buffer, index), (guard,) if guard else ()
    return kir.Load(buffer.spec.dtype, whole, rereads, index=offset, operands=operands)


def store(buffer: kir.Buffer, index: Index, value: Value) -> kir.Store:
    return kir.Store(*_located(buffer, index), converted(value, buffer.spec.dtype))


def constant(dtype: DType, number: Any) -> Value:
    exact = np.asarray(number, dtype).astype(dtypes.compute_dtype(dtype))
    return kir.Constant(dtype, exact.item())


def position(index: Size) -> Value:
    return kir.Position(INT64, index=index)


def apply(op: ops.Elementwise, *operands: Value) -> Value:
    dtype = operands[-1].dtype if op.result_dtype is None else op.result_dtype
    return kir.Apply(dtype, op, operands=operands)


def converted(value: Value, dtype: DType) -> Value:
    return value if value.dtype == dtype else kir.Apply(dtype, ops.cast, operands=(value,))


def within(index: Size, extent: Size) -> Guard:
    """The test `0 <= index < extent`, unless it is sure to hold."""
    sure = dims.is_nonnegative(index) and dims.is_nonnegative(extent - 1 - index)
    return None if sure else kir.Within(BOOL, extent, index=index)


def both(first: Guard, *others: Guard) -> Guard:
    for other in others:
        first = apply(ops.and_, first, other) if first and other else first or other
    return first
