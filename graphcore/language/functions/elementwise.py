"""NumPy's elementwise functions. They broadcast and promote; integers give float32 where needed."""

from __future__ import annotations

import builtins
import sys
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from graphcore.errors import DTypeError, UsageError
from graphcore.ir import Dim, Node, Op, dtypes, ops
from graphcore.ir.dtypes import BOOL, FLOAT32, FLOAT64, UINT64, DType
from graphcore.ir.ops.composites import rounded_once
from graphcore.language.functions.arguments import integer
from graphcore.language.functions.naming import named, operation
from graphcore.language.functions.operands import (
    Operand,
    broadcast,
    floating,
    graph_of,
    node_of,
    promoted,
    result_dtype,
    unwrap,
)
from graphcore.language.functions.weak_types import Weakness, weakness
from graphcore.language.tensor import Tensor

__all__ = [
    "abs",
    "add",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "astype",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "ceil",
    "clip",
    "cos",
    "cosh",
    "digamma",
    "divide",
    "equal",
    "erf",
    "erfc",
    "erfinv",
    "exp",
    "exp2",
    "expm1",
    "floor",
    "floor_divide",
    "greater",
    "greater_equal",
    "invert",
    "isfinite",
    "isinf",
    "isnan",
    "left_shift",
    "less",
    "less_equal",
    "lgamma",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "mod",
    "multiply",
    "negative",
    "not_equal",
    "power",
    "reciprocal",
    "remainder",
    "right_shift",
    "rint",
    "round",
    "rsqrt",
    "sign",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "subtract",
    "tan",
    "tanh",
    "trunc",
    "where",
]

Unary = Callable[[Tensor], Tensor]
Binary = Callable[[Operand, Operand], Tensor]
Widen = Callable[[DType], DType]


def _same(dtype: DType) -> DType:
    return dtype


def _numeric(dtype: DType) -> DType:
    return np.dtype("int8") if dtype == BOOL else dtype


def _truth(dtype: DType) -> DType:
    return BOOL


def _needs_float32(operand: Operand, half: DType) -> bool:
    """Whether to round the result to `half` and not this operand, as for the `n` of `sum / n`."""
    if isinstance(operand, int | float | np.integer | np.floating):
        limits = ml_dtypes.finfo(half)  # type: ignore[no-untyped-call]
        size = builtins.abs(float(operand))
        return 0 < size < float(limits.smallest_normal) or float(limits.max) < size < np.inf
    return isinstance(operand, Dim) or weakness(operand) is Weakness.NUMBERS


def _scaled_dtype(name: str, operands: Sequence[Operand]) -> DType:
    """Returns the dtype of a 16-bit float that is scaled by plain numbers, or else float32."""
    scaled = [x for x in operands if weakness(x) is not Weakness.NUMBERS]
    return dtype if scaled and dtypes.is_half(dtype := result_dtype(name, scaled)) else FLOAT32


def _apply(name: str, build: Callable[..., Node], widen: Widen, *operands: Operand) -> Tensor:
    dtype = result_dtype(name, operands)
    if dtype == FLOAT32 and name in ("multiply", "divide"):
        dtype = _scaled_dtype(name, operands)
    if widen is _truth:  # Each operand has its own truth, whatever the other's dtype.
        graph = graph_of(name, operands)
        operands = tuple(x if isinstance(x, Tensor) else graph.constant(x, BOOL) for x in operands)
    dtype = working = widen(dtype)
    if dtypes.is_half(dtype) and any(_needs_float32(x, dtype) for x in operands):
        working = FLOAT32
    nodes = broadcast(name, promoted(name, operands, working))
    try:
        node = build(*nodes)
    except DTypeError:
        given = " and ".join(str(x.spec if isinstance(x, Tensor) else x) for x in operands)
        raise DTypeError(f"{name}: is not defined for {given}") from None
    node = ops.converted(node, dtype) if node.dtype == working else node
    return graph_of(name, operands).core.wrap(node)


def _unary(name: str, build: Callable[[Node], Node], widen: Widen = _same) -> Unary:
    def function(x: Tensor) -> Tensor:
        return _apply(name, build, widen, x)

    function.__doc__ = f"As NumPy's `{name}`."
    return named(name, function)


def _binary(name: str, build: Callable[[Node, Node], Node], widen: Widen = _same) -> Binary:
    def function(a: Operand, b: Operand) -> Tensor:
        return _apply(name, build, widen, a, b)

    function.__doc__ = f"As NumPy's `{name}`."
    return named(name, function)


def _compare_across_signs(
    name: str, build: Callable[[Node, Node], Node], a: Operand, b: Operand
) -> Tensor:
    """Compares uint64 with a signed integer exactly. Promotion to float64 would round them."""
    x, y = broadcast(name, promoted(name, [a, b]))
    exact = build(*broadcast(name, promoted(name, [a, b], UINT64)))
    return graph_of(name, [a, b]).core.wrap(ops.where(ops.equal(x, y), exact, build(x, y)))


