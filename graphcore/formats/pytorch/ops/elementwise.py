"""Arithmetic, comparisons, logic and casts."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes

from graphcore.formats.importing.division import truncated_quotient, truncated_remainder
from graphcore.formats.importing.rules import Rule, Rules
from graphcore.formats.pytorch.context import Context
from graphcore.formats.pytorch.tensors import DTYPES
from graphcore.ir import dtypes, ops
from graphcore.ir.dtypes import BOOL, INT32, INT64, DType
from graphcore.language import functions as fn
from graphcore.language.custom_ops import stop_gradient
from graphcore.language.tensor import Tensor

Function = Callable[..., Tensor]


def arithmetic(function: Function) -> Rule:
    """Makes the rule for a function of operands that all promote to the result's dtype."""
    return lambda ctx, *operands: function(*ctx.promoted(*operands))


def _comparison(function: Function) -> Rule:
    def rule(ctx: Context, a: Any, b: Any) -> Tensor:
        given = (x.meta["val"] if isinstance(x, torch.fx.Node) else x for x in ctx.node.args)
        kind = ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
        dtype = DTYPES[elementwise_dtypes(*given, type_promotion_kind=kind)[1]]
        return function(*(x if _has(x, dtype) else _tensor(ctx, x, dtype) for x in (a, b)))

    return rule


def _has(x: Any, dtype: DType) -> bool:
    return isinstance(x, Tensor) and x.dtype == dtype


def _tensor(ctx: Context, x: Any, dtype: DType) -> Tensor:
    return ctx.full(getattr(x, "shape", ()), x, dtype)


def _predicate(function: Function) -> Rule:
    return lambda ctx, *operands: function(*operands)


def _sign(x: Tensor) -> Tensor:
    """Returns the sign, which in PyTorch is 0 for NaN."""
    return x if x.dtype == BOOL else fn.where(abs(x) > 0, fn.sign(x), 0)


def _signbit(x: Tensor) -> Tensor:
    return (x < 0) | (1 / x < 0) if dtypes.is_float(x.dtype) else x < 0


def _hypot(a: Tensor, b: Tensor) -> Tensor:
    most, least = fn.maximum(abs(a), abs(b)), fn.minimum(abs(a), abs(b))
    length = most * fn.sqrt(1 + fn.square(least / fn.where(most == 0, 1, most)))
    return fn.where(fn.isinf(a) | fn.isinf(b), math.inf, length)


def _sinc(x: Tensor) -> Tensor:
    angle = fn.where(x == 0, 1, x) * math.pi
    return fn.where(x == 0, 1, fn.sin(angle) / angle)


