"""Ops on integers that stand for `(q - zero_point) * scale`."""

from __future__ import annotations

from graphcore.formats.errors import FormatError, UnsupportedError
from graphcore.formats.importing.operands import along, conformed, sliced
from graphcore.formats.importing.rules import Rules
from graphcore.formats.onnx import integers
from graphcore.formats.onnx.context import Context
from graphcore.formats.onnx.integers import Dequantized, Steps
from graphcore.formats.onnx.ops.convolution import conv_of_steps
from graphcore.formats.onnx.tensors import read_dtype
from graphcore.ir import dtypes
from graphcore.ir.dtypes import FLOAT32, UINT8, DType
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
        return _one_for_each(part, x, axis)
    return sliced(fn.repeat(part, ctx["block_size"], axis), axis, 0, x.shape[axis])


def rounded(x: Tensor, zero: Tensor | int, dtype: DType) -> Tensor:
    steps = fn.rint(x).astype(dtypes.compute_dtype(x.dtype))
    is_centred = isinstance(zero, int) and zero == 0
    return (steps if is_centred else steps + zero).astype(dtype)  # A cast saturates.


@RULES.op("QuantizeLinear")
def quantize(ctx: Context, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    dtype = read_dtype(ctx["output_dtype"] or 2) if zero is None else zero.dtype  # 2 is uint8.
    if not dtypes.is_integer(dtype):
        raise UnsupportedError(f"quantizing to {dtype} is not supported")
    precision = read_dtype(ctx["precision"]) if ctx["precision"] else scale.dtype
    step = _expanded(ctx, scale, x).astype(precision)
    steps = integers.in_steps_of(ctx, x, step) if x.dtype == precision == FLOAT32 else None
    steps = x.astype(precision) / step if steps is None else steps
    return rounded(
        steps, Steps.of(ctx, x, None if zero is None else _expanded(ctx, zero, x)).zero, dtype
    )


@RULES.op("DequantizeLinear")
def dequantize(ctx: Context, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    steps = Steps.of(ctx, x, None if zero is None else _expanded(ctx, zero, x))
    scales = _expanded(ctx, scale, x)
    # Read as products read them, activations are stored once.
    y = integers.times_scale(ctx, steps.as_bytes(UINT8).counts, scales)
    y = y.astype(read_dtype(ctx["output_dtype"]) if ctx["output_dtype"] else scale.dtype)
    if x.dtype.itemsize == 1 and y.dtype == FLOAT32 and not ctx["block_size"]:
        aligned = (
            scales.reshape((1,) * (x.ndim - scales.ndim) + scales.shape) if scales.ndim else scales
        )
        ctx.importer.dequantized[y.node] = Dequantized(steps, aligned)
    return y


def steps_of(ctx: Context, x: Tensor, zero: Tensor | None, axis: int) -> Steps:
    return Steps.of(ctx, x, None if zero is None else _on_axis(zero, x, axis))


def _on_axis(part: Tensor, x: Tensor, axis: int) -> Tensor:
    if part.size == 1:
        return part.reshape(())
    return _one_for_each(part, x, axis % x.ndim) if part.ndim == 1 else part


def _one_for_each(part: Tensor, x: Tensor, axis: int) -> Tensor:
    count, length = part.size, x.shape[axis]
    if isinstance(count, int) and isinstance(length, int) and count != length:
        raise FormatError(
            f"it has {count} scales or zero points, but axis {axis} of {x.spec} needs 1 or {length}"
        )
    return along(part, axis, x.ndim)


@RULES.op("MatMulInteger")
def matmul_integer(
    ctx: Context, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    return integers.matmul(steps_of(ctx, a, a_zero, -2), steps_of(ctx, b, b_zero, -1))


@RULES.op("ConvInteger")
def conv_integer(
    ctx: Context, x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None
) -> Tensor:
    return conv_of_steps(ctx, steps_of(ctx, x, x_zero, 1), steps_of(ctx, w, w_zero, 0))


@RULES.op("QLinearMatMul", "QLinearConv")
def requantized(ctx: Context, *inputs: Tensor) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero, *bias = inputs
    ctx.importer.weights.freeze([a_scale.node, b_scale.node, y_scale.node])
    if ctx.op == "QLinearConv":
        y, rows, columns = conv_integer(ctx, a, b, a_zero, b_zero), 1, 1
        for offset in (each for each in bias if each is not None):
            y += along(conformed(ctx.op, offset, y.shape[1:2]), 1, y.ndim)
    else:
        y, rows, columns = matmul_integer(ctx, a, b, a_zero, b_zero), -2, -1
    scale = _on_axis(a_scale, y, rows) * _on_axis(b_scale, y, columns)
    scale /= _on_axis(y_scale, y, rows)
    return rounded(y * scale, _on_axis(y_zero, y, rows), y_zero.dtype)
