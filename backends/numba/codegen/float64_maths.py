"""float64 functions as inline vector code. docs/numerics.md gives their measured errors.

No wider float is at hand, so the leading terms are carried as a `Pair`, and only the last addition
rounds by much. That takes a fused multiply-add. The polynomials are fitted as those of `maths.py`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from graphcore.backends.numba.codegen import maths
from graphcore.backends.numba.codegen.maths import clamped, polynomial
from graphcore.backends.numba.llvm.values import (
    Operand,
    Value,
    fma,
    greater,
    intrinsic,
    lesser,
    select,
)
from graphcore.ir import Op, ops
from graphcore.ir.dtypes import FLOAT64, UINT64

# fmt: off
_EXPM1 = (
    0.5, 0.16666666666666677, 0.04166666666666669, 0.00833333333332181, 0.0013888888888889228,
    0.00019841269885280578, 2.480158728850988e-05, 2.7557245236709376e-06, 2.755732118630264e-07,
    2.5108650885267347e-08, 2.089650096887033e-09,
)
"""(exp(r) - 1 - r) / r^2, for |r| <= log(2) / 2."""
_ATANH = (
    0.3333333333333367, 0.19999999999708284, 0.14285714371028832, 0.11111099300421481,
    0.09091781562285678, 0.07657038297843986, 0.07397863669770192,
)
"""(atanh(s) - s) / s^3 in s^2, for (1 + s) / (1 - s) from sqrt(1/2) to sqrt(2)."""
_LONG_ATANH = (
    0.1999999999999999, 0.1428571428572192, 0.11111111108894822, 0.09090909422009366,
    0.0769227921290303, 0.06668132319736053, 0.05837888598536727, 0.05990893878403379,
)
"""(atanh(s) - s - s^3 / 3) / s^5 in s^2, likewise."""
_SIN = (
    -0.1666666666666663, 0.008333333333321867, -0.00019841269829393886, 2.7557313554684953e-06,
    -2.505073742333265e-08, 1.5895633969562806e-10,
)
"""(sin(r) - r) / r^3 in r^2, for |r| <= pi / 4."""
_COS = (
    0.041666666666666595, -0.0013888888888873307, 2.4801587288965257e-05, -2.75573142030961e-07,
    2.087570314289347e-09, -1.1358617223726269e-11,
)
"""(cos(r) - 1 + r^2 / 2) / r^4 in r^2, likewise."""
_ERF = (
    0.12837916709551256, -0.37612638903183343, 0.11283791670936891, -0.02686617064193764,
    0.005223977596449456, -0.0008548325465606474, 0.00012055279739096449, -1.4924447570565768e-05,
    1.6443883386278381e-06, -1.618160296387788e-07, 1.3604887626085922e-08, -7.583013373547569e-10,
)
"""erf(x) / x - 1 in x^2, for |x| <= 1."""
_ERFC = (
    -1.8496055099332482, -2.638967514234783, -0.8431072563591654, -0.04156109802894586,
    0.01003382521241447, -0.0019779013928976153, 0.00023731705863103928, 2.6294804224097717e-05,
    -2.7196319559473157e-05, 9.66801322426391e-06, -2.1288033647497412e-06, 2.026547678777678e-07,
    5.910026984964125e-08, -3.378833472332689e-08, 8.62036460711309e-09, -1.3363591341530753e-09,
    1.2106987974731926e-10, -4.9442443153276895e-12,
)
"""log(1 - erf(1 + r)), for r from 0 to 5. It is fitted for the error of `erf`, not its own."""
# fmt: on
_SINH = [1 / math.factorial(n) for n in range(3, 21, 2)]
"""(sinh(x) - x) / x^3 in x^2, by Taylor's series, for |x| <= 1."""

# Each constant is a sum: the nearest float64, and then the nearest to what is left.
_THIRD = 1 / 3, 1.850371707708594e-17
_LN2 = 0.6931471805599453, 2.3190468138462996e-17
_LOG2_E = 1.4426950408889634, 2.0355273740931033e-17
_LOG10_E = 0.4342944819032518, 1.098319650216765e-17
_HALF_PI = 1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33

_ROUNDER = 1.5 * 2**52
"""Adding it rounds a float64 to an integer, which is then in the low bits."""
_BIAS, _MANTISSA_BITS = 1023, 52
_MAX_EXPONENT = 746
"""From here up `exp` overflows, and from its negative down `exp` rounds to 0."""

_MAX_REDUCED_ANGLE = 2.0**40
"""Past this, the quadrant is too far off for the polynomials, and the C library takes over."""


class Pair(NamedTuple):
    """A number as the sum of two, with more bits than either."""

    head: Value
    tail: Value

    @property
    def rounded(self) -> Value:
        return self.head + self.tail

    def plus(self, small: Operand) -> Pair:
        return Pair(self.head, self.tail + small)


def _sum(a: Operand, b: Value) -> Pair:
    """Adds without error, if `a` is 0 or no smaller than `b`, or the sum needs no rounding."""
    head = a + b
    return Pair(head, (a - head) + b)


