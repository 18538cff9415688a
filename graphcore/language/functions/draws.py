"""Random draws. An element's bits depend only on the draw's counter and on its own position.

So no order of evaluation, backend or thread count can change them, and a kernel may recompute
them: dropout's backward pass needs no stored mask.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from graphcore.errors import DTypeError
from graphcore.ir import Node, Shape, TensorSpec, dtypes, ops
from graphcore.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, UINT64, DType
from graphcore.runtime.locks import building
from graphcore.runtime.variables import Slot

if TYPE_CHECKING:
    from graphcore.language.graph import Graph

_SIGNIFICANT_BITS = {BFLOAT16: 8, FLOAT16: 11, FLOAT32: 24, FLOAT64: 53}


def uniform(graph: Graph, op: str, spec: TensorSpec) -> Node:
    """Draws multiples of the dtype's spacing below 1, so each is exact and none rounds up to 1."""
    return uniform_from(_key_of_floats(graph, op, spec), spec)


def uniform_from(key: Node, spec: TensorSpec) -> Node:
    """Returns the uniform numbers that the scalar `key` stands for."""
    key, position = spread(key, spec.shape)
    width = _SIGNIFICANT_BITS[spec.dtype]
    fraction = _fraction(ops.threefry(key, position), width, dtypes.compute_dtype(spec.dtype))
    return ops.converted(fraction, spec.dtype)


def normal(graph: Graph, op: str, spec: TensorSpec) -> Node:
    """Draws normal numbers, by the Box-Muller transform."""
    key, position = spread(_key_of_floats(graph, op, spec), spec.shape)
    bits = ops.threefry(key, position)
    if spec.dtype == FLOAT64:
        wide, width, more = FLOAT64, 53, ops.threefry(key, ops.not_(position))
    else:
        wide, width, more = FLOAT32, 31, ops.shift_left(bits, 32)
    above_zero = _fraction(bits, width, wide) + 2.0 ** -(width + 1)
    radius, angle = ops.sqrt(ops.log(above_zero) * -2), _fraction(more, width, wide) * math.tau
    return ops.converted(radius * ops.cos(angle), spec.dtype)


def _key_of_floats(graph: Graph, op: str, spec: TensorSpec) -> Node:
    if not dtypes.is_float(spec.dtype):
        raise DTypeError(f"{op}: draws floats, not {spec.dtype}")
    return new_key(graph, op, spec.shape)


def new_key(graph: Graph, op: str, shape: Shape) -> Node:
    """Makes a new draw's counter, and returns its value.

    The seed is only where the counter starts, so every seed shares the same kernels.
    """
    slot = Slot("the counter has not been started", trainable=False)
    with building:
        counter = graph.core.variable_in(slot, f"{op}.counter", TensorSpec((), UINT64)).node
        graph.core.variables.make_internal(counter)
        graph.core.random.add_counter(counter)
    key = ops.with_update(counter, counter, counter + 1)
    for size in shape:
        key = ops.requiring(key, 0, size, f"{op}: the size {size} is negative")
    return key


def spread(key: Node, shape: Shape) -> tuple[Node, Node]:
    """Returns each element's key and position."""
    return ops.broadcasted(key, shape), ops.cast(ops.flat_positions(shape), dtype=UINT64)


def _fraction(bits: Node, width: int, dtype: DType) -> Node:
    """The top `width` bits, as a number from 0 to 1."""
    # Processors convert signed integers, and narrow ones above all, the fastest.
    top = ops.cast(ops.shift_right(bits, 64 - width), dtype=INT32 if width < 32 else INT64)
    return ops.cast(top, dtype=dtype) * 2.0**-width
