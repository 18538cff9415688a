"""Constant tensors: the nodes behind `Graph.full`, `arange` and the like, and `full_like`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphcore.errors import DTypeError, UsageError
from graphcore.ir import Dim, Literal, Node, TensorSpec, dims, dtypes, ops
from graphcore.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType
from graphcore.ir.spec import as_shape, as_size
from graphcore.language import arrays
from graphcore.language.functions import weak_types
from graphcore.language.functions.arguments import flag, number
from graphcore.language.functions.naming import operation
from graphcore.language.functions.operands import fixed, size_filled, unwrap
from graphcore.language.scalars import real
from graphcore.language.tensor import Tensor

__all__ = ["full_like", "ones_like", "zeros_like"]


def _literal(value: Any, dtype: Any, what: str, floats: DType) -> Literal:
    array = arrays.as_array(value, dtype, what, floats)
    is_weak = dtype is None and not hasattr(value, "dtype")
    return weak_types.literal(array, value) if is_weak else Literal(array)


def constant(value: Any, dtype: Any, floats: DType = FLOAT32) -> Node:
    if isinstance(value, Dim):
        return full((), value, dtype)
    return fixed(_literal(value, dtype, "a constant", floats))


def full(shape: Any, value: Any, dtype: Any, floats: DType = FLOAT32) -> Node:
    if isinstance(value, Dim):
        return size_filled(as_shape(shape), value, dtypes.as_dtype(dtype or INT64))
    return ops.full(value=_literal(value, dtype, "full: the value", floats), shape=as_shape(shape))


def arange(start: Any, stop: Any, step: Any, dtype: Any, floats: DType) -> Node:
    start, stop = (0, start) if stop is None else (start, stop)
    if number("arange", "the step", step) == 0:
        raise UsageError("arange: the step cannot be 0")
    if dtype is not None and dtypes.as_dtype(dtype) == BOOL:
        raise DTypeError("arange: counts in numbers, not in bools")
    if any(isinstance(bound, float | np.floating) for bound in (start, stop, step)):
        if isinstance(start, Dim | str) or isinstance(stop, Dim | str):
            raise DTypeError("arange: with a dim as a bound, the others must be integers")
        values = np.arange(*(number("arange", "a bound", x) for x in (start, stop, step)))
        rounded = dtypes.convert(values, dtypes.as_dtype(dtype or floats))
        return ops.constant(value=weak_types.literal(rounded, values))
    start, stop, step = as_size(start), as_size(stop), int(step)
    count = dims.maximum(dims.ceil_divide((stop - start) * (1 if step > 0 else -1), abs(step)), 0)
    node = ops.iota(shape=(count,), axis=0)
    if step != 1:
        node = node * step
    if start != 0:
        node = node + size_filled((count,), start)
    return ops.converted(node, dtypes.as_dtype(dtype or INT64))


def linspace(start: Any, stop: Any, num: Any, endpoint: Any, dtype: Any) -> Node:
    if not dtypes.is_float(dtype := dtypes.as_dtype(dtype)):
        raise DTypeError(f"linspace: gives floats, not {dtype}; see `arange`")
    first, last = (real("linspace: a bound", x, -math.inf) for x in (start, stop))
    shape = TensorSpec([num]).shape
    closed = flag("linspace", "endpoint", endpoint)
    steps = size_filled(shape, dims.maximum(shape[0] - int(closed), 1), FLOAT64)
    share = ops.converted(ops.iota(shape=shape, axis=0), FLOAT64) / steps
    # Unlike a sum of steps, this gives both ends exactly.
    return ops.converted((1 - share) * first + share * last, dtype)


def eye(rows: Any, columns: Any, dtype: Any) -> Node:
    shape = TensorSpec([rows, rows if columns is None else columns]).shape
    row, column = (ops.iota(shape=shape, axis=axis) for axis in (0, 1))
    return ops.converted(ops.equal(row, column), dtypes.as_dtype(dtype))


@operation
def full_like(x: Tensor, value: Any, dtype: Any = None) -> Tensor:
    """The number `value` everywhere, in the shape of `x` and by default its dtype."""
    node = unwrap("full_like", x)
    if dtype is None and node.dtype == FLOAT32 and type(value) is float:
        return x.graph.core.wrap(full(node.shape, value, None))  # It is as weak as `x`.
    return x.graph.core.wrap(full(node.shape, value, node.dtype if dtype is None else dtype))


@operation
def zeros_like(x: Tensor, dtype: Any = None) -> Tensor:
    """Zeros, of the shape of `x` and by default its dtype."""
    return full_like(x, 0, dtype)


@operation
def ones_like(x: Tensor, dtype: Any = None) -> Tensor:
    """Ones, of the shape of `x` and by default its dtype."""
    return full_like(x, 1, dtype)
