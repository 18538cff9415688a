"""float32 functions as inline vector code. docs/numerics.md gives their measured errors.

Each polynomial is a minimax fit for relative error (Lawson's iteration, with the coefficients
rounded to float32 one at a time), lowest power first. What holds for any float, such as the
special cases of a logarithm, is here for `wide_maths.py` and `float64_maths.py` too.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from graphcore.backends.numba.codegen.scalar_calls import library
from graphcore.backends.numba.llvm.function import Function
from graphcore.backends.numba.llvm.values import (
    Value,
    concatenated,
    constant,
    fma,
    greater,
    intrinsic,
    lesser,
    pure_call,
    select,
)
from graphcore.ir import Op, ops
from graphcore.ir.dtypes import FLOAT32, FLOAT64, INT32

# fmt: off
_EXP = 0.9999997, 0.49999148, 0.16667649, 0.041898247, 0.008289685
"""(exp(r) - 1) / r, for |r| <= log(2) / 2."""
_EXPM1 = 0.49999997, 0.16666546, 0.041667435, 0.008366272, 0.0013870696
"""(exp(r) - 1 - r) / r^2, likewise."""
_LOG = (
    -0.4999999, 0.33333948, -0.25001782, 0.19962151, -0.16570109, 0.14916925, -0.1430936,
    0.087394305,
)
"""(log(1 + r) - r) / r^2, for 1 + r from sqrt(1/2) to sqrt(2)."""
_SIN = -0.16666655, 0.008332187, -0.00019517908
"""(sin(r) / r - 1) / r^2 in r^2, for |r| <= pi / 4."""
_COS = -0.5, 0.041666646, -0.001388731, 2.443233e-05
"""(cos(r) - 1) / r^2 in r^2, likewise."""
_ERF = 0.12837917, -0.37612626, 0.11283579, -0.026853347, 0.005187162, -0.0007997853, 7.806903e-05
"""erf(x) / x - 1 in x^2, for |x| <= 1."""
_ERFC = -1.8496056, -2.6389627, -0.8431736, -0.04125197, 0.009426983, -0.0014565231, 8.235605e-05
"""log(1 - erf(1 + r)), for r from 0 to 3."""
# fmt: on

_LN2 = math.log(2)
_LN2_HEAD = 355 / 512
"""So short that its product with any exponent is exact, with or without a fused multiply-add."""
_ROUNDER = 1.5 * 2**23
"""Adding it rounds a float32 to an integer, which is then in the low bits."""
_BIAS, _MANTISSA_BITS = 127, 23
_SCALED_LANES = 16
_HALF_PI_HEAD = 52707179 / 2**25
_HALF_PI_TAIL = math.pi / 2 - _HALF_PI_HEAD + math.cos(math.pi / 2)
LEAST_EXPONENT = -104
"""From here down, `exp` rounds to 0."""

_MAX_REDUCED_ANGLE = 2.0**20
"""Past this, two float64 terms no longer give enough of pi, and the C library takes over."""


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result = x.full(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, coefficient)
    return result


def clamped(x: Value, low: float, high: float) -> Value:
    """Limits a value to a range. NaN stays NaN."""
    return lesser(high, greater(low, x))


def _reduced(x: Value, bias: int) -> tuple[Value, Value]:
    """Returns `(r, bits)`, with `x = n log(2) + r`, and `n + bias` in the low `bits`."""
    shifted = fma(x, 1 / _LN2, _ROUNDER + bias)
    n = shifted - (_ROUNDER + bias)
    return fma(n, _LN2_HEAD - _LN2, fma(n, -_LN2_HEAD, x)), shifted.view(INT32)


def _power_of_two(bits: Value) -> Value:
    return (bits << _MANTISSA_BITS).view(FLOAT32)


def _scaled(value: Value, bits: Value) -> Value:
    """Returns `value * 2^n`, for twice the bias. Two steps reach infinity and the subnormals."""
    half = bits >> 1
    return value * _power_of_two(half) * _power_of_two(bits - half)


def _scaled_at_once(value: Value, bits: Value) -> Value:
    """Computes `_scaled`, to the same bits, by AVX-512's own instruction."""
    n = bits.view(FLOAT32) - (_ROUNDER + 2 * _BIAS)
    mask = constant(value.builder, -1, np.dtype("int16"))
    rounding = constant(value.builder, 4, INT32)  # The current mode.
    parts = []
    for first in range(0, value.lanes, _SCALED_LANES):
        a, b = (x.shuffled(range(first, first + _SCALED_LANES)) for x in (value, n))
        name = "llvm.x86.avx512.mask.scalef.ps.512"
        parts.append(pure_call(name, FLOAT32, _SCALED_LANES, a, b, a, mask, rounding))
    return concatenated(parts)


