"""Functions that give the same elements another shape or order of axes."""

from __future__ import annotations

from typing import Any

from graphcore.errors import ShapeError, UsageError
from graphcore.ir import dims, ops
from graphcore.ir.spec import as_shape, format_shape
from graphcore.language.functions.arguments import Axes, as_list, many_axes, one_axis
from graphcore.language.functions.naming import operation
from graphcore.language.functions.operands import stretched, unwrap
from graphcore.language.tensor import Tensor

__all__ = [
    "broadcast_to",
    "expand_dims",
    "moveaxis",
    "ravel",
    "reshape",
    "squeeze",
    "swapaxes",
    "transpose",
]


@operation
def reshape(x: Tensor, shape: Any) -> Tensor:
    """The elements of `x`, in row-major order, in `shape`. One size may be -1."""
    node, sizes = unwrap("reshape", x), as_shape(shape)
    mismatch = ShapeError(f"reshape: cannot make {format_shape(sizes)} of {x.spec}")
    if sizes.count(-1) > 1 or any(isinstance(size, int) and size < -1 for size in sizes):
        raise mismatch
    if -1 in sizes:
        # Sizes on both sides cancel first, so that a dim which is 0 at a call divides nothing.
        spare, known = list(x.shape), []
        for size in sizes:
            if size != 0 and size in spare:
                spare.remove(size)
            elif size != -1:
                known.append(size)
        have, need = dims.product(spare), dims.product(known)
        if need == 0 or (isinstance(have, int) and isinstance(need, int) and have % need):
            raise mismatch
        sizes = tuple(have // need if size == -1 else size for size in sizes)
    return x.graph.core.wrap(ops.reshaped(node, sizes))


@operation
def ravel(x: Tensor) -> Tensor:
    """The elements of `x` along one axis."""
    return reshape(x, -1)


@operation
def flatten(x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """`x` with the axes from `start_dim` to `end_dim` merged. A scalar counts as one element."""
    node = unwrap("flatten", x)
    node = node if node.ndim else ops.reshaped(node, (1,))
    first, last = (one_axis("flatten", node, axis) for axis in (start_dim, end_dim))
    if first > last:
        raise UsageError(f"flatten: axis {start_dim} of {x.spec} comes after axis {end_dim}")
    merged = dims.product(node.shape[first : last + 1])
    return reshape(x, (*node.shape[:first], merged, *node.shape[last + 1 :]))


@operation
def transpose(x: Tensor, axes: Axes = None) -> Tensor:
    """`x` with its axes in the order `axes`, or else reversed."""
    node = unwrap("transpose", x)
    order = many_axes("transpose", node, axes)
    return x.graph.core.wrap(ops.permuted(node, order[::-1] if axes is None else order))


@operation
def swapaxes(x: Tensor, axis1: int, axis2: int) -> Tensor:
    """`x` with two axes in each other's place."""
    a, b = (one_axis("swapaxes", unwrap("swapaxes", x), axis) for axis in (axis1, axis2))
    return transpose(x, [{a: b, b: a}.get(axis, axis) for axis in range(x.ndim)])


@operation
def moveaxis(x: Tensor, source: Axes, destination: Axes) -> Tensor:
    """`x` with the axes `source` at `destination`, and the others in their order."""
    node = unwrap("moveaxis", x)
    sources, targets = many_axes("moveaxis", node, source), many_axes("moveaxis", node, destination)
    if len(sources) != len(targets):
        raise ShapeError(f"moveaxis: cannot move the axes {source} to {destination}")
    moved = dict(zip(targets, sources, strict=True))
    rest = (axis for axis in range(x.ndim) if axis not in sources)
    return transpose(x, [moved[axis] if axis in moved else next(rest) for axis in range(x.ndim)])


@operation
def broadcast_to(x: Tensor, shape: Any) -> Tensor:
    """`x` repeated along new leading axes, and along those whose size is the integer 1."""
    node = stretched("broadcast_to", unwrap("broadcast_to", x), as_shape(shape))
    return x.graph.core.wrap(node)


@operation
def expand_dims(x: Tensor, axis: int | tuple[int, ...]) -> Tensor:
    """`x` with axes of size 1 at these places of the result."""
    node = unwrap("expand_dims", x)
    ndim = x.ndim + len(as_list(axis))
    new, sizes = many_axes("expand_dims", node, as_list(axis), ndim), iter(x.shape)
    return reshape(x, [1 if at in new else next(sizes) for at in range(ndim)])


@operation
def squeeze(x: Tensor, axis: Axes = None) -> Tensor:
    """`x` without the given axes of size 1, or else without all whose size is the integer 1."""
    node = unwrap("squeeze", x)
    axes = [a for a in many_axes("squeeze", node, axis) if axis is not None or x.shape[a] == 1]
    ones = tuple(1 if a in axes else n for a, n in enumerate(x.shape))
    rest = tuple(n for a, n in enumerate(x.shape) if a not in axes)
    return x.graph.core.wrap(ops.reshaped(ops.conformed(node, ones, "squeeze"), rest))
