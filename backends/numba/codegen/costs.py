"""A rough model of what a step of a loop costs, in cycles. Only speed depends on it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from graphcore.backends.numba.codegen import arithmetic, wide_maths
from graphcore.backends.numba.codegen.scope import MAX_SHUFFLED_STRIDE
from graphcore.compilers.kernels import kir
from graphcore.ir import Size, dims, dtypes, ops
from graphcore.ir.dims import Axis
from graphcore.ir.dtypes import FLOAT64

SIMPLE = 0.5
ACCESS = 1.0
DIVISION = 4.0
INLINE_FUNCTION = 8.0
LONG_FUNCTION = 40.0
LIBRARY_CALL = 40.0
GATHERED_LANE = 1.5
SCATTERED_LANE = 3.0
STREAMED_BYTE = 0.15
SORTED_KEY = 20.0
LATENCY = 8
"""How many times longer an op takes if the next has to wait for it, as in the steps of a loop."""
ACROSS_LANES = 10.0
"""Combining the lanes of an accumulator."""


def step_cost(
    values: Iterable[kir.Value], stores: Sequence[kir.Store], axis: Axis | None, lanes: int
) -> float:
    """Estimates one step that computes `values` and makes `stores`, with `lanes` along `axis`."""
    cost = 1 + sum(_access(store.index, axis, lanes, SCATTERED_LANE) for store in stores)
    for value in values:
        if isinstance(value, kir.Load):
            cost += _access(value.index, axis, lanes, GATHERED_LANE)
        elif isinstance(value, kir.Apply):
            cost += _operation(value, lanes if axis else 1)
        elif not isinstance(value, kir.Constant):
            cost += SIMPLE + _divisions(value.index, axis, lanes)
    return cost


def _access(index: Size, axis: Axis | None, lanes: int, lane_cost: float) -> float:
    stride = kir.stride(index, axis) if axis else 0
    if stride in (0, 1):
        return ACCESS
    if isinstance(stride, int) and abs(stride) <= MAX_SHUFFLED_STRIDE:
        return ACCESS * (abs(stride) + 1)
    return lanes * lane_cost + _divisions(index, axis, lanes)


def _divisions(index: Size, axis: Axis | None, lanes: int) -> float:
    return sum(lanes * DIVISION for call in dims.binary_ops(index) if axis in call.unknowns)


def _operation(value: kir.Apply, lanes: int) -> float:
    op = value.op
    if op in (ops.div, ops.sqrt):
        return DIVISION
    if op is ops.threefry:
        return LONG_FUNCTION
    if op is ops.cast or op in arithmetic.EXACT or op in arithmetic.ROUNDING:
        return SIMPLE
    dtype = dtypes.compute_dtype(value.dtype)
    if not arithmetic.inline_function(op, dtype):
        return LIBRARY_CALL * lanes
    return LONG_FUNCTION if dtype == FLOAT64 or op in wide_maths.FUNCTIONS else INLINE_FUNCTION