def exp(x: Value) -> Value:
    r, bits = _reduced(clamped(x, LEAST_EXPONENT, 89), 2 * _BIAS)
    at_once = x.builder.module.target.scales and x.lanes % _SCALED_LANES == 0
    scaled = _scaled_at_once if at_once else _scaled
    return scaled(fma(polynomial(r, _EXP), r, 1), bits)


def exp_of_negative(x: Value, factor: float = 1) -> Value:
    """Returns `exp(x) * factor` for `x <= 0`, which takes one bound and one scale fewer."""
    lift = 32
    r, bits = _reduced(greater(LEAST_EXPONENT, x), _BIAS + lift)
    lowered = [coefficient * factor * 2.0**-lift for coefficient in (1, *_EXP)]
    return polynomial(r, lowered) * _power_of_two(bits)


def exp2(x: Value) -> Value:
    x = clamped(x, -151, 129)
    shifted = x + (_ROUNDER + 2 * _BIAS)
    r = (x - (shifted - (_ROUNDER + 2 * _BIAS))) * _LN2
    return _scaled(_near_expm1(r) + 1, shifted.view(INT32))


def _near_expm1(r: Value) -> Value:
    return fma(polynomial(r, _EXPM1), r * r, r)


def expm1(x: Value) -> Value:
    """Returns `exp(x) - 1`. Half of it is worked out first, as 2^128 is out of range."""
    r, bits = _reduced(clamped(x, -20, 89), _BIAS - 1)
    scale = _power_of_two(bits)
    return select(abs(x) < 2.0**-25, x, fma(scale, _near_expm1(r), scale - 0.5) * 2)


def tanh(x: Value) -> Value:
    r, bits = _reduced(lesser(20, abs(x) * 2), _BIAS)
    scale = _power_of_two(bits)
    grown = fma(scale, _near_expm1(r), scale - 1)
    return intrinsic("copysign", grown / (grown + 2), x)


def _half_exp(x: Value) -> Value:
    r, bits = _reduced(lesser(90, x), 2 * _BIAS - 1)
    return _scaled(_near_expm1(r) + 1, bits)


def cosh(x: Value) -> Value:
    half = _half_exp(abs(x))
    return half + 0.25 / half


def sinh(x: Value) -> Value:
    half, square = _half_exp(abs(x)), x * x
    series = fma(polynomial(square, [1 / math.factorial(n) for n in (3, 5, 7, 9)]), square * x, x)
    return select(square < 1, series, intrinsic("copysign", half - 0.25 / half, x))


