"""The size `floor(n * scale)`, where the product rounds as it does in PyTorch and ONNX Runtime.

100 elements at 0.29 are 28 in float64, and at 0.53 are 52 in float32, so no ratio gives the sizes.
A named dim takes the ratio `p / q` that is nearest the scale, and a correction in whole numbers.
"""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np

from graphcore.ir import Node, Size, dims, ops
from graphcore.ir.dtypes import DType
from graphcore.ir.limits import MAX_DIM_TEXT

REACH = 2**20
"""A named dim can be scaled to at least this size. Each doubling adds a term to the correction."""


def scaled_size(op: str, x: Node, axis: int, scale: float, dtype: DType) -> tuple[Node, Size]:
    """Returns `x`, which refuses a call if the new size of `axis` would be wrong, and that size."""
    n, exact, bits = x.shape[axis], Fraction(scale), np.finfo(dtype).nmant + 1
    ratio = exact.limit_denominator(2 ** (bits // 2 - 1))
    p, q = ratio.as_integer_ratio()
    if ratio == exact:
        return x, n * p // q
    if isinstance(n, int):
        return x, math.floor(dtype.type(n) * dtype.type(scale))

    # A product rounds up to a whole number from half a float's spacing below it. In units of the
    # scale's last place over q, that margin is between n * least and twice as much.
    mantissa, exponent = math.frexp(scale)
    unit = int(Fraction(2) ** (bits - exponent))
    error, least = int((exact - ratio) * q * unit), q * mantissa / 2
    most = min(int(unit / (2 * least + abs(error))), 2**bits)
    falls_short = error + least < 0  # If so, it is at multiples of q.
    complaint = (
        f"{op}: at this size of axis {axis}, a named dim cannot follow how the product with "
        f"{scale:.7g} rounds; give the new size in place of the scale, or fix the old one"
    )
    if (min(most, q - 1) if falls_short else most) * scale < REACH and p < REACH:
        reach = min(int(REACH / exact), 2**bits)
        margin = _margin(n, exact, q / Fraction(2) ** exponent, max(p, 1), reach)
        corrected = (n * p + (n * error + margin) // min(unit, 2**62)) // q
        if len(str(corrected)) <= MAX_DIM_TEXT // 2:
            return ops.requiring(x, n, reach, complaint), corrected
    if falls_short:
        x = ops.requiring(x, dims.minimum(n, 1), n % q, complaint)
    return ops.requiring(x, n, most, complaint), n * p // q


def _margin(n: Size, scale: Fraction, first: Fraction, start: int, reach: int) -> Size:
    """Returns `first` times the greatest power of 2 in `n * scale`, from `start`, up to `reach`."""
    powers = range(start.bit_length() - 1, REACH.bit_length() - 1)
    steps = [math.floor(first * 2**power) for power in powers]
    margin: Size = steps[0]
    for power, below, above in zip(powers[1:], steps, steps[1:], strict=False):
        if (threshold := math.ceil(2**power / scale)) <= reach:
            margin += (above - below) * ((n + reach - threshold) // reach)
    return margin
