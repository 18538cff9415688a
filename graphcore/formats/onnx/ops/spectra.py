"""Fourier transforms, as products with their matrices. A last axis of 2 holds a complex number."""

from __future__ import annotations

import math

from graphcore.formats.errors import FormatError
from graphcore.formats.importing.operands import checked, sliced
from graphcore.formats.importing.rules import Rules
from graphcore.formats.onnx.context import Context
from graphcore.formats.onnx.folding import dim_vector
from graphcore.formats.onnx.tensors import read_dtype
from graphcore.ir import Size, dims, ops
from graphcore.language import functions as fn
from graphcore.language.autocast import autocast
from graphcore.language.functions.arguments import one_axis
from graphcore.language.tensor import Tensor

RULES = Rules()

_NOT_THE_LAST = "its axis has to lie before the last, which holds the parts of a number"


@autocast("float32")
def _transformed(x: Tensor, length: Size, count: Size, sign: int) -> Tensor:
    """Returns the first `count` sums of `x[..., j, :] * exp(sign * 2 pi i j k / length)`."""
    graph, parts = x.graph, x.shape[-1]
    complaint = f"the last axis of {x.spec} must be 1 long, or 2 for complex numbers"
    x = graph.core.wrap(ops.requiring(x.node, dims.maximum(parts, 3 - parts), 2, complaint))
    turns = graph.arange(x.shape[-2])[:, None] * graph.arange(count) % length
    angles = turns.astype("float64") * (sign * math.tau) / length
    # At half a turn the sine is exactly 0, on which the sign of a phase depends.
    cos, sin = fn.cos(angles), fn.where(turns * 2 == length, 0, fn.sin(angles))
    rows = [fn.stack([cos, sin], -1), fn.stack([-sin, cos], -1)][: 1 if parts == 1 else 2]
    matrix = sliced(fn.stack(rows, 1), 1, 0, parts)
    return fn.einsum("...jc,jckd->...kd", x, matrix.astype(x.dtype))


@RULES.op("DFT")
def dft(ctx: Context, x: Tensor, given: Tensor | None = None, axis: Tensor | None = None) -> Tensor:
    if axis is None or ctx.is_fixed("axis"):
        if (at := one_axis(ctx.op, x.node, (ctx.numbers("axis") or [-2])[0])) == x.ndim - 1:
            raise FormatError(_NOT_THE_LAST)
        return _dft_along(ctx, x, at, given)
    axis = fn.where(axis < 0, axis + x.ndim, axis).reshape(())
    axis = checked(ctx.op, axis, (axis >= 0) & (axis < x.ndim - 1), _NOT_THE_LAST)
    sizes, places = dim_vector(ctx.graph, x.shape[:-1]), ctx.graph.arange(x.ndim - 1)
    parts = (
        fn.where(own, sizes, 1).prod() for own in (places < axis, places == axis, places > axis)
    )
    y = _dft_along(ctx, x.reshape(*map(ctx.bound, parts), x.shape[-1]), 1, given)
    return y.reshape(*ctx.shape_from(fn.where(places == axis, y.shape[1], sizes)), y.shape[-1])


def _dft_along(ctx: Context, x: Tensor, at: int, given: Tensor | None) -> Tensor:
    x, is_inverse, is_half = fn.moveaxis(x, at, -2), ctx["inverse"], ctx["onesided"]
    whole = 2 * (x.shape[-2] - 1) if is_inverse and is_half else x.shape[-2]
    length = whole if given is None else ctx.size("dft_length")
    half = length // 2 + 1
    read = dims.minimum(x.shape[-2], half if is_inverse and is_half else length)
    x = sliced(x, x.ndim - 2, 0, read)
    if not is_inverse:
        y = _transformed(x, length, half if is_half else length, -1)
    elif is_half:  # Each term but the first and the middle one also stands for its conjugate.
        terms = ctx.graph.arange(read)[:, None]
        x = fn.where((terms == 0) | (terms * 2 == length), x, x * 2)
        y = _transformed(x, length, length, 1)[..., :1] / length
    else:
        y = _transformed(x, length, length, 1) / length
    return fn.moveaxis(y, -2, at)


@RULES.op("STFT")
def stft(
    ctx: Context, x: Tensor, step: Tensor, window: Tensor | None = None, given: Tensor | None = None
) -> Tensor:
    if given is None and window is None:
        raise FormatError("it needs a window or a frame_length")
    length = ctx.size("frame_length") if window is None else window.shape[0]
    hop, x = ctx.size("frame_step"), x if x.ndim == 3 else x[..., None]
    starts = ctx.graph.arange((x.shape[1] - length) // dims.maximum(hop, 1) + 1) * hop
    frames = fn.take(x, starts[:, None] + ctx.graph.arange(length), 1)
    frames = frames if window is None else frames * window[:, None]
    return _transformed(frames, length, length // 2 + 1 if ctx["onesided"] else length, -1)


@RULES.op("MelWeightMatrix")
def mel_weight_matrix(
    ctx: Context, bands: Tensor, length: Tensor, rate: Tensor, low: Tensor, high: Tensor
) -> Tensor:
    """Returns triangles whose corners are evenly spaced in mels, and rounded down to a bin."""
    count, bins = ctx.size("num_mel_bins"), ctx.size("dft_length") // 2 + 1
    first, last = (fn.log1p(hertz.astype("float64") / 700) for hertz in (low, high))
    pitches = first + ctx.graph.arange(count + 2) * (last - first) / (count + 2)
    corners = fn.floor(700 * fn.expm1(pitches) * (length + 1) / rate)
    left, peak, right = (sliced(corners, 0, at, count) for at in range(3))
    at = ctx.graph.arange(bins)[:, None]
    slope = fn.where(at < peak, (at - left) / (peak - left), (right - at) / (right - peak))
    return fn.where(at == peak, 1, fn.maximum(slope, 0)).astype(read_dtype(ctx["output_datatype"]))
