"""NumPy's reductions. `axis` is one axis, several, or None for all."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graphcore.errors import UsageError
from graphcore.ir import Node, dims, dtypes, ops
from graphcore.ir.dtypes import BOOL, INT64, UINT64, DType
from graphcore.ir.ops.neural import averaged, divided, moments
from graphcore.ir.ops.reductions import attains
from graphcore.language.functions.arguments import Axes, flag, integer, many_axes, one_axis
from graphcore.language.functions.elementwise import astype
from graphcore.language.functions.naming import operation
from graphcore.language.functions.operands import floating, unwrap
from graphcore.language.tensor import Tensor

__all__ = [
    "all",
    "any",
    "argmax",
    "argmin",
    "logsumexp",
    "max",
    "mean",
    "min",
    "norm",
    "prod",
    "std",
    "sum",
    "var",
]

Reducer = Callable[[Node, tuple[int, ...]], Node]


def _reduce(op: str, x: Tensor, axis: Axes, keepdims: bool, reducer: Reducer) -> Tensor:
    node = unwrap(op, x)
    axes = tuple(sorted(many_axes(op, node, axis)))
    result = reducer(node, axes)
    if flag(op, "keepdims", keepdims):
        result = ops.reshaped(result, tuple(1 if a in axes else n for a, n in enumerate(x.shape)))
    return x.graph.core.wrap(result)


def _in_floats(reducer: Reducer) -> Reducer:
    """Runs a reducer of several steps in float32 at least, and rounds its result once."""

    def widened(x: Node, axes: tuple[int, ...]) -> Node:
        dtype = floating(x.dtype)
        return ops.converted(reducer(ops.converted(x, dtypes.compute_dtype(dtype)), axes), dtype)

    return widened


def accumulated(x: Node, dtype: Any) -> Node:
    """`x` in `dtype`, or else in the one that NumPy sums it in: 64 bits for integers."""
    wide: DType = {"f": x.dtype, "u": UINT64}.get(dtypes.kind(x.dtype), INT64)
    return ops.converted(x, wide if dtype is None else dtypes.as_dtype(dtype))


def _in_dtype(reduction: ops.Reduction, dtype: Any) -> Reducer:
    return lambda x, axes: reduction(accumulated(x, dtype), axes=axes)


def _nonempty(op: str, x: Node, axes: tuple[int, ...]) -> Node:
    for axis in axes:
        x = ops.requiring(x, 1, x.shape[axis], f"{op}: axis {axis} of {x.spec} is empty")
    return x


def _variance(x: Node, axes: tuple[int, ...], ddof: int) -> Node:
    count = dims.product(x.shape[axis] for axis in axes)
    freedom = dims.maximum(count - integer("var", "ddof", ddof), 0)
    return divided(moments(x, axes).squares, freedom)


def _root(x: Node, degree: float = 2) -> Node:
    """A root whose gradient at 0 is 0, as in PyTorch's `norm` and `std`."""
    zero = ops.equal(x, 0)
    safe = ops.where(zero, 1, x)
    return ops.where(zero, 0, ops.sqrt(safe) if degree == 2 else ops.power(safe, 1 / degree))


@operation
def sum(x: Tensor, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The sum. Bools and integers add up in 64 bits, unless `dtype` says otherwise."""
    return _reduce("sum", x, axis, keepdims, _in_dtype(ops.sum_, dtype))


@operation
def prod(x: Tensor, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The product. Bools and integers multiply in 64 bits, unless `dtype` says otherwise."""
    return _reduce("prod", x, axis, keepdims, _in_dtype(ops.prod, dtype))


@operation
def mean(x: Tensor, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The mean. That of integers is float32, unless `dtype` names another float."""
    x = x if dtype is None else astype(x, dtype)
    return _reduce("mean", x, axis, keepdims, _in_floats(averaged))


@operation
def max(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The greatest element; NaN if any is. Ties share the gradient."""
    return _reduce(
        "max", x, axis, keepdims, lambda x, axes: ops.max_(_nonempty("max", x, axes), axes=axes)
    )


@operation
def min(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The least element; NaN if any is. Ties share the gradient."""
    return _reduce(
        "min", x, axis, keepdims, lambda x, axes: ops.min_(_nonempty("min", x, axes), axes=axes)
    )


@operation
def any(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether any element is other than 0."""
    return _reduce("any", x, axis, keepdims, _in_dtype(ops.max_, BOOL))


@operation
def all(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether every element is other than 0."""
    return _reduce("all", x, axis, keepdims, _in_dtype(ops.min_, BOOL))


def _first_extreme(
    op: str, extreme: ops.Reduction, x: Tensor, axis: int | None, keepdims: bool
) -> Tensor:
    def reducer(x: Node, axes: tuple[int, ...]) -> Node:
        x = _nonempty(op, x, axes)
        if axis is None:
            x, axes = ops.reshaped(x, (x.spec.size,)), (0,)
        found = attains(x, ops.spread(extreme(x, axes=axes), x, axes))
        positions = ops.where(found, ops.iota(shape=x.shape, axis=axes[0]), np.iinfo(INT64).max)
        return ops.min_(positions, axes=axes)

    axis = None if axis is None else one_axis(op, unwrap(op, x), axis)
    return _reduce(op, x, axis, keepdims, reducer)


@operation
def argmax(x: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The position of the first NaN, or else of the first greatest element."""
    return _first_extreme("argmax", ops.max_, x, axis, keepdims)


@operation
def argmin(x: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The position of the first NaN, or else of the first least element."""
    return _first_extreme("argmin", ops.min_, x, axis, keepdims)


@operation
def var(x: Tensor, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False) -> Tensor:
    """The variance, in two passes, so a large mean costs no precision."""
    return _reduce("var", x, axis, keepdims, _in_floats(partial(_variance, ddof=ddof)))


@operation
def std(x: Tensor, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False) -> Tensor:
    """The root of `var`."""
    return _reduce(
        "std", x, axis, keepdims, _in_floats(lambda x, axes: _root(_variance(x, axes, ddof)))
    )


@operation
def logsumexp(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))`, without overflow."""

    def reducer(x: Node, axes: tuple[int, ...]) -> Node:
        peak = ops.stop_gradient(ops.max_(x, axes=axes))
        peak = ops.where(ops.abs_(peak) < np.inf, peak, 0)
        return ops.log(ops.sum_(ops.exp(x - ops.spread(peak, x, axes)), axes=axes)) + peak

    return _reduce("logsumexp", x, axis, keepdims, _in_floats(reducer))


@operation
def norm(x: Tensor, ord: float = 2, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The vector norm of order `ord` over `axis`, as `numpy.linalg.vector_norm`."""
    if not isinstance(ord, int | float | np.integer | np.floating) or math.isnan(ord):
        raise UsageError(f"norm: the order must be a number, not {ord!r}")

    def reducer(x: Node, axes: tuple[int, ...]) -> Node:
        if builtins.abs(ord) == np.inf:
            extreme = ops.max_ if ord > 0 else ops.min_
            return extreme(ops.abs_(_nonempty("norm", x, axes)), axes=axes)
        if ord == 0:
            return ops.sum_(ops.cast(ops.not_equal(x, 0), dtype=x.dtype), axes=axes)
        if 0 < ord < 1:
            powers = _root(ops.abs_(x), 1 / ord)
        else:
            powers = x * x if ord == 2 else ops.power(ops.abs_(x), ord)
        total = ops.sum_(powers, axes=axes)
        return total if ord == 1 else _root(total, ord) if ord > 0 else ops.power(total, 1 / ord)

    return _reduce("norm", x, axis, keepdims, _in_floats(reducer))