def _logarithm(x: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """Returns `combine(n, log(m))`, for `x = 2^n m` with `m` near 1."""
    subnormal = x < 2.0**-126
    bits = select(subnormal, x * 2.0**_MANTISSA_BITS, x).view(INT32)
    n = (bits - x.full(math.sqrt(0.5)).view(INT32)) >> _MANTISSA_BITS
    r = (bits - (n << _MANTISSA_BITS)).view(FLOAT32) - 1
    n = select(subnormal, n - _MANTISSA_BITS, n).astype(FLOAT32)
    return logarithm_anywhere(x, combine(n, fma(polynomial(r, _LOG), r * r, r)))


def logarithm_anywhere(x: Value, result: Value) -> Value:
    """Extends `result`, a logarithm of `x` where that is positive and finite, to any `x`."""
    special = select(x.equals(0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), result, special)


def log(x: Value) -> Value:
    return _logarithm(x, lambda n, rest: fma(n, _LN2_HEAD, fma(n, _LN2 - _LN2_HEAD, rest)))


def log2(x: Value) -> Value:
    return _logarithm(x, lambda n, rest: fma(rest, 1 / _LN2, n))


def log10(x: Value) -> Value:
    """Returns `log10(x)`. Its last step is in float64, so powers of ten come out whole."""

    def combine(n: Value, rest: Value) -> Value:
        wide = fma(n.astype(FLOAT64), _LN2, rest.astype(FLOAT64)) * (1 / math.log(10))
        return wide.astype(FLOAT32)

    return _logarithm(x, combine)


def log1p(x: Value) -> Value:
    """Returns `log(1 + x)`, with a second term for what rounding `1 + x` lost."""
    near = x + 1
    lost = select((near > 0) & (near < math.inf), (x - (near - 1)) / near, 0)
    return select(near.equals(1), x, log(near) + lost)


def power_anywhere(positive_power: Callable[[Value, Value], Value], x: Value, y: Value) -> Value:
    """Returns `x ** y` as C defines it, given a function that computes `exp(y * log(x))`."""
    is_one = y.equals(0) | x.equals(1) | (x.equals(-1) & abs(y).equals(math.inf))
    size = select(is_one, 1, positive_power(abs(x), y))
    whole = intrinsic("floor", y).equals(y)
    odd = whole & (intrinsic("floor", y * 0.5) * 2).differs(y)
    undefined = (x < 0) & (x > -math.inf) & ~whole
    return select(undefined, math.nan, select(odd, intrinsic("copysign", size, x), size))


def erf(x: Value) -> Value:
    size = abs(x)
    tail = 1 - exp_of_negative(polynomial(lesser(4, size) - 1, _ERFC))
    return select(size < 1, fma(polynomial(x * x, _ERF), x, x), intrinsic("copysign", tail, x))


def _sine_and_cosine(x: Value) -> tuple[Value, Value, Value]:
    """Returns `sin(r)`, `cos(r)` and the low bits of `n`, for `|x| = n pi / 2 + r`."""
    wide = lesser(_MAX_REDUCED_ANGLE, abs(x)).astype(FLOAT64)
    quadrant = intrinsic("rint", wide * (2 / math.pi))
    r = fma(quadrant, -_HALF_PI_TAIL, fma(quadrant, -_HALF_PI_HEAD, wide)).astype(FLOAT32)
    square = r * r
    sine = fma(polynomial(square, _SIN), square * r, r)
    cosine = fma(polynomial(square, _COS), square, 1)
    return sine, cosine, (quadrant.astype(FLOAT32) + _ROUNDER).view(INT32)


def _sine(x: Value, quarter_turns: int) -> Value:
    sine, cosine, n = _sine_and_cosine(x)
    return by_quadrant(sine, cosine, n + quarter_turns)


def _tangent(x: Value) -> Value:
    sine, cosine, n = _sine_and_cosine(x)
    even = (n & 1).equals(0)
    return select(even, sine, -cosine) / select(even, cosine, sine)


def _signed(value: Value, negated: Value) -> Value:
    return select(negated, -value, value)


def by_quadrant(sine: Value, cosine: Value, n: Value) -> Value:
    """Returns `sin(n pi / 2 + r)`, from the sine and the cosine of `r`."""
    return _signed(select((n & 1).equals(0), sine, cosine), (n & 2).differs(0))


def trigonometric(
    sine: Callable[[Value, int], Value], tangent: Callable[[Value], Value], max_angle: float
) -> dict[Op, Callable[[Function, Value], Value]]:
    """Makes the three functions from `sin(|x| + n pi / 2)` and `tan(|x|)`, up to `max_angle`."""

    def anywhere(op: Op, f: Function, x: Value) -> Value:
        value = tangent(x) if op is ops.tan else sine(x, int(op is ops.cos))
        negative = x.view(f"i{x.dtype.itemsize}") < 0
        result = f.variable(value if op is ops.cos else _signed(value, negative))
        far = abs(x) > max_angle
        with f.when(far.any(), likely=False):
            result.value = select(far, library(f, op.name, x), result.value)
        return result.value

    return {op: partial(anywhere, op) for op in (ops.sin, ops.cos, ops.tan)}


BRANCHLESS: dict[Op, Callable[[Value], Value]] = {
    ops.exp: exp,
    ops.exp2: exp2,
    ops.expm1: expm1,
    ops.log: log,
    ops.log2: log2,
    ops.log10: log10,
    ops.log1p: log1p,
    ops.sinh: sinh,
    ops.cosh: cosh,
    ops.tanh: tanh,
    ops.erf: erf,
}

TRIGONOMETRIC = trigonometric(_sine, _tangent, _MAX_REDUCED_ANGLE)
