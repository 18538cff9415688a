"""What a view is, and the index arithmetic of row-major arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from graphcore.ir.dims import Size
from graphcore.ir.op import Function, Kind, Op
from graphcore.ir.spec import Shape, TensorSpec

Index: TypeAlias = tuple[Size, ...]


class View(Op):
    """An op that computes nothing: kernels read its operand, at the index that it maps to."""

    operand_index: Callable[..., Index]
    repeats: Callable[..., bool] | None = None
    """Whether an element may be shown twice: `(operand's spec, **attrs) -> bool`. None if never."""

    def index_map(self, function: Function) -> Function:
        """Sets which element is shown: `(index, operand's shape, **attrs) -> operand's index`."""
        self.operand_index = function
        return function


def view(**flags: Any) -> Callable[[Callable[..., TensorSpec]], View]:
    """Decorates a type rule, to define a view."""
    return partial(View, kind=Kind.VIEW, **flags)


def kept_axes(old: Shape, new: Shape) -> dict[int, int]:
    """The axes at either end that a reshape leaves whole: their places in `old`, and in `new`."""
    olds, news = ([at for at, size in enumerate(shape) if size != 1] for shape in (old, new))
    kept = {}
    for end in 0, -1:
        while olds and news and old[olds[end]] == new[news[end]]:
            kept[olds.pop(end)] = news.pop(end)
    return kept


def reshaped_index(index: Index, shape: Shape, source: Shape) -> Index:
    """The index in the shape `source` of the element at `index` in `shape`.

    Remainders are written with `//`, so that they cancel when the index is flattened again.
    """
    kept = kept_axes(source, shape)
    regrouped = [at for at in range(len(shape)) if at not in kept.values()]
    offset = flat([index[at] for at in regrouped], [shape[at] for at in regrouped])
    result = {old: index[new] for old, new in kept.items()}
    rest = [at for at, size in enumerate(source) if at not in kept and size != 1]
    for at in reversed(rest):
        above = 0 if at == rest[0] or source[at] == 0 else offset // source[at]
        result[at], offset = offset - above * source[at], above
    return tuple(result.get(at, 0) for at in range(len(source)))


def flat(index: Sequence[Size], shape: Sequence[Size]) -> Size:
    """The row-major offset of an element."""
    offset: Size = 0
    for i, size in zip(index, shape, strict=True):
        offset = offset * size + i
    return offset
