"""Matrix products."""

from __future__ import annotations

from graphcore.formats.errors import FormatError
from graphcore.formats.importing.rules import Rules
from graphcore.formats.onnx.context import Context
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor

RULES = Rules(
    Einsum=lambda ctx, *inputs: fn.einsum(ctx["equation"], *inputs).astype(inputs[0].dtype),
    MatMul=lambda ctx, a, b: a @ b,
)


@RULES.op("Gemm")
def gemm(ctx: Context, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    if b.ndim != 2 or (a.ndim != 2 and ctx.version < 29):
        raise FormatError(f"it needs matrices, not {a.spec} and {b.spec}")
    y = (a.mT if ctx["transA"] and a.ndim > 1 else a) @ (b.T if ctx["transB"] else b)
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
