"""Ops that run along one axis, each element depending on those before it, and sorting."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from graphcore.errors import ShapeError
from graphcore.ir import dims
from graphcore.ir.constraints import Constraint
from graphcore.ir.dims import Size
from graphcore.ir.dtypes import INT64, Array
from graphcore.ir.node import Node
from graphcore.ir.op import Cotangents, Kind, Op, primitive
from graphcore.ir.ops import elementwise as e
from graphcore.ir.ops import indexing, movement, reductions
from graphcore.ir.ops.movement import flipped, replaced
from graphcore.ir.ops.reductions import Reduction, widened
from graphcore.ir.ops.sources import filled, iota
from graphcore.ir.spec import TensorSpec


def _check_axis(name: str, x: TensorSpec, axis: int) -> None:
    if not 0 <= axis < x.ndim:
        raise ShapeError(f"{name}: {x} has no axis {axis}")


class Scan(Op):
    """Every running result of a reduction along `axis`."""

    def __init__(self, name: str, reduction: Reduction, ufunc: np.ufunc) -> None:
        def type_rule(x: TensorSpec, *, axis: int) -> TensorSpec:
            e.check_dtype(name, x, reduction.combine.dtype_kinds)
            _check_axis(name, x, axis)
            return x

        super().__init__(type_rule, Kind.SCAN, name)
        self.reduction = reduction
        self.evaluation(lambda x, axis: ufunc.accumulate(widened(x), axis, widened(x).dtype))


cumsum = Scan("cumsum", reductions.sum_, np.add)
cumprod = Scan("cumprod", reductions.prod, np.multiply)
cummax = Scan("cummax", reductions.max_, np.maximum)
cummin = Scan("cummin", reductions.min_, np.minimum)


@primitive(Kind.SCAN)
def recurrence(a: TensorSpec, b: TensorSpec, *, axis: int) -> TensorSpec:
    """`h[i] = a[i] * h[i - 1] + b[i]` along `axis`, with `h[0] = b[0]`."""
    _check_axis("recurrence", a, axis)
    spec, _ = e.div.infer([a, b], {})
    return spec


@recurrence.evaluation
def _(a: Array, b: Array, *, axis: int) -> Array:
    factors, h = np.moveaxis(widened(a), axis, 0), np.moveaxis(widened(b), axis, 0)
    for i in range(1, len(h)):
        h[i] += factors[i] * h[i - 1]
    return np.moveaxis(h, 0, axis)


def _previous(x: Node, axis: int, first: float) -> Node:
    """`x` moved one place up along `axis`, with `first` in the place that this frees."""
    size = x.shape[axis]
    head = movement.sliced(x, axis, 0, dims.maximum(size - 1, 0))
    moved = movement.padded(head, axis, dims.minimum(size, 1), size)
    return e.where(iota(shape=x.shape, axis=axis) > 0, moved, first)


def product_before(x: Node, axis: int) -> Node:
    """The product of the elements before each one."""
    return _previous(cumprod(x, axis=axis), axis, 1)


def _backwards(a: Node, g: Node, axis: int) -> Node:
    """`r[i] = a[i + 1] * r[i + 1] + g[i]`."""
    following = _previous(flipped(a, axis), axis, 0)
    return flipped(recurrence(following, flipped(g, axis), axis=axis), axis)


cumsum.derivative(lambda g, y, x, axis: flipped(cumsum(flipped(g, axis), axis=axis), axis))
cumprod.derivative(lambda g, y, x, axis: _previous(y, axis, 1) * _backwards(x, g, axis))


@recurrence.derivative
def _(g: Node, y: Node, a: Node, b: Node, *, axis: int) -> Cotangents:
    total = _backwards(a, g, axis)
    return total * _previous(y, axis, 0), total


@cummax.derivative
@cummin.derivative
def _(g: Node, y: Node, x: Node, *, axis: int) -> Node:
    """Each result's gradient goes to the latest element that attained it."""
    positions = e.where(reductions.attains(x, y), iota(shape=x.shape, axis=axis), 0)
    indices = indexing.along_axis(cummax(positions, axis=axis), axis)
    return indexing.scatter_add(filled(x.spec, 0), g, *indices, axes=tuple(range(x.ndim)))


@primitive(Kind.SORT)
def argsort(x: TensorSpec, *, axis: int, descending: bool, count: Size) -> TensorSpec:
    """The first `count` positions of those that put `axis` in order.

    Ties keep their order, and NaN is the greatest.
    """
    _check_axis("argsort", x, axis)
    return TensorSpec(replaced(x.shape, axis, count), INT64)


@argsort.requires
def _(x: TensorSpec, *, axis: int, descending: bool, count: Size) -> Iterator[Constraint]:
    _check_axis("argsort", x, axis)
    complaint = f"top_k: cannot take {count} elements from axis {axis} of {x}"
    yield Constraint(0, "<=", count, complaint)
    yield Constraint(count, "<=", x.shape[axis], complaint)


@argsort.evaluation
def _(x: Array, *, axis: int, descending: bool, count: int) -> Array:
    order = np.argsort(widened(np.flip(x, axis) if descending else x), axis, kind="stable")
    order = x.shape[axis] - 1 - np.flip(order, axis) if descending else order
    return order.take(np.arange(count), axis)
