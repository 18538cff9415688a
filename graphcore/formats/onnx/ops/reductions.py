"""Reductions, running totals and the top k."""

from __future__ import annotations

from collections.abc import Callable

from graphcore.formats.onnx.call import Call, Rules
from graphcore.formats.onnx.ops.elementwise import truncated_quotient
from graphcore.formats.onnx.ops.operands import sliced
from graphcore.ir import dims, dtypes
from graphcore.language import functions as fn
from graphcore.language.functions.arguments import many_axes, one_axis
from graphcore.language.tensor import Tensor

RULES = Rules()

Axes = tuple[int, ...]
Reduction = Callable[[Tensor, Axes, bool], Tensor]


def _extreme(function: Reduction, end: int) -> Reduction:
    """In ONNX, the maximum of nothing is the least value of the dtype."""

    def reduction(x: Tensor, axes: Axes, keep: bool) -> Tensor:
        widths = [(0, int(axis in axes and size == 0)) for axis, size in enumerate(x.shape)]
        if any(after for _, after in widths):
            x = fn.pad(x, widths, constant_values=dtypes.extremes(x.dtype)[end])
        return function(x, axes, keep)

    return reduction


def _sum(x: Tensor, axes: Axes, keep: bool) -> Tensor:
    return x.sum(axes, keepdims=keep)


def _mean(x: Tensor, axes: Axes, keep: bool) -> Tensor:
    if dtypes.is_float(x.dtype):
        return x.mean(axes, keepdims=keep)
    total, count = _sum(x, axes, keep), dims.product(x.shape[axis] for axis in axes)
    return truncated_quotient(total, x.graph.constant(count, total.dtype))


def _real(x: Tensor) -> Tensor:
    return x if dtypes.is_float(x.dtype) else x.astype("float64")


_REDUCTIONS: dict[str, Reduction] = {
    "ReduceL1": lambda x, axes, keep: _sum(abs(x), axes, keep),
    "ReduceL2": lambda x, axes, keep: fn.norm(_real(x), 2, axes, keep),
    "ReduceLogSum": lambda x, axes, keep: fn.log(_sum(_real(x), axes, keep)),
    "ReduceLogSumExp": lambda x, axes, keep: fn.logsumexp(_real(x), axes, keep),
    "ReduceMax": _extreme(fn.max, 0),
    "ReduceMean": _mean,
    "ReduceMin": _extreme(fn.min, 1),
    "ReduceProd": lambda x, axes, keep: x.prod(axes, keepdims=keep),
    "ReduceSum": _sum,
    "ReduceSumSquare": lambda x, axes, keep: _sum(fn.square(x), axes, keep),
}


@RULES.op(*_REDUCTIONS)
def reduce(call: Call, x: Tensor, given: Tensor | None = None) -> Tensor:
    default = () if call["noop_with_empty_axes"] else None
    axes = many_axes(call.op, x.node, call.numbers("axes") or default)
    return _REDUCTIONS[call.op](x, axes, bool(call["keepdims"])).astype(x.dtype)


@RULES.op("ArgMax", "ArgMin")
def arg_extreme(call: Call, x: Tensor) -> Tensor:
    function = fn.argmax if call.op == "ArgMax" else fn.argmin
    axis, keep = call.axis(x), bool(call["keepdims"])
    if call["select_last_index"]:
        return x.shape[axis] - 1 - function(fn.flip(x, axis), axis, keep)
    return function(x, axis, keep)


@RULES.op("CumSum", "CumProd")
def running(call: Call, x: Tensor, given: Tensor) -> Tensor:
    axis = one_axis(call.op, x.node, call.number("axis"))
    scan, identity = (fn.cumsum, 0) if call.op == "CumSum" else (fn.cumprod, 1)
    y = fn.flip(x, axis) if call["reverse"] else x
    if call["exclusive"]:
        widths = [(int(at == axis), 0) for at in range(x.ndim)]
        y = sliced(fn.pad(y, widths, constant_values=identity), axis, 0, x.shape[axis])
    y = scan(y, axis).astype(x.dtype)
    return fn.flip(y, axis) if call["reverse"] else y


@RULES.op("TopK")
def top_k(call: Call, x: Tensor, k: Tensor | None = None) -> tuple[Tensor, Tensor]:
    count = call.size("k" if k is None else "K")
    return fn.top_k(x, count, call["axis"], largest=call["largest"] != 0)
