"""Pools, which unlike those of `nn` may be padded unevenly."""

from __future__ import annotations

from itertools import count

from graphcore.formats.errors import UnsupportedError
from graphcore.formats.importing.operands import sliced
from graphcore.formats.importing.rules import Rules
from graphcore.formats.onnx.context import Context
from graphcore.formats.onnx.ops.windows import Windows, read_windows, spatial_rank
from graphcore.ir import Node, Size, dims, ops
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor
from graphcore.nn.pooling import Pool, sliding_pool
from graphcore.nn.spatial import spans


def _spatial(x: Tensor) -> tuple[int, ...]:
    return tuple(range(2, x.ndim))


RULES = Rules(
    GlobalAveragePool=lambda ctx, x: x.mean(_spatial(x), keepdims=True),
    GlobalLpPool=lambda ctx, x: fn.norm(x, ctx["p"], _spatial(x), keepdims=True),
    GlobalMaxPool=lambda ctx, x: x.max(_spatial(x), keepdims=True),
)


def _centred(x: Tensor, w: Windows) -> Tensor:
    """Crops the start, where strides that are longer than a window make the padding negative."""
    for axis, span, step in zip(count(2), spans(w.sizes, w.dilations), w.steps):
        if dims.maximum(step - span, 1) != 1:
            unread = (x.shape[axis] - 1) % step + 1 - span
            start = dims.maximum(unread - (w.same == "LOWER"), 0) // 2
            x = sliced(x, axis, start, x.shape[axis] - start)
    return x


def _pool(ctx: Context, x: Tensor, count_padding: bool = False) -> Pool:
    """Returns the windows. Their count is rounded toward zero, as ONNX's shape inference has it.

    So a window that overhangs its input by less than a step is pooled, and by less than two is not.
    """
    w = read_windows(ctx, spatial_rank(x), ctx["kernel_shape"])
    x = _centred(x, w) if w.same else x
    window, pads = (w.sizes, w.steps, w.dilations), w.widths(x.shape[2:])
    ceil_mode = bool(ctx["ceil_mode"]) and ctx["auto_pad"] in (None, "", "NOTSET")
    node, shortfalls = x.node, list[Size]()
    axes = zip(x.shape[2:], pads, spans(w.sizes, w.dilations), w.steps, strict=True)
    for length, pad, span, step in axes:
        short = dims.maximum(span - length - sum(pad), 0)
        shortfalls.append(short if isinstance(short, int) or ctx.importer.is_variant else 0)
        complaint = f"{ctx.op}: a window that spans {span} is too large for {x.spec}"
        node = ops.requiring(node, shortfalls[-1], 2 * step - 1, complaint)
    pool = sliding_pool(ctx.op, node, window, pads, ceil_mode, count_padding, shortfalls)
    if count_padding and pool.counted is not None and max(w.dilations) > 1:
        raise UnsupportedError(
            "runtimes disagree on count_include_pad with both dilations and ceil_mode"
        )

    def without_dropped(y: Node) -> Node:
        for at, short, step in zip(count(y.ndim - 2 * len(w.steps)), shortfalls, w.steps):
            y = ops.sliced(y, at, 0, y.shape[at] - short // step)
        return y

    counted = pool.counted and without_dropped(pool.counted)
    return Pool(without_dropped(pool.values), pool.axes, counted)


@RULES.op("MaxPool")
def max_pool(ctx: Context, x: Tensor) -> list[Tensor]:
    pool, wrap = _pool(ctx, x), ctx.graph.core.wrap
    y = wrap(pool.greatest())
    if not ctx.wants(1):
        return [y]

    indices = ctx.graph.arange(x.size).reshape(x.shape)
    first = wrap(pool.first_greatest(_pool(ctx, indices).values))
    if ctx["storage_order"]:
        by_columns = indices.reshape(*x.shape[:2], *x.shape[:1:-1])
        first = by_columns.transpose(0, 1, *_spatial(x)[::-1]).ravel()[first]
    return [y, first]


@RULES.op("AveragePool")
def average_pool(ctx: Context, x: Tensor) -> Tensor:
    return ctx.graph.core.wrap(_pool(ctx, x, bool(ctx["count_include_pad"])).average())


@RULES.op("LpPool")
def lp_pool(ctx: Context, x: Tensor) -> Tensor:
    pool = _pool(ctx, x)
    return fn.norm(ctx.graph.core.wrap(pool.values), ctx["p"], pool.axes)
