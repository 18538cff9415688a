"""Pools, which unlike those of `nn` may be padded unevenly."""

from __future__ import annotations

from graphcore.formats.onnx.context import Context, Rules
from graphcore.formats.onnx.errors import UnsupportedError
from graphcore.formats.onnx.ops.windows import Width, read_windows, spatial_rank
from graphcore.ir import Shape, Size, dims, ops
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor
from graphcore.nn.pooling import ceil_overhang
from graphcore.nn.spatial import fitting, windowed


def _spatial(x: Tensor) -> tuple[int, ...]:
    return tuple(range(2, x.ndim))


RULES = Rules(
    GlobalAveragePool=lambda ctx, x: x.mean(_spatial(x), keepdims=True),
    GlobalLpPool=lambda ctx, x: fn.norm(x, ctx["p"], _spatial(x), keepdims=True),
    GlobalMaxPool=lambda ctx, x: x.max(_spatial(x), keepdims=True),
)


class _Pool:
    def __init__(self, ctx: Context, x: Tensor) -> None:
        self._ctx, self._lengths, rank = ctx, x.shape[2:], spatial_rank(x)
        self._windows = windows = read_windows(ctx, rank, ctx["kernel_shape"])
        self._pads = windows.widths(self._lengths)
        self._overhangs: list[Size] = [0] * rank
        if ctx["ceil_mode"] and ctx["auto_pad"] in ("", "NOTSET"):
            axes = zip(self._lengths, self._pads, windows.spans, windows.steps, strict=True)
            self._overhangs = [
                dims.maximum(ceil_overhang(length + before - after, span, step, after), 0)
                for length, (before, after), span, step in axes
            ]
        self._widths = [(a, b + c) for (a, b), c in zip(self._pads, self._overhangs, strict=True)]
        self.axes = tuple(range(-rank, 0))
        """Those that run within a window."""

    def windows(self, x: Tensor, widths: list[Width] | None = None) -> Tensor:
        """Returns the windows of `x`, with zeros outside it."""
        widths, w = widths or self._widths, self._windows
        node = fitting(self._ctx.op, x.node, widths, w.spans)
        return x.graph.core.wrap(windowed(node, widths, w.sizes, w.steps, w.dilations))

    def mask(self, with_pads: bool = False) -> Tensor | None:
        """Returns which elements of the windows count, or None if all do."""
        lengths: Shape = self._lengths
        widths = self._widths
        if with_pads:
            lengths = tuple(n + a + b for n, (a, b) in zip(lengths, self._pads, strict=True))
            widths = [(0, overhang) for overhang in self._overhangs]
            if max(self._windows.dilations) > 1 and any(after != 0 for _, after in widths):
                raise UnsupportedError(
                    "runtimes disagree on count_include_pad with both dilations and ceil_mode"
                )
        if all(width == (0, 0) for width in widths):
            return None
        return self.windows(self._ctx.graph.ones(lengths, "bool"), widths)


@RULES.op("MaxPool")
def max_pool(ctx: Context, x: Tensor) -> list[Tensor]:
    pool = _Pool(ctx, x)
    values, mask = pool.windows(x), pool.mask()
    masks = [] if mask is None else [fn.broadcast_to(mask, values.shape).node]
    axes = tuple(range(x.ndim, values.ndim))
    y = ctx.graph.core.wrap(ops.first_max(values.node, *masks, axes=axes))
    if not ctx.wants(1):
        return [y]

    indices = ctx.graph.arange(x.size).reshape(x.shape)
    winners = (values == fn.expand_dims(y, axes)) | fn.isnan(values)
    winners = winners if mask is None else winners & mask
    first = fn.where(winners, pool.windows(indices), x.size).min(axes)
    if ctx["storage_order"]:
        by_columns = indices.reshape(*x.shape[:2], *x.shape[:1:-1])
        first = by_columns.transpose(0, 1, *_spatial(x)[::-1]).ravel()[first]
    return [y, first]


@RULES.op("AveragePool")
def average_pool(ctx: Context, x: Tensor) -> Tensor:
    pool = _Pool(ctx, x)
    if (mask := pool.mask(with_pads=bool(ctx["count_include_pad"]))) is None:
        return pool.windows(x).mean(pool.axes)
    return (pool.windows(x).sum(pool.axes) / mask.sum(pool.axes)).astype(x.dtype)


@RULES.op("LpPool")
def lp_pool(ctx: Context, x: Tensor) -> Tensor:
    pool = _Pool(ctx, x)
    return fn.norm(pool.windows(x), ctx["p"], pool.axes)
