"""Special functions, as formulas in float64 that every backend turns into vector code.

Each is arranged so that nothing cancels at a positive root. Between the negative poles the
reflection formulas do cancel, so near a root there the error is small only in absolute terms.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce, wraps
from typing import Any

from graphcore.errors import UsageError
from graphcore.ir.dtypes import FLOAT64
from graphcore.ir.node import Node
from graphcore.ir.op import Composite
from graphcore.ir.ops import elementwise as e

MAX_POLYGAMMA_ORDER = 16
"""Past this, the asymptotic series would need more terms."""

_ASYMPTOTIC = 10
"""From here up, the asymptotic series are exact in float64."""

_BERNOULLI = 1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510
"""B2, B4 and so on."""

_DIGAMMA_ROOT, _DIGAMMA_ROOT_TAIL = 1.4616321449683622, 9.549995429965697e-17

# Both polynomials interpolate at Chebyshev's nodes, and have their lowest power first.
# fmt: off
_LGAMMA = (
    0.42278433509846713, 0.3224670334241132, -0.06735230105319563, 0.02058080842778338,
    -0.007385551028935545, 0.002890510330865901, -0.0011927539009983087, 0.0005096695196526673,
    -0.00022315497746292723, 9.945761692157133e-05, -4.4923727564247656e-05, 2.050601970174762e-05,
    -9.45628851510172e-06, 4.3828545383846665e-06, -1.9743106888421067e-06, 9.242852225162277e-07,
    -5.811277768921246e-07, 2.7475390051909663e-07,
)
"""lgamma(2 + t) / t, for |t| <= 1/2."""
_ERFINV = (
    2.9385075295, 2.52737940662, 0.285552272747, 0.146864865234, 0.0556456428089, -0.162832916911,
    0.241610028127, -0.133361482006, -0.192600946315, 0.33534410045, -0.010325843336,
    -0.2508307796, 0.0761028287025, 0.0830066745602, -0.0277028777769, -0.00876470785771,
)
"""erfinv(x) / x to within 1e-6, in log(6 - log(1 - x^2)) - 2.75, for any float64 below 1."""
# fmt: on

_HALF_ROOT_PI = math.sqrt(math.pi) / 2


def _in_float64(function: Callable[..., Node]) -> Callable[..., Node]:
    """Makes a function compute in float64, and round only its result."""

    @wraps(function)
    def widened(x: Node, **attrs: Any) -> Node:
        e.check_dtype(function.__name__, x.spec, e.FLOATS)
        return e.converted(function(e.converted(x, FLOAT64), **attrs), x.dtype)

    return widened


def _polynomial(x: Node, coefficients: Sequence[float]) -> Node:
    result = x * coefficients[-1]
    for coefficient in reversed(coefficients[1:-1]):
        result = (result + coefficient) * x
    return result + coefficients[0]


def _cotangent(x: Node) -> Node:
    """Returns `cot(pi x)`, from the exact distance to its nearest pole or root."""
    offset = x - e.rint(x)
    near_pole = e.abs_(offset) < 0.25
    tangent = e.tan(e.where(near_pole, offset, e.sign(offset) * 0.5 - offset) * math.pi)
    return e.where(near_pole, 1 / tangent, tangent)


@Composite
@_in_float64
def lgamma(x: Node) -> Node:
    """The logarithm of the gamma function's absolute value."""
    reflected = x < -0.5
    z = e.where(reflected, -x, x)
    nearest = e.rint(z)
    t = z - nearest

    # Gamma(z) is Gamma(2 + t) times `steps` above 2, and divided by it below.
    steps = e.where(nearest < 1, e.abs_(z) * (z + 1), e.where(nearest < 2, z, 1))
    for k in range(2, _ASYMPTOTIC):
        steps = e.where(nearest > k, steps * (t + k), steps)
    far = z > _ASYMPTOTIC
    log = e.log(e.where(far, z, steps))
    near = _polynomial(t, _LGAMMA) * t + e.where(nearest < 2, -log, log)

    w = 1 / z
    series = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
    rest = _polynomial(w * w, series) * w + (math.log(math.tau) - 1) / 2
    y = e.where(far, (z - 0.5) * (log - 1) + rest, near)

    mirrored = -e.log(e.abs_(e.sin(t * math.pi) * z) / math.pi) - y
    is_pole = (x <= 0) & e.equal(z, nearest)
    return e.where(is_pole, math.inf, e.where(reflected, mirrored, y))


