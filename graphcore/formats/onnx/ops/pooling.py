"""Pools, which unlike those of `nn` may be padded unevenly."""

from __future__ import annotations

from graphcore.formats.onnx.call import Call, Rules
from graphcore.formats.onnx.errors import UnsupportedError
from graphcore.formats.onnx.ops.windows import Width, read_windows, spatial_rank
from graphcore.ir import Shape, Size, dims, ops
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor
from graphcore.nn.spatial import fitting, windowed


def _spatial(x: Tensor) -> tuple[int, ...]:
    return tuple(range(2, x.ndim))


RULES = Rules(
    GlobalAveragePool=lambda call, x: x.mean(_spatial(x), keepdims=True),
    GlobalLpPool=lambda call, x: fn.norm(x, call["p"], _spatial(x), keepdims=True),
    GlobalMaxPool=lambda call, x: x.max(_spatial(x), keepdims=True),
)


class _Pool:
    def __init__(self, call: Call, x: Tensor) -> None:
        self._call, self._lengths, rank = call, x.shape[2:], spatial_rank(x)
        self._windows = windows = read_windows(call, rank, call["kernel_shape"])
        self._pads = windows.widths(self._lengths)
        self._overhangs: list[Size] = [0] * rank
        if call["ceil_mode"] and call["auto_pad"] in ("", "NOTSET"):
            axes = zip(self._lengths, self._pads, windows.spans, windows.steps, strict=True)
            self._overhangs = [_overhang(*axis) for axis in axes]
        self._widths = [(a, b + c) for (a, b), c in zip(self._pads, self._overhangs, strict=True)]
        self.axes = tuple(range(-rank, 0))
        """Those that run within a window."""

    def over(self, x: Tensor, widths: list[Width] | None = None) -> Tensor:
        """The windows of `x`, with zeros outside it."""
        widths, w = widths or self._widths, self._windows
        node = fitting(self._call.op, x.node, widths, w.spans)
        return x.graph.core.wrap(windowed(node, widths, w.sizes, w.steps, w.dilations))

    def counted(self, with_pads: bool = False) -> Tensor | None:
        """Which elements of the windows count, unless all do."""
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
        return self.over(self._call.graph.ones(lengths, "bool"), widths)


def _overhang(length: Size, pads: Width, span: Size, step: int) -> Size:
    """How far past the padding `ceil_mode` lets a last window go. It may not start there."""
    most = dims.maximum(dims.minimum(step - 1, span - 1 - pads[1]), 0)
    needed = (span - length - pads[0] - pads[1]) % step
    if isinstance(needed, int) and isinstance(most, int):
        return needed if needed <= most else 0
    return most


@RULES.op("MaxPool")
def max_pool(call: Call, x: Tensor) -> list[Tensor]:
    pool = _Pool(call, x)
    values, counted = pool.over(x), pool.counted()
    masks = [] if counted is None else [fn.broadcast_to(counted, values.shape).node]
    axes = tuple(range(x.ndim, values.ndim))
    y = call.graph.core.wrap(ops.first_max(values.node, *masks, axes=axes))
    if not call.wants(1):
        return [y]

    places = call.graph.arange(x.size).reshape(x.shape)
    winners = (values == fn.expand_dims(y, axes)) | fn.isnan(values)
    winners = winners if counted is None else winners & counted
    first = fn.where(winners, pool.over(places), x.size).min(axes)
    if call["storage_order"]:
        by_columns = places.reshape(*x.shape[:2], *x.shape[:1:-1])
        first = by_columns.transpose(0, 1, *_spatial(x)[::-1]).ravel()[first]
    return [y, first]


@RULES.op("AveragePool")
def average_pool(call: Call, x: Tensor) -> Tensor:
    pool = _Pool(call, x)
    if (counted := pool.counted(with_pads=bool(call["count_include_pad"]))) is None:
        return pool.over(x).mean(pool.axes)
    return (pool.over(x).sum(pool.axes) / counted.sum(pool.axes)).astype(x.dtype)


@RULES.op("LpPool")
def lp_pool(call: Call, x: Tensor) -> Tensor:
    pool = _Pool(call, x)
    return fn.norm(pool.over(x), call["p"], pool.axes)
