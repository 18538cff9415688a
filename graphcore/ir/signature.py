"""Works out named dims from the shapes of some arrays, and checks that they agree."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from graphcore.errors import ShapeError
from graphcore.ir import Size, TensorSpec, dims
from graphcore.ir.dims import Symbol
from graphcore.ir.spec import format_shape


class Extent(NamedTuple):
    """The shape that an array was declared with, and the one that it has."""

    what: str
    spec: TensorSpec
    shape: tuple[int, ...]

    def misfit(self, reason: str = "") -> ShapeError:
        found = format_shape(self.shape)
        return ShapeError(f"{self.what} must be {self.spec}, but has the shape {found}{reason}")


def check_declared(extent: Extent) -> None:
    """Raises unless an array has the rank and the fixed sizes that it was declared with."""
    pairs = zip(extent.spec.shape, extent.shape, strict=False)
    differs = any(isinstance(size, int) and size != actual for size, actual in pairs)
    if differs or extent.spec.ndim != len(extent.shape):
        raise extent.misfit()


def solve_dims(extents: Sequence[Extent], given: Mapping[str, int]) -> dict[str, int]:
    """`given`, and each dim that the shapes fix. Raises `ShapeError` if they contradict."""
    sizes = dict(given)
    origins = dict.fromkeys(given, "the call")
    pending = []
    for extent in extents:
        if len(extent.shape) != extent.spec.ndim:
            raise extent.misfit()
        pending += [(extent, *pair) for pair in zip(extent.spec.shape, extent.shape, strict=True)]

    while pending:
        waiting = []
        for extent, size, actual in pending:
            if size == actual:
                continue
            names = dims.symbols([size])
            free = names - sizes.keys()
            value = _solution(size, actual, min(free), sizes) if len(free) == 1 else None
            if value is not None:
                [name] = free
                sizes[name], origins[name] = value, extent.what
            elif free:
                waiting.append((extent, size, actual))
                continue
            if dims.evaluate(size, sizes) != actual:
                causes = (
                    f", and {origins[n]} makes {n} = {sizes[n]}" for n in sorted(names - free)
                )
                raise extent.misfit("".join(causes))
        if len(waiting) == len(pending):
            break
        pending = waiting
    return sizes


def _solution(size: Size, actual: int, name: str, sizes: Mapping[str, int]) -> int | None:
    """The best value of the dim `name`, if `size` is linear in it."""
    if not isinstance(size, int) and size.name:
        return actual
    known = dims.substitute(size, {Symbol(other): value for other, value in sizes.items()})
    slope, offset = dims.split_multiple(known, Symbol(name).dim)
    if isinstance(slope, int) and isinstance(offset, int):
        return max((actual - offset) // slope, 0) if slope else None
    return None
