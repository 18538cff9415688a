"""Random draws. ONNX leaves the generator open, so they are the graph's own."""

from __future__ import annotations

import numpy as np

from graphcore import nn
from graphcore.formats.importing.rules import Rules
from graphcore.formats.onnx.context import Context
from graphcore.formats.onnx.tensors import read_dtype
from graphcore.ir import Shape, dtypes
from graphcore.ir.dtypes import FLOAT32, DType
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor

RULES = Rules()


def _drawn(ctx: Context, shape: Shape, dtype: DType = FLOAT32) -> Tensor:
    """Draws uniform numbers, or normal ones. The first `seed` in a model seeds its graph."""
    if ctx["seed"] is not None and not (ctx.importer.is_variant or ctx.graph.core.random.is_seeded):
        ctx.graph.seed = int(np.float64(ctx["seed"]).view("uint64"))
    return (ctx.graph.normal if "Normal" in ctx.op else ctx.graph.uniform)(shape, dtype)


@RULES.op("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
def random(ctx: Context, like: Tensor | None = None) -> Tensor:
    dtype = like.dtype if like is not None and ctx["dtype"] is None else read_dtype(ctx["dtype"])
    shape = tuple(ctx["shape"]) if like is None else like.shape
    if "Normal" in ctx.op:
        y: Tensor = _drawn(ctx, shape, dtypes.compute_dtype(dtype)) * ctx["scale"] + ctx["mean"]
    else:
        y = _drawn(ctx, shape, dtype) * (ctx["high"] - ctx["low"]) + ctx["low"]
    return y.astype(dtype)


@RULES.op("Bernoulli")
def bernoulli(ctx: Context, p: Tensor) -> Tensor:
    dtype = p.dtype if ctx["dtype"] is None else read_dtype(ctx["dtype"])
    return fn.less(_drawn(ctx, p.shape), p).astype(dtype)


@RULES.op("Multinomial")
def multinomial(ctx: Context, logits: Tensor) -> Tensor:
    batch, _ = logits.shape
    ends = fn.cumsum(nn.softmax(logits.astype("float64")), -1)[:, None]
    at = _drawn(ctx, (batch, ctx["sample_size"], 1)) * ends[..., -1:]
    return fn.less_equal(ends, at).sum(-1).astype(read_dtype(ctx["dtype"]))


@RULES.op("Dropout")
def dropout(
    ctx: Context, x: Tensor, ratio: Tensor | None = None, training: Tensor | None = None
) -> list[Tensor]:
    if ctx.is_fixed("training_mode") and not any(ctx.numbers("training_mode")):
        return [x, fn.ones_like(x, "bool" if ctx.version >= 10 else None)]
    share = fn.where(training, 0.5 if ratio is None else ratio, 0).reshape(())
    kept = _drawn(ctx, x.shape) >= share
    return [(x * kept / (1 - share)).astype(x.dtype), kept]
