"""Lowers the ops whose result is written piece by piece: concatenations, and partial updates."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from graphcore.compilers.kernels import expressions as e
from graphcore.compilers.kernels import ir
from graphcore.compilers.kernels.ir import Buffer
from graphcore.ir import Node, Size, TensorSpec, dims, dtypes, ops
from graphcore.ir.dtypes import FLOAT64, DType
from graphcore.ir.ops.movement import offsets, replaced

MAX_WIDENED_BINS = 1 << 16
"""A float32 scatter-add into up to this many new bins is summed in float64. Few bins take many
terms each, which would drift, and for so few the wider copy stays in the cache."""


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
    elif (wide := _accumulation_dtype(node)) == node.dtype:
        yield copy(first, target, buffers)
        yield _scatter(node, target, buffers)
    else:
        sums = Buffer(TensorSpec(node.shape, wide))
        yield copy(first, sums, buffers)
        yield _scatter(node, sums, buffers)
        yield copy(node, target, {node: sums})


def copy(
    node: Node,
    target: Buffer,
    buffers: Mapping[Node, Buffer],
    starts: Sequence[Size] | None = None,
    steps: Sequence[int] | None = None,
) -> ir.Kernel:
    """The kernel that writes `node` to all of `target`, or to a slice of it."""
    values = _reading(buffers)
    rows, index = values.axes("i", node.shape)
    value = e.converted(values.read(node, index), target.spec.dtype)
    offset = e.flat(index, node.shape)
    if starts is not None:
        places = zip(index, starts, steps or (1,) * node.ndim, strict=True)
        offset = e.flat([start + i * step for i, start, step in places], target.spec.shape)
    return ir.Kernel(rows, (ir.Store(target, offset, value),), values.op_names)


def _scatter(node: Node, target: Buffer, buffers: Mapping[Node, Buffer]) -> ir.Kernel:
    """Indices may repeat, so they are taken in order; the axes not indexed are the rows."""
    _, updates, *indices = node.operands
    values = _reading(buffers)
    rows, rest = values.axes("i", updates.shape[indices[0].ndim :])
    turns, turn = values.axes("k", indices[0].shape)
    place, inside = values.selected(node, indices, node.attrs["axes"], turn + rest, None)
    write = e.store(target, place, values.read(updates, turn + rest))
    write = replace(write, guard=inside, adds=node.op is ops.scatter_add)
    values.computed[node] = None
    return ir.Kernel(rows, (ir.Loop(turns, (), (write,), ordered=True),), values.op_names)


def _accumulation_dtype(node: Node) -> DType:
    if node.op is not ops.scatter_add or not dtypes.is_float(node.dtype):
        return node.dtype
    few = node.operands[0].op is ops.full and dims.estimate(node.spec.size) <= MAX_WIDENED_BINS
    return FLOAT64 if few else dtypes.compute_dtype(node.dtype)


def _reading(buffers: Mapping[Node, Buffer]) -> e.Expressions:
    return e.Expressions(
        lambda node, index, guard: e.load(buffers[node], index, guard) if node in buffers else None
    )