_ARITHMETIC: dict[str, Function] = {
    "abs": fn.abs,
    "acos": fn.arccos,
    "acosh": fn.arccosh,
    "angle": lambda x: fn.where(fn.isnan(x), x, (x < 0).astype(x.dtype) * math.pi),
    "asin": fn.arcsin,
    "asinh": fn.arcsinh,
    "atan": fn.arctan,
    "atanh": fn.arctanh,
    "bitwise_and": fn.bitwise_and,
    "bitwise_left_shift": fn.left_shift,
    "bitwise_not": fn.invert,
    "bitwise_or": fn.bitwise_or,
    "bitwise_right_shift": fn.right_shift,
    "bitwise_xor": fn.bitwise_xor,
    "ceil": fn.ceil,
    "clamp": fn.clip,
    "clamp_max": lambda x, high: fn.clip(x, None, high),
    "clamp_min": fn.clip,
    "cos": fn.cos,
    "cosh": fn.cosh,
    "digamma": fn.digamma,
    "erf": fn.erf,
    "erfc": fn.erfc,
    "erfinv": fn.erfinv,
    "exp": fn.exp,
    "exp2": fn.exp2,
    "expm1": fn.expm1,
    "floor": fn.floor,
    "fmax": lambda a, b: fn.where((a >= b) | fn.isnan(b), a, b),
    "fmin": lambda a, b: fn.where((a <= b) | fn.isnan(b), a, b),
    "hypot": _hypot,
    "lgamma": fn.lgamma,
    "log": fn.log,
    "log10": fn.log10,
    "log1p": fn.log1p,
    "log2": fn.log2,
    "logaddexp": fn.logaddexp,
    "maximum": fn.maximum,
    "minimum": fn.minimum,
    "mul": fn.multiply,
    "neg": fn.negative,
    "prims.fma": lambda a, b, c: a * b + c,
    "reciprocal": fn.reciprocal,
    "round": fn.round,
    "rsqrt": fn.rsqrt,
    "sgn": _sign,
    "sign": _sign,
    "sin": fn.sin,
    "sinc": _sinc,
    "sinh": fn.sinh,
    "sqrt": fn.sqrt,
    "tan": fn.tan,
    "tanh": fn.tanh,
    "trunc": fn.trunc,
    "__lshift__": fn.left_shift,
    "__rshift__": fn.right_shift,
}
_COMPARISONS: dict[str, Function] = {
    "eq": fn.equal,
    "ge": fn.greater_equal,
    "gt": fn.greater,
    "le": fn.less_equal,
    "lt": fn.less,
    "ne": fn.not_equal,
}
_PREDICATES: dict[str, Function] = {
    "isinf": fn.isinf,
    "isnan": fn.isnan,
    "logical_and": fn.logical_and,
    "logical_not": fn.logical_not,
    "logical_or": fn.logical_or,
    "logical_xor": fn.logical_xor,
    "prims.isfinite": fn.isfinite,
    "signbit": _signbit,
}

RULES = Rules(
    {name: arithmetic(function) for name, function in _ARITHMETIC.items()}
    | {name: _comparison(function) for name, function in _COMPARISONS.items()}
    | {name: _predicate(function) for name, function in _PREDICATES.items()}
)


@RULES.op("add", "sub", "rsub")
def add(ctx: Context, a: Any, b: Any, *alpha: Any) -> Tensor:
    a, b, alpha = ctx.promoted(*((b, a) if ctx.op == "rsub" else (a, b)), ctx["alpha"])
    term = b if not isinstance(alpha, Tensor) and alpha == 1 else b * alpha
    return fn.add(a, term) if ctx.op == "add" else fn.subtract(a, term)


def _division(ctx: Context, a: Any, b: Any) -> tuple[Tensor, Tensor]:
    """Returns the operands as tensors. An integer that is divided by 0 fails the call."""
    dtype = dtypes.compute_dtype(ctx.dtype)
    is_safe = dtypes.is_float(dtype) or (isinstance(b, int) and b != 0)
    a, b = _tensor(ctx, a, dtype), _tensor(ctx, b, dtype)
    return a, b if is_safe else ctx.checked(b, b != 0, "ZeroDivisionError")


@RULES.op("div", "floor_divide", "true_divide")
def div(ctx: Context, a: Any, b: Any) -> Tensor:
    if (rounding := "floor" if ctx.op == "floor_divide" else ctx["rounding_mode"]) is None:
        return fn.divide(*ctx.promoted(a, b))
    a, b = _division(ctx, a, b)
    if rounding == "floor":
        return fn.floor_divide(a, b)
    return stop_gradient(fn.trunc(a / b)) if dtypes.is_float(a.dtype) else truncated_quotient(a, b)


@RULES.op("remainder", "fmod")
def remainder(ctx: Context, a: Any, b: Any) -> Tensor:
    a, b = _division(ctx, a, b)
    return fn.remainder(a, b) if ctx.op == "remainder" else truncated_remainder(a, b)


@RULES.op("pow")
def power(ctx: Context, base: Any, exponent: Any) -> Tensor:
    base, exponent = ctx.promoted(base, exponent)
    if not isinstance(exponent, Tensor) and exponent == -0.5:
        return fn.rsqrt(base)
    return fn.power(base, exponent)


