"""Turns what users pass as data (arrays, lists, scalars, DLPack producers) into NumPy arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphcore.ir import dtypes
from graphcore.ir.dtypes import BOOL, FLOAT32, INT64, Array, DType
from graphcore.ir.errors import DTypeError, GraphError, UsageError

DEFAULT_DTYPES = BOOL, INT64, FLOAT32
"""What Python's own numbers become, by `dtypes.rank`."""


def read_array(value: Any, what: str) -> Array:
    """`value` as an array of a supported dtype. `what` names it in errors."""
    try:
        foreign = hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)
        array = np.from_dlpack(value) if foreign else np.asarray(value)
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        reason = error.message if isinstance(error, GraphError) else error
        raise DTypeError(f"{what} cannot be read as an array: {reason}") from None
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if array.dtype not in dtypes.SHORT_NAMES:
        found = f"an array of {array.dtype}" if array.ndim else repr(value)
        raise DTypeError(f"{what} must hold real numbers or bools, but is {found}")
    return array


def shape_of(value: Any) -> tuple[int, ...]:
    """The shape of an array or of nested lists, found without reading their numbers."""
    lengths = []
    while isinstance(value, list | tuple):
        lengths.append(len(value))
        value = value[0] if value else None
    return *lengths, *getattr(value, "shape", ())


def fit(value: Any, dtype: DType, what: str) -> Array:
    """`value` in `dtype`. Floats may round, but nothing is truncated or wraps around."""
    array = read_array(value, what)
    if array.dtype != dtype and array.size:
        if dtypes.rank(array.dtype) > dtypes.rank(dtype):
            raise DTypeError(f"{what} must be {dtype}, but is {array.dtype}")
        if dtypes.is_integer(dtype) and not np.can_cast(array.dtype, dtype):
            low, high = dtypes.extremes(dtype)
            for extreme in int(array.min()), int(array.max()):
                if not low <= extreme <= high:
                    raise UsageError(f"{what} holds {extreme}, which does not fit in {dtype}")
    return array if array.dtype == dtype else dtypes.convert(array, dtype)


def as_array(value: Any, dtype: Any, what: str) -> Array:
    """`value` in `dtype`. With none, an array keeps its own, and Python's numbers get a default."""
    array = read_array(value, what)
    if dtype is not None:
        wanted = dtypes.as_dtype(dtype)
    elif hasattr(value, "dtype"):
        return array
    else:
        wanted = DEFAULT_DTYPES[dtypes.rank(array.dtype)]
    if dtypes.rank(array.dtype) > dtypes.rank(wanted):
        return dtypes.convert(array, wanted)
    return fit(array, wanted, what)
