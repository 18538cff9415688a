"""Recognises a kernel as a product of matrices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeGuard

from graphcore.compilers.kernels import kir
from graphcore.ir import Size, dims, dtypes
from graphcore.ir.dims import Axis
from graphcore.ir.dtypes import DType

MAX_TAPS = 64
"""Trailing summed axes with this few points in all, as a convolution has, are never split."""

LONG_K = 256
"""Beside so long a sum, it matters less how the result is stored than how the operands are read."""

_Side = tuple[kir.Value, Sequence[Axis]]


def extent(axes: Sequence[Axis]) -> Size:
    return dims.product(axis.extent for axis in axes)


def flat_stride(index: Size, axes: Sequence[Axis]) -> Size | None:
    """How far `index` moves for each point of `axes`, or None if that varies."""
    step = kir.stride(index, axes[-1])
    if step is None:
        return None
    outer = enumerate(axes[:-1], 1)
    is_even = all(kir.stride(index, axis) == step * extent(axes[at:]) for at, axis in outer)
    return step if is_even else None


@dataclass(frozen=True)
class Contraction:
    """`reduction[batch, rows, columns]` sums `left[batch, rows, k] * right[batch, k, columns]`.

    Each of those may be several axes. K is `k_axes`, and then `taps`.
    """

    reduction: kir.Reduce
    left: kir.Value
    right: kir.Value
    batch: Sequence[Axis]
    rows: Sequence[Axis]
    columns: Sequence[Axis]
    k_axes: Sequence[Axis]
    taps: Sequence[Axis]
    epilogue: Sequence[kir.Store | kir.Check]

    @property
    def summed(self) -> list[Axis]:
        return [*self.k_axes, *self.taps]

    @property
    def dtype(self) -> DType:
        """That of the sums. Narrower integers are the low bits of 32."""
        dtype = dtypes.compute_dtype(self.reduction.dtype)
        return dtype if dtype.itemsize >= dtypes.INT32.itemsize else dtypes.INT32


def as_contraction(
    kernel: kir.Kernel, vectors: bool = False, integers: bool = False
) -> Contraction | None:
    """Recognises a product of matrices.

    With `vectors`, one side may be a vector. There are then no rows. Without `integers`,
    it has to be of floats.
    """
    match kernel.body:
        case [kir.Loop(axes, [kir.Reduce(operands=[left, right]) as reduction], ()), *rest]:
            epilogue = [each for each in rest if isinstance(each, kir.Store | kir.Check)]
        case _:
            return None
    if (
        not (axes and kernel.stores and (integers or dtypes.is_float(reduction.dtype)))
        or extent(axes) == 0
    ):
        return None
    rows = [axis for axis in kernel.rows if axis in left.varies - right.varies]
    columns = [axis for axis in kernel.rows if axis in right.varies - left.varies]
    if not (any if vectors else all)([rows, columns]) or len(epilogue) < len(rest):
        return None
    if not columns or (rows and _swaps_sides(kernel, axes, (left, rows), (right, columns))):
        left, right, rows, columns = right, left, columns, rows
    batch = [axis for axis in kernel.rows if axis not in rows + columns]
    outer = len(axes)
    while outer > 1 and isinstance(taps := extent(axes[outer - 1 :]), int) and taps <= MAX_TAPS:
        outer -= 1
    return Contraction(
        reduction, left, right, batch, rows, columns, axes[:outer], axes[outer:], epilogue
    )


def _swaps_sides(kernel: kir.Kernel, summed: Sequence[Axis], left: _Side, right: _Side) -> bool:
    """Whether `left` had better have the columns: the result is stored along its axes.

    But the windows of a filter's gradient are best read where they lie, as rows.
    """
    if dims.estimate(extent(summed)) >= LONG_K:
        for windows, other in (left, right), (right, left):
            if _is_window(*windows) and _is_dense(other[0], other[1]):
                return windows is right
    return any(kir.stride(kernel.stores[0].index, axis) == 1 for axis in left[1])


def _is_window(operand: kir.Value, axes: Sequence[Axis]) -> bool:
    """Whether a side has taps and channels, of an image with its channels last."""
    return len(axes) > 1 and _is_dense(operand, axes[-1:]) and bool(operand.buffer.order)


def _is_dense(operand: kir.Value, axes: Sequence[Axis]) -> TypeGuard[kir.Load]:
    is_plain = isinstance(operand, kir.Load) and not operand.inputs
    return is_plain and len(axes) == 1 and kir.stride(operand.index, axes[0]) == 1