def _comparison(name: str, build: Callable[[Node, Node], Node]) -> Binary:
    def function(a: Operand, b: Operand) -> Tensor:
        # An integer that the tensor's dtype cannot hold still compares, as its infinity would.
        dtype = result_dtype(name, [a, b])
        if dtypes.is_integer(dtype):
            low, high = dtypes.extremes(dtype)
            a, b = (
                (np.inf if x > 0 else -np.inf)
                if isinstance(x, int | np.integer) and not low <= x <= high
                else x
                for x in (a, b)
            )
        if dtype == FLOAT64 and all(dtypes.is_integer(result_dtype(name, [x])) for x in (a, b)):
            return _compare_across_signs(name, build, a, b)
        return _apply(name, build, _same, a, b)

    function.__doc__ = f"As NumPy's `{name}`."
    return named(name, function)


def _for_bools(logical: Op, arithmetic: Op) -> Callable[[Node, Node], Node]:
    return lambda a, b: (logical if a.dtype == BOOL else arithmetic)(a, b)


def _for_floats(op: Op) -> Callable[[Node], Node]:
    return lambda x: op(x) if dtypes.is_float(x.dtype) else x


def _float_test(test: Callable[[Node], Node], otherwise: bool) -> Callable[[Node], Node]:
    def build(x: Node) -> Node:
        return test(x) if dtypes.is_float(x.dtype) else (ops.equal if otherwise else ops.less)(x, x)

    return build


def _power(base: Node, exponent: Node) -> Node:
    fixed = ops.fill_value(exponent)
    if dtypes.is_integer(base.dtype) and fixed is not None and fixed < 0:
        raise UsageError(f"power: integers cannot be raised to {fixed}; cast them to floats first")
    # NumPy and PyTorch both take a square root here, which differs from `pow` at -0 and -inf.
    return ops.sqrt(base) if fixed == 0.5 else ops.power(base, exponent)


@rounded_once
def _logaddexp(a: Node, b: Node) -> Node:
    # Choosing by one comparison, not by `maximum` and `abs`, keeps every derivative right at a tie.
    high, low = ops.where(a > b, a, b), ops.where(a > b, b, a)
    same_infinity = ops.equal(a, b) & ops.equal(ops.abs_(a), np.inf)
    return high + ops.log1p(ops.exp(ops.where(same_infinity, 0, low - high)))


add = _binary("add", _for_bools(ops.or_, ops.add))
subtract = _binary("subtract", ops.sub)
multiply = _binary("multiply", _for_bools(ops.and_, ops.mul))
divide = _binary("divide", ops.div, floating)
floor_divide = _binary("floor_divide", ops.floor_div, _numeric)
mod = _binary("mod", ops.mod, _numeric)
remainder = _binary("remainder", ops.mod, _numeric)
power = _binary("power", _power, _numeric)
maximum = _binary("maximum", ops.maximum)
minimum = _binary("minimum", ops.minimum)
logaddexp = _binary("logaddexp", _logaddexp, floating)
arctan2 = _binary("arctan2", ops.atan2, floating)

negative = _unary("negative", ops.neg)
abs = _unary("abs", lambda x: x if x.dtype == BOOL else ops.abs_(x))
sign = _unary("sign", ops.sign)
square = _unary("square", lambda x: x * x, _numeric)
reciprocal = _unary("reciprocal", lambda x: 1 / x, floating)
floor = _unary("floor", _for_floats(ops.floor))
ceil = _unary("ceil", _for_floats(ops.ceil))
trunc = _unary("trunc", _for_floats(ops.trunc))
rint = _unary("rint", ops.rint, floating)

sqrt = _unary("sqrt", ops.sqrt, floating)
rsqrt = _unary("rsqrt", rounded_once(lambda x: 1 / ops.sqrt(x)), floating)
rsqrt.__doc__ = "`1 / sqrt(x)`."
exp = _unary("exp", ops.exp, floating)
exp2 = _unary("exp2", ops.exp2, floating)
expm1 = _unary("expm1", ops.expm1, floating)
log = _unary("log", ops.log, floating)
log2 = _unary("log2", ops.log2, floating)
log10 = _unary("log10", ops.log10, floating)
log1p = _unary("log1p", ops.log1p, floating)
sin = _unary("sin", ops.sin, floating)
cos = _unary("cos", ops.cos, floating)
tan = _unary("tan", ops.tan, floating)
arcsin = _unary("arcsin", ops.asin, floating)
arccos = _unary("arccos", ops.acos, floating)
arctan = _unary("arctan", ops.atan, floating)
sinh = _unary("sinh", ops.sinh, floating)
cosh = _unary("cosh", ops.cosh, floating)
tanh = _unary("tanh", ops.tanh, floating)
arcsinh = _unary("arcsinh", ops.asinh, floating)
arccosh = _unary("arccosh", ops.acosh, floating)
arctanh = _unary("arctanh", ops.atanh, floating)
erf = _unary("erf", ops.erf, floating)
erf.__doc__ = "The error function."
erfc = _unary("erfc", ops.erfc, floating)
erfc.__doc__ = "`1 - erf(x)`, with all its digits for a large `x`."
erfinv = _unary("erfinv", ops.erfinv, floating)
erfinv.__doc__ = "The inverse of `erf`. It is infinite at -1 and 1, and NaN beyond."
lgamma = _unary("lgamma", ops.lgamma, floating)
lgamma.__doc__ = "The logarithm of the gamma function's absolute value. At a pole it is infinite."
digamma = _unary("digamma", ops.digamma, floating)
digamma.__doc__ = "The derivative of `lgamma`. It is -inf at 0, and NaN at the negative integers."

