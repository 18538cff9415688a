"""Ops on quantised tensors. Most are a float op between a dequantisation and a quantisation."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from graphcore import nn
from graphcore.formats.errors import FormatError
from graphcore.formats.onnx.context import Context, with_length
from graphcore.formats.onnx.microsoft.attention import SELF_ATTENTION, self_attended
from graphcore.formats.onnx.microsoft.fused import WINDOWS, embed_norm
from graphcore.formats.onnx.microsoft.table import Vendors
from graphcore.formats.onnx.ops import quantization
from graphcore.formats.onnx.ops.pooling import average_pool, max_pool
from graphcore.formats.onnx.ops.recurrent import recurrent
from graphcore.ir.dtypes import UINT8
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor

RULES = Vendors()


def _real(ctx: Context, x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    ctx.importer.weights.freeze([scale.node])
    return quantization.steps_of(ctx, x, zero, 0).as_bytes(UINT8).counts.astype(
        "float32"
    ) * scale.reshape(())


def _steps(ctx: Context, y: Tensor, like: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    ctx.importer.weights.freeze([scale.node])
    offset = 0 if zero is None else zero.reshape(())
    return quantization.rounded(y / scale.reshape(()), offset, like.dtype)


RULES.op("QuantizeLinear", axis=1)(quantization.quantize)
RULES.op("DequantizeLinear", axis=1)(quantization.dequantize)


@RULES.op("QLinearAdd", "QLinearMul")
def binary(
    ctx: Context,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor | None,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None,
    scale: Tensor,
    zero: Tensor | None = None,
) -> Tensor:
    left, right = _real(ctx, a, a_scale, a_zero), _real(ctx, b, b_scale, b_zero)
    return _steps(ctx, left + right if ctx.op == "QLinearAdd" else left * right, a, scale, zero)


def _softmax(ctx: Context, x: Tensor) -> Tensor:
    axis = ctx.axis(x)
    return nn.softmax(x, axis if ctx["opset"] >= 13 else tuple(range(axis, x.ndim)))


_UNARY = {
    "QLinearAveragePool": average_pool,
    "QLinearGlobalAveragePool": lambda ctx, x: x.mean(tuple(range(2, x.ndim)), keepdims=True),
    "QLinearLeakyRelu": lambda ctx, x: nn.leaky_relu(x, ctx["alpha"]),
    "QLinearSigmoid": lambda ctx, x: nn.sigmoid(x),
    "QLinearSoftmax": _softmax,
}


@RULES.op("QLinearAveragePool", **WINDOWS, ceil_mode=0, channels_last=0, count_include_pad=0)
@RULES.op("QLinearGlobalAveragePool", channels_last=0)
@RULES.op("QLinearLeakyRelu", alpha=0.01)
@RULES.op("QLinearSigmoid")
@RULES.op("QLinearSoftmax", axis=-1, opset=13)
def unary(
    ctx: Context,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    scale: Tensor,
    zero: Tensor | None = None,
) -> Tensor:
    real = _real(ctx, fn.moveaxis(x, -1, 1) if ctx["channels_last"] else x, x_scale, x_zero)
    y = _steps(ctx, _UNARY[ctx.op](ctx, real), x, scale, zero)
    return fn.moveaxis(y, 1, -1) if ctx["channels_last"] else y


@RULES.op("QLinearConcat", axis=None)
def concatenate(ctx: Context, scale: Tensor, zero: Tensor, *parts: Tensor) -> Tensor:
    if not parts or len(parts) % 3:
        raise FormatError("each part needs a scale and a zero point")
    reals = [_real(ctx, *parts[at : at + 3]) for at in range(0, len(parts), 3)]
    return _steps(ctx, fn.concatenate(reals, ctx["axis"]), zero, scale, zero)


@RULES.op("QGemm", alpha=1.0, transA=0, transB=0)
def gemm(
    ctx: Context,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    bias: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
) -> Tensor:
    ctx.importer.weights.freeze([a_scale.node, b_scale.node])
    a, b = a.T if ctx["transA"] else a, b.T if ctx["transB"] else b
    sums = quantization.matmul_integer(ctx, a, b, a_zero, b_zero)
    y = (sums if bias is None else sums + bias) * (a_scale * b_scale * ctx["alpha"])
    return y if scale is None or zero is None else _steps(ctx, y, zero, scale, zero)


@RULES.op("MatMulIntegerToFloat")
def matmul_to_float(
    ctx: Context,
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    ctx.importer.weights.freeze([a_scale.node, b_scale.node])
    y = quantization.matmul_integer(ctx, a, b, a_zero, b_zero) * (a_scale * b_scale)
    return y if bias is None else y + bias


@RULES.op("DynamicQuantizeMatMul")
def dynamic_matmul(
    ctx: Context,
    x: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    steps, scale, zero = _fitted(x)
    return matmul_to_float(ctx, steps, b, scale, b_scale, zero, b_zero, bias)


def _fitted(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Quantises `x` to bytes that span its range, and also returns their scale and zero point."""
    low, high = fn.minimum(x.min(), 0), fn.maximum(x.max(), 0)
    scale = fn.where(high == low, 1, (high - low) / 255)
    zero = fn.rint(-low / scale).astype("uint8")
    return quantization.rounded(x / scale, zero, zero.dtype), scale, zero


