"""Rebuilds a kernel with other loops, other indices or other values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from graphcore.compilers.kernels import expressions as e
from graphcore.compilers.kernels import kir
from graphcore.ir import Size, dims, ops
from graphcore.ir.dims import Axis, Unknown


def substituted(
    kernel: kir.Kernel,
    sizes: Mapping[Unknown, Size],
    axes: Mapping[Axis, Sequence[Axis]],
    values: Mapping[kir.Value, kir.Value] | None = None,
) -> kir.Kernel:
    """Rebuilds a kernel with each mapping applied: to the indices, the nests, and the operands."""
    new: dict[kir.Value, Any] = dict(values or {})
    new |= {value: value for value in new.values()}

    def index(old: Size) -> Size:
        return _moved(old, sizes, new)

    def nest(old: Sequence[Axis]) -> tuple[Axis, ...]:
        return tuple(each for axis in old for each in axes.get(axis, (axis,)))

    def statement(old: Any) -> Any:
        match old:
            case kir.Store(buffer, place, value, guard, combine):
                return kir.Store(buffer, index(place), new[value], guard and new[guard], combine)
            case kir.Check(holds, value, origin):
                return kir.Check(new[holds], new[value], origin)
            case kir.Loop(own, carried, body, ordered):
                body = tuple(map(statement, body))
                return kir.Loop(nest(own), tuple(new[x] for x in carried), body, ordered)
        return old

    for value in kernel.values:
        if value not in new:
            operands = tuple(new[x] for x in value.operands)
            new[value] = replace(value, operands=operands, index=index(value.index))
    return replace(kernel, rows=nest(kernel.rows), body=tuple(map(statement, kernel.body)))


def value_at(value: kir.Value, sizes: Mapping[Unknown, Size], guard: e.Guard = None) -> kir.Value:
    """Rebuilds a value at other indices. Where the guard fails it is 0, and touches no memory."""
    new: dict[kir.Value, kir.Value] = {}
    for old in kir.reachable([value]):
        operands = tuple(new[x] for x in old.operands)
        if isinstance(old, kir.Load) and (both := e.both(guard, *operands)):
            operands = (both,)
        new[old] = replace(old, operands=operands, index=_moved(old.index, sizes, new))
    if guard is None or isinstance(value, kir.Load):
        return new[value]
    return e.apply(ops.where, guard, new[value], e.constant(value.dtype, 0))


def _moved(
    index: Size, sizes: Mapping[Unknown, Size], values: Mapping[kir.Value, kir.Value]
) -> Size:
    moved: dict[Unknown, Size] = {
        at: kir.Indirect(at.number, values[at.value], at.extent).dim
        for at in kir.indirections(index)
    }
    return dims.substitute(index, {**sizes, **moved})
