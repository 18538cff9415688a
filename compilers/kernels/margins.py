"""Lowers a pad whose operand is written straight into it, so that only its zeros are left."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from graphcore.compilers.kernels import expressions as e
from graphcore.compilers.kernels import kir
from graphcore.compilers.kernels.copies import lies_in
from graphcore.ir import Node, Shape, dims
from graphcore.ir.ops.movement import replaced


def holds_its_operand(pad: Node, buffers: Mapping[Node, kir.Buffer]) -> bool:
    part = buffers.get(pad.operands[0])
    return pad in buffers and lies_in(part, buffers[pad], pad.attrs["starts"])


def lower_margins(pad: Node, target: kir.Buffer) -> kir.Kernel:
    """Returns the kernel that writes the zeros. Its rows are the axes that are not padded."""
    values, sizes = e.reading({}), zip(pad.operands[0].shape, pad.shape, strict=True)
    rows, row = values.axes("i", [inner if inner == outer else 1 for inner, outer in sizes])
    loops = []
    for corner, shape in _margins(pad):
        axes, index = values.axes("k", shape)
        place = tuple(map(dims.total, zip(row, index, corner, strict=True)))
        loops.append(kir.Loop(axes, (), (e.store(target, place, e.constant(pad.dtype, 0)),)))
    values.computed[pad] = None
    return values.kernel(rows, *loops)


def _margins(pad: Node) -> Iterator[tuple[Shape, Shape]]:
    """Yields the corner and the shape of each margin of a row. No two overlap."""
    starts, sizes = pad.attrs["starts"], list(zip(pad.operands[0].shape, pad.shape, strict=True))
    # What is left to fill, as the margins are taken off one axis after another.
    corner: Shape = (0,) * pad.ndim
    box = tuple(1 if inner == outer else outer for inner, outer in sizes)
    for axis, (inner, outer) in enumerate(sizes):
        if inner == outer:
            continue
        end = starts[axis] + inner
        for first, width in (0, starts[axis]), (end, outer - end):
            if width != 0:
                yield replaced(corner, axis, first), replaced(box, axis, width)
        corner, box = replaced(corner, axis, starts[axis]), replaced(box, axis, inner)
