"""Converts between dtypes, and between how an element is stored and how it is computed with.

In a register a bool is one bit, and a 16-bit float is a float32 that is rounded to its precision.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import or_

import numpy as np

from graphcore.backends.numba.llvm.pointers import BYTE
from graphcore.backends.numba.llvm.values import Value, greater, intrinsic, lesser, select
from graphcore.ir import dtypes
from graphcore.ir.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, UINT32, DType

_HALF_BITS: DType = np.dtype("uint16")
_REBIAS = 2.0**112
"""The ratio of the values that the same exponent field means in a float16 and in a float32."""


def stored_dtype(dtype: DType) -> DType:
    return BYTE if dtype == BOOL else _HALF_BITS if dtypes.is_half(dtype) else dtype


def decoded(stored: Value, dtype: DType) -> Value:
    if dtype == BFLOAT16:
        return (stored.astype(UINT32) << 16).view(FLOAT32)
    if dtype != FLOAT16:
        return stored.astype(dtype)
    if stored.builder.module.target.converts_halves:
        return stored.view(FLOAT16).astype(FLOAT32)
    bits = stored.astype(UINT32)
    fields = (bits & 0x7FFF) << 13
    finite = (fields.view(FLOAT32) * _REBIAS).view(UINT32)
    magnitude = select(fields >= 0x7C00 << 13, fields | 0x7F800000, finite)
    return (magnitude | (bits & 0x8000) << 16).view(FLOAT32)


def encoded(value: Value, dtype: DType) -> Value:
    """Converts a value to its form in memory. Halves round to the nearest, and ties to even."""
    if not dtypes.is_half(dtype):
        return value.astype(stored_dtype(dtype))
    if dtype == FLOAT16 and value.builder.module.target.converts_halves:
        # Unfenced, LLVM may narrow a float64 in one step, by a helper that the JIT does not have.
        return intrinsic("arithmetic.fence", value).astype(FLOAT16).view(_HALF_BITS)
    bits = value.view(UINT32)
    if dtype == BFLOAT16:
        nearest = _shifted_to_nearest(bits, 16)
        return select(value.differs(value), 0x7FC0, nearest).astype(_HALF_BITS)
    size = abs(value)
    normal = lesser(_shifted_to_nearest(size.view(UINT32) - (112 << 23), 13), 0x7C00)
    subnormal = (size + 0.5).view(UINT32) - 0x3F000000  # 0.5 has the spacing of the subnormals.
    magnitude = select(value.differs(value), 0x7E00, select(size < 2.0**-14, subnormal, normal))
    return (magnitude | (bits >> 16) & 0x8000).astype(_HALF_BITS)


def packed(parts: Sequence[Value], dtype: DType) -> Value:
    """Puts bytes, or bfloat16s that are rounded already, side by side in a 32-bit word."""
    fields = (
        x.view(UINT32) >> 16 if dtype == BFLOAT16 else x.view(BYTE).astype(UINT32) for x in parts
    )
    return reduce(or_, (x << 8 * dtype.itemsize * at for at, x in enumerate(fields)))


def _shifted_to_nearest(bits: Value, shift: int) -> Value:
    return (bits + ((1 << shift - 1) - 1) + (bits >> shift & 1)) >> shift


def rounded(value: Value, dtype: DType) -> Value:
    """Rounds a result as `dtype` would hold it."""
    return decoded(encoded(value, dtype), dtype) if dtypes.is_half(dtype) else value


def cast(value: Value, dtype: DType) -> Value:
    """Converts a value as `dtypes.convert` does."""
    if value.dtype.kind == "f" and dtypes.is_integer(dtype):
        low, high = dtypes.extremes(dtype)
        if dtype.itemsize < INT32.itemsize:  # Its ends are floats, and `greater` makes a NaN `low`.
            known = value if low == 0 else select(value.differs(value), 0, value)
            return lesser(greater(_fenced(known), low), high).astype(INT32).astype(dtype)
        above, below = value >= float(high + 1), value <= float(low)
        whole = _fenced(select(above | below | value.differs(value), 0, value)).astype(dtype)
        return select(above, high, select(below, low, whole))
    if value.dtype == FLOAT64 and dtype == FLOAT16:
        return rounded(_rounded_to_odd(value), dtype)
    return rounded(value.astype(dtypes.compute_dtype(dtype)), dtype)


def _fenced(value: Value) -> Value:
    """Hides a value from LLVM 22, which drops a test for NaN if it knows the sign."""
    return intrinsic("arithmetic.fence", value)


def _rounded_to_odd(value: Value) -> Value:
    """Rounds to a float32 with a sticky last bit, so that a second rounding is correct."""
    near = value.astype(FLOAT32)
    back, bits = near.astype(FLOAT64), near.view(UINT32)
    towards_zero = select(abs(back) > abs(value), bits - 1, bits)
    return select(back.differs(value), towards_zero | 1, bits).view(FLOAT32)
