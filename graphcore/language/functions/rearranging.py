"""Functions that reverse, rotate, repeat, mask or window a tensor. Nearly all are views."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphcore.errors import ShapeError
from graphcore.ir import Literal, Node, Size, dims, ops
from graphcore.ir.dtypes import INT64
from graphcore.ir.ops.movement import inverse, replaced
from graphcore.language.functions.arguments import (
    Axes,
    as_list,
    count_of,
    integer,
    many_axes,
    one_axis,
    or_flattened,
    size_of,
)
from graphcore.language.functions.gathering import taken
from graphcore.language.functions.naming import operation
from graphcore.language.functions.operands import size_filled, unwrap
from graphcore.language.tensor import Tensor

__all__ = ["diagonal", "flip", "repeat", "roll", "sliding_window_view", "tile", "tril", "triu"]


@operation
def flip(x: Tensor, axis: Axes = None) -> Tensor:
    """`x` reversed along `axis`, or else along every axis."""
    node = unwrap("flip", x)
    for at in many_axes("flip", node, axis):
        node = ops.flipped(node, at)
    return x.graph.core.wrap(node)


@operation
def roll(x: Tensor, shift: Any, axis: Axes = None) -> Tensor:
    """`x` moved up by `shift` along `axis`, or else flattened; what falls off the end wraps."""
    node = unwrap("roll", x)
    if axis is None:
        node, axis = or_flattened("roll", node, None)
    shifts = [size_of("roll", "a shift", amount) for amount in as_list(shift)]
    axes = [one_axis("roll", node, at) for at in as_list(axis)]
    if len(shifts) == 1:
        shifts *= len(axes)
    elif len(axes) == 1:
        axes *= len(shifts)
    elif len(shifts) != len(axes):
        raise ShapeError(f"roll: needs one shift for each of the axes {axis}, not {shift}")
    for amount, at in zip(shifts, axes, strict=True):
        size = node.shape[at]
        if (wrapped := amount % dims.maximum(size, 1)) != 0:
            kept = size - wrapped
            end, start = ops.sliced(node, at, kept, wrapped), ops.sliced(node, at, 0, kept)
            node = ops.concatenate(end, start, axis=at)
    return x.graph.core.wrap(ops.reshaped(node, x.shape))


def repeated(x: Node, axis: int, times: Size, whole: bool = False) -> Node:
    """`x` with each element of `axis`, or else the `whole` axis, there `times` over."""
    if times == 1:
        return x
    at = axis if whole else axis + 1
    before, after = x.shape[:at], x.shape[at:]
    copies = ops.broadcasted(ops.reshaped(x, (*before, 1, *after)), (*before, times, *after))
    return ops.reshaped(copies, replaced(x.shape, axis, x.shape[axis] * times))


def _times(op: str, x: Node, value: Any) -> tuple[Node, Size]:
    times = count_of(op, "a number of copies", value)
    return ops.requiring(x, 0, times, f"{op}: cannot make {times} copies"), times


@operation
def tile(x: Tensor, reps: Any) -> Tensor:
    """The whole of `x`, `reps` times over along its last axes."""
    node, counts = unwrap("tile", x), as_list(reps)
    node = ops.reshaped(node, (1,) * (len(counts) - x.ndim) + x.shape)
    for axis, count in enumerate(counts, node.ndim - len(counts)):
        node, times = _times("tile", node, count)
        node = repeated(node, axis, times, whole=True)
    return x.graph.core.wrap(node)


@operation
def repeat(x: Tensor, repeats: Any, axis: int | None = None) -> Tensor:
    """Each element along `axis`, or else of `x` flattened, `repeats` times over.

    `repeats` is an integer, a dim, or a fixed count for each element.
    """
    node, axis = or_flattened("repeat", unwrap("repeat", x), axis)
    if len(each := as_list(repeats)) == 1:
        node, times = _times("repeat", node, each[0])
        return x.graph.core.wrap(repeated(node, axis, times))
    counts = np.array([integer("repeat", "a number of copies", n, 0) for n in each], INT64)
    node = ops.conformed(node, replaced(node.shape, axis, len(counts)), "repeat")
    index = ops.constant(value=Literal(np.arange(len(counts), dtype=INT64).repeat(counts)))
    return x.graph.core.wrap(taken(node, index, axis))


def _triangle(op: str, x: Tensor, k: Any, lower: bool) -> Tensor:
    node = unwrap(op, x)
    if x.ndim < 2:
        raise ShapeError(f"{op}: needs a matrix or a batch of them, but got {x.spec}")
    row, column = (ops.iota(shape=x.shape, axis=axis) for axis in (x.ndim - 2, x.ndim - 1))
    diagonal = row + size_filled(x.shape, size_of(op, "k", k))
    inside = column <= diagonal if lower else column >= diagonal
    return x.graph.core.wrap(ops.where(inside, node, 0))


@operation
def tril(x: Tensor, k: Any = 0) -> Tensor:
    """Each matrix with zeros above its `k`th diagonal."""
    return _triangle("tril", x, k, lower=True)


@operation
def triu(x: Tensor, k: Any = 0) -> Tensor:
    """Each matrix with zeros below its `k`th diagonal."""
    return _triangle("triu", x, k, lower=False)


@operation
def diagonal(x: Tensor, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The elements at `i` on `axis1` and `i + offset` on `axis2`, along a new last axis."""
    node, offset = unwrap("diagonal", x), size_of("diagonal", "the offset", offset)
    axes = many_axes("diagonal", node, (axis1, axis2))
    starts = dims.maximum(-offset, 0), dims.maximum(offset, 0)
    rows, columns = (x.shape[axis] - start for axis, start in zip(axes, starts, strict=True))
    shape = (dims.maximum(dims.minimum(rows, columns), 0),)
    positions = (ops.iota(shape=shape, axis=0) + size_filled(shape, start) for start in starts)
    node = ops.gather(node, *positions, axes=axes)
    return x.graph.core.wrap(ops.permuted(node, [*range(1, node.ndim), 0]))


@operation
def sliding_window_view(x: Tensor, window_shape: Any, axis: Axes = None) -> Tensor:
    """Every window of `window_shape` over `axis`. A window's own axes come last."""
    op = "sliding_window_view"
    node = unwrap(op, x)
    sizes = [count_of(op, "a window's size", size, 1) for size in as_list(window_shape)]
    axes = [one_axis(op, node, at) for at in as_list(range(x.ndim) if axis is None else axis)]
    if len(sizes) != len(axes):
        raise ShapeError(f"{op}: needs a size for each of the axes {axes} of {x.spec}, not {sizes}")
    for size, at in zip(sizes, axes, strict=True):
        complaint = f"{op}: a window of {size} does not fit axis {at} of {x.spec}"
        node = ops.requiring(node, 1, size, complaint)
        node = ops.requiring(node, size, node.shape[at], complaint)
        order = [*range(at), *range(at + 1, node.ndim), at]
        node = ops.windows(ops.permuted(node, order), sizes=(size,), steps=(1,), dilations=(1,))
        node = ops.permuted(node, [*inverse(order), len(order)])
    return x.graph.core.wrap(node)
