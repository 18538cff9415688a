"""A stable sort of positions by their keys: by insertion if few are wanted, and else by radix."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from graphcore.backends.numba.codegen.scope import Scope
from graphcore.backends.numba.llvm import storage
from graphcore.backends.numba.llvm.function import Function
from graphcore.backends.numba.llvm.pointers import Pointer
from graphcore.backends.numba.llvm.values import Integer, Value, greater, lesser, select
from graphcore.compilers.kernels import kir
from graphcore.ir import Size, dtypes
from graphcore.ir.dtypes import INT64, DType

MAX_INSERTED = 64
"""Up to here, shifting what has been kept costs less than the radix sort's histograms."""

DIGIT_BITS = 8


class _Entries(NamedTuple):
    ranks: Pointer
    positions: Pointer

    def put(self, at: Integer, rank: Value, position: Value) -> None:
        self.ranks[at], self.positions[at] = rank, position


def workspace_bytes(sort: kir.Sort) -> Size:
    """Counts the bytes of two sets of entries, as each pass goes from one to the other."""
    return sort.keys.spec.size * (4 * INT64.itemsize)


def emit_sort(scope: Scope, sort: kir.Sort, workspace: Pointer) -> None:
    f, keys, order = scope.f, scope.pointers[sort.keys], scope.pointers[sort.order]
    count, wanted = (scope.index(buffer.spec.size) for buffer in (sort.keys, sort.order))
    dtype, words = sort.keys.spec.dtype, workspace.to(INT64)
    first, second = (
        _Entries((words + count * at).to(_rank_dtype(dtype)), words + count * (at + 1))
        for at in (0, 2)
    )
    with f.loop(0, count, tunable=True) as at:
        rank = _rank(storage.decoded(keys[at], dtype), _rank_dtype(dtype))
        first.ranks[at] = ~rank if sort.descending else rank
    for few in f.either(wanted <= MAX_INSERTED):
        if few:
            _insert(f, first.ranks, count, _Entries(second.ranks, order), wanted)
        else:
            _radix_sort(f, first, second, count)
            with f.loop(0, wanted, tunable=True) as at:
                order[at] = first.positions[at]


def _rank_dtype(dtype: DType) -> DType:
    return np.dtype(f"u{max(dtypes.compute_dtype(dtype).itemsize, 2)}")


def _rank(key: Value, dtype: DType) -> Value:
    """Maps a key to an unsigned integer in the same order. Zeros tie, and NaN is the greatest."""
    top = 1 << dtype.itemsize * 8 - 1
    if key.dtype.kind != "f":
        return key.astype(dtype) ^ (top if key.dtype.kind == "i" else 0)
    bits = (key + 0.0).view(dtype)
    return select(key.differs(key), 2 * top - 1, select(bits >= top, ~bits, bits | top))


def _insert(f: Function, ranks: Pointer, count: Integer, best: _Entries, wanted: Integer) -> None:
    """Keeps the least `wanted` so far in order. Most of a long row are turned away at once."""
    with f.when(f.integer(wanted) > 0), f.loop(0, count) as at:
        at, rank = f.integer(at), ranks[at]
        last = lesser(at, wanted - 1)
        with f.when((at < wanted) | (rank < best.ranks[last])):
            gap = f.variable(last)
            with f.while_(lambda: (gap.value > 0) & (rank < best.ranks[greater(gap.value - 1, 0)])):
                best.put(gap.value, best.ranks[gap.value - 1], best.positions[gap.value - 1])
                gap.value -= 1
            best.put(gap.value, rank, at)


def _radix_sort(f: Function, entries: _Entries, spare: _Entries, count: Integer) -> None:
    """Sorts from the least significant digit, two a round, so as to end where it began."""
    with f.loop(0, count, tunable=True) as at:
        entries.positions[at] = at
    starts = f.array(INT64, 1 << DIGIT_BITS)
    with f.loop(0, entries.ranks.dtype.itemsize * 8, 2 * DIGIT_BITS) as shift:
        _distribute(f, entries, spare, count, shift, starts)
        _distribute(f, spare, entries, count, shift + DIGIT_BITS, starts)


def _distribute(
    f: Function, source: _Entries, target: _Entries, count: Integer, shift: Integer, starts: Pointer
) -> None:
    def counter(rank: Value) -> Pointer:
        return starts + (rank.astype(INT64) >> shift & (1 << DIGIT_BITS) - 1)

    with f.loop(0, 1 << DIGIT_BITS, tunable=True) as digit:
        starts[digit] = 0
    with f.loop(0, count) as at:
        counter(source.ranks[at])[0] += 1
    total = f.variable(0)
    with f.loop(0, 1 << DIGIT_BITS) as digit:
        starts[digit], total.value = total.value, total.value + starts[digit]
    with f.loop(0, count) as at:
        place = counter(rank := source.ranks[at])
        target.put(slot := place[0], rank, source.positions[at])
        place[0] = slot + 1
