"""Resizing, one axis at a time: each new element is a weighted sum of a few old ones."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from graphcore.formats.errors import FormatError, UnsupportedError
from graphcore.formats.importing.operands import along, checked, conformed
from graphcore.formats.importing.rules import Rules
from graphcore.formats.importing.sampling import cubic_weight
from graphcore.formats.onnx.context import Context, with_length
from graphcore.formats.onnx.folding import dim_vector
from graphcore.formats.onnx.ops.movement import chosen_axes
from graphcore.ir import Size, dtypes
from graphcore.ir.dtypes import DType
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor
from graphcore.nn.scaled_sizes import scaled_size

RULES = Rules()

NODES_PER_TAP = 20
"""Roughly. It only has to stop a filter that is absurdly wide."""

TIE = 1e-6
"""A coordinate this near the middle of two elements is on it, as in ONNX Runtime."""


class _Axis(NamedTuple):
    axis: int
    old: Size
    new: Size
    scale: float | Tensor | None
    """A float32, or None if it is just `new / old`."""


def _axes(ctx: Context, x: Tensor) -> tuple[Tensor, list[_Axis]]:
    """Returns `x`, with any checks of its dims, and the old and new size of each axis."""
    axes, sizes = chosen_axes(ctx, x, x.ndim), ctx.sizes("sizes")
    olds = [x.shape[axis] for axis in axes]
    if (fed := ctx.inputs.get("scales")) is not None and not ctx.is_fixed("scales"):
        fed = checked(ctx.op, fed, fed > 0, "a scale must be above 0")
        return x, _scaled_by(ctx, x, axes, conformed(ctx.op, fed, [len(axes)]), 0)
    if not sizes:
        node, scaled, scales = x.node, [], ctx.numbers("scales")
        for axis, scale in zip(axes, with_length("scales", scales, len(axes)), strict=True):
            if not 0 < scale < math.inf:
                raise FormatError(f"a scale must be above 0, not {scale}")
            node, new = scaled_size(ctx.op, node, axis, scale, dtypes.FLOAT32)
            scaled.append(_Axis(axis, x.shape[axis], new, scale))
        return ctx.graph.core.wrap(node), scaled
    with_length("sizes", sizes, len(axes))
    policy = ctx.choice("keep_aspect_ratio_policy", None, "stretch", "not_larger", "not_smaller")
    if policy in (None, "stretch"):
        return x, [_Axis(*axis, None) for axis in zip(axes, olds, sizes, strict=True)]
    if not all(isinstance(size, int) for size in olds + sizes):
        each = dim_vector(ctx.graph, sizes, "float32") / dim_vector(ctx.graph, olds, "float32")
        one = each.min() if policy == "not_larger" else each.max()
        return x, _scaled_by(ctx, x, axes, fn.broadcast_to(one, each.shape), 0.5)
    ratios = [int(new) / int(old) for new, old in zip(sizes, olds, strict=True)]
    ratio = np.float32(min(ratios) if policy == "not_larger" else max(ratios))
    news = (int(float(ratio * np.float32(int(old))) + 0.5) for old in olds)
    return x, [_Axis(*axis, float(ratio)) for axis in zip(axes, olds, news, strict=True)]


def _scaled_by(
    ctx: Context, x: Tensor, axes: Sequence[int], scales: Tensor, rounding: float
) -> list[_Axis]:
    """Returns the axes for `scales` that are data."""
    olds = [x.shape[axis] for axis in axes]
    news = ctx.shape_from(
        (dim_vector(ctx.graph, olds, "float32") * scales + rounding).astype("int64")
    )
    return list(map(_Axis, axes, olds, news, scales))


def _coordinates(
    ctx: Context, axis: _Axis, mapping: str, region: list[Any], dtype: DType
) -> Tensor:
    """Returns each new element's coordinate among the old ones."""
    at = ctx.graph.arange(axis.new, dtype=dtype)
    old, new = (ctx.graph.full((), size, dtype) for size in (axis.old, axis.new))
    if isinstance(axis.scale, Tensor):
        scale = axis.scale.astype(dtype)
    else:
        scale = new / old if axis.scale is None else ctx.graph.full((), axis.scale, dtype)
    match mapping:
        case "asymmetric":
            return at / scale
        case "tf_half_pixel_for_nn":
            return (at + 0.5) / scale
        case "align_corners":
            return at * (old - 1) / fn.maximum(new - 1, 1)
        case "tf_crop_and_resize":
            start, extent = region[0] * (old - 1), (region[1] - region[0]) * (old - 1)
            steps = fn.where(new > 1, at * extent / fn.maximum(new - 1, 1), extent / 2)
            return fn.add(start, steps)
        case "half_pixel":
            return (at + 0.5) / scale - 0.5
        case "pytorch_half_pixel":
            return fn.where(new > 1, (at + 0.5) / scale - 0.5, 0)
        case "half_pixel_symmetric":
            offset = old / 2 * (1 - new / (scale * old))
            return (offset + (at.astype("float64") + 0.5) / scale - 0.5).astype(dtype)
    raise UnsupportedError(f"coordinate_transformation_mode = {mapping!r} is not supported")


def _taken(x: Tensor, axis: _Axis, indices: Tensor) -> Tensor:
    return fn.take(x, fn.clip(indices.astype("int64"), 0, axis.old - 1), axis.axis)


