"""float32 functions that are worked out in vectors of float64, and so are all but exactly rounded.

With that much precision to spare, Taylor series serve, and the textbook identities.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from graphcore.backends.numba.codegen.maths import (
    clamped,
    logarithm_anywhere,
    polynomial,
    power_anywhere,
)
from graphcore.backends.numba.llvm.values import Value, alike, intrinsic, select
from graphcore.ir import Op, ops
from graphcore.ir.dtypes import FLOAT32, FLOAT64, INT64

_ATANH = [1 / n for n in range(1, 15, 2)]
_ATAN = [(-1) ** (n // 2) / n for n in range(1, 23, 2)]
_EXP2 = [math.log(2) ** n / math.factorial(n) for n in range(10)]
_ROUNDER = 1.5 * 2**52
_BIAS, _MANTISSA_BITS = 1023, 52
_sqrt = partial(intrinsic, "sqrt")


def _log2(x: Value) -> Value:
    """Takes the logarithm to base 2 of a widened float32, which is never a subnormal float64."""
    n = (x.view(INT64) - x.full(math.sqrt(0.5)).view(INT64)) >> _MANTISSA_BITS
    near = (x.view(INT64) - (n << _MANTISSA_BITS)).view(FLOAT64)
    s = (near - 1) / (near + 1)
    result = n.astype("int32").astype(FLOAT64) + polynomial(s * s, _ATANH) * s * (2 / math.log(2))
    return logarithm_anywhere(x, result)


def _log1p(x: Value) -> Value:
    return select(abs(x) < 2.0**-20, x * (1 - x * 0.5), _log2(x + 1) * math.log(2))


def _exp2(x: Value) -> Value:
    x = clamped(x, -200, 200)
    shifted = x + (_ROUNDER + _BIAS)
    scale = (shifted.view(INT64) << _MANTISSA_BITS).view(FLOAT64)
    return polynomial(x - (shifted - (_ROUNDER + _BIAS)), _EXP2) * scale


def _atan2(y: Value, x: Value) -> Value:
    """Computes `atan2`, with the angle reduced to the first octant, and then halved again."""
    steep = abs(y) > abs(x)
    low, high = select(steep, abs(x), abs(y)), select(steep, abs(y), abs(x))
    slope = select(low.equals(high), select(low > 0, 1, low), low / high)
    upper = slope > math.tan(math.pi / 8)
    t = select(upper, (slope - 1) / (slope + 1), slope)
    angle = polynomial(t * t, _ATAN) * t + select(upper, math.pi / 4, t.full(0))
    angle = select(steep, math.pi / 2 - angle, angle)
    return intrinsic("copysign", select(x.view(INT64) < 0, math.pi - angle, angle), y)


def _asinh(x: Value) -> Value:
    excess = select(abs(x) < math.inf, x * x / (_sqrt(x * x + 1) + 1), 0)
    return intrinsic("copysign", _log1p(abs(x) + excess), x)


def apply(op: Op, operands: Sequence[Value]) -> Value:
    return FUNCTIONS[op](*(x.astype(FLOAT64) for x in alike(*operands))).astype(FLOAT32)


FUNCTIONS: dict[Op, Callable[..., Value]] = {
    ops.power: partial(power_anywhere, lambda x, y: _exp2(y * _log2(x))),
    ops.atan2: _atan2,
    ops.atan: lambda x: _atan2(x, x.full(1)),
    ops.asin: lambda x: _atan2(x, _sqrt(1 - x * x)),
    ops.acos: lambda x: _atan2(_sqrt(1 - x * x), x),
    ops.asinh: _asinh,
    ops.acosh: lambda x: _log1p(x - 1 + _sqrt(x - 1) * _sqrt(x + 1)),
    ops.atanh: lambda x: intrinsic("copysign", _log1p(abs(x) * 2 / (1 - abs(x))) * 0.5, x),
}
