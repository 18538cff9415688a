"""Lowers copies, and the ops that are made of them: concatenations, and updates of slices."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from graphcore.compilers.kernels import expressions as e
from graphcore.compilers.kernels import kir
from graphcore.compilers.kernels.kir import Buffer
from graphcore.ir import Node, Size, ops
from graphcore.ir.ops.movement import offsets, replaced
from graphcore.ir.ops.views import flat


def lower_assembly(node: Node, buffers: Mapping[Node, Buffer]) -> Iterator[kir.Kernel]:
    """The kernels that write `node`'s buffer, in the order that they must run."""
    target, (first, *others) = buffers[node], node.operands
    if node.op is ops.concatenate:
        axis = node.attrs["axis"]
        for part, start in zip(node.operands, offsets(node.operands, axis), strict=True):
            yield copy(part, target, buffers, replaced((0,) * node.ndim, axis, start))
    elif node.op is ops.update_slice:
        yield copy(first, target, buffers)
        yield copy(others[0], target, buffers, node.attrs["starts"], node.attrs["steps"])
    else:
        raise e.unsupported(node)


def copy(
    node: Node,
    target: Buffer,
    buffers: Mapping[Node, Buffer],
    starts: Sequence[Size] | None = None,
    steps: Sequence[int] | None = None,
) -> kir.Kernel:
    """The kernel that writes `node` to all of `target`, or to a slice of it."""
    values = e.reading(buffers)
    rows, index = values.axes("i", node.shape)
    value = e.converted(values.read(node, index), target.spec.dtype)
    offset = flat(index, node.shape)
    if starts is not None:
        places = zip(index, starts, steps or (1,) * node.ndim, strict=True)
        offset = e.offset_in(target, [start + i * step for i, start, step in places])
    return values.kernel(rows, kir.Store(target, offset, value))