@RULES.op(
    "DynamicQuantizeLSTM",
    **dict.fromkeys(["activation_alpha", "activation_beta", "activations", "clip", "hidden_size"]),
    direction="forward",
    input_forget=0,
)
def dynamic_lstm(ctx: Context, *inputs: Any) -> list[Tensor]:
    """An LSTM whose weights are transposed, and which quantises what it multiplies them by."""
    x, w, r, *optional, w_scale, w_zero, r_scale, r_zero = with_length("the inputs", inputs, 12)
    ctx.importer.weights.freeze([w_scale.node, r_scale.node])

    def real(steps: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
        scale, zero = (part.reshape(steps.shape[0], -1, 1) for part in (scale, zero))
        return quantization.steps_of(ctx, steps.mT, zero, 0).counts.astype(scale.dtype) * scale

    def project(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return nn.linear(_real(ctx, *_fitted(x)), weight, bias)

    weights = real(w, w_scale, w_zero), real(r, r_scale, r_zero)
    return recurrent(replace(ctx, op="LSTM"), x, *weights, *optional, project=project)


@RULES.op("QAttention", **SELF_ATTENTION)
def attention(
    ctx: Context,
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
) -> list[Tensor]:
    rows = matmul_to_float(ctx, x, weight, x_scale, weight_scale, x_zero, weight_zero, bias)
    return self_attended(ctx, rows, mask, past, None)


@RULES.op("QEmbedLayerNormalization", epsilon=1e-12)
def embedding(ctx: Context, words: Tensor, segments: Tensor | None, *rest: Any) -> list[Tensor]:
    """After the ids it takes three tables, a scale and a shift, a mask, five scales, five zeros."""
    with_length("the inputs after the ids", rest, 16)
    parts = zip(rest[:5], rest[6:11], rest[11:], strict=True)
    reals: Any = [None if part[0] is None else _real(ctx, *part) for part in parts]
    return embed_norm(ctx, words, segments, *[*reals, rest[5]])


@RULES.op("QLinearConv", **WINDOWS, group=1, channels_last=0)
def convolution(ctx: Context, x: Tensor, *rest: Tensor) -> Tensor:
    y = quantization.requantized(ctx, fn.moveaxis(x, -1, 1) if ctx["channels_last"] else x, *rest)
    return fn.moveaxis(y, 1, -1) if ctx["channels_last"] else y


@RULES.op("NhwcMaxPool", **WINDOWS, ceil_mode=0)
def channels_last_pool(ctx: Context, x: Tensor) -> Tensor:
    return fn.moveaxis(max_pool(ctx, fn.moveaxis(x, -1, 1))[0], 1, -1)


@RULES.op("QLinearWhere")
def where(ctx: Context, condition: Tensor, *rest: Tensor) -> Tensor:
    scale, zero = with_length("the inputs after the condition", rest, 8)[6:]
    y = fn.where(condition, _real(ctx, *rest[:3]), _real(ctx, *rest[3:6]))
    return _steps(ctx, y, rest[0], scale, zero)
