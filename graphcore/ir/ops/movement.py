"""Ops that rearrange elements and compute nothing. Most become index arithmetic in kernels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np

from graphcore.errors import BoundsError, DTypeError, ShapeError
from graphcore.ir import dims
from graphcore.ir.constraints import Constraint, valid_shape
from graphcore.ir.dims import Size
from graphcore.ir.dtypes import Array
from graphcore.ir.node import Node
from graphcore.ir.op import Cotangents, Kind, primitive
from graphcore.ir.ops.sources import filled, iota
from graphcore.ir.ops.views import Index, reshaped_index, view
from graphcore.ir.spec import Shape, TensorSpec, format_shape

Item = TypeVar("Item")


def replaced(items: Sequence[Item], at: int, item: Item) -> tuple[Item, ...]:
    return *items[:at], item, *items[at + 1 :]


@view(linear=True, keeps_values=True, keeps_order=True)
def reshape(x: TensorSpec, *, shape: Shape) -> TensorSpec:
    """The same elements in row-major order, in another shape."""
    return TensorSpec(shape, x.dtype)


@reshape.requires
def _(x: TensorSpec, *, shape: Shape) -> Iterator[Constraint]:
    yield from valid_shape("reshape", (size for size in shape if size not in x.shape))
    if (size := dims.product(shape)) != x.size:
        complaint = f"reshape: cannot make {format_shape(shape)} of {x}: the sizes differ"
        yield Constraint(x.size, "==", size, complaint)


reshape.index_map(lambda index, x, shape: reshaped_index(index, shape, x))
reshape.evaluation(lambda x, shape: x.reshape(shape))
reshape.derivative(lambda g, y, x, shape: reshaped(g, x.shape))


def reshaped(x: Node, shape: Shape) -> Node:
    return x if x.shape == shape else reshape(x, shape=shape)


def flat_positions(shape: Shape) -> Node:
    """Each element's position in row-major order."""
    return reshaped(iota(shape=(dims.product(shape),), axis=0), shape)


@view(linear=True, keeps_values=True, keeps_order=True)
def conform(x: TensorSpec, *, shape: Shape, op: str) -> TensorSpec:
    """`x` with its sizes written another way, because `op` needs them to be equal to those."""
    if len(shape) != x.ndim:
        raise ShapeError(f"{op}: {x} cannot have the shape {format_shape(shape)}")
    return TensorSpec(shape, x.dtype)


@conform.requires
def _(x: TensorSpec, *, shape: Shape, op: str) -> Iterator[Constraint]:
    for has, needs in zip(x.shape, shape, strict=False):
        yield Constraint(has, "==", needs, f"{op}: {x} does not fit {format_shape(shape)}")


conform.index_map(lambda index, x, shape, op: index)
conform.evaluation(lambda x, shape, op: x)
conform.derivative(lambda g, y, x, shape, op: conform(g, shape=x.shape, op=op))


def conformed(x: Node, shape: Shape, op: str) -> Node:
    return x if x.shape == shape else conform(x, shape=shape, op=op)


@view(linear=True, keeps_values=True)
def permute(x: TensorSpec, *, order: tuple[int, ...]) -> TensorSpec:
    """Axis `i` of the result is axis `order[i]` of `x`."""
    if sorted(order) != list(range(x.ndim)):
        raise ShapeError(f"transpose: {list(order)} is not an order of the axes of {x}")
    return TensorSpec([x.shape[axis] for axis in order], x.dtype)


permute.index_map(lambda index, x, order: tuple(index[at] for at in inverse(order)))
permute.evaluation(lambda x, order: x.transpose(order))
permute.derivative(lambda g, y, x, order: permute(g, order=inverse(order)))


