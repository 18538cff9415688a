"""The element types, which are NumPy's, and the rules by which they promote."""

from __future__ import annotations

from functools import reduce
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from graphcore.errors import DTypeError

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = NDArray[Any]

BOOL: DType = np.dtype("bool")
INT8: DType = np.dtype("int8")
INT16: DType = np.dtype("int16")
INT32: DType = np.dtype("int32")
INT64: DType = np.dtype("int64")
UINT8: DType = np.dtype("uint8")
UINT16: DType = np.dtype("uint16")
UINT32: DType = np.dtype("uint32")
UINT64: DType = np.dtype("uint64")
FLOAT16: DType = np.dtype("float16")
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: DType = np.dtype("float32")
FLOAT64: DType = np.dtype("float64")

SHORT_NAMES: dict[DType, str] = {
    BOOL: "bool",
    **{np.dtype(f"int{bits}"): f"i{bits}" for bits in (8, 16, 32, 64)},
    **{np.dtype(f"uint{bits}"): f"u{bits}" for bits in (8, 16, 32, 64)},
    FLOAT16: "f16",
    BFLOAT16: "bf16",
    FLOAT32: "f32",
    FLOAT64: "f64",
}
_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2}
_CANONICAL = {dtype: dtype for dtype in SHORT_NAMES}


def as_dtype(value: Any) -> DType:
    """Reads a dtype as NumPy does, and refuses those that graphs cannot hold."""
    try:
        if value is not None:
            return _CANONICAL[np.dtype(value).newbyteorder("=")]
    except (TypeError, ValueError, KeyError):
        pass
    library, _, name = str(value).partition(".")
    if library == "torch" and any(dtype.name == name for dtype in SHORT_NAMES):
        raise DTypeError(f'dtypes are NumPy\'s, or their names: write "{name}", not {value}')
    known = ", ".join(dtype.name for dtype in SHORT_NAMES)
    raise DTypeError(f"unsupported dtype {value!r}; the dtypes are {known}")


def kind(dtype: DType) -> str:
    """NumPy's letter for the kind: b, i, u or f. bfloat16, opaque to NumPy, is a float."""
    return "f" if dtype.type is BFLOAT16.type else dtype.kind


def is_float(dtype: DType) -> bool:
    return kind(dtype) == "f"


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def is_half(dtype: DType) -> bool:
    return is_float(dtype) and dtype.itemsize == 2


def compute_dtype(dtype: DType) -> DType:
    """The dtype in which arithmetic on `dtype` is done: the 16-bit floats only store."""
    return FLOAT32 if is_half(dtype) else dtype


def rank(dtype: DType) -> int:
    """Orders the kinds: bool, then the integers, then the floats."""
    return _RANKS[kind(dtype)]


def extremes(dtype: DType) -> tuple[float, float]:
    """The least and the greatest value."""
    if is_integer(dtype):
        return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return (-np.inf, np.inf) if is_float(dtype) else (False, True)


def promote(*dtypes: DType) -> DType:
    """NumPy's promotion within a kind. Across kinds it is PyTorch's: the higher kind wins."""

    def pair(a: DType, b: DType) -> DType:
        return a if a == b else np.promote_types(compute_dtype(a), compute_dtype(b))

    highest = max(map(rank, dtypes))
    return reduce(pair, [dtype for dtype in dtypes if rank(dtype) == highest])


def convert(array: Array, dtype: DType) -> Array:
    """Casts as graphs do: a float that an integer cannot hold saturates, and NaN becomes 0."""
    with np.errstate(all="ignore"):
        if is_half(array.dtype):
            array = array.astype(FLOAT32)
        if not (is_float(array.dtype) and is_integer(dtype)):
            return array.astype(dtype)
        low, high = extremes(dtype)
        above = array >= float(high + 1)
        inside = np.where(above | np.isnan(array), 0, np.maximum(array, low)).astype(dtype)
        return np.where(above, dtype.type(high), inside)