@Composite
@_in_float64
def digamma(x: Node) -> Node:
    """The derivative of `lgamma`, as `digamma(x) - digamma(root)`, whose terms have one sign."""
    reflected = x < -0.5
    z = e.where(reflected, 1 - x, x)
    distance = z - _DIGAMMA_ROOT - _DIGAMMA_ROOT_TAIL
    steps = ((1 / (_DIGAMMA_ROOT + k)) / (z + k if k else z) for k in reversed(range(_ASYMPTOTIC)))

    # The series at z less that at the root, divided by the difference of their variables.
    w, w_root = 1 / (z + _ASYMPTOTIC), 1 / (_DIGAMMA_ROOT + _ASYMPTOTIC)
    series = [b / (2 * k) for k, b in enumerate(_BERNOULLI, 1)]
    quotient = [
        sum(c * w_root ** (2 * power) for power, c in enumerate(series[first:]))
        for first in range(len(series))
    ]
    slope = (_polynomial(w * w, quotient) * (w + w_root) + 0.5) * w * w_root
    y = reduce(e.add, steps, slope) * distance + e.log1p(distance * w_root)

    mirrored = e.where(e.equal(x, e.rint(x)), math.nan, y - _cotangent(x) * math.pi)
    return e.where(reflected, mirrored, e.where(e.equal(x, math.inf), x, y))


def _cotangent_derivative(order: int) -> list[int]:
    """Returns a derivative of `cot`, as the coefficients of a polynomial in `cot`."""
    coefficients = [0, 1]
    for _ in range(order):
        slope = [power * c for power, c in enumerate(coefficients)][1:]
        coefficients = [-a - b for a, b in zip([*slope, 0, 0], [0, 0, *slope], strict=True)]
    return coefficients


def _raised(x: Node, power: int) -> Node:
    return reduce(e.mul, [x] * power)


@Composite
@_in_float64
def polygamma(x: Node, *, n: int) -> Node:
    """The `n`th derivative of `digamma`: Hurwitz's zeta function, by Euler-Maclaurin summation."""
    if not 1 <= n <= MAX_POLYGAMMA_ORDER:
        raise UsageError(f"polygamma: the order must be from 1 to {MAX_POLYGAMMA_ORDER}, not {n}")
    reflected = x < -0.5
    z, shift = e.where(reflected, 1 - x, x), _ASYMPTOTIC + n
    w = 1 / (z + shift)
    series = [b * math.comb(2 * k + n, n) / (2 * k + n) for k, b in enumerate(_BERNOULLI, 1)]
    tail = ((_polynomial(w * w, series) * w + 0.5) * w + 1 / n) * _raised(w, n)
    steps = (_raised(1 / (z + k if k else z), n + 1) for k in reversed(range(shift)))
    size = reduce(e.add, steps, tail) * float(math.factorial(n))

    poles = _polynomial(_cotangent(x), [c * math.pi ** (n + 1) for c in _cotangent_derivative(n)])
    return e.where(reflected, -(size + poles), size if n % 2 else -size)


@Composite
@_in_float64
def erfinv(x: Node) -> Node:
    """The inverse of `erf`: an estimate, and a step of Halley's method, which cubes its error."""
    size = e.abs_(x)
    y = _polynomial(e.log(6 - e.log((1 - size) * (1 + size))) - 2.75, _ERFINV) * size
    excess = e.where(size < 0.5, e.erf(y) - size, (1 - size) - e.erfc(y))
    step = excess * e.exp(y * y) * _HALF_ROOT_PI
    y = e.where(e.equal(size, 1), math.inf, y - step / (y * step + 1))
    return e.where(x < 0, -y, e.where(x > 0, y, x))


lgamma.derivative(lambda g, y, x: g * digamma(x))
digamma.derivative(lambda g, y, x: g * polygamma(x, n=1))
polygamma.derivative(lambda g, y, x, n: g * polygamma(x, n=n + 1))
erfinv.derivative(lambda g, y, x: g * (e.exp(y * y) * _HALF_ROOT_PI))
