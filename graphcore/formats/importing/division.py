"""Division that rounds toward zero, as C's does. NumPy's rounds down."""

from __future__ import annotations

from graphcore.ir import dtypes
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor


def truncated_quotient(a: Tensor, b: Tensor) -> Tensor:
    """Divides integers."""
    return a // b + _floors_further(a, b).astype(a.dtype)


def truncated_remainder(a: Tensor, b: Tensor) -> Tensor:
    """Returns C's `fmod`, which has the sign of `a`."""
    if dtypes.is_integer(a.dtype):
        return a % b - b * _floors_further(a, b).astype(a.dtype)
    return fn.where(abs(a) < abs(b), a, fn.sign(a) * (abs(a) % abs(b)))


def _floors_further(a: Tensor, b: Tensor) -> Tensor:
    """Returns where NumPy's quotient of integers is one below C's."""
    return ((a < 0) != (b < 0)) & (a % b != 0)
