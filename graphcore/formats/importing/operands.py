"""Steps that the rules of several families take with their operands."""

from __future__ import annotations

from collections.abc import Sequence

from graphcore.ir import Dim, Size, dims, ops
from graphcore.language.tensor import Tensor


def along(x: Tensor, axis: int, ndim: int) -> Tensor:
    """Reshapes the vector `x` to lie on `axis` of `ndim`, to broadcast over the others."""
    return x.reshape(x.size, *[1] * (ndim - axis - 1))


def positions(x: Tensor, axis: int) -> Tensor:
    """Returns each element's position along `axis`, in a shape that broadcasts to that of `x`."""
    return along(x.graph.arange(x.shape[axis]), axis, x.ndim)


def sliced(x: Tensor, axis: int, start: Size, length: Size, step: int = 1) -> Tensor:
    return x.graph.core.wrap(ops.sliced(x.node, axis, start, length, step))


def conformed(op: str, x: Tensor, shape: Sequence[Size]) -> Tensor:
    """Gives `x` the sizes of `shape`, which have to equal its own but may be written otherwise."""
    return x.graph.core.wrap(ops.conformed(x.node, tuple(shape), op))


def checked(op: str, x: Tensor, holds: Tensor, message: str, error: str = "ValueError") -> Tensor:
    """Returns `x`, in a call that fails unless `holds` does everywhere."""
    node = ops.check(holds.node, error=error, message=f"{op}: {message}")
    return x.graph.core.wrap(ops.along_with(x.node, node))


def flattened(x: Tensor, axis: int) -> Tensor:
    """Reshapes `x` to a matrix, with the axes before `axis` as its rows."""
    return x.reshape(dims.product(x.shape[:axis]), dims.product(x.shape[axis:]))


def aligned(op: str, *tensors: Tensor) -> list[Tensor]:
    """Gives operands that will broadcast the simplest expression of each size that they share.

    So `min(length, 512)`, from a slice of a table, does not spread to all that follows it.
    """
    simplest: dict[int, Size] = {}
    for x in tensors:
        for axis, size in enumerate(x.shape, -x.ndim):
            if isinstance(size, Dim):
                simplest[axis] = min(simplest.get(axis, size), size, key=_complexity)

    def shape(x: Tensor) -> list[Size]:
        return [simplest[a] if isinstance(n, Dim) else n for a, n in enumerate(x.shape, -x.ndim)]

    return [conformed(op, x, shape(x)) for x in tensors]


def _complexity(size: Size) -> int:
    return len(list(dims.binary_ops(size)))
