"""Ops that fail the call. They run even if nothing reads them, before any variable is written."""

from __future__ import annotations

import numpy as np

from graphcore.errors import (
    AssumptionError,
    BoundsError,
    DTypeError,
    FloatError,
    ShapeError,
    UsageError,
)
from graphcore.ir.dims import Dim, Size
from graphcore.ir.dtypes import BOOL, INT64, Array
from graphcore.ir.op import Kind, primitive
from graphcore.ir.ops.elementwise import INTEGERS, check_dtype
from graphcore.ir.spec import TensorSpec

ERRORS = {
    "ValueError": UsageError,
    "IndexError": BoundsError,
    "FloatingPointError": FloatError,
    "AssertionError": AssumptionError,
}
"""What a check can raise, by the builtin that catches it."""


@primitive(Kind.CHECK, keeps_values=True)
def check(holds: TensorSpec, *, error: str, message: str) -> TensorSpec:
    """`holds`, failing the call with `message` unless all of it is true."""
    if holds.dtype != BOOL:
        raise DTypeError(f"check: needs bools, but got {holds}")
    if error not in ERRORS:
        raise UsageError(f"check: the error is one of {', '.join(ERRORS)}, not {error!r}")
    return holds


@check.evaluation
def _(holds: Array, *, error: str, message: str) -> Array:
    if not holds.all():
        raise ERRORS[error](message)
    return holds


@primitive(Kind.CHECK)
def bind_dim(count: TensorSpec, *, size: Size) -> TensorSpec:
    """`count`, which also becomes the value of the named dim `size` for the rest of the call."""
    if count != TensorSpec((), INT64) or not (isinstance(size, Dim) and size.name):
        raise DTypeError(f"bind_dim: binds a named dim to an i64[], not {size} to {count}")
    return count


@bind_dim.evaluation
def _(count: Array, *, size: int) -> Array:
    if count < 0:
        raise ShapeError(f"a size that comes from a tensor's value is negative: {count}")
    return count


@primitive(Kind.CHECK, keeps_values=True)
def check_index(index: TensorSpec, *, size: Size, wrap: bool, what: str) -> TensorSpec:
    """`index` as int64, failing the call unless it is within `size`.

    With `wrap`, a negative one counts from the end. `what` names it in the error.
    """
    check_dtype(what, index, INTEGERS)
    return TensorSpec(index.shape, INT64)


@check_index.evaluation
def _(index: Array, *, size: int, wrap: bool, what: str) -> Array:
    outside = (index >= size) | (index < (-size if wrap else 0))
    if outside.any():
        raise BoundsError(f"{what} {index[outside].flat[0]} is out of range for size {size}")
    index = index.astype(INT64)
    return np.where(index < 0, index + size, index)
