"""Arithmetic, comparisons, logic and casts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from graphcore.formats.importing.division import truncated_quotient, truncated_remainder
from graphcore.formats.importing.operands import aligned, checked
from graphcore.formats.importing.rules import Rule, Rules
from graphcore.formats.onnx.context import Context
from graphcore.formats.onnx.tensors import read_dtype
from graphcore.ir import Dim, Kind, Node, Size, dims, dtypes, ops
from graphcore.ir.node import ancestry
from graphcore.language import functions as fn
from graphcore.language.functions.operands import common_size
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
    """As `aligned`. A size from data also broadcasts to another, if it turns out to be 1."""
    tensors, binders = list(operands), ctx.graph.core.tensors.binders
    for axis in range(-max(x.ndim for x in tensors), 0):
        own = [x.shape[axis] if x.ndim >= -axis else 1 for x in tensors]
        sizes = list(dict.fromkeys(size for size in own if size != 1))
        if len(sizes) < 2 or dims.symbols(sizes).isdisjoint(binders):
            continue
        # Two dims are mostly equal, and a dim for the larger would cost each call a stage.
        if isinstance(whole := common_size(sizes), Dim) and ctx.importer.is_variant:
            lengths = map(ctx.scalar, sizes)
            whole = ctx.bound(reduce(lambda a, b: fn.where(a == 1, b, a), lengths))
        elif not isinstance(whole, int):
            continue
        for at, size in enumerate(own):
            if isinstance(size, Dim):
                tensors[at] = _stretched(ctx, tensors[at], axis, whole)
    return aligned(ctx.op, *tensors)


def _stretched(ctx: Context, x: Tensor, axis: int, whole: Size) -> Tensor:
    size = ctx.scalar(x.shape[axis])
    fits = (size == 1) | (size == whole)
    size = checked(ctx.op, size, fits, f"{x.shape[axis]} is neither 1 nor {whole}")
    return fn.take(x, ctx.graph.arange(whole) * (size != 1), axis)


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


@RULES.op("PRelu")
def prelu(ctx: Context, x: Tensor, slope: Tensor) -> Tensor:
    x, slope = _aligned(ctx, x, slope)
    return fn.where(x < 0, x * slope, x)


@RULES.op("Pow")
def power(ctx: Context, x: Tensor, exponent: Tensor) -> Tensor:
    """Raises `x` to `exponent`, in the dtype of `x` whatever that of the exponent."""
    x, exponent = _aligned(ctx, x, exponent)
    if dtypes.is_float(x.dtype) and _number(exponent.node) == 0.5:
        # A root is faster than a power, and differs from it only at -inf and at -0.
        x = x if _is_sum_of_squares(x.node) else fn.where(x == -np.inf, np.inf, x + 0.0)
        return fn.power(x, exponent.astype(x.dtype)) if exponent.ndim else fn.sqrt(x)
    if dtypes.is_float(x.dtype):
        return (x**exponent).astype(x.dtype)
    if dtypes.is_float(exponent.dtype):
        return (x.astype("float64") ** exponent).astype(x.dtype)
    whole = x ** abs(exponent).astype(x.dtype)
    return fn.where((exponent < 0) & (abs(x) != 1), 0, whole)


def _is_sum_of_squares(node: Node) -> bool:
    """Whether it is like a norm's variance, which `recover` only knows under a plain root."""

    def terms(x: Node) -> Sequence[Node]:
        keeps_sign = x.op in (ops.add, ops.div, ops.sum_, ops.cast, ops.provisional)
        is_float = dtypes.is_float(x.dtype)
        return x.operands if is_float and (keeps_sign or _is_view(x)) else ()

    def is_positive(x: Node) -> bool:
        if x.op is ops.mul and dtypes.is_float(x.dtype):
            return x.operands[0] is x.operands[1]
        if x.op is ops.power and dtypes.is_float(x.dtype):
            return bool(_number(x.operands[1]) == 2)
        if x.op is ops.dim:
            return dims.is_nonnegative(x.attrs["size"])
        return (_number(x) or 0) > 0

    return all(is_positive(x) for x in ancestry([node], terms) if not terms(x))


def _is_view(node: Node) -> bool:
    return node.op.kind is Kind.VIEW or node.op is ops.copy


def _number(node: Node) -> Any:
    """Returns the number that fills `node`, through any views, or else None."""
    while _is_view(node):
        node = node.operands[0]
    return ops.fill_value(node)


@RULES.op("Erf")
def erf(ctx: Context, x: Tensor) -> Tensor:
    return fn.erf(x).astype(x.dtype)


@RULES.op("BitShift")
def bit_shift(ctx: Context, x: Tensor, by: Tensor) -> Tensor:
    x, by = _aligned(ctx, x, by)
    return x << by if ctx.choice("direction", "LEFT", "RIGHT") == "LEFT" else x >> by


@RULES.op("IsInf")
def is_inf(ctx: Context, x: Tensor) -> Tensor:
    above = (x == np.inf) & bool(ctx["detect_positive"])
    return above | (x == -np.inf) & bool(ctx["detect_negative"])


@RULES.op("Clip")
def clip(ctx: Context, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    """Clips. A bound that is left out is the greatest finite number, so no infinity passes."""
    if ctx.version < 11:
        return fn.clip(x, ctx["min"], ctx["max"])
    is_open = dtypes.is_float(x.dtype) and not _is_of_dims(ctx, x)
    most = float(np.finfo(x.dtype).max) if is_open else None
    return fn.clip(x, most and -most if low is None else low, most if high is None else high)


def _is_of_dims(ctx: Context, x: Tensor) -> bool:
    return (value := ctx.importer.constants.value(x.node)) is not None and value.dtype == object


@RULES.op("Cast", "CastLike")
def cast(ctx: Context, x: Tensor, like: Tensor | None = None) -> Tensor:
    """Converts `x`. Only a cast from another dtype rounds to 16 bits."""
    dtype = read_dtype(ctx["to"]) if like is None else like.dtype
    if dtype == x.dtype:
        return x
    wide = ctx.importer.upcaster.upcast(x)
    return wide if dtype == wide.dtype else wide.astype(dtype)
