"""Steps that the rules of several families take with their operands."""

from __future__ import annotations

from collections.abc import Sequence

from graphcore.ir import Dim, Size, dims, ops
from graphcore.language.tensor import Tensor


def along(x: Tensor, axis: int, ndim: int) -> Tensor:
    """The vector `x` on `axis` of `ndim`, so that it broadcasts over the others."""
    return x.reshape(x.size, *[1] * (ndim - axis - 1))


def sliced(x: Tensor, axis: int, start: Size, length: Size, step: int = 1) -> Tensor:
    if (start, length, step) == (0, x.shape[axis], 1):
        return x
    return x.graph.core.wrap(ops.sliced(x.node, axis, start, length, step))


def conformed(op: str, x: Tensor, shape: Sequence[Size]) -> Tensor:
    """`x`, whose sizes have to equal `shape`, though they may be written another way."""
    return x.graph.core.wrap(ops.conformed(x.node, tuple(shape), op))


def flattened(x: Tensor, axis: int) -> Tensor:
    """A matrix, with the axes before `axis` as its rows."""
    return x.reshape(dims.product(x.shape[:axis]), dims.product(x.shape[axis:]))


def aligned(op: str, *tensors: Tensor) -> list[Tensor]:
    """Operands that will broadcast, with the plainest way to write each size that they share.

    So `min(length, 512)`, from a slice of a table, does not spread to all that follows it.
    """
    plainest: dict[int, Size] = {}
    for x in tensors:
        for axis, size in enumerate(x.shape, -x.ndim):
            if isinstance(size, Dim):
                plainest[axis] = min(plainest.get(axis, size), size, key=_intricacy)

    def shape(x: Tensor) -> list[Size]:
        return [plainest[a] if isinstance(n, Dim) else n for a, n in enumerate(x.shape, -x.ndim)]

    return [conformed(op, x, shape(x)) for x in tensors]


def _intricacy(size: Size) -> int:
    return len(list(dims.binary_ops(size)))
