"""Matrix products."""

from __future__ import annotations

from graphcore.formats.errors import FormatError
from graphcore.formats.onnx.call import Call, Rules
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor

RULES = Rules(
    Einsum=lambda call, *inputs: fn.einsum(call["equation"], *inputs).astype(inputs[0].dtype),
    MatMul=lambda call, a, b: a @ b,
)


@RULES.op("Gemm")
def gemm(call: Call, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    if b.ndim != 2 or (a.ndim != 2 and call.version < 29):
        raise FormatError(f"it needs matrices, not {a.spec} and {b.spec}")
    y = (a.mT if call["transA"] and a.ndim > 1 else a) @ (b.T if call["transB"] else b)
    y = _scaled(y, call["alpha"])
    if c is not None and call["beta"]:
        y += fn.broadcast_to(_scaled(c, call["beta"]), y.shape)
    return y.astype(a.dtype)


def _scaled(x: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return x
    if x.dtype.kind not in "iu":
        return x * factor
    return x * int(factor) if factor.is_integer() else x.astype("float64") * factor
