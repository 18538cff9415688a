"""Sums of products: `matmul` and its relatives."""

from __future__ import annotations

from collections.abc import Mapping

from graphcore.functions.operands import Operand, broadcast_shapes, common_size, graph_of, promoted
from graphcore.ir import Node, Size, ops
from graphcore.ir.dtypes import BOOL, INT64
from graphcore.ir.errors import ShapeError
from graphcore.ir.ops.contraction import LETTERS
from graphcore.tensor import Tensor


def matmul(a: Operand, b: Operand) -> Tensor:
    """The matrix product over the last two axes, broadcasting the others, as in NumPy."""
    x, y = promoted("matmul", [a, b])
    misfit = f"matmul: cannot multiply {x.spec} by {y.spec}"
    if not x.ndim or not y.ndim:
        raise ShapeError(f"{misfit}: a scalar has no axis to sum over; use `*`")
    inner = x.shape[-1], y.shape[-2:][0]
    if (depth := common_size(inner)) is None:
        raise ShapeError(f"{misfit}: the inner sizes, {inner[0]} and {inner[1]}, differ")
    if (batch := broadcast_shapes([x.shape[:-2], y.shape[:-2]])) is None:
        raise ShapeError(f"{misfit}: the batch sizes do not broadcast")

    labels = LETTERS[3 : 3 + len(batch)]
    rows, columns = "a" * (x.ndim > 1), "c" * (y.ndim > 1)
    sizes = dict(zip(labels, batch, strict=True)) | {
        "a": x.shape[-2:][0],
        "b": depth,
        "c": y.shape[-1],
    }
    out = labels + rows + columns
    x, left = labelled("matmul", x, (labels + rows + "b")[-x.ndim :], sizes)
    y, right = labelled("matmul", y, (labels + "b" + columns)[-y.ndim :], sizes)
    return graph_of("matmul", [a, b])._wrap(multiplied(x, left, y, right, out))


def labelled(op: str, x: Node, labels: str, sizes: Mapping[str, Size]) -> tuple[Node, str]:
    """`x` with each label's size, less the axes that only broadcast, and the labels it keeps."""
    pairs = list(zip(labels, x.shape, strict=True))
    kept = "".join(label for label, size in pairs if size != 1 or sizes[label] == 1)
    x = ops.reshaped(x, tuple(size for label, size in pairs if label in kept))
    return ops.conformed(x, tuple(sizes[label] for label in kept), op), kept


def multiplied(x: Node, left: str, y: Node, right: str, out: str) -> Node:
    """A contraction, of bools too."""
    if x.dtype != BOOL:
        return ops.contracted(x, left, y, right, out)
    return ops.contracted(ops.cast(x, dtype=INT64), left, ops.cast(y, dtype=INT64), right, out) > 0
