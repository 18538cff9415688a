"""Constants and ranges."""

from __future__ import annotations

from typing import Any

from graphcore.formats.importing.rules import Rule, Rules
from graphcore.formats.pytorch.context import Context
from graphcore.ir import dtypes
from graphcore.ir.dtypes import FLOAT64, INT64
from graphcore.language.tensor import Tensor

_EMPTY = "empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"
_NUMBERS = {
    **dict.fromkeys(
        [*_EMPTY, "new_zeros", "zero", "zeros", "zeros_like", "_efficientzerotensor"], 0
    ),
    **dict.fromkeys(["new_ones", "ones", "ones_like"], 1),
}


def _filled(number: int) -> Rule:
    return lambda ctx, *like: ctx.full(ctx.shape, number, ctx.dtype)


RULES = Rules({name: _filled(number) for name, number in _NUMBERS.items()})


@RULES.op("fill", "full", "full_like", "new_full", "scalar_tensor")
def full(ctx: Context, *arguments: Any) -> Tensor:
    return ctx.full(ctx.shape, arguments[-1], ctx.dtype)


@RULES.op("arange", "prims.iota")
def arange(ctx: Context, *bounds: Any) -> Tensor:
    wide = FLOAT64 if dtypes.is_float(ctx.dtype) else INT64
    start, step = (ctx.operand(ctx[name], wide) for name in ("start", "step"))
    y = ctx.graph.arange(ctx.shape[0], dtype=wide)
    y = y if step is None else y * step
    return y if start is None else y + start
