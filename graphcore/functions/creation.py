"""The nodes behind `Graph.full` and `Graph.arange`."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphcore import arrays
from graphcore.ir import Dim, Literal, Node, dims, dtypes, ops
from graphcore.ir.dtypes import FLOAT32, INT64
from graphcore.ir.errors import DTypeError, UsageError
from graphcore.ir.spec import as_shape, as_size


def full(shape: Any, value: Any, dtype: Any) -> Node:
    if isinstance(value, Dim):
        scalar = ops.converted(ops.dim(size=value), dtypes.as_dtype(dtype or INT64))
        return ops.broadcasted(scalar, as_shape(shape))
    return ops.full(
        value=Literal(arrays.as_array(value, dtype, "full: the value")), shape=as_shape(shape)
    )


def arange(start: Any, stop: Any, step: Any, dtype: Any) -> Node:
    start, stop = (0, start) if stop is None else (start, stop)
    if isinstance(step, Dim) or step == 0:
        raise UsageError(f"arange: the step must be a fixed number other than 0, not {step}")
    if any(isinstance(bound, float | np.floating) for bound in (start, stop, step)):
        if isinstance(start, Dim | str) or isinstance(stop, Dim | str):
            raise DTypeError("arange: with a dim as a bound, the others must be integers")
        values = np.arange(start, stop, step)
        return ops.constant(
            value=Literal(dtypes.convert(values, dtypes.as_dtype(dtype or FLOAT32)))
        )
    start, stop, step = as_size(start), as_size(stop), as_size(step)
    count = dims.maximum(dims.ceil_divide((stop - start) * (1 if step > 0 else -1), abs(step)), 0)
    node = ops.iota(shape=(count,), axis=0)
    if step != 1:
        node = node * step
    if start != 0:
        node = node + full((count,), start, INT64)
    return ops.converted(node, dtypes.as_dtype(dtype or INT64))
