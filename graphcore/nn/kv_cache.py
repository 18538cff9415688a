"""Keeps attention's keys and values in the graph, so that each new token costs only its own."""

from __future__ import annotations

import math
import mmap
from contextlib import suppress
from typing import Any

import numpy as np

from graphcore.errors import DTypeError, OutOfMemoryError, ShapeError
from graphcore.ir import Node, Size, TensorSpec, dtypes, ops
from graphcore.ir.dtypes import Array, DType
from graphcore.language.functions.arguments import count_of, integer
from graphcore.language.functions.naming import named
from graphcore.language.functions.operands import common_size, own_node
from graphcore.language.graph import Graph
from graphcore.language.tensor import Tensor
from graphcore.nn.construction import Layer
from graphcore.runtime.variables import Slot

__all__ = ["KVCache"]

_OP = "KVCache"


class KVCache(Layer):
    """The keys and values of one attention layer, `(batch, heads, capacity, head_dim)` each.

    Each use says how many positions are `past`, usually by a dim, so one program serves a prompt
    and every token after it, and `past=0` starts afresh.
    """

    def __init__(
        self,
        g: Graph,
        batch: int,
        heads: int,
        capacity: int,
        head_dim: int,
        dtype: Any = None,
    ) -> None:
        sizes = {"batch": batch, "heads": heads, "capacity": capacity, "head_dim": head_dim}
        shape = tuple(integer(_OP, name, size, 1) for name, size in sizes.items())
        spec = TensorSpec(shape, g.core.or_default(dtype))
        if not dtypes.is_float(spec.dtype):
            raise DTypeError(f"{_OP}: holds floats, not {dtype}")

        def store(name: str) -> Tensor:
            slot = Slot(lambda: _zero_pages(shape, spec.dtype), trainable=False)
            slot.lengths = (0,) * shape[0]
            variable = g.core.variable_in(slot, name, spec)
            g.core.variables.caches.add(variable.node)
            g.core.variables.release([variable.node])  # It is of no use without its programs.
            return variable

        self.keys, self.values = store("cache.keys"), store("cache.values")

    def forward(self, keys: Tensor, values: Tensor, past: Size | Tensor) -> tuple[Tensor, Tensor]:
        """Returns the first `past` keys and values, then these, `(batch, heads, length, size)`.

        A program that computes the results also writes the new ones into the cache, in place.
        Only the next call sees them, so a program can hold just one use of a cache.

        In a loop, whose next step sees them, `past` is a tensor. The results then have all the
        `capacity` positions, and attention needs a mask for those from `past + length` on.
        """
        extended = named(_OP, _extended)
        past = past if isinstance(past, Tensor) else count_of(_OP, "past", past)
        return extended(self.keys, keys, past), extended(self.values, values, past)


def _zero_pages(shape: tuple[int, ...], dtype: DType) -> Array:
    """Allocates zeros that take up memory only where they are written.

    NumPy would ask for huge pages, of which the first token would fill one for each head.
    """
    nbytes = math.prod(shape) * dtype.itemsize
    try:
        pages = mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY)
    except (OSError, OverflowError):
        raise OutOfMemoryError(f"{_OP}: there is not enough memory for {nbytes:,} bytes") from None
    with suppress(AttributeError, OSError):  # Not every system has huge pages to turn off.
        pages.madvise(mmap.MADV_NOHUGEPAGE)
    return np.ndarray(shape, dtype, pages)


def _extended(store: Tensor, new: Tensor, past: Size | Tensor) -> Tensor:
    g, (rows, heads, capacity, size) = store.graph, store.shape
    node = own_node(g, new, _OP)
    misfit = f"{_OP}: a cache of {store.spec} cannot take {new.spec}"
    if new.ndim != 4 or None in map(common_size, [(heads, new.shape[1]), (size, new.shape[3])]):
        raise ShapeError(misfit)
    batch, _, length, _ = new.shape
    node = ops.requiring(node, batch, rows, f"{misfit}: the batch is too large")
    node = ops.conformed(ops.converted(node, store.dtype), (batch, heads, length, size), _OP)
    if isinstance(past, Tensor):
        written, end = _scattered(store.node, node, own_node(g, past, _OP)), capacity
    else:
        end = past + length
        node = ops.requiring(node, 0, past, f"{_OP}: past, {past}, is negative", bounds=True)
        complaint = f"{_OP}: {end} positions do not fit its capacity of {capacity}"
        node = ops.requiring(node, end, capacity, complaint, bounds=True)
        written = ops.update_slice(store.node, node, starts=(0, 0, past, 0), steps=(1,) * 4)
    held = ops.sliced(ops.sliced(written, 0, 0, batch), 2, 0, end)
    return g.core.wrap(
        ops.with_update(ops.converted(held, new.dtype), store.node, written, written)
    )


def _scattered(store: Node, new: Node, past: Node) -> Node:
    """Returns `store` with `new` from the position that the scalar `past` holds."""
    if past.ndim or not dtypes.is_integer(past.dtype):
        raise DTypeError(f"{_OP}: past must be one integer, not {past.spec}")
    rows, heads, places = (ops.iota(shape=new.shape[:3], axis=axis) for axis in range(3))
    places += ops.broadcasted(ops.converted(past, dtypes.INT64), places.shape)
    places = ops.check_index(places, size=store.shape[2], wrap=False, what=f"{_OP}: the position")
    return ops.scatter_set(store, new, rows, heads, places, axes=(0, 1, 2))
