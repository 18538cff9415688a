"""`pad`, which extends a tensor with a constant or with its own elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from graphcore.errors import DTypeError, ShapeError, UsageError
from graphcore.ir import Node, Size, TensorSpec, dims, dtypes, ops
from graphcore.ir.dtypes import BOOL
from graphcore.ir.ops.movement import replaced
from graphcore.language.functions.arguments import as_list, choice, count_of, is_sequence
from graphcore.language.functions.gathering import taken
from graphcore.language.functions.joining import joined
from graphcore.language.functions.naming import operation
from graphcore.language.functions.operands import Operand, node_of, size_filled, stretched, unwrap
from graphcore.language.tensor import Tensor

__all__ = ["pad"]

Widths = Sequence[tuple[Size, Size]]
"""How many elements to add before and after each of the last axes."""

MODES = "constant", "edge", "reflect", "symmetric", "wrap"


def zero_padded(x: Node, widths: Widths) -> Node:
    widths = [(0, 0)] * (x.ndim - len(widths)) + list(widths)
    if all(width == (0, 0) for width in widths):
        return x
    shape = tuple(size + a + b for size, (a, b) in zip(x.shape, widths, strict=True))
    return ops.pad(x, starts=tuple(a for a, _ in widths), steps=(1,) * x.ndim, shape=shape)


@operation
def pad(x: Tensor, pad_width: Any, mode: str = "constant", constant_values: Operand = 0) -> Tensor:
    """`x` with more elements at both ends of each axis, as `numpy.pad`.

    `pad_width`, and `constant_values`, is one value, a `(before, after)` pair, or a pair for each
    axis. A width may be a dim. `mode` is "constant", "edge", "reflect", "symmetric" or "wrap".
    """
    node, mode = unwrap("pad", x), choice("pad", "the mode", mode, MODES)
    widths = [
        (count_of("pad", "a width", before), count_of("pad", "a width", after))
        for before, after in _pairs("pad_width", pad_width, node)
    ]
    for width in (width for pair in widths for width in pair):
        node = ops.requiring(node, 0, width, f"pad: the width {width} is negative")

    if mode != "constant":
        if not (isinstance(constant_values, int) and constant_values == 0):
            raise UsageError(f"pad: the mode {mode!r} takes no constant_values")
        for axis, (before, after) in enumerate(widths):
            if (before, after) != (0, 0):
                complaint = f"pad: cannot extend the empty axis {axis} of {x.spec} in mode {mode!r}"
                node = ops.requiring(node, 1, x.shape[axis], complaint)
                node = _extended(node, axis, before, after, mode)
    elif not is_sequence(constant_values):
        node = _surrounded(node, widths, _constant(x, constant_values))
    else:
        for axis, values in enumerate(_pairs("constant_values", constant_values, node)):
            head, tail = (
                stretched("pad", _constant(x, value), replaced(node.shape, axis, width))
                for value, width in zip(values, widths[axis], strict=True)
            )
            node = joined([head, node, tail], axis)
    return x.graph.core.wrap(node)


def _pairs(what: str, given: Any, x: Node) -> list[tuple[Any, Any]]:
    """`given` broadcast to a pair for each axis."""
    rows = given if is_sequence(given) and any(map(is_sequence, given)) else [given]
    rows = [as_list(row) for row in rows]
    if len(rows) not in (1, x.ndim) or any(len(row) not in (1, 2) for row in rows):
        raise ShapeError(
            f"pad: {what} must be one value, a (before, after) pair, or a pair for each axis of "
            f"{x.spec}, not {given!r}"
        )
    return [(row[0], row[-1]) for row in rows] * (x.ndim if len(rows) == 1 else 1)


def _constant(x: Tensor, value: Operand) -> Node:
    if isinstance(value, int) and x.dtype == BOOL:
        value = bool(value)
    node = node_of(x.graph, value, "pad", like=x.dtype)
    if node.ndim or dtypes.rank(node.dtype) > dtypes.rank(x.dtype):
        raise DTypeError(f"pad: needs a scalar that fits {x.spec} to pad with, not {node.spec}")
    return ops.converted(node, x.dtype)


def _surrounded(x: Node, widths: Widths, value: Node) -> Node:
    padded, fixed = zero_padded(x, widths), ops.fill_value(value)
    if fixed == 0 and math.copysign(1, fixed) > 0:
        return padded
    inside = zero_padded(ops.filled(TensorSpec(x.shape, BOOL), True), widths)
    return ops.where(inside, padded, stretched("pad", value, padded.shape))


def _extended(x: Node, axis: int, before: Size, after: Size, mode: str) -> Node:
    """`x` padded along one axis with its own elements."""
    size = x.shape[axis]
    skip = int(mode == "reflect")  # A reflection leaves out the end that it turns on.
    if mode == "edge":
        head, tail = (
            ops.broadcasted(ops.sliced(x, axis, at, 1), replaced(x.shape, axis, width))
            for at, width in [(0, before), (size - 1, after)]
        )
    elif not all(dims.is_nonnegative(size - skip - width) for width in (before, after)):
        return taken(x, _periodic_positions(size, before, after, mode), axis)
    elif mode == "wrap":
        head, tail = ops.sliced(x, axis, size - before, before), ops.sliced(x, axis, 0, after)
    else:
        head = ops.sliced(x, axis, before - 1 + skip, before, -1)
        tail = ops.sliced(x, axis, size - 1 - skip, after, -1)
    return joined([head, x, tail], axis)


def _periodic_positions(size: Size, before: Size, after: Size, mode: str) -> Node:
    """Where each element comes from, when the padding may be wider than the axis."""
    shape = (before + size + after,)
    period = {"wrap": size, "symmetric": size * 2, "reflect": size * 2 - 2}[mode]
    offset = ops.iota(shape=shape, axis=0) - size_filled(shape, before)
    phase = ops.mod(offset, size_filled(shape, dims.maximum(period, 1)))
    if mode == "wrap":
        return phase
    return ops.minimum(phase, size_filled(shape, period - int(mode == "symmetric")) - phase)
