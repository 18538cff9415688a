"""Functions that join tensors along an axis, and cut one into parts."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from graphcore.errors import DTypeError, ShapeError, UsageError
from graphcore.ir import Node, ops
from graphcore.language.functions.arguments import integer, is_sequence, one_axis
from graphcore.language.functions.naming import operation
from graphcore.language.functions.operands import Operand, common_size, graph_of, promoted, unwrap
from graphcore.language.functions.slices import span
from graphcore.language.tensor import Tensor

if TYPE_CHECKING:
    from graphcore.language.graph import Graph

__all__ = ["concatenate", "split", "stack"]


def _parts(op: str, tensors: Iterable[Operand]) -> tuple[Graph, list[Node]]:
    if not np.iterable(tensors):
        raise DTypeError(f"{op}: takes a sequence of tensors, not {tensors!r}")
    if not (listed := list(tensors)):
        raise UsageError(f"{op}: needs at least one tensor")
    return graph_of(op, listed), promoted(op, listed)


def _alike(op: str, parts: Sequence[Node], but: int | None) -> list[Node]:
    """`parts` with the same sizes on every axis but one."""
    columns = zip(*(part.shape for part in parts), strict=False)
    found = (0 if axis == but else common_size(column) for axis, column in enumerate(columns))
    sizes = [size for size in found if size is not None]
    if any(part.ndim != len(sizes) for part in parts):
        specs = ", ".join(dict.fromkeys(str(part.spec) for part in parts))
        rule = "be the same" if but is None else f"differ on axis {but} alone"
        raise ShapeError(f"{op}: cannot join {specs}: the shapes must {rule}")
    return [
        ops.conformed(x, tuple(x.shape[a] if a == but else n for a, n in enumerate(sizes)), op)
        for x in parts
    ]


def joined(parts: Sequence[Node], axis: int) -> Node:
    return parts[0] if len(parts) == 1 else ops.concatenate(*parts, axis=axis)


@operation
def concatenate(tensors: Iterable[Operand], axis: int | None = 0) -> Tensor:
    """The tensors end to end along `axis`, or else flattened."""
    graph, parts = _parts("concatenate", tensors)
    if axis is None:
        parts, axis = [ops.reshaped(part, (part.spec.size,)) for part in parts], 0
    axis = one_axis("concatenate", parts[0], axis)
    return graph.core.wrap(joined(_alike("concatenate", parts, but=axis), axis))


@operation
def stack(tensors: Iterable[Operand], axis: int = 0) -> Tensor:
    """Tensors of one shape, side by side along a new `axis`."""
    graph, parts = _parts("stack", tensors)
    axis = one_axis("stack", parts[0], axis, parts[0].ndim + 1)
    parts = _alike("stack", parts, but=None)
    shape = (*parts[0].shape[:axis], 1, *parts[0].shape[axis:])
    return graph.core.wrap(joined([ops.reshaped(part, shape) for part in parts], axis))


@operation
def split(x: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """`x` in that many equal parts along `axis`, or else cut before each of the indices."""
    node = unwrap("split", x)
    axis = one_axis("split", node, axis)
    if is_sequence(indices_or_sections):
        bounds = pairwise([None, *indices_or_sections, None])
        cuts = [span("split", node, axis, slice(start, stop)) for start, stop in bounds]
        return [x.graph.core.wrap(ops.sliced(whole, axis, *part)) for whole, part in cuts]

    sections, size = integer("split", "the number of parts", indices_or_sections, 1), x.shape[axis]
    complaint = f"split: axis {axis} of {x.spec} does not divide into {sections} equal parts"
    node, length = ops.requiring(node, size % sections, 0, complaint), size // sections
    return [
        x.graph.core.wrap(ops.sliced(node, axis, at * length, length)) for at in range(sections)
    ]