def _nearest(x: Tensor, axis: _Axis, at: Tensor, rounding: str) -> Tensor:
    shift = {"round_prefer_floor": -0.5 - TIE, "round_prefer_ceil": 0.5 + TIE}.get(rounding, 0)
    down = rounding in ("floor", "round_prefer_ceil")
    return _taken(x, axis, (fn.floor if down else fn.ceil)(at.astype("float64") + shift))


def _weight(ctx: Context, axis: _Axis, tap: Tensor, distance: Tensor) -> Tensor:
    cubic = ctx["mode"] == "cubic"
    weight = cubic_weight(distance, ctx["cubic_coeff_a"]) if cubic else fn.maximum(1 - distance, 0)
    return weight * ((tap >= 0) & (tap < axis.old)) if ctx["exclude_outside"] else weight


def _filtered(ctx: Context, x: Tensor, axis: _Axis, at: Tensor) -> Tensor:
    """Interpolates with antialiasing, where the number of taps varies with the call."""
    scale = ctx.scalar(axis.new).astype(at.dtype) / axis.old if axis.scale is None else axis.scale
    narrowing = fn.where((scale > 0) & (scale < 1), scale, 1)
    reach = ctx.bound(fn.ceil((1 + (ctx["mode"] == "cubic")) / narrowing).astype("int64"))
    taps = fn.floor(at)[:, None] + (ctx.graph.arange(2 * reach) + 1 - reach)
    weights = _weight(ctx, axis, taps, abs(taps - at[:, None]) * narrowing)
    weights = (weights / weights.sum(1, keepdims=True)).astype(x.dtype)
    weights = weights.reshape(*weights.shape, *[1] * (x.ndim - axis.axis - 1))
    return (_taken(x, axis, taps) * weights).sum(axis.axis + 1)


def _interpolated(ctx: Context, x: Tensor, axis: _Axis, at: Tensor) -> Tensor:
    cubic, narrowing = ctx["mode"] == "cubic", 1.0
    if ctx["antialias"]:
        is_fixed = isinstance(axis.old, int) and isinstance(axis.new, int)
        if isinstance(axis.scale, Tensor) or (axis.scale is None and not is_fixed):
            return _filtered(ctx, x, axis, at)
        narrowing = min(float(axis.scale or int(axis.new) / int(axis.old)), 1) or 1
    reach = math.ceil((1 + cubic) / narrowing)
    ctx.importer.count_nodes(2 * reach * NODES_PER_TAP)
    taps = [fn.floor(at) + offset for offset in range(1 - reach, reach + 1)]
    weights = [_weight(ctx, axis, tap, abs(tap - at) * narrowing) for tap in taps]
    total = reduce(fn.add, weights)
    terms = (
        _taken(x, axis, tap) * along((weight / total).astype(x.dtype), axis.axis, x.ndim)
        for tap, weight in zip(taps, weights, strict=True)
    )
    return reduce(fn.add, terms)


@RULES.op("Resize", "Upsample")
def resize(ctx: Context, x: Tensor, *rest: Tensor | None) -> Tensor:
    """Resizes `x`. Before opset 11 the mapping is asymmetric, and "nearest" is toward the edge."""
    nearest = ctx.choice("mode", "nearest", "linear", "cubic") == "nearest"
    if not (nearest or dtypes.is_float(x.dtype)):
        if not dtypes.is_integer(x.dtype):
            raise UnsupportedError(f"{x.spec} can be resized only in the mode 'nearest'")
        wide = x.astype("float32" if x.dtype.itemsize == 1 else "float64")
        return fn.rint(resize(ctx, wide)).astype(x.dtype)
    mapping = ctx["coordinate_transformation_mode"] or "asymmetric"
    rounding = ctx.choice(
        "nearest_mode", None, "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"
    )
    (x, axes), cropping = _axes(ctx, x), mapping == "tf_crop_and_resize"
    roi, regions = ctx.inputs.get("roi"), list[Any]()
    if cropping:
        given = ctx.numbers("roi") if roi is None or ctx.is_fixed("roi") else [*roi.astype("f8")]
        regions += with_length("roi", given, 2 * len(axes))
    # Which element is nearest turns on the last bit, so that is worked out as ONNX Runtime does it.
    dtype = dtypes.FLOAT32 if nearest else dtypes.FLOAT64
    y, inside = x, []
    for number, axis in enumerate(axes):
        region = regions[number :: len(axes)]
        is_fed = any(isinstance(part, Tensor) for part in (axis.scale, *region))
        if (
            not is_fed
            and axis.new == axis.old
            and axis.scale in (None, 1)
            and region in ([], [0, 1])
        ):
            continue
        at = _coordinates(ctx, axis, mapping, region, dtype)
        inside += [along((at >= 0) & (at <= axis.old - 1), axis.axis, x.ndim)] * cropping
        if nearest:
            if rounding is None and axis.scale is not None:
                at = fn.where(ctx.graph.ones(()) * axis.scale < 1, fn.ceil(at), at)
            y = _nearest(y, axis, at, rounding or "floor")
        else:
            y = _interpolated(ctx, y, axis, at)
    if inside:
        y = fn.where(reduce(fn.logical_and, inside), y, ctx["extrapolation_value"])
    return y.astype(x.dtype)
