"""Looks for bfloat16s so small that `vdpbf16ps`, which flushes subnormals, might lose them."""

from __future__ import annotations

from collections.abc import Sequence

from graphcore.backends.numba.codegen.packing import Side
from graphcore.backends.numba.codegen.scope import Scope
from graphcore.backends.numba.llvm.loops import Span, vector_steps
from graphcore.backends.numba.llvm.values import Value, lesser, select
from graphcore.compilers.kernels import kir
from graphcore.ir.dtypes import UINT16, UINT32

LEAST_EXPONENT = -56
"""Products of bfloat16s from 2 to this power up are multiples of 2^-126, so no sum is subnormal."""


def has_tiny(
    scope: Scope, words: kir.Value, sides: Sequence[tuple[Side, Span]], lanes: int
) -> Value:
    """Tests whether a block of words holds a bfloat16 that its dot instruction might flush."""
    f = scope.f
    (dense, span), (other, other_span) = _densest_first(words, sides)
    least = f.variable(f.constant(0xFFFF, UINT16, 2 * lanes))
    with other.each(scope, other_span) as (row, _), dense.runs(row, span) as (own, run):
        for step in vector_steps(f, run.start, run.stop, lanes, lanes):
            vector = own.along(dense.every[-1], step)
            bits = vector.value(words).splat(lanes).view(UINT32)
            halves = (select(vector.mask, bits, 0) if vector.mask else bits).regrouped(UINT16)
            least.value = lesser((halves << 1) - 1, least.value)  # No sign, and 0 is the greatest.
    return (least.value < ((127 + LEAST_EXPONENT) << 8) - 1).any()


def _densest_first(words: kir.Value, sides: Sequence[tuple[Side, Span]]) -> list[tuple[Side, Span]]:
    [load, *_] = (x for x in kir.reachable([words]) if isinstance(x, kir.Load))
    return sorted(sides, key=lambda x: kir.stride(load.index, x[0].every[-1]) not in (1, 2))
