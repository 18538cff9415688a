"""Activations, norms and products that have been fused with their neighbours."""

from __future__ import annotations

from graphcore import nn
from graphcore.formats.errors import UnsupportedError
from graphcore.formats.onnx.context import Context, with_length
from graphcore.formats.onnx.microsoft.table import Vendors
from graphcore.formats.onnx.ops.contractions import gemm
from graphcore.formats.onnx.ops.convolution import conv
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor
from graphcore.nn.normalization import over_last_axes

RULES = Vendors()

GEMM = {"alpha": 1.0, "beta": 1.0, "transA": 0, "transB": 0}
WINDOWS = dict.fromkeys(["auto_pad", "dilations", "kernel_shape", "pads", "strides"])


@RULES.op("Gelu", "BiasGelu", "FastGelu")
def gelu(ctx: Context, x: Tensor, bias: Tensor | None = None) -> Tensor:
    return nn.gelu(x if bias is None else x + bias, "tanh" if ctx.op == "FastGelu" else "none")


@RULES.op("QuickGelu", alpha=1.702)
def quick_gelu(ctx: Context, x: Tensor) -> Tensor:
    return nn.silu(x) if ctx["alpha"] == 1 else x * nn.sigmoid(x * ctx["alpha"])


@RULES.op(".SimplifiedLayerNormalization", axis=-1, epsilon=1e-5, stash_type=1)
def rms_norm(ctx: Context, x: Tensor, scale: Tensor) -> Tensor:
    return over_last_axes(ctx.op, x, scale, None, ctx["epsilon"], False, x.ndim - ctx.axis(x))


@RULES.op("SkipLayerNormalization", epsilon=1e-12)
def skip_norm(
    ctx: Context,
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
) -> list[Tensor | None]:
    total = x + skip if bias is None else x + bias + skip
    centres = ctx.op == "SkipLayerNormalization"
    return [over_last_axes(ctx.op, total, scale, shift, ctx["epsilon"], centres), None, None, total]


@RULES.op("SkipSimplifiedLayerNormalization", epsilon=1e-12)
def skip_rms_norm(
    ctx: Context, x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None = None
) -> list[Tensor | None]:
    return skip_norm(ctx, x, skip, scale, None, bias)


@RULES.op("EmbedLayerNormalization", epsilon=1e-12, mask_index_type=1)
def embed_norm(
    ctx: Context,
    words: Tensor,
    segments: Tensor | None,
    word_table: Tensor,
    position_table: Tensor,
    segment_table: Tensor | None,
    scale: Tensor,
    shift: Tensor,
    mask: Tensor | None = None,
    positions: Tensor | None = None,
) -> list[Tensor]:
    places = ctx.graph.arange(words.shape[1]) if positions is None else positions
    total = word_table[words] + position_table[places]
    if segment_table is not None:
        total += segment_table[segments]
    lengths = ctx.graph.zeros(words.shape[0], "int32") if mask is None else mask.sum(1)
    y = over_last_axes(ctx.op, total, scale, shift, ctx["epsilon"], True)
    return [y, lengths.astype("int32"), total]


@RULES.op("FusedMatMul", alpha=1.0, transA=0, transB=0, transBatchA=0, transBatchB=0)
def matmul(ctx: Context, a: Tensor, b: Tensor) -> Tensor:
    def turned(x: Tensor, side: str) -> Tensor:
        x = fn.moveaxis(x, 0, -2) if ctx[f"transBatch{side}"] else x
        return x.mT if ctx[f"trans{side}"] and x.ndim > 1 else x

    y = turned(a, "A") @ turned(b, "B")
    return y if ctx["alpha"] == 1 else y * ctx["alpha"]


def _activated(ctx: Context, x: Tensor, given: list[float]) -> Tensor:
    match ctx["activation"]:
        case None | "":
            return x
        case "Relu" | "Sigmoid" | "Tanh" as name:
            return {"Relu": nn.relu, "Sigmoid": nn.sigmoid, "Tanh": fn.tanh}[name](x)
        case "LeakyRelu":
            return nn.leaky_relu(x, given[0])
        case "Clip":
            return fn.clip(x, *with_length("activation_params", given, 2))
        case "HardSigmoid":
            return fn.clip(x * given[0] + given[1], 0, 1)
    raise UnsupportedError(f"the activation {ctx['activation']!r} is not supported")


@RULES.op("FusedGemm", **GEMM, activation=None, activation_alpha=None, activation_beta=None)
def fused_gemm(ctx: Context, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    return _activated(ctx, gemm(ctx, a, b, c), [ctx["activation_alpha"], ctx["activation_beta"]])


@RULES.op("FusedConv", **WINDOWS, group=1, activation=None, activation_params=[])
def fused_conv(
    ctx: Context, x: Tensor, weight: Tensor, bias: Tensor | None = None, skip: Tensor | None = None
) -> Tensor:
    y = conv(ctx, x, weight, bias)
    return _activated(ctx, y if skip is None else y + skip, ctx["activation_params"])
