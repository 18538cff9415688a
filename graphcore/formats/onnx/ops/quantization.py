"""Ops on integers that stand for `(q - zero_point) * scale`."""

from __future__ import annotations

from graphcore.formats.onnx.call import Call, Rules
from graphcore.formats.onnx.errors import UnsupportedError
from graphcore.formats.onnx.ops.convolution import conv
from graphcore.formats.onnx.ops.operands import along, sliced
from graphcore.formats.onnx.tensors import read_dtype
from graphcore.ir import dtypes
from graphcore.ir.dtypes import DType
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor

RULES = Rules()


def _spread(call: Call, part: Tensor, x: Tensor) -> Tensor:
    """A scale or a zero point, for all of `x`, for each place on an axis, or for each block."""
    call.builder.weights.freeze([part.node])
    if part.size == 1:
        return part.reshape(())
    axis = call.axis(x)
    if not call["block_size"]:
        return along(part, axis, x.ndim)
    return sliced(fn.repeat(part, call["block_size"], axis), axis, 0, x.shape[axis])


def _rounded(x: Tensor, zero: Tensor | int, dtype: DType) -> Tensor:
    steps = fn.rint(x).astype(dtypes.compute_dtype(x.dtype))
    return (steps + zero).astype(dtype)  # A cast saturates.


@RULES.op("QuantizeLinear")
def quantize(call: Call, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    dtype = read_dtype(call["output_dtype"] or 2) if zero is None else zero.dtype  # 2 is uint8.
    if not dtypes.is_integer(dtype):
        raise UnsupportedError(f"quantizing to {dtype} is not supported")
    precision = read_dtype(call["precision"]) if call["precision"] else scale.dtype
    steps = x.astype(precision) / _spread(call, scale, x).astype(precision)
    return _rounded(steps, 0 if zero is None else _spread(call, zero, x), dtype)


@RULES.op("DequantizeLinear")
def dequantize(call: Call, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    steps = x if zero is None else x.astype("int32") - _spread(call, zero, x)
    y = steps.astype("float32") * _spread(call, scale, x)
    return y.astype(read_dtype(call["output_dtype"]) if call["output_dtype"] else scale.dtype)


def _centred(x: Tensor, zero: Tensor | None, axis: int) -> Tensor:
    return x.astype("int32") - (0 if zero is None else _on_axis(zero, x, axis))


def _on_axis(part: Tensor, x: Tensor, axis: int) -> Tensor:
    if part.size == 1:
        return part.reshape(())
    return along(part, axis % x.ndim, x.ndim) if part.ndim == 1 else part


@RULES.op("MatMulInteger")
def matmul_integer(
    call: Call, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    return _centred(a, a_zero, -2) @ _centred(b, b_zero, -1)


@RULES.op("ConvInteger")
def conv_integer(
    call: Call, x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None
) -> Tensor:
    return conv(call, _centred(x, x_zero, 1), _centred(w, w_zero, 0))


@RULES.op("QLinearMatMul", "QLinearConv")
def requantized(call: Call, *inputs: Tensor) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero, *bias = inputs
    call.builder.weights.freeze([a_scale.node, b_scale.node, y_scale.node])
    if call.op == "QLinearConv":
        y, rows, columns = conv(call, _centred(a, a_zero, 1), _centred(b, b_zero, 0), *bias), 1, 1
    else:
        y, rows, columns = matmul_integer(call, a, b, a_zero, b_zero), -2, -1
    scale = _on_axis(a_scale, y, rows) * _on_axis(b_scale, y, columns)
    scale /= _on_axis(y_scale, y, rows)
    return _rounded(y * scale, _on_axis(y_zero, y, rows), y_zero.dtype)