def _product(a: Value, b: Operand) -> Pair:
    """Multiplies without error."""
    head = a * b
    return Pair(head, fma(a, b, -head))


def _multiply_add(a: Value, b: Operand, c: Value) -> Pair:
    """Returns `a * b + c` with its rounding error, if `c` is 0 or the larger term."""
    head = fma(a, b, c)
    return Pair(head, fma(a, b, c - head))


def _times(a: Value | Pair, b: tuple[Operand, Operand]) -> Pair:
    head, tail = _product(first := a.head if isinstance(a, Pair) else a, b[0])
    tail = fma(first, b[1], tail)
    return Pair(head, fma(a.tail, b[0], tail) if isinstance(a, Pair) else tail)


def _quotient(a: Pair, b: Pair) -> Value:
    """Divides, with one rounding that matters. The tails have to be in the heads' last bits."""
    inverse = 1 / b.head
    near = a.head * inverse
    return fma(fma(-near, b.tail, fma(-near, b.head, a.head) + a.tail), inverse, near)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Takes odd and even powers apart, which halves the wait of Horner's rule on so many terms."""
    first, *rest = coefficients
    even, odd = (polynomial(x * x, rest[start::2]) for start in (0, 1))
    return fma(fma(odd, x, even), x, first)


def _nearest(x: Value, factor: float, bias: int = 0) -> tuple[Value, Value]:
    """Returns the integer `n` that is nearest to `x * factor`, and `n + bias` in the low bits."""
    shifted = fma(x, factor, _ROUNDER + bias)
    return shifted - (_ROUNDER + bias), shifted.view(UINT64)


def _reduced(x: Value, bias: int) -> tuple[Pair, Value]:
    """Returns `(r, bits)`, with `x = n log(2) + r`, and `n + bias` in the low `bits`."""
    n, bits = _nearest(x, _LOG2_E[0], bias)
    return Pair(fma(n, -_LN2[0], x), n * -_LN2[1]), bits


def _power_of_two(bits: Value) -> Value:
    return (bits << _MANTISSA_BITS).view(FLOAT64)


def _scaled(value: Value, bits: Value) -> Value:
    """Returns `value * 2^n`, for twice the bias. Two steps reach infinity and the subnormals."""
    half = bits >> 1
    return value * _power_of_two(half) * _power_of_two(bits - half)


def _near_expm1(r: Pair) -> Pair:
    near = r.rounded
    return Pair(r.head, fma(_polynomial(near, _EXPM1), near * near, r.tail))


def _near_exp(r: Pair) -> Pair:
    head, tail = _near_expm1(r)
    return _sum(1, head).plus(tail)


def exp(x: Value) -> Value:
    r, bits = _reduced(clamped(x, -_MAX_EXPONENT, _MAX_EXPONENT), 2 * _BIAS)
    return _scaled(_near_exp(r).rounded, bits)


def exp2(x: Value) -> Value:
    x = clamped(x, -1076, 1025)
    n, bits = _nearest(x, 1, 2 * _BIAS)
    return _scaled(_near_exp(_times(x - n, _LN2)).rounded, bits)


def _half_expm1(x: Value) -> Pair:
    """Returns half of `exp(x) - 1`, as 2^1024 is out of range."""
    r, bits = _reduced(x, _BIAS - 1)
    scale, near = _power_of_two(bits), _near_expm1(r)
    head, tail = _multiply_add(scale, near.head, scale - 0.5)
    return Pair(head, fma(scale, near.tail, tail))


def expm1(x: Value) -> Value:
    return select(abs(x) < 2.0**-54, x, _half_expm1(clamped(x, -40, 710)).rounded * 2)


def tanh(x: Value) -> Value:
    grown = _sum(*_half_expm1(lesser(40, abs(x) * 2)))
    divisor = _sum(greater(1, grown.head), lesser(1, grown.head)).plus(grown.tail)
    return intrinsic("copysign", _quotient(grown, divisor), x)


def _hyperbolic(x: Value, sign: int) -> Value:
    """Returns half of `exp(|x|) + sign * exp(-|x|)`."""
    r, bits = _reduced(lesser(711, abs(x)), 2 * _BIAS - 1)
    head, tail = (_scaled(part, bits) for part in _sum(*_near_exp(r)))
    return head + (tail + sign / 4 / head)


def sinh(x: Value) -> Value:
    series = fma(_polynomial(square := x * x, _SINH), square * x, x)
    return select(square < 1, series, intrinsic("copysign", _hyperbolic(x, -1), x))


