"""Lowers the ops whose result is written piece by piece: concatenations, and partial updates."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence

from graphcore.compilers.kernels import expressions as e
from graphcore.compilers.kernels import ir
from graphcore.compilers.kernels.ir import Buffer
from graphcore.ir import Node, Size, TensorSpec, dims, dtypes, ops
from graphcore.ir.dtypes import FLOAT32, FLOAT64, INT64
from graphcore.ir.ops.movement import offsets, replaced

MAX_NARROW_TERMS = 256
"""A float32 scatter-add of up to this many updates cannot drift far. More are summed in float64."""

MAX_WIDENED_BINS = 1 << 16
"""So few elements are widened whole, as that copy stays in the cache."""


def lower_pieces(node: Node, buffers: Mapping[Node, Buffer]) -> Iterator[ir.Kernel]:
    """The kernels that write `node`'s buffer, in the order that they must run."""
    target, (first, *others) = buffers[node], node.operands
    if node.op is ops.concatenate:
        axis = node.attrs["axis"]
        for part, start in zip(node.operands, offsets(node.operands, axis), strict=True):
            yield copy(part, target, buffers, replaced((0,) * node.ndim, axis, start))
    elif node.op is ops.update_slice:
        yield copy(first, target, buffers)
        yield copy(others[0], target, buffers, node.attrs["starts"], node.attrs["steps"])
    elif not _may_drift(node):
        yield copy(first, target, buffers)
        yield _scatter(node, others[0], target, buffers)
    elif isinstance(size := node.spec.size, int) and size <= MAX_WIDENED_BINS:
        sums = Buffer(TensorSpec(node.shape, FLOAT64))
        yield copy(first, sums, buffers)
        yield _scatter(node, others[0], sums, buffers)
        yield copy(node, target, {node: sums})
    else:
        yield from _scatter_by_owners(node, buffers)


def copy(
    node: Node,
    target: Buffer,
    buffers: Mapping[Node, Buffer],
    starts: Sequence[Size] | None = None,
    steps: Sequence[int] | None = None,
) -> ir.Kernel:
    """The kernel that writes `node` to all of `target`, or to a slice of it."""
    values = e.reading(buffers)
    rows, index = values.axes("i", node.shape)
    value = e.converted(values.read(node, index), target.spec.dtype)
    offset = e.flat(index, node.shape)
    if starts is not None:
        places = zip(index, starts, steps or (1,) * node.ndim, strict=True)
        offset = e.flat([start + i * step for i, start, step in places], target.spec.shape)
    return ir.Kernel(rows, (ir.Store(target, offset, value),), values.op_names)


def _scatter(
    node: Node, updates: Node, target: Buffer, buffers: Mapping[Node, Buffer]
) -> ir.Kernel:
    """Indices may repeat, so they are taken in order; the axes not indexed are the rows."""
    indices, adds = node.operands[2:], node.op is ops.scatter_add
    values = e.reading(buffers)
    rows, rest = values.axes("i", updates.shape[indices[0].ndim :])
    turns, turn = values.axes("k", indices[0].shape)
    place, inside = values.selected(node, indices, node.attrs["axes"], turn + rest, None)
    value = values.read(updates, turn + rest)
    value = e.converted(value, dtypes.compute_dtype(target.spec.dtype)) if adds else value
    write = ir.Store(target, e.flat(place, node.shape), value, inside, adds)
    values.computed[node] = None
    return ir.Kernel(rows, (ir.Loop(turns, (), (write,), ordered=True),), values.op_names)


def _may_drift(node: Node) -> bool:
    if node.op is not ops.scatter_add or not dtypes.is_float(node.dtype) or node.dtype == FLOAT64:
        return False
    terms = node.operands[2].spec.size
    return not isinstance(terms, int) or terms > (MAX_NARROW_TERMS if node.dtype == FLOAT32 else 1)


def _scatter_by_owners(node: Node, buffers: Mapping[Node, Buffer]) -> Iterator[ir.Kernel]:
    """A scatter-add in float64 whose cost is that of the updates, however large the target.

    The last update of each place owns it. Updates are summed into their owners' rows, and the rows
    are then added to the target: all but the owners' are still -0.0, which changes nothing.
    """
    base, updates, *indices = node.operands
    shape, every = indices[0].shape, tuple(range(len(indices)))
    count = dims.product(shape)
    turns = ops.reshaped(ops.iota(shape=(count,), axis=0), shape)
    places = TensorSpec([node.shape[axis] for axis in node.attrs["axes"]], INT64)
    owners = ops.scatter_set(ops.filled(places, 0), turns, *indices, axes=every)
    zeros = ops.filled(TensorSpec((count, *updates.shape[len(shape) :]), FLOAT64), -0.0)
    wide = ops.converted(updates, FLOAT64)
    sums = ops.scatter_add(zeros, wide, ops.gather(owners, *indices, axes=every), axes=(0,))

    known = ChainMap({x: Buffer(x.spec) for x in (owners, sums)}, buffers)  # type: ignore[arg-type]
    yield _scatter(owners, turns, known[owners], known)  # Only places that it writes are read.
    yield copy(zeros, known[sums], known)
    yield _scatter(sums, wide, known[sums], known)
    yield copy(base, known[node], known)
    yield _scatter(node, ops.reshaped(sums, updates.shape), known[node], known)
