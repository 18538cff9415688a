"""Random draws. An element's bits depend only on the draw's counter and on its own position.

So no order of evaluation, backend or thread count can change them, and a kernel may recompute
them: dropout's backward pass needs no stored mask.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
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
from graphcore.ir.source import current_source
from graphcore.locks import building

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
    trained: set[int] = field(default_factory=set)
    """Those that a program with updates computes."""
    trained_before: set[int] = field(default_factory=set)
    """The same, for the run that a checkpoint came from."""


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
    with building:
        made = dict(_draws.setdefault(graph, _Draws()).counters)
    return {draw: node for draw, node in made.items() if node in graph._slots}


def adopt_counter(graph: Graph, draw: int, counter: Node) -> None:
    """Makes a variable from a file the counter of `draw`. Later draws are numbered after it."""
    draws = _draws.setdefault(graph, _Draws())
    draws.counters[draw], draws.made = counter, max(draws.made, draw)


def random_state(graph: Graph) -> dict[str, Any]:
    """What fixes every draw to come, ready for JSON. The caller holds the graph's lock."""
    live = {draw: int(graph._slots[node].read()) for draw, node in counters(graph).items()}
    counts = _draws[graph].restored | live
    return {
        "seed": int(graph.seed),
        "counters": {str(draw): counts[draw] for draw in sorted(counts)},
        "trained": sorted(_draws[graph].trained_before | _draws[graph].trained),
    }


def restored_counters(graph: Graph, state: Mapping[str, Any]) -> dict[Node, Array]:
    """The value that `state` gives each counter that is in use. Nothing changes yet."""
    counts = _counts(state)
    return {node: _start(state["seed"], counts, draw) for draw, node in counters(graph).items()}


def adopt_random_state(graph: Graph, state: Mapping[str, Any]) -> None:
    """Makes later draws follow `state`. Those in use have been given their `restored_counters`."""
    draws = _draws.setdefault(graph, _Draws())
    graph.seed, draws.restored = state["seed"], _counts(state)
    draws.trained_before = set(state.get("trained", ()))


def note_training(graph: Graph, updated: Collection[Node]) -> None:
    """Records the draws of a program with updates, which changes the variables `updated`."""
    variables = set(updated)
    computed = {draw for draw, node in counters(graph).items() if node in variables}
    if not computed <= _draws[graph].trained:
        _draws[graph].trained |= computed
        warn_if_shifted(graph)


def warn_if_shifted(graph: Graph) -> None:
    """Warns if training uses other draws in place of a checkpoint's. More or fewer are no sign."""
    draws = _draws.setdefault(graph, _Draws())
    if draws.trained - draws.trained_before and draws.trained_before - draws.trained:
        message = (
            f"the checkpoint's run trained with the random draws {sorted(draws.trained_before)}, "
            f"but this one uses {sorted(draws.trained)}, so it will not go on as that one would "
            "have; draws are numbered as they are built, unused ones too, so build the same ones "
            "in the same order"
        )
        source = current_source()
        place = (source.file, source.line) if source else (__file__, 0)
        warnings.warn_explicit(message, RuntimeWarning, *place)


def _counts(state: Mapping[str, Any]) -> dict[int, int]:
    return {int(draw): count for draw, count in state["counters"].items()}


def _start(seed: int, restored: Mapping[int, int], draw: int) -> Array:
    """A counter's first value."""
    if draw in restored:
        return np.array(restored[draw], UINT64)
    sequence = np.random.SeedSequence(seed, spawn_key=(_DRAW_STREAM, draw))
    return sequence.generate_state(1, UINT64).reshape(())


def _key_and_position(graph: Graph, op: str, spec: TensorSpec) -> tuple[Node, Node]:
    """The seed is only where the counter starts, so every seed shares the same kernels."""
    if not dtypes.is_float(spec.dtype):
        raise DTypeError(f"{op}: draws floats, not {spec.dtype}")
    draws = _draws.setdefault(graph, _Draws())
    with building:
        draws.made += 1
        start = partial(_start, graph.seed, draws.restored, draws.made)
        counter = graph._variable(
            f"{op}.counter", TensorSpec((), UINT64), start, trainable=False
        ).node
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
