"""Random draws. An element's bits depend only on the draw's counter and on its own position.

So no order of evaluation, backend or thread count can change them, and a kernel may recompute
them: dropout's backward pass needs no stored mask.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np

from graphcore.ir import Node, Shape, TensorSpec, dims, dtypes, ops
from graphcore.ir.dtypes import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    UINT64,
    Array,
    DType,
)
from graphcore.ir.errors import DTypeError

if TYPE_CHECKING:
    from graphcore.graph import Graph

_SIGNIFICANT_BITS = {BFLOAT16: 8, FLOAT16: 11, FLOAT32: 24, FLOAT64: 53}

_DRAW_STREAM = 1
"""Apart from the weights' stream, so that a new layer leaves the draws as they were."""


@dataclass
class _Draws:
    """A graph's draws, which are known by their place in the order made."""

    made: int = 0
    counters: WeakValueDictionary[int, Node] = field(default_factory=WeakValueDictionary)
    restored: dict[int, int] = field(default_factory=dict)
    """Where a checkpoint has left the counters, those of draws that are yet to be made included."""


_draws: WeakKeyDictionary[Graph, _Draws] = WeakKeyDictionary()


def uniform(graph: Graph, op: str, spec: TensorSpec) -> Node:
    """Multiples of the dtype's spacing below 1, so that each is exact and none rounds up to 1."""
    key, position = _key_and_position(graph, op, spec)
    width = _SIGNIFICANT_BITS[spec.dtype]
    fraction = _fraction(ops.threefry(key, position), width, dtypes.compute_dtype(spec.dtype))
    return ops.converted(fraction, spec.dtype)


def normal(graph: Graph, op: str, spec: TensorSpec) -> Node:
    """By the Box-Muller transform."""
    key, position = _key_and_position(graph, op, spec)
    bits = ops.threefry(key, position)
    if spec.dtype == FLOAT64:
        wide, width, more = FLOAT64, 53, ops.threefry(key, ops.not_(position))
    else:
        wide, width, more = FLOAT32, 31, ops.shift_left(bits, 32)
    above_zero = _fraction(bits, width, wide) + 2.0 ** -(width + 1)
    radius, angle = ops.sqrt(ops.log(above_zero) * -2), _fraction(more, width, wide) * math.tau
    return ops.converted(radius * ops.cos(angle), spec.dtype)


def counters(graph: Graph) -> dict[int, Node]:
    """The counter of each draw that is still in use."""
    return dict(_draws.setdefault(graph, _Draws()).counters)


def random_state(graph: Graph) -> dict[str, Any]:
    """What fixes every draw to come, ready for JSON. The caller holds the graph's lock."""
    live = {draw: int(graph._slots[node].read()) for draw, node in counters(graph).items()}
    counts = _draws[graph].restored | live
    return {
        "seed": int(graph.seed),
        "counters": {str(draw): counts[draw] for draw in sorted(counts)},
    }


def restore_random_state(graph: Graph, state: Mapping[str, Any]) -> None:
    """Makes the graph draw as the one that `state` came from would have gone on to."""
    graph.seed = state["seed"]
    restored = {int(draw): count for draw, count in state["counters"].items()}
    _draws.setdefault(graph, _Draws()).restored = restored
    for draw, node in counters(graph).items():
        graph._wrap(node).set(_start(graph, draw)())


def _start(graph: Graph, draw: int) -> Callable[[], Array]:
    """What makes a counter's first value. It must not refer to the graph, which holds it."""
    if (count := _draws[graph].restored.get(draw)) is not None:
        return lambda: np.array(count, UINT64)
    seed = np.random.SeedSequence(graph.seed, spawn_key=(_DRAW_STREAM, draw))
    return lambda: seed.generate_state(1, UINT64).reshape(())


def _key_and_position(graph: Graph, op: str, spec: TensorSpec) -> tuple[Node, Node]:
    """The seed is only where the counter starts, so every seed shares the same kernels."""
    if not dtypes.is_float(spec.dtype):
        raise DTypeError(f"{op}: draws floats, not {spec.dtype}")
    draws = _draws.setdefault(graph, _Draws())
    draws.made += 1
    start = _start(graph, draws.made)
    counter = graph._variable(f"{op}.counter", TensorSpec((), UINT64), start, trainable=False).node
    draws.counters[draws.made] = counter
    key = ops.with_update(counter, counter, counter + 1)
    for size in spec.shape:
        key = ops.requiring(key, 0, size, f"{op}: the size {size} is negative")
    return ops.broadcasted(key, spec.shape), ops.cast(_positions(spec.shape), dtype=UINT64)


def _positions(shape: Shape) -> Node:
    return ops.reshaped(ops.iota(shape=(dims.product(shape),), axis=0), shape)


def _fraction(bits: Node, width: int, dtype: DType) -> Node:
    """The top `width` bits, as a number from 0 to 1."""
    # Processors convert signed integers, and narrow ones above all, the fastest.
    top = ops.cast(ops.shift_right(bits, 64 - width), dtype=INT32 if width < 32 else INT64)
    return ops.cast(top, dtype=dtype) * 2.0**-width
