"""Matrix products."""

from __future__ import annotations

from graphcore import linalg
from graphcore.formats.errors import FormatError
from graphcore.formats.importing.rules import Rules
from graphcore.formats.onnx import integers
from graphcore.formats.onnx.context import Context
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor

RULES = Rules(
    Det=lambda ctx, x: linalg.det(x),
    Einsum=lambda ctx, *inputs: fn.einsum(ctx["equation"], *inputs).astype(inputs[0].dtype),
)


@RULES.op("MatMul")
def matmul(ctx: Context, a: Tensor, b: Tensor) -> Tensor:
    return _product(ctx, a, b, False, False)


def _product(ctx: Context, a: Tensor, b: Tensor, turns_a: bool, turns_b: bool) -> Tensor:
    """Multiplies matrices, perhaps transposed: in integers, if both were dequantised."""
    if not turns_a and (pair := integers.dequantized_pair(ctx, a, b)):
        left, right = pair[0], pair[1].T if turns_b else pair[1]
        if right.has_scales_along(-1) and integers.is_at_most(a.shape[-1], integers.MAX_TERMS):
            scales = left.scale * right.scale
            sums = integers.matmul(left.steps, right.steps)
            return integers.times_scale(ctx, sums, scales.ravel() if scales.ndim else scales)
    return (a.mT if turns_a else a) @ (b.T if turns_b else b)


@RULES.op("Gemm")
def gemm(ctx: Context, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    if b.ndim != 2 or (a.ndim != 2 and ctx.version < 29):
        raise FormatError(f"it needs matrices, not {a.spec} and {b.spec}")
    y = _product(ctx, a, b, bool(ctx["transA"]) and a.ndim > 1, bool(ctx["transB"]))
    y = _scaled(y, ctx["alpha"])
    if c is not None and ctx["beta"]:
        y += fn.broadcast_to(_scaled(c, ctx["beta"]), y.shape)
    return y.astype(a.dtype)


def _scaled(x: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return x
    if x.dtype.kind not in "iu":
        return x * factor
    return x * int(factor) if factor.is_integer() else x.astype("float64") * factor