def _split(x: Value) -> tuple[Value, Pair]:
    """Returns `(n, s)`, with `x = 2^n (1 + s) / (1 - s)`. So `log(x) = n log(2) + 2 atanh(s)`."""
    subnormal = x < 2.0**-1022
    bits = select(subnormal, x * 2.0**_MANTISSA_BITS, x).view(UINT64)
    one, least = (x.full(number).view(UINT64) for number in (1, math.sqrt(0.5)))
    biased = (bits + (one - least)) >> _MANTISSA_BITS
    near = (bits + one - (biased << _MANTISSA_BITS)).view(FLOAT64)
    # AVX2 cannot convert 64-bit integers.
    shifted = (biased | x.full(_ROUNDER).view(UINT64)).view(FLOAT64)
    n = shifted - select(subnormal, _ROUNDER + _BIAS + _MANTISSA_BITS, x.full(_ROUNDER + _BIAS))
    s = (r := near - 1) / (near + 1)
    return n, Pair(s, fma(-s, r, fma(s, -2, r)) * fma(s, -0.5, 0.5))


def _atanh(s: Pair) -> Pair:
    square = s.head * s.head
    return Pair(s.head, fma(_polynomial(square, _ATANH), square * s.head, s.tail))


def _long_atanh(s: Pair) -> Pair:
    """As `_atanh`, to ten more bits: `power` multiplies the error by up to `_MAX_EXPONENT`."""
    square = _product(s.head, s.head)
    cube, z = _times(s.head, square), square.head
    third = _times(cube, _THIRD)
    rest = fma(fma(z, z, z), s.tail, s.tail) + third.tail
    return _sum(s.head, third.head).plus(fma(_polynomial(z, _LONG_ATANH) * z, cube.head, rest))


def _log(x: Value, atanh: Callable[[Pair], Pair] = _atanh) -> Pair:
    n, s = _split(x)
    whole, half = _times(n, _LN2), atanh(s)
    head, tail = _multiply_add(half.head, 2, whole.head)
    return Pair(head, fma(half.tail, 2, tail + whole.tail))


def log(x: Value) -> Value:
    return maths.logarithm_anywhere(x, _log(x).rounded)


def _log_times(factor: tuple[float, float], x: Value) -> Value:
    return maths.logarithm_anywhere(x, _times(_log(x), factor).rounded)


def log1p(x: Value) -> Value:
    """Returns `log(1 + x)`, with a second term for what rounding `1 + x` lost."""
    near, lost = _sum(1, x)
    result = maths.logarithm_anywhere(near, _log(near).plus(lost / near).rounded)
    return select(near.equals(1), x, result)


def _positive_power(x: Value, y: Value) -> Value:
    head, tail = _sum(*_log(x, _long_atanh))
    exponent = _times(y, (maths.logarithm_anywhere(x, head), tail))
    r, bits = _reduced(clamped(exponent.head, -_MAX_EXPONENT, _MAX_EXPONENT), 2 * _BIAS)
    r = r.plus(select(abs(exponent.head) < _MAX_EXPONENT, exponent.tail, 0))
    return _scaled(_near_exp(r).rounded, bits)


def erf(x: Value) -> Value:
    size = abs(x)
    r, bits = _reduced(_polynomial(lesser(6, size) - 1, _ERFC), _BIAS)
    far = intrinsic("copysign", fma(-_near_exp(r).rounded, _power_of_two(bits), 1), x)
    return select(size < 1, fma(_polynomial(x * x, _ERF), x, x), far)


def _sine_and_cosine(x: Value) -> tuple[Pair, Pair, Value]:
    """Returns `sin(r)`, `cos(r)` and the low bits of `n`, for `|x| = n pi / 2 + r`."""
    n, bits = _nearest(size := abs(x), 2 / math.pi)
    second = _times(n, (-_HALF_PI[1], -_HALF_PI[2]))
    r, tail = _sum(fma(n, -_HALF_PI[0], size), second.head).plus(second.tail)
    square = r * r
    near = _multiply_add(r, r * -0.5, r.full(1))
    sine = Pair(r, fma(_polynomial(square, _SIN), square * r, tail * near.head))
    cosine = near.plus(fma(_polynomial(square, _COS), square * square, -r * tail))
    return sine, cosine, bits


def _sine(x: Value, quarter_turns: int) -> Value:
    sine, cosine, n = _sine_and_cosine(x)
    return maths.by_quadrant(sine.rounded, cosine.rounded, n + quarter_turns)


def _tangent(x: Value) -> Value:
    sine, cosine, n = _sine_and_cosine(x)
    even, parts = (n & 1).equals(0), list(zip(_sum(*sine), _sum(*cosine), strict=True))
    dividend = Pair(*(select(even, a, -b) for a, b in parts))
    return _quotient(dividend, Pair(*(select(even, b, a) for a, b in parts)))


BRANCHLESS: dict[Op, Callable[..., Value]] = {
    ops.exp: exp,
    ops.exp2: exp2,
    ops.expm1: expm1,
    ops.log: log,
    ops.log2: partial(_log_times, _LOG2_E),
    ops.log10: partial(_log_times, _LOG10_E),
    ops.log1p: log1p,
    ops.power: partial(maths.power_anywhere, _positive_power),
    ops.sinh: sinh,
    ops.cosh: partial(_hyperbolic, sign=1),
    ops.tanh: tanh,
    ops.erf: erf,
}

TRIGONOMETRIC = maths.trigonometric(_sine, _tangent, _MAX_REDUCED_ANGLE)