def inverse(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(order.index(axis) for axis in range(len(order)))


def permuted(x: Node, order: Sequence[int]) -> Node:
    return x if list(order) == list(range(x.ndim)) else permute(x, order=tuple(order))


def transposed(x: Node) -> Node:
    """Swaps the last two axes."""
    return permuted(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


@view(keeps_values=True)
def broadcast(x: TensorSpec, *, shape: Shape) -> TensorSpec:
    """`x` repeated along new leading axes, and along those whose size is the integer 1."""
    pairs = zip(reversed(x.shape), reversed(shape), strict=False)
    if x.ndim > len(shape) or any(has not in (1, needs) for has, needs in pairs):
        raise ShapeError(f"broadcast: cannot broadcast {x} to {format_shape(shape)}")
    return TensorSpec(shape, x.dtype)


broadcast.index_map(lambda index, x, shape: index[len(shape) - len(x) :])
broadcast.repeats = lambda x, shape: dims.product(shape) != x.size
broadcast.evaluation(lambda x, shape: np.broadcast_to(x, shape))
broadcast.requires(lambda x, shape: valid_shape("broadcast", shape))


@broadcast.derivative
def _(g: Node, y: Node, x: Node, *, shape: Shape) -> Node:
    from graphcore.ir.ops.reductions import sum_  # Each is the other's derivative.

    aligned = (1,) * (y.ndim - x.ndim) + x.shape
    axes = tuple(axis for axis, size in enumerate(shape) if size != aligned[axis])
    return reshaped(sum_(g, axes=axes) if axes else g, x.shape)


def broadcasted(x: Node, shape: Shape) -> Node:
    return x if x.shape == shape else broadcast(x, shape=shape)


def _within(
    op: str, whole: Shape, part: Shape, starts: Shape, steps: tuple[int, ...]
) -> Iterator[Constraint]:
    """The constraints under which `part` elements, from `starts` by `steps`, lie in `whole`."""
    if not len(whole) == len(part) == len(starts) == len(steps) or 0 in steps:
        raise ShapeError(f"{op}: needs a start, a size and a step other than 0 for each axis")
    for axis, (size, count, start, step) in enumerate(zip(whole, part, starts, steps, strict=True)):
        if (count, start, step) != (size, 0, 1):
            complaint = f"{op}: out of range on axis {axis} of {format_shape(whole)}"
            last = start + (count - 1) * step
            low, high = (start, last) if step > 0 else (last, start)
            yield Constraint(0, "<=", count, complaint, BoundsError)
            yield Constraint(0, "<=", low, complaint, BoundsError)
            yield Constraint(high + 1, "<=", size, complaint, BoundsError)


def _region(starts: Sequence[int], steps: Sequence[int], counts: Sequence[int]) -> Any:
    return np.ix_(*(a + np.arange(n) * k for a, k, n in zip(starts, steps, counts, strict=True)))


def _overwrite(x: Array, part: Array, *, starts: Sequence[int], steps: Sequence[int]) -> Array:
    result = x.copy()
    result[_region(starts, steps, part.shape)] = part
    return result


@view()
def slice_(x: TensorSpec, *, starts: Shape, steps: tuple[int, ...], shape: Shape) -> TensorSpec:
    """Element `i` of the result is element `starts + i * steps` of `x`."""
    return TensorSpec(shape, x.dtype)


slice_.requires(lambda x, starts, steps, shape: _within("slice", x.shape, shape, starts, steps))
slice_.evaluation(lambda x, starts, steps, shape: x[_region(starts, steps, shape)])


@slice_.index_map
def _(index: Index, x: Shape, *, starts: Shape, steps: tuple[int, ...], shape: Shape) -> Index:
    return tuple(start + i * step for i, start, step in zip(index, starts, steps, strict=True))


def sliced(x: Node, axis: int, start: Size, count: Size, step: int = 1) -> Node:
    """A slice along one axis."""
    if (start, count, step) == (0, x.shape[axis], 1):
        return x
    starts, steps = replaced((0,) * x.ndim, axis, start), replaced((1,) * x.ndim, axis, step)
    return slice_(x, starts=starts, steps=steps, shape=replaced(x.shape, axis, count))


def flipped(x: Node, axis: int) -> Node:
    return sliced(x, axis, x.shape[axis] - 1, x.shape[axis], step=-1)


@primitive(Kind.PAD, linear=True)
def pad(x: TensorSpec, *, starts: Shape, steps: tuple[int, ...], shape: Shape) -> TensorSpec:
    """Zeros, with `x` in the place from which the same `slice` would take it."""
    return TensorSpec(shape, x.dtype)


@pad.requires
def _(x: TensorSpec, *, shape: Shape, **place: Any) -> Iterator[Constraint]:
    yield from valid_shape("pad", shape)
    yield from _within("pad", shape, x.shape, **place)


pad.evaluation(lambda x, shape, **place: _overwrite(np.zeros(shape, x.dtype), x, **place))
slice_.derivative(lambda g, y, x, shape, **place: pad(g, shape=x.shape, **place))
pad.derivative(lambda g, y, x, shape, **place: slice_(g, shape=x.shape, **place))


def padded(x: Node, axis: int, start: Size, size: Size, step: int = 1) -> Node:
    """A pad along one axis, to `size` elements."""
    if (start, size, step) == (0, x.shape[axis], 1):
        return x
    starts, steps = replaced((0,) * x.ndim, axis, start), replaced((1,) * x.ndim, axis, step)
    return pad(x, starts=starts, steps=steps, shape=replaced(x.shape, axis, size))


@primitive(Kind.ASSEMBLY, overwrites=True)
def update_slice(
    x: TensorSpec, part: TensorSpec, *, starts: Shape, steps: tuple[int, ...]
) -> TensorSpec:
    """`x`, with `part` in the place from which the same `slice` would take it."""
    if x.dtype != part.dtype:
        raise DTypeError(f"update_slice: cannot put {part} into {x}")
    return x


update_slice.evaluation(_overwrite)
update_slice.requires(lambda x, part, **place: _within("slice", x.shape, part.shape, **place))


@update_slice.derivative
def _(g: Node, y: Node, x: Node, part: Node, **place: Any) -> Cotangents:
    return update_slice(g, filled(part.spec, 0), **place), slice_(g, shape=part.shape, **place)


@primitive(Kind.ASSEMBLY)
def concatenate(*parts: TensorSpec, axis: int) -> TensorSpec:
    """The operands end to end along `axis`."""
    if not parts:
        raise ShapeError("concatenate: needs an operand")
    first = parts[0]
    for part in parts:
        fits = 0 <= axis < part.ndim == first.ndim and part.dtype == first.dtype
        if not fits or replaced(part.shape, axis, 0) != replaced(first.shape, axis, 0):
            raise ShapeError(f"concatenate: cannot join {first} and {part} along axis {axis}")
    length = dims.total(part.shape[axis] for part in parts)
    return TensorSpec(replaced(first.shape, axis, length), first.dtype)


concatenate.evaluation(lambda *parts, axis: np.concatenate(parts, axis))


def offsets(parts: Sequence[Node], axis: int) -> list[Size]:
    """Where each part of a concatenation starts."""
    return [0, *accumulate(part.shape[axis] for part in parts[:-1])]


@concatenate.derivative
def _(g: Node, y: Node, *parts: Node, axis: int) -> Cotangents:
    starts = offsets(parts, axis)
    return [sliced(g, axis, at, part.shape[axis]) for at, part in zip(starts, parts, strict=True)]
