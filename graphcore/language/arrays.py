"""Turns what users pass as data (arrays, lists, scalars, DLPack producers) into NumPy arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphcore.errors import DTypeError, GraphError, UsageError
from graphcore.ir import dtypes
from graphcore.ir.dtypes import BFLOAT16, BOOL, FLOAT32, INT64, Array, DType
from graphcore.runtime import dlpack


class _Bfloat16Bits:
    """A DLPack producer of bfloat16, relabelled as uint16, since NumPy cannot import the former."""

    def __init__(self, producer: Any) -> None:
        self._capsule = producer.__dlpack__()
        self.__dlpack_device__ = producer.__dlpack_device__
        tensor = dlpack.tensor_in(self._capsule)
        if tensor.dtype is not BFLOAT16:
            raise BufferError("its dtype is not the bfloat16 that it claims")
        tensor.code = dlpack.UINT

    def __dlpack__(self, /, **options: Any) -> Any:
        return self._capsule


def _from_dlpack(producer: Any) -> Array:
    producer = dlpack.detached(producer)
    if dlpack.device_of(producer)[0] == dlpack.CUDA:
        return np.asarray(producer)  # Its library copies it to the host, or says how to.
    if str(getattr(producer, "dtype", "")).endswith("bfloat16"):
        return np.from_dlpack(_Bfloat16Bits(producer)).view(BFLOAT16)
    return np.from_dlpack(producer)


def _has_masked(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return (
            bool(value) and not isinstance(value[0], int | float) and any(map(_has_masked, value))
        )
    is_subclass = isinstance(value, np.ndarray) and type(value) is not np.ndarray
    return is_subclass and np.ma.is_masked(value)


def read_array(value: Any, what: str) -> Array:
    """`value` as an array of a supported dtype. `what` names it in errors."""
    if _has_masked(value):
        raise UsageError(
            f"{what} has masked elements, and a tensor has no mask; "
            "say what they stand for, as in array.filled(0)"
        )
    try:
        foreign = hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)
        array = _from_dlpack(value) if foreign else np.asarray(value)
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        reason = error.message if isinstance(error, GraphError) else error
        raise DTypeError(f"{what} cannot be read as an array: {reason}") from None
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if array.dtype not in dtypes.SHORT_NAMES:
        found = f"an array of {array.dtype}" if array.ndim else repr(value)
        raise DTypeError(f"{what} must hold real numbers or bools, but is {found}")
    return with_plain_bools(array)


def with_plain_bools(array: Array) -> Array:
    """Returns `array` with each bool as 0 or 1, as files need. NumPy allows any byte."""
    if array.dtype == BOOL and (bits := array.view(np.uint8)).max(initial=0) > 1:
        return np.asarray(bits != 0)
    return array


def shape_of(value: Any) -> tuple[int, ...]:
    """The shape of an array or of nested lists, found without reading their numbers."""
    lengths = []
    while isinstance(value, list | tuple):
        lengths.append(len(value))
        value = value[0] if value else None
    return *lengths, *getattr(value, "shape", ())


def fit(value: Any, dtype: DType, what: str) -> Array:
    """`value` in `dtype`. Floats may round, but nothing is truncated, wraps around or overflows."""
    array = read_array(value, what)
    if isinstance(value, list | tuple) and dtypes.is_integer(dtype) and array.dtype.kind == "f":
        # NumPy makes floats of a list whose integers lie on both sides of 2**63.
        exact = np.array(value, object)
        if all(isinstance(item, int | np.integer) for item in exact.flat):
            _check_range(exact, dtype, what)
            return exact.astype(dtype)
    if array.dtype != dtype and array.size:
        if dtypes.rank(array.dtype) > dtypes.rank(dtype):
            raise DTypeError(f"{what} must be {dtype}, but is {array.dtype}")
        if dtypes.is_integer(dtype) and not np.can_cast(array.dtype, dtype):
            _check_range(array, dtype, what)
    if array.dtype == dtype:
        return array
    converted = dtypes.convert(array, dtype)
    if dtypes.is_float(dtype) and (infinite := np.isinf(converted)).any():
        for number in array[infinite & np.isfinite(array)][:1].tolist():
            raise UsageError(f"{what} holds {number:g}, which is too large for {dtype}")
    return converted


def _check_range(integers: Array, dtype: DType, what: str) -> None:
    low, high = dtypes.extremes(dtype)
    for extreme in int(integers.min(initial=0)), int(integers.max(initial=0)):
        if not low <= extreme <= high:
            raise UsageError(f"{what} holds {extreme}, which does not fit in {dtype}")


def default_dtype(rank: int, floats: DType) -> DType:
    """What Python's own numbers of this `dtypes.rank` become, in a graph of `floats`."""
    return (BOOL, INT64, floats)[rank]


def as_array(value: Any, dtype: Any, what: str, floats: DType = FLOAT32) -> Array:
    """`value` in `dtype`. With none, an array keeps its own, and Python's numbers get a default."""
    array = read_array(value, what)
    if dtype is not None:
        wanted = dtypes.as_dtype(dtype)
    elif hasattr(value, "dtype"):
        return array
    else:
        wanted = default_dtype(dtypes.rank(array.dtype), floats)
    if dtypes.rank(array.dtype) > dtypes.rank(wanted):
        return dtypes.convert(array, wanted)
    return fit(array, wanted, what)
