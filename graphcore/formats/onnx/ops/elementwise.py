"""Arithmetic, comparisons, logic and casts."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

import numpy as np

from graphcore.formats.importing.division import truncated_quotient, truncated_remainder
from graphcore.formats.importing.operands import aligned, checked
from graphcore.formats.importing.rules import Rule, Rules
from graphcore.formats.onnx.context import Context
from graphcore.formats.onnx.tensors import read_dtype
from graphcore.ir import Dim, dtypes, ops
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor

_SAME_IN_NUMPY: dict[str, Callable[..., Tensor]] = {
    "Abs": fn.abs,
    "Acos": fn.arccos,
    "Acosh": fn.arccosh,
    "Add": fn.add,
    "And": fn.logical_and,
    "Asin": fn.arcsin,
    "Asinh": fn.arcsinh,
    "Atan": fn.arctan,
    "Atanh": fn.arctanh,
    "BitwiseAnd": fn.bitwise_and,
    "BitwiseNot": fn.invert,
    "BitwiseOr": fn.bitwise_or,
    "BitwiseXor": fn.bitwise_xor,
    "Ceil": fn.ceil,
    "Cos": fn.cos,
    "Cosh": fn.cosh,
    "Equal": fn.equal,
    "Exp": fn.exp,
    "Expm1": fn.expm1,
    "Floor": fn.floor,
    "Greater": fn.greater,
    "GreaterOrEqual": fn.greater_equal,
    "IsNaN": fn.isnan,
    "Less": fn.less,
    "LessOrEqual": fn.less_equal,
    "Log1p": fn.log1p,
    "Mul": fn.multiply,
    "Neg": fn.negative,
    "Not": fn.logical_not,
    "Or": fn.logical_or,
    "Reciprocal": fn.reciprocal,
    "Round": fn.rint,
    "Sign": fn.sign,
    "Sin": fn.sin,
    "Sinh": fn.sinh,
    "Sqrt": fn.sqrt,
    "Sub": fn.subtract,
    "Tan": fn.tan,
    "Tanh": fn.tanh,
    "Where": fn.where,
    "Xor": fn.logical_xor,
}


def _aligned(ctx: Context, *operands: Tensor) -> list[Tensor]:
    """As `aligned`. A size from data also broadcasts to a fixed one, if it turns out to be 1."""
    binders, stretched = ctx.graph.core.tensors.binders, []
    fixed = {
        axis: size
        for x in operands
        for axis, size in enumerate(x.shape, -x.ndim)
        if isinstance(size, int) and size != 1
    }
    for x in operands:
        for axis, size in enumerate(x.shape, -x.ndim):
            if axis in fixed and isinstance(size, Dim) and size.name in binders:
                own = ctx.scalar(size)
                fits = (own == 1) | (own == fixed[axis])
                own = checked(ctx.op, own, fits, f"{size} is neither 1 nor {fixed[axis]}")
                x = fn.take(x, ctx.graph.arange(fixed[axis]) * (own != 1), axis)
        stretched.append(x)
    return aligned(ctx.op, *stretched)


def _broadcasting(function: Callable[..., Tensor]) -> Rule:
    return lambda ctx, *inputs: function(*_aligned(ctx, *inputs))


RULES = Rules({name: _broadcasting(function) for name, function in _SAME_IN_NUMPY.items()})


@RULES.op("Max", "Mean", "Min", "Sum")
def variadic(ctx: Context, *inputs: Tensor) -> Tensor:
    combine = {"Max": fn.maximum, "Min": fn.minimum}.get(ctx.op, fn.add)
    result = reduce(combine, _aligned(ctx, *inputs))
    return result / len(inputs) if ctx.op == "Mean" else result


@RULES.op("Div")
def div(ctx: Context, a: Tensor, b: Tensor) -> Tensor:
    a, b = _aligned(ctx, a, b)
    return a / b if dtypes.is_float(a.dtype) else truncated_quotient(a, b)


@RULES.op("Mod")
def mod(ctx: Context, a: Tensor, b: Tensor) -> Tensor:
    a, b = _aligned(ctx, a, b)
    return truncated_remainder(a, b) if ctx.choice("fmod", 0, 1) else a % b


@RULES.op("Pow")
def power(ctx: Context, x: Tensor, exponent: Tensor) -> Tensor:
    """Raises `x` to `exponent`, in the dtype of `x` whatever that of the exponent."""
    if dtypes.is_float(x.dtype) and not exponent.ndim and ops.fill_value(exponent.node) == 0.5:
        return fn.sqrt(x)
    x, exponent = _aligned(ctx, x, exponent)
    if dtypes.is_float(x.dtype):
        return (x**exponent).astype(x.dtype)
    if dtypes.is_float(exponent.dtype):
        return (x.astype("float64") ** exponent).astype(x.dtype)
    whole = x ** abs(exponent).astype(x.dtype)
    return fn.where((exponent < 0) & (abs(x) != 1), 0, whole)


@RULES.op("Erf")
def erf(ctx: Context, x: Tensor) -> Tensor:
    return fn.erf(x).astype(x.dtype)


@RULES.op("BitShift")
def bit_shift(ctx: Context, x: Tensor, by: Tensor) -> Tensor:
    return x << by if ctx.choice("direction", "LEFT", "RIGHT") == "LEFT" else x >> by


@RULES.op("IsInf")
def is_inf(ctx: Context, x: Tensor) -> Tensor:
    above = (x == np.inf) & bool(ctx["detect_positive"])
    return above | (x == -np.inf) & bool(ctx["detect_negative"])


@RULES.op("Clip")
def clip(ctx: Context, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    return fn.clip(x, ctx["min"], ctx["max"]) if ctx.version < 11 else fn.clip(x, low, high)


@RULES.op("Cast", "CastLike")
def cast(ctx: Context, x: Tensor, like: Tensor | None = None) -> Tensor:
    """Converts `x`. Only a cast from another dtype rounds to 16 bits."""
    dtype = read_dtype(ctx["to"]) if like is None else like.dtype
    if dtype == x.dtype:
        return x
    wide = ctx.importer.upcaster.upcast(x)
    return wide if dtype == wide.dtype else wide.astype(dtype)
