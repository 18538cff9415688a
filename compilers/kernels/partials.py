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

MIN_COLUMN_ELEMENTS = 1 << 17
"""A smaller tensor stays in the cache while a loop strides down its columns."""

COLUMN_PART, MIN_COLUMN_PART = 1 << 13, 64
"""A part of a larger one is as many elements as a first-level cache holds, so that its rows all
find them there. But it has at least so many terms."""

MAX_COLUMN_GROWTH = 4
"""A part grows, up to so many times, where it has a result to store for each tap of a filter."""

MAX_GUESSED_PART = 1 << 14
"""The most, if dims decide their number: a call below the guess should still have several."""

MAX_PART = 1 << 20
"""The most, since a call can pause for Ctrl-C only between parts."""


def split_reductions(kernel: kir.Kernel) -> Iterator[kir.Kernel]:
    """Yields the kernel, or else those for the whole parts, for the rest, and to combine them."""
    if not _is_worth_splitting(kernel):
        yield kernel
        return
    [loop], rows = kernel.loops, kernel.rows
    at, length = _cut(kernel)
    outer, axis = loop.axes[:at], loop.axes[at]
    whole, rest = axis.extent // length, axis.extent % length
    counts = *(each.extent for each in outer), whole + int(rest != 0)
    shape = *counts, *(row.extent for row in rows)
    partials = [kir.Buffer(TensorSpec(shape, dtypes.compute_dtype(x.dtype))) for x in loop.carried]

    def index(part: Size) -> Index:
        return *(each.dim for each in outer), part, *(row.dim for row in rows)

    def reducing(parts: tuple[Axis, ...], part: Size, steps: Size) -> kir.Kernel:
        reductions = tuple(replace(x, dtype=dtypes.compute_dtype(x.dtype)) for x in loop.carried)
        stores = (e.store(b, index(part), x) for b, x in zip(partials, reductions, strict=True))
        own = replace(loop, axes=loop.axes[at:], carried=reductions)
        plain = replace(kernel, rows=(*outer, *parts, *rows), body=(own, *stores))
        step = Axis("step", steps)
        return substituted(plain, {axis: part * length + step.dim}, {axis: (step,)})

    part = Axis("part", whole)
    yield reducing((part,), part.dim, length)
    if rest != 0:
        yield reducing((), whole, rest)
    part = Axis("part", counts[-1])
    totals: dict[kir.Value, kir.Reduce | kir.Scan] = {
        reduction: replace(reduction, operands=(e.load(buffer, index(part.dim)),))
        for reduction, buffer in zip(loop.carried, partials, strict=True)
    }
    body = kir.Loop((*outer, part), tuple(totals.values()), ()), *kernel.body[1:]
    yield substituted(replace(kernel, body=body), {}, {}, totals)


def _is_worth_splitting(kernel: kir.Kernel) -> bool:
    """Whether parts would repay. Never for a product, whose parts could overflow by themselves."""
    match kernel.loops:
        case [kir.Loop(_, carried, body, False) as loop] if carried and kernel.body[0] is loop:
            if not all(isinstance(x, kir.Reduce) and x.combine is not ops.mul for x in carried):
                return False
            if runs_down_columns(kernel, loop) and not (
                kernel.locals or as_contraction(kernel, integers=True)
            ):
                return True
            terms, results = _terms(kernel), dims.estimate(extent(kernel.rows))
            most = MAX_RESULTS
            if as_contraction(kernel, integers=True):
                most = min(MAX_MATRIX_RESULTS, terms * PARTS // TERMS_PER_RESULT)
            is_long = terms >= MIN_TERMS and terms * results >= MIN_WORK
            return not body and results <= most and (is_long or _is_unbounded(kernel))
    return False


def runs_down_columns(kernel: kir.Kernel, loop: kir.Loop) -> bool:
    """Whether a loop strides through more than a cache holds, while its rows are neighbours.

    One access has to span all the rows. A sum over pairs has none, and its parts' results would
    take more memory than its operands.
    """
    terms = dims.estimate(extent(loop.axes))
    if not (kernel.rows and terms >= 2 * MIN_COLUMN_PART):
        return False
    last = kernel.rows[-1]
    indices = [
        x.index for x in kir.accesses([loop]) if {last, *loop.axes} <= dims.unknowns(x.index)
    ]
    return (
        {kir.stride(index, last) for index in indices} == {1}
        and any({*kernel.rows} <= dims.unknowns(index) for index in indices)
        and terms * dims.estimate(last.extent) >= MIN_COLUMN_ELEMENTS
    )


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


def _cut(kernel: kir.Kernel) -> tuple[int, int]:
    """Returns which axis is cut, and how many of its steps make a part, with no rest if it can.

    The axes outside it have a part for each step.
    """
    [loop] = kernel.loops
    axes, at = loop.axes, 0
    wanted = min(max(_terms(kernel) / PARTS, MIN_PART), MAX_PART)
    if dims.symbols([extent(axes)]) and not _is_unbounded(kernel):
        wanted = min(wanted, MAX_GUESSED_PART)
    if runs_down_columns(kernel, loop) and not as_contraction(kernel, integers=True):
        wanted = _column_part_terms(kernel)
        at = sum(dims.estimate(extent(axes[n:])) > 2 * wanted for n in range(1, len(axes)))
    length = math.ceil(wanted / max(dims.estimate(extent(axes[at + 1 :])), 1))
    if isinstance(count := axes[at].extent, int):
        length = min(length, count)
        return at, next((n for n in range(length, length // 2, -1) if count % n == 0), length)
    return at, length


def _column_part_terms(kernel: kir.Kernel) -> float:
    *taps, channel = kernel.rows
    growth = math.isqrt(dims.estimate(extent(taps)))
    terms = max(COLUMN_PART / dims.estimate(channel.extent), MIN_COLUMN_PART)
    return terms * min(max(growth, 1), MAX_COLUMN_GROWTH)