isnan = _unary("isnan", _float_test(lambda x: ops.not_equal(x, x), False))
isinf = _unary("isinf", _float_test(lambda x: ops.equal(ops.abs_(x), np.inf), False))
isfinite = _unary("isfinite", _float_test(lambda x: ops.abs_(x) < np.inf, True))

equal = _comparison("equal", ops.equal)
not_equal = _comparison("not_equal", ops.not_equal)
less = _comparison("less", lambda a, b: a < b)
less_equal = _comparison("less_equal", lambda a, b: a <= b)
greater = _comparison("greater", lambda a, b: a > b)
greater_equal = _comparison("greater_equal", lambda a, b: a >= b)

logical_not = _unary("logical_not", ops.not_, _truth)
logical_and = _binary("logical_and", ops.and_, _truth)
logical_or = _binary("logical_or", ops.or_, _truth)
logical_xor = _binary("logical_xor", ops.xor, _truth)
invert = _unary("invert", ops.not_)
bitwise_and = _binary("bitwise_and", ops.and_)
bitwise_or = _binary("bitwise_or", ops.or_)
bitwise_xor = _binary("bitwise_xor", ops.xor)
left_shift = _binary("left_shift", ops.shift_left, _numeric)
right_shift = _binary("right_shift", ops.shift_right, _numeric)


@operation
def astype(x: Tensor, dtype: Any) -> Tensor:
    """`x` in another dtype. A float that an integer cannot hold saturates, and NaN becomes 0."""
    [node] = promoted("astype", [x], dtypes.as_dtype(dtype))
    return x.graph.core.wrap(node)


@operation
def where(condition: Operand, a: Operand, b: Operand) -> Tensor:
    """`a` where `condition` holds, else `b`."""
    graph, dtype = graph_of("where", [condition, a, b]), result_dtype("where", [a, b])
    test = node_of(graph, condition, "where", like=FLOAT64)
    choices = (ops.converted(node_of(graph, x, "where", dtype), dtype) for x in (a, b))
    return graph.core.wrap(ops.where(*broadcast("where", [ops.converted(test, BOOL), *choices])))


@operation
def clip(x: Tensor, min: Operand = None, max: Operand = None) -> Tensor:
    """`x` held between `min` and `max`. At a bound, the gradient goes to `x`, as in PyTorch."""
    if dtypes.is_integer(unwrap("clip", x).dtype):  # A bound beyond the dtype holds nothing back.
        lowest, highest = dtypes.extremes(x.dtype)
        min = None if type(min) is int and min < lowest else min
        max = None if type(max) is int and max > highest else max
    if min is not None:
        x = _apply("clip", lambda x, low: _bounded(x, low, x < low), _same, x, min)
    if max is not None:
        x = _apply("clip", lambda x, high: _bounded(x, high, x > high), _same, x, max)
    return x


def _bounded(x: Node, bound: Node, outside: Node) -> Node:
    """Passes on a NaN in either. For a constant bound, that leaves a single instruction."""
    taken = outside | ops.not_equal(bound, bound) if dtypes.is_float(x.dtype) else outside
    return ops.where(taken, bound, x)


@operation
def round(x: Tensor, decimals: int = 0) -> Tensor:
    """`x` to the nearest multiple of `10 ** -decimals`; a tie goes to the even one."""
    node, places = unwrap("round", x), builtins.abs(integer("round", "decimals", decimals))
    if places > sys.float_info.max_10_exp:
        raise UsageError(f"round: no float has {decimals} decimals")
    scale = 10.0**places
    if decimals >= 0 and not dtypes.is_float(x.dtype):
        return x

    @rounded_once
    def nearest(x: Node) -> Node:
        return ops.rint(x * scale) / scale if decimals >= 0 else ops.rint(x / scale) * scale

    wide = node if dtypes.is_float(x.dtype) else ops.converted(node, FLOAT64)
    return x.graph.core.wrap(ops.converted(nearest(wide), x.dtype))
