"""Ops on integers that stand for `(q - zero_point) * scale`."""

from __future__ import annotations

from graphcore.formats.errors import UnsupportedError
from graphcore.formats.importing.operands import along, sliced
from graphcore.formats.importing.rules import Rules
from graphcore.formats.onnx.context import Context
from graphcore.formats.onnx.ops.convolution import conv
from graphcore.formats.onnx.tensors import read_dtype
from graphcore.ir import dtypes
from graphcore.ir.dtypes import DType
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor

RULES = Rules()


def _expanded(ctx: Context, part: Tensor, x: Tensor) -> Tensor:
    """Broadcasts a scale or a zero point over `x`: per tensor, per axis or per block."""
    ctx.importer.weights.freeze([part.node])
    if part.size == 1:
        return part.reshape(())
    axis = ctx.axis(x)
    if not ctx["block_size"]:
        return along(part, axis, x.ndim)
    return sliced(fn.repeat(part, ctx["block_size"], axis), axis, 0, x.shape[axis])


def rounded(x: Tensor, zero: Tensor | int, dtype: DType) -> Tensor:
    steps = fn.rint(x).astype(dtypes.compute_dtype(x.dtype))
    return (steps + zero).astype(dtype)  # A cast saturates.


@RULES.op("QuantizeLinear")
def quantize(ctx: Context, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    dtype = read_dtype(ctx["output_dtype"] or 2) if zero is None else zero.dtype  # 2 is uint8.
    if not dtypes.is_integer(dtype):
        raise UnsupportedError(f"quantizing to {dtype} is not supported")
    precision = read_dtype(ctx["precision"]) if ctx["precision"] else scale.dtype
    steps = x.astype(precision) / _expanded(ctx, scale, x).astype(precision)
    return rounded(steps, 0 if zero is None else _expanded(ctx, zero, x), dtype)


@RULES.op("DequantizeLinear")
def dequantize(ctx: Context, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    steps = x if zero is None else x.astype("int32") - _expanded(ctx, zero, x)
    y = steps.astype("float32") * _expanded(ctx, scale, x)
    return y.astype(read_dtype(ctx["output_dtype"]) if ctx["output_dtype"] else scale.dtype)


def minus_zero(x: Tensor, zero: Tensor | None, axis: int) -> Tensor:
    return x.astype("int32") - (0 if zero is None else _on_axis(zero, x, axis))


def _on_axis(part: Tensor, x: Tensor, axis: int) -> Tensor:
    if part.size == 1:
        return part.reshape(())
    return along(part, axis % x.ndim, x.ndim) if part.ndim == 1 else part


@RULES.op("MatMulInteger")
def matmul_integer(
    ctx: Context, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    return minus_zero(a, a_zero, -2) @ minus_zero(b, b_zero, -1)


@RULES.op("ConvInteger")
def conv_integer(
    ctx: Context, x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None
) -> Tensor:
    return conv(ctx, minus_zero(x, x_zero, 1), minus_zero(w, w_zero, 0))


@RULES.op("QLinearMatMul", "QLinearConv")
def requantized(ctx: Context, *inputs: Tensor) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero, *bias = inputs
    ctx.importer.weights.freeze([a_scale.node, b_scale.node, y_scale.node])
    if ctx.op == "QLinearConv":
        y, rows, columns = (
            conv(ctx, minus_zero(a, a_zero, 1), minus_zero(b, b_zero, 0), *bias),
            1,
            1,
        )
    else:
        y, rows, columns = matmul_integer(ctx, a, b, a_zero, b_zero), -2, -1
    scale = _on_axis(a_scale, y, rows) * _on_axis(b_scale, y, columns)
    scale /= _on_axis(y_scale, y, rows)
    return rounded(y * scale, _on_axis(y_zero, y, rows), y_zero.dtype)