@RULES.op("atan2")
def atan2(ctx: Context, y: Tensor, x: Tensor) -> Tensor:
    y, x = ctx.promoted(y, x)
    if ctx.importer.is_differentiated:  # Its slope at the origin counts as 0.
        is_origin = (y == 0) & (x == 0)
        y, x = (fn.where(is_origin, stop_gradient(each), each) for each in (y, x))
    return fn.arctan2(y, x)


@RULES.op("xlogy", "special_xlog1py")
def xlogy(ctx: Context, x: Any, y: Any) -> Tensor:
    """Returns `x * log(y)`, which is 0 where `x` is, unless `y` is NaN."""
    x, y = (_tensor(ctx, each, dtypes.compute_dtype(ctx.dtype)) for each in (x, y))
    log, zero = (fn.log, 0) if ctx.op == "xlogy" else (fn.log1p, -1)
    return fn.multiply(x, log(fn.where((x == 0) & ((y <= zero) | fn.isinf(y)), zero + 1, y)))


@RULES.op("round.decimals")
def round_(ctx: Context, x: Tensor) -> Tensor:
    return fn.round(x, ctx["decimals"])


@RULES.op("copysign")
def copysign(ctx: Context, x: Tensor, like: Any) -> Tensor:
    x, like = (_tensor(ctx, each, ctx.dtype) for each in (x, like))
    return fn.where(_signbit(like), -abs(x), abs(x))


@RULES.op("where")
def where(ctx: Context, condition: Tensor, a: Any, b: Any) -> Tensor:
    return fn.where(condition, _tensor(ctx, a, ctx.dtype), _tensor(ctx, b, ctx.dtype))


@RULES.op("masked_fill")
def masked_fill(ctx: Context, x: Tensor, mask: Tensor, value: Any) -> Tensor:
    most = torch.finfo(ctx.node.meta["val"].dtype).max if dtypes.is_float(x.dtype) else math.inf
    if isinstance(value, int | float) and most < abs(value) < math.inf:
        return ctx.checked(x, ctx.full((), False, BOOL), f"{x.dtype} cannot hold {value}")
    return where(ctx, mask, value, x)


@cache
def _overflows_to_least() -> bool:
    """Whether a float that an integer cannot hold becomes its least value, as it does on x86."""
    return bool(torch.full((), math.inf, device="cpu").to(torch.int32) < 0)


def cast(x: Tensor, dtype: DType) -> Tensor:
    """Converts as PyTorch does. A float reaches a narrow integer through a wide one, and wraps."""
    if not (dtypes.is_float(x.dtype) and dtypes.is_integer(dtype)) or dtype == dtypes.UINT64:
        return x.astype(dtype)
    wide = INT32 if dtype.kind == "i" and dtype.itemsize <= 4 else INT64
    x, (least, most) = x.graph.core.wrap(ops.upcast(x.node)), dtypes.extremes(wide)
    whole = x.astype(wide)
    if _overflows_to_least():
        whole = fn.where(x < most + 1.0, whole, least)
    return whole.astype(dtype)


@RULES.op("_to_copy", "prims.convert_element_type")
def to(ctx: Context, x: Tensor, *dtype: Any) -> Tensor:
    return cast(x, ctx.dtype)


@RULES.op("copy")
def copy(ctx: Context, x: Tensor, source: Any, non_blocking: bool) -> Tensor:
    source = source if isinstance(source, Tensor) else ctx.full((), source, ctx.dtype)
    trailing = source.reshape(source.shape[max(source.ndim - x.ndim, 0) :])
    return fn.broadcast_to(cast(trailing, ctx.dtype), x.shape)


@RULES.op("polygamma")
def polygamma(ctx: Context, order: int, x: Tensor) -> Tensor:
    [x] = ctx.promoted(x)
    return x.graph.core.wrap(ops.polygamma(x.node, n=order)) if order else fn.digamma(x)
