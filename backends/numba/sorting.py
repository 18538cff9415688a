"""A stable merge sort of positions by their keys."""

from __future__ import annotations

from graphcore.backends.numba import storage
from graphcore.backends.numba.scope import Scope
from graphcore.backends.numba.values import Value, lesser, pointer_at, select
from graphcore.compilers.kernels import ir
from graphcore.ir.dtypes import INT64

SPACE_FACTOR = 2
"""The order's buffer needs this many times its size, as merges go from one half to the other."""


def emit_sort(scope: Scope, sort: ir.Sort) -> None:
    f, keys, order = scope.f, scope.pointers[sort.keys], scope.pointers[sort.order]
    count = f.integer(scope.index(sort.keys.spec.size))
    with f.loop(0, count) as at:
        order[at] = at

    def overtakes(later: Value, earlier: Value) -> Value:
        a, b = (storage.decoded(keys[at], sort.keys.spec.dtype) for at in (later, earlier))
        a, b = (b, a) if sort.descending else (a, b)
        return (a < b) | (b.differs(b) & a.equals(a))

    width = f.variable(1)
    halves = f.variable(order.address), f.variable((order + count).address)
    with f.while_(lambda: width.value < count):
        source, target = (pointer_at(half.value, INT64) for half in halves)
        with f.loop(0, count, width.value * 2) as start:
            middle = lesser(start + width.value, count)
            end = lesser(middle + width.value, count)
            left, right = f.variable(start), f.variable(middle)
            with f.loop(start, end) as at:
                first, second = (
                    source[lesser(left.value, end - 1)],
                    source[lesser(right.value, end - 1)],
                )
                swaps = left.value.equals(middle) | ((right.value < end) & overtakes(second, first))
                target[at] = select(swaps, second, first)
                left.value += select(swaps, 0, 1)
                right.value += select(swaps, 1, 0)
        halves[0].value, halves[1].value = target.address, source.address
        width.value *= 2
    with f.loop(0, count) as at:
        order[at] = pointer_at(halves[0].value, INT64)[at]
