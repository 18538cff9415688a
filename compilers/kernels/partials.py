"""Splits a long reduction with few results into parts, which can run at once.

The parts depend on the sizes alone, so the result is the same with any number of threads.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from graphcore.compilers.kernels import expressions as e
from graphcore.compilers.kernels import kir
from graphcore.compilers.kernels.contraction import as_contraction, extent
from graphcore.compilers.kernels.substitution import substituted
from graphcore.ir import Size, TensorSpec, dims, dtypes, ops
from graphcore.ir.dims import Axis
from graphcore.ir.ops.views import Index

PARTS = 32

MAX_RESULTS, MAX_MATRIX_RESULTS = 256, 1 << 15
"""A reduction with more results than this is not split. A matrix product has large tiles."""

MIN_TERMS = 1 << 12
MIN_WORK = 1 << 17
"""A reduction with fewer terms for each result, or in all, does not repay two more kernels."""

TERMS_PER_RESULT = 16
"""A matrix product is split if K is long beside its result, which is otherwise easier to share."""

MIN_PART = 1 << 10
"""The fewest terms in a part, beside which storing its result costs little."""

MAX_PART = 1 << 20
"""The most, since a call can pause for Ctrl-C only between parts."""


def split_reductions(kernel: kir.Kernel) -> Iterator[kir.Kernel]:
    """Yields the kernel, or else those for the whole parts, for the rest, and to combine them."""
    if not _is_worth_splitting(kernel):
        yield kernel
        return
    [loop], rows = kernel.loops, kernel.rows
    axis, length = loop.axes[0], _part_length(kernel)
    whole, rest = axis.extent // length, axis.extent % length
    shape = whole + int(rest != 0), *(row.extent for row in rows)
    partials = [kir.Buffer(TensorSpec(shape, dtypes.compute_dtype(x.dtype))) for x in loop.carried]

    def index(part: Size) -> Index:
        return part, *(row.dim for row in rows)

    def reducing(parts: tuple[Axis, ...], part: Size, steps: Size) -> kir.Kernel:
        reductions = tuple(replace(x, dtype=dtypes.compute_dtype(x.dtype)) for x in loop.carried)
        stores = (e.store(b, index(part), x) for b, x in zip(partials, reductions, strict=True))
        plain = replace(
            kernel, rows=(*parts, *rows), body=(replace(loop, carried=reductions), *stores)
        )
        step = Axis("step", steps)
        return substituted(plain, {axis: part * length + step.dim}, {axis: (step,)})

    part = Axis("part", whole)
    yield reducing((part,), part.dim, length)
    if rest != 0:
        yield reducing((), whole, rest)
    part = Axis("part", shape[0])
    totals: dict[kir.Value, kir.Reduce | kir.Scan] = {
        reduction: replace(reduction, operands=(e.load(buffer, index(part.dim)),))
        for reduction, buffer in zip(loop.carried, partials, strict=True)
    }
    body = kir.Loop((part,), tuple(totals.values()), ()), *kernel.body[1:]
    yield substituted(replace(kernel, body=body), {}, {}, totals)


def _is_worth_splitting(kernel: kir.Kernel) -> bool:
    """Whether parts would repay. Never for a product, whose parts could overflow by themselves."""
    match kernel.loops:
        case [kir.Loop(_, carried, (), False)] if carried and kernel.body[0] is kernel.loops[0]:
            if not all(isinstance(x, kir.Reduce) and x.combine is not ops.mul for x in carried):
                return False
            terms, results = _terms(kernel), dims.estimate(extent(kernel.rows))
            most = MAX_RESULTS
            if as_contraction(kernel):
                most = min(MAX_MATRIX_RESULTS, terms * PARTS // TERMS_PER_RESULT)
            is_long = terms >= MIN_TERMS and terms * results >= MIN_WORK
            return results <= most and (is_long or _is_unbounded(kernel))
    return False


def _is_unbounded(kernel: kir.Kernel) -> bool:
    """Whether a lone sum may outgrow all that it reads, as one over pairs does, and take hours."""
    terms = extent(kernel.loops[0].axes)
    if kernel.rows or isinstance(terms, int):
        return False
    return all(_degree(buffer.spec.size) < _degree(terms) for buffer in kernel.read)


def _degree(size: Size) -> int:
    return max(map(len, dims.terms(size)), default=0)


def _terms(kernel: kir.Kernel) -> int:
    return dims.estimate(extent(kernel.loops[0].axes))


def _part_length(kernel: kir.Kernel) -> int:
    """How many steps of the outermost axis make a part. It leaves no rest, if it can."""
    outer, *inner = kernel.loops[0].axes
    wanted = min(max(_terms(kernel) / PARTS, MIN_PART), MAX_PART)
    length = math.ceil(wanted / max(dims.estimate(extent(inner)), 1))
    if isinstance(count := outer.extent, int):
        return next((n for n in range(length, length // 2, -1) if count % n == 0), length)
    return length
