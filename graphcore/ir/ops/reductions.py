"""Ops that combine the elements along some axes into one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from graphcore.errors import ShapeError
from graphcore.ir import dims, dtypes
from graphcore.ir.dtypes import FLOAT64, Array, DType
from graphcore.ir.node import Node
from graphcore.ir.op import Kind, Op
from graphcore.ir.ops import elementwise as e
from graphcore.ir.ops import movement
from graphcore.ir.spec import TensorSpec


class Reduction(Op):
    """Reduces the sorted `axes` with an associative elementwise op, and drops them."""

    def __init__(
        self, name: str, combine: e.Elementwise, ufunc: np.ufunc, identity: Callable[[DType], Any]
    ) -> None:
        def type_rule(x: TensorSpec, *, axes: tuple[int, ...]) -> TensorSpec:
            e.check_dtype(name, x, combine.dtype_kinds)
            if list(axes) != [axis for axis in range(x.ndim) if axis in axes]:
                raise ShapeError(f"{name}: {list(axes)} are not sorted axes of {x}")
            return TensorSpec([n for axis, n in enumerate(x.shape) if axis not in axes], x.dtype)

        def reference(x: Array, *, axes: tuple[int, ...]) -> Any:
            wide = widened(x)
            return ufunc.reduce(wide, axes, wide.dtype, initial=identity(x.dtype))

        super().__init__(type_rule, Kind.REDUCTION, name, linear=combine.linear)
        self.combine, self.identity = combine, identity
        self.evaluation(reference)


def widened(x: Array) -> Array:
    """Floats in float64, in which the reference accumulates."""
    return x.astype(FLOAT64) if dtypes.is_float(x.dtype) else x


def spread(reduced: Node, like: Node, axes: tuple[int, ...]) -> Node:
    """Broadcasts what a reduction of `like` over `axes` gave back to the shape of `like`."""
    kept = tuple(1 if axis in axes else n for axis, n in enumerate(like.shape))
    return movement.broadcasted(movement.reshaped(reduced, kept), like.shape)


sum_ = Reduction("sum", e.add, np.add, lambda dtype: 0)
prod = Reduction("prod", e.mul, np.multiply, lambda dtype: 1)
max_ = Reduction("max", e.maximum, np.maximum, lambda dtype: dtypes.extremes(dtype)[0])
min_ = Reduction("min", e.minimum, np.minimum, lambda dtype: dtypes.extremes(dtype)[1])

sum_.derivative(lambda g, y, x, axes: spread(g, x, axes))


@prod.derivative
def _(g: Node, y: Node, x: Node, *, axes: tuple[int, ...]) -> Node:
    """The product of the other elements, found with no division so that zeros are right."""
    from graphcore.ir.ops.scans import product_before  # A scan's own derivative needs reductions.

    order = (*(axis for axis in range(x.ndim) if axis not in axes), *axes)
    moved = movement.permuted(x, order)
    rows = movement.reshaped(moved, (*y.shape, dims.product(x.shape[axis] for axis in axes)))
    last = rows.ndim - 1
    after = movement.flipped(product_before(movement.flipped(rows, last), last), last)
    others = movement.reshaped(product_before(rows, last) * after, moved.shape)
    return spread(g, x, axes) * movement.permuted(others, movement.inverse(order))


def attains(x: Node, extreme: Node) -> Node:
    """Where `x` is its maximum or minimum. Any NaN is, as it makes the extreme NaN."""
    same = e.equal(x, extreme)
    return same | e.not_equal(x, x) if dtypes.is_float(x.dtype) else same


@max_.derivative
@min_.derivative
def _(g: Node, y: Node, x: Node, *, axes: tuple[int, ...]) -> Node:
    """Shares the gradient among the elements that tie."""
    winners = attains(x, spread(y, x, axes))
    # A 16-bit float cannot count far, and an empty axis has no winner.
    wide = dtypes.compute_dtype(x.dtype)
    count = e.maximum(sum_(e.cast(winners, dtype=wide), axes=axes), 1)
    share = e.converted(e.converted(g, wide) / count, x.dtype)
    return e.where(winners, spread(share, x, axes), 0)
