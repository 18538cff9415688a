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
from graphcore.ir.dtypes import INT64, Array
from graphcore.ir.node import Node
from graphcore.ir.op import Cotangents, Kind, Op, primitive
from graphcore.ir.ops import elementwise as e
from graphcore.ir.ops import movement
from graphcore.ir.ops.reductions import widened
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


scatter_add = Op(_scatter_rule, Kind.SCATTER, "scatter_add", linear=True, overwrites=True)
"""`x` with `updates` added at `indices`, in order."""

scatter_set = Op(_scatter_rule, Kind.SCATTER, "scatter_set", overwrites=True)
"""`x` with `updates` written at `indices`. Of a repeated index, the last one stays."""


@scatter_add.evaluation
def _(x: Array, updates: Array, *indices: Array, axes: Axes) -> Array:
    result = widened(x).copy()
    np.add.at(np.moveaxis(result, axes, range(len(axes))), indices, widened(updates))
    return result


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
