"""`interpolate`, which resizes the spatial axes as PyTorch's does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphcore.errors import ShapeError, UsageError
from graphcore.ir import Node, Size, dims, dtypes, ops
from graphcore.ir.dtypes import FLOAT32, FLOAT64, INT64, DType
from graphcore.language.functions.arguments import choice, count_of, flag, number
from graphcore.language.functions.gathering import taken
from graphcore.language.functions.naming import operation
from graphcore.language.functions.operands import floating, size_filled, unwrap
from graphcore.language.functions.rearranging import repeated
from graphcore.language.tensor import Tensor
from graphcore.nn.scaled_sizes import scaled_size
from graphcore.nn.spatial import checked_signal, for_each_axis

__all__ = ["interpolate"]

_RANKS = {"nearest": None, "nearest-exact": None, "linear": None, "bilinear": 2, "trilinear": 3}
"""Each mode, and the number of spatial axes that its name promises."""


@operation
def interpolate(
    x: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """Resizes `x`, `(batch, channels, *size)`, to `size` or by `scale_factor`.

    `mode` is "nearest", "nearest-exact", or "linear" ("bilinear", "trilinear"). `align_corners`,
    for the linear ones, lines up the centres of the corner elements in place of their edges.
    """
    op = "interpolate"
    node, mode = unwrap(op, x), choice(op, "the mode", mode, _RANKS)
    rank, linear = x.ndim - 2, mode.endswith("linear")
    if rank < 1 or _RANKS[mode] not in (None, rank):
        raise ShapeError(
            f"{op}: the mode {mode!r} needs a batch, channels and {_RANKS[mode] or 'some'} spatial "
            f"axes, but got {x.spec}"
        )
    if (size is None) == (scale_factor is None):
        raise UsageError(f"{op}: needs either a size or a scale_factor")
    aligned = align_corners is not None and flag(op, "align_corners", align_corners)
    if aligned and not linear:
        raise UsageError(f"{op}: align_corners applies to the linear modes, not to {mode!r}")

    node, dtype = checked_signal(op, node, rank), floating(x.dtype) if linear else x.dtype
    node = ops.converted(node, dtypes.compute_dtype(dtype)) if linear else node
    what, given = ("scale_factor", scale_factor) if size is None else ("the size", size)
    for axis, value in reversed(list(enumerate(for_each_axis(op, what, given, rank), 2))):
        factor = number(op, what, value, 0) if size is None else None
        if factor is None:
            count = count_of(op, what, value, 1)
        else:
            node, count = scaled_size(op, node, axis, factor, FLOAT64)
        node = ops.requiring(
            node, 1, count, f"{op}: axis {axis} of {x.spec} would have no elements"
        )
        if linear:
            node = _blended(node, axis, count, factor, aligned)
        else:
            node = _nearest(node, axis, count, factor, centred=mode == "nearest-exact")
    return x.graph.core.wrap(ops.converted(node, dtype))


def _places(count: Size, dtype: DType) -> Node:
    return ops.cast(ops.iota(shape=(count,), axis=0), dtype=dtype)


def _step(
    length: Size, count: Size, factor: float | None, dtype: DType, exact: Sequence[int] = ()
) -> Node:
    """Returns how far apart the results lie on the source.

    As in PyTorch, a given factor wins over the ratio of the sizes, unless that is one of `exact`.
    """
    ratio = size_filled((count,), length, dtype) / size_filled((count,), count, dtype)
    step = ratio if factor is None else ops.filled(ratio.spec, 1 / factor)
    for times in () if factor is None else exact:
        step = ops.where(ops.equal(size_filled((count,), count - times * length), 0), ratio, step)
    return step


def _index(source: Node, length: Size) -> Node:
    return ops.minimum(ops.converted(source, INT64), size_filled(source.shape, length - 1))


def _nearest(x: Node, axis: int, count: Size, factor: float | None, centred: bool) -> Node:
    length = x.shape[axis]
    times = count // length
    if isinstance(times, int) and times * length == count and factor in (None, times):
        return repeated(x, axis, times)
    # In float32, as PyTorch has it: exact arithmetic would now and then pick another neighbour.
    places = _places(count, FLOAT32)
    if centred:
        source = (places + 0.5) * _step(length, count, factor, FLOAT32)
    else:
        source = places * _step(length, count, factor, FLOAT32, exact=(1, 2))
    return taken(x, _index(source, length), axis)


def _blended(x: Node, axis: int, count: Size, factor: float | None, aligned: bool) -> Node:
    length, places = x.shape[axis], _places(count, x.dtype)
    if length == count:
        return x
    if aligned:
        ends = length - 1, dims.maximum(count - 1, 1)
        source = places * ops.div(*(size_filled((count,), end, x.dtype) for end in ends))
    else:
        step = _step(length, count, factor, x.dtype, exact=(1,))
        source = ops.maximum((places + 0.5) * step - 0.5, 0)
    below = _index(source, length)
    low, high = taken(x, below, axis), taken(x, _index(below + 1, length), axis)
    share = source - ops.cast(below, dtype=x.dtype)
    share = ops.spread(share, low, tuple(at for at in range(x.ndim) if at != axis))
    return low * (1 - share) + high * share
