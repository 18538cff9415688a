"""Ops that read and write at positions held in tensors.

The indices share one shape and are int64, one tensor for each of `axes`. A gather's result, and a
scatter's updates, have the indices' shape followed by the axes that are not indexed. Indices that
a user supplies go through `check_index` first. Kernels still skip any that is out of range, so
that no module, however it was made, reaches outside a buffer.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphcore.errors import DTypeError, ShapeError
from graphcore.ir.dtypes import FLOAT64, INT64, Array
from graphcore.ir.node import Node
from graphcore.ir.op import Cotangents, Kind, Op, primitive
from graphcore.ir.ops import elementwise as e
from graphcore.ir.ops import movement
from graphcore.ir.ops.reductions import attains, widened
from graphcore.ir.ops.sources import filled, iota
from graphcore.ir.spec import Axes, TensorSpec


def _selection(op: str, x: TensorSpec, indices: Sequence[TensorSpec], axes: Axes) -> TensorSpec:
    if not 0 < len(indices) == len(axes) == len(set(axes) & set(range(x.ndim))):
        raise ShapeError(f"{op}: needs one index for each of the axes {list(axes)} of {x}")
    if any(index != TensorSpec(indices[0].shape, INT64) for index in indices):
        raise DTypeError(f"{op}: the indices {list(indices)} must be int64, of one shape")
    rest = (size for axis, size in enumerate(x.shape) if axis not in axes)
    return TensorSpec((*indices[0].shape, *rest), x.dtype)


@primitive(Kind.GATHER)
def gather(x: TensorSpec, *indices: TensorSpec, axes: Axes) -> TensorSpec:
    """The parts of `x` at `indices`."""
    return _selection("gather", x, indices, axes)


@gather.evaluation
def _(x: Array, *indices: Array, axes: Axes) -> Array:
    return np.asarray(np.moveaxis(x, axes, range(len(axes)))[indices])


@gather.derivative
def _(g: Node, y: Node, x: Node, *indices: Node, axes: Axes) -> Node:
    return scatter_add(filled(x.spec, 0), g, *indices, axes=axes)


def _scatter_rule(
    x: TensorSpec, updates: TensorSpec, *indices: TensorSpec, axes: Axes
) -> TensorSpec:
    if updates != (needed := _selection("scatter", x, indices, axes)):
        raise ShapeError(f"scatter: the updates are {updates}, but the indices select {needed}")
    return x


class CombiningScatter(Op):
    """`x` with `updates` merged in at `indices` by an elementwise op, once for each index."""

    def __init__(self, name: str, combine: e.Elementwise, ufunc: np.ufunc) -> None:
        def type_rule(
            x: TensorSpec, updates: TensorSpec, *indices: TensorSpec, axes: Axes
        ) -> TensorSpec:
            e.check_dtype(name, x, combine.dtype_kinds)
            return _scatter_rule(x, updates, *indices, axes=axes)

        def reference(x: Array, updates: Array, *indices: Array, axes: Axes) -> Array:
            result = widened(x).copy()
            ufunc.at(np.moveaxis(result, axes, range(len(axes))), indices, widened(updates))
            return result

        super().__init__(type_rule, Kind.SCATTER, name, linear=combine.linear, overwrites=True)
        self.combine = combine
        self.evaluation(reference)


scatter_add = CombiningScatter("scatter_add", e.add, np.add)
scatter_mul = CombiningScatter("scatter_mul", e.mul, np.multiply)
scatter_max = CombiningScatter("scatter_max", e.maximum, np.maximum)
scatter_min = CombiningScatter("scatter_min", e.minimum, np.minimum)

scatter_set = Op(_scatter_rule, Kind.SCATTER, "scatter_set", overwrites=True)
"""`x` with `updates` written at `indices`. Of a repeated index, the last one stays."""


@scatter_set.evaluation
def _(x: Array, updates: Array, *indices: Array, axes: Axes) -> Array:
    result = x.copy()
    target = np.moveaxis(result, axes, range(len(axes)))
    for at in np.ndindex(indices[0].shape):
        target[tuple(index[at] for index in indices)] = updates[at]
    return result


@scatter_add.derivative
def _(g: Node, y: Node, x: Node, updates: Node, *indices: Node, axes: Axes) -> Cotangents:
    return g, gather(g, *indices, axes=axes)


@scatter_mul.derivative
def _(g: Node, y: Node, x: Node, updates: Node, *indices: Node, axes: Axes) -> Cotangents:
    """Gives each factor the product of the others, in float64 and with no division by zero."""
    factors, ones = e.converted(updates, FLOAT64), filled(TensorSpec(x.shape, FLOAT64), 1)

    def at_places(whole: Node) -> Node:
        return gather(whole, *indices, axes=axes)

    def place_sums(terms: Node) -> Node:
        return at_places(scatter_add(filled(ones.spec, 0), terms, *indices, axes=axes))

    is_zero = e.equal(factors, 0)
    divisors = e.where(is_zero, 1, factors)
    product, nonzero = (scatter_mul(ones, f, *indices, axes=axes) for f in (factors, divisors))
    # The second of two zeros stays a factor of the first one's gradient, for its own derivative.
    count, zeros = place_sums(e.cast(is_zero, dtype=FLOAT64)), e.where(is_zero, factors, 0)
    other_zeros = e.where(count < 2, 1, e.where(count < 3, place_sums(zeros) - zeros, 0))
    others = e.where(is_zero, at_places(nonzero) * other_zeros, at_places(product) / divisors)
    wide = e.converted(g, FLOAT64)
    parts = wide * product, at_places(wide * e.converted(x, FLOAT64)) * others
    return [e.converted(part, x.dtype) for part in parts]


@scatter_max.derivative
@scatter_min.derivative
def _(g: Node, y: Node, x: Node, updates: Node, *indices: Node, axes: Axes) -> Cotangents:
    """Shares the gradient among the values that tie, of which that in `x` is one."""
    kept, won = attains(x, y), attains(updates, gather(y, *indices, axes=axes))
    ties = scatter_add(*(e.cast(each, dtype=INT64) for each in (kept, won)), *indices, axes=axes)
    wide = e.upcast(g)
    share = e.converted(wide / e.cast(ties, dtype=wide.dtype), x.dtype)
    return e.where(kept, share, 0), e.where(won, gather(share, *indices, axes=axes), 0)


@scatter_set.derivative
def _(g: Node, y: Node, x: Node, updates: Node, *indices: Node, axes: Axes) -> Cotangents:
    """Gives no gradient to an update that a later one overwrites."""
    shape = indices[0].shape
    order = movement.flat_positions(shape)
    places = filled(TensorSpec([x.shape[axis] for axis in axes], INT64), 0)
    every = tuple(range(len(axes)))
    last = gather(scatter_set(places, order, *indices, axes=every), *indices, axes=every)
    stays = movement.reshaped(e.equal(order, last), shape + (1,) * (updates.ndim - len(shape)))
    return (
        scatter_set(g, filled(updates.spec, 0), *indices, axes=axes),
        e.where(movement.broadcasted(stays, updates.shape), gather(g, *indices, axes=axes), 0),
    )


def along_axis(index: Node, axis: int) -> list[Node]:
    """Indices for every axis: `index` for `axis`, and each element's own position for the rest."""
    return [index if at == axis else iota(shape=index.shape, axis=at) for at in range(index.ndim)]
