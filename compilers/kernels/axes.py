"""Reshapes a kernel's loops to suit its memory: splits away divisions, and merges what is dense."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

from graphcore.compilers.kernels import kir
from graphcore.compilers.kernels.substitution import substituted
from graphcore.ir import Size, dims
from graphcore.ir.dims import Axis, Unknown

Change = tuple[Mapping[Unknown, Size], Mapping[Axis, Sequence[Axis]]]
"""What some axes become in the indices, and in the lists of loops."""


def simplify_axes(kernel: kir.Kernel) -> kir.Kernel:
    taken = set(itertools.chain(*_nests(kernel)))
    names = (f"j{number}" for number in itertools.count() if Axis(f"j{number}", 0) not in taken)
    while change := _split(kernel, names) or _reorder(kernel) or _merge(kernel, names):
        kernel = substituted(kernel, *change)
    return kernel


def _reorder(kernel: kir.Kernel) -> Change | None:
    """Makes loops that may run in any order follow the memory of buffers that are not row-major."""
    accesses: list[kir.Store | kir.Load] = [*kernel.stores, *kernel.loads]
    indices = [access.index for access in accesses if access.buffer.order]

    def distance(axis: Axis) -> float:
        index = next((index for index in indices if axis in dims.unknowns(index)), 0)
        stride = kir.stride(index, axis)
        return math.inf if stride is None or stride == 0 else abs(dims.estimate(stride))

    for nest in [kernel.rows, *(x.axes for x in kernel.loops if not x.ordered)] if indices else []:
        if (order := tuple(sorted(nest, key=distance, reverse=True))) != nest:
            return {}, {old: (new,) for old, new in zip(nest, order, strict=True)}
    return None


def _nests(kernel: kir.Kernel) -> list[tuple[Axis, ...]]:
    return [kernel.rows, *(loop.axes for loop in kernel.loops)]


def _split(kernel: kir.Kernel, names: Iterator[str]) -> Change | None:
    """Splits an axis to remove a division: with `i` written as `4*a + b`, `i // 4` is `a`."""
    divisions = _divisions(kernel.indices)
    for division, axis in itertools.product(divisions, itertools.chain(*_nests(kernel))):
        scale = kir.stride(division.left, axis)
        if scale is None or scale == 0 or axis.extent == 0:
            continue
        size, rest = dims.split_multiple(
            division.right, abs(scale) if isinstance(scale, int) else scale
        )
        if rest != 0 or size in (1, axis.extent) or not dims.is_nonnegative(size):
            continue
        count, rest = dims.split_multiple(axis.extent, size)
        if rest == 0 and dims.is_nonnegative(count):
            outer, inner = Axis(next(names), count), Axis(next(names), size)
            values: dict[Unknown, Size] = {axis: outer.dim * size + inner.dim}
            after = _divisions([dims.substitute(index, values) for index in kernel.indices])
            if sum(outer in other.unknowns for other in after) < sum(
                axis in other.unknowns for other in divisions
            ):
                return values, {axis: (outer, inner)}
    return None


def _divisions(indices: Sequence[Size]) -> list[dims.BinaryOp]:
    return sorted({x for index in indices for x in dims.binary_ops(index) if x.function == "//"})


def _merge(kernel: kir.Kernel, names: Iterator[str]) -> Change | None:
    """Merges neighbouring loops where every index steps through both as through one."""
    for nest in _nests(kernel):
        for outer, inner in itertools.pairwise(nest):
            if all(_is_dense(index, outer, inner) for index in kernel.indices):
                merged = Axis(next(names), outer.extent * inner.extent)
                return {outer: 0, inner: merged.dim}, {outer: (), inner: (merged,)}
    return None


def _is_dense(index: Size, outer: Axis, inner: Axis) -> bool:
    step, rest = dims.split_multiple(index, inner.dim)
    rest -= step * inner.extent * outer.dim
    return {outer, inner}.isdisjoint(dims.unknowns(step) | dims.unknowns(rest))
