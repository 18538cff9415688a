"""Lowers copies, and the ops that are made of them: concatenations, and updates of slices."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from graphcore.compilers.kernels import expressions as e
from graphcore.compilers.kernels import kir
from graphcore.compilers.kernels.kir import Buffer
from graphcore.ir import Node, Shape, Size, TensorSpec, ops
from graphcore.ir.ops.movement import offsets, replaced
from graphcore.ir.ops.views import flat


def lower_assembly(
    node: Node, buffers: Mapping[Node, Buffer], short: Callable[[Size], Size]
) -> Iterator[kir.Kernel]:
    """The kernels that write `node`'s buffer, in order. `short` gives a long size a name."""
    target, (first, *others) = buffers[node], node.operands
    if node.op is ops.concatenate:
        axis, shape = node.attrs["axis"], tuple(map(short, node.shape))
        start: Size = 0
        corner = (0,) * node.ndim
        for part, exact in zip(node.operands, offsets(node.operands, axis), strict=True):
            if not lies_in(buffers.get(part), target, replaced(corner, axis, exact)):
                yield copy(part, target, buffers, replaced(corner, axis, start), shape=shape)
            start = short(start + part.shape[axis])
    elif node.op is ops.update_slice:
        yield copy(first, target, buffers)
        yield copy(others[0], target, buffers, node.attrs["starts"], node.attrs["steps"])
    else:
        raise e.unsupported(node)


def lies_in(part: Buffer | None, whole: Buffer, starts: Shape) -> bool:
    """Whether `part` is the slice of `whole` at `starts`, and so needs no copy."""
    return isinstance(part, kir.Slice) and part.whole is whole and part.starts == starts


def copy(
    node: Node,
    target: Buffer,
    buffers: Mapping[Node, Buffer],
    starts: Sequence[Size] | None = None,
    steps: Sequence[int] | None = None,
    shape: Shape | None = None,
) -> kir.Kernel:
    """The kernel that writes `node` to `target`, or to a slice. `shape` may restate its sizes."""
    values = e.reading(buffers)
    rows, index = values.axes("i", node.shape)
    value = e.converted(values.read(node, index), target.spec.dtype)
    offset = flat(index, node.shape)
    if starts is not None:
        places = zip(index, starts, steps or (1,) * node.ndim, strict=True)
        place = tuple(start + i * step for i, start, step in places)
        if isinstance(target, kir.Slice):
            return values.kernel(rows, e.store(target, place, value))
        offset = e.offset_in(replace(target, spec=TensorSpec(shape)) if shape else target, place)
    return values.kernel(rows, kir.Store(target, offset, value))


def copy_flat(
    node: Node, target: Buffer, buffers: Mapping[Node, Buffer], start: Size
) -> kir.Kernel:
    """The kernel that writes `node` in row-major order, from the element `start` of `target`."""
    kernel = copy(node, target, buffers)
    [store] = kernel.stores
    return replace(kernel, body=(replace(store, index=store.index + start),))
