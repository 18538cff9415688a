"""Rebuilds a kernel with other loops, other indices or other values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from graphcore.compilers.kernels import kir
from graphcore.ir import Size, dims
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
        moved: dict[Unknown, Size] = {
            at: kir.Indirect(at.number, new[at.value], at.extent).dim
            for at in kir.indirections(old)
        }
        return dims.substitute(old, {**sizes, **moved})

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
