"""Constants, ranges, and the shapes of tensors as values."""

from __future__ import annotations

import math

import numpy as np

from graphcore.formats.errors import FormatError, UnsupportedError
from graphcore.formats.importing.operands import along, checked
from graphcore.formats.importing.rules import Rules
from graphcore.formats.onnx.context import Context
from graphcore.formats.onnx.folding import dim_vector
from graphcore.formats.onnx.tensors import read_dtype
from graphcore.ir import dtypes
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor

RULES = Rules(
    Identity=lambda ctx, x: x,
    Shape=lambda ctx, x: dim_vector(ctx.graph, x.shape[ctx["start"] : ctx["end"]]),
    Size=lambda ctx, x: ctx.graph.constant(x.size, "int64"),
)


@RULES.op("Constant")
def constant(ctx: Context) -> Tensor:
    if len(ctx.attributes) != 1:
        raise FormatError("it needs exactly one value")
    [(kind, value)] = ctx.attributes.items()
    if "string" in kind or "sparse" in kind:
        raise UnsupportedError(f"{kind} is not supported")
    dtype = None if kind == "value" else "float32" if "float" in kind else "int64"
    return ctx.graph.constant(np.asarray(value, dtype))


@RULES.op("ConstantOfShape")
def constant_of_shape(ctx: Context, shape: Tensor) -> Tensor:
    value = np.zeros((), "float32") if ctx["value"] is None else ctx["value"].reshape(())
    return ctx.graph.full(ctx.sizes("input"), value, value.dtype)


@RULES.op("Range")
def range_(ctx: Context, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    start, limit, delta = (x.reshape(()) for x in (start, limit, delta))
    step = ctx.number("delta") if ctx.is_fixed("delta") else None
    if step == 0:
        raise FormatError("delta cannot be 0")
    if step is None:
        delta = checked(ctx.op, delta, delta != 0, "delta cannot be 0")
    if dtypes.is_integer(start.dtype):
        if step and ctx.is_known("start") and ctx.is_known("limit"):
            return ctx.graph.arange(ctx.size("start"), ctx.size("limit"), step, start.dtype)
        count = -((start.astype("int64") - limit) // delta)
    elif step and ctx.is_known("start") and ctx.is_known("limit"):
        count = ctx.scalar(math.ceil((ctx.number("limit") - ctx.number("start")) / step))
    else:
        span = (
            (limit - start) * math.copysign(1, step) / abs(step)
            if step
            else (limit - start) / delta
        )
        count = fn.ceil(span).astype("int64")
    positions = ctx.graph.arange(ctx.bound(fn.maximum(count, 0)), dtype=start.dtype)
    return fn.add(positions * delta, start)


@RULES.op("EyeLike")
def eye_like(ctx: Context, x: Tensor) -> Tensor:
    rows, columns = map(ctx.graph.arange, x.shape)
    dtype = x.dtype if ctx["dtype"] is None else read_dtype(ctx["dtype"])
    return fn.equal(rows[:, None] + ctx["k"], columns).astype(dtype)


@RULES.op("OneHot")
def one_hot(ctx: Context, indices: Tensor, depth: Tensor, values: Tensor) -> Tensor:
    """Encodes `indices`. One that is out of range is no error here: its row is all off."""
    axis, classes = ctx.axis(indices, indices.ndim + 1), ctx.size("depth")
    index = fn.expand_dims(indices.astype("int64"), axis)
    if ctx.version >= 11:
        index = fn.where(index < 0, index + classes, index)
    hot = index == along(ctx.graph.arange(classes), axis, index.ndim)
    ctx.importer.weights.freeze([values.node])
    return fn.where(hot, values[1], values[0])


@RULES.op("Trilu")
def trilu(ctx: Context, x: Tensor, k: Tensor | None = None) -> Tensor:
    rows, columns = map(ctx.graph.arange, x.shape[-2:])
    diagonals, offset = columns - rows[:, None], 0 if k is None else k.reshape(())
    kept = diagonals >= offset if ctx["upper"] else diagonals <= offset
    return fn.where(kept, x, fn.zeros_like(x))
