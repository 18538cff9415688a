"""What convolution, pooling and resizing share: the spatial axes, and an argument for each."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec

from graphcore.errors import ShapeError, UsageError
from graphcore.ir import Node, Shape, ops
from graphcore.ir.spec import format_shape
from graphcore.language.functions.arguments import as_list, integer
from graphcore.language.functions.naming import named
from graphcore.language.functions.padding import Widths, zero_padded
from graphcore.language.tensor import Tensor

PerAxis = int | Sequence[int]
"""One integer for all the spatial axes, or one for each."""

Options = ParamSpec("Options")


def for_each_rank(
    name: str, function: Callable[Concatenate[str, int, Options], Tensor]
) -> list[Callable[Options, Tensor]]:
    """Makes `{name}1d` to `{name}3d`, which call `function` with their own name and rank first."""

    def of_rank(op: str, rank: int) -> Callable[Options, Tensor]:
        @wraps(function)
        def call(*arguments: Options.args, **keywords: Options.kwargs) -> Tensor:
            return function(op, rank, *arguments, **keywords)

        call.__signature__ = inspect.signature(partial(function, op, rank))  # type: ignore[attr-defined]
        return named(op, call)

    return [of_rank(f"{name}{rank}d", rank) for rank in (1, 2, 3)]


def for_each_axis(op: str, what: str, value: Any, rank: int) -> list[Any]:
    values = as_list(value)
    if len(values) not in (1, rank):
        raise UsageError(f"{op}: {what} must be one value, or {rank} of them, not {value!r}")
    return values * (rank // len(values))


def integers(op: str, what: str, value: Any, rank: int, least: int = 1) -> tuple[int, ...]:
    return tuple(integer(op, what, item, least) for item in for_each_axis(op, what, value, rank))


def checked_signal(op: str, x: Node, rank: int) -> Node:
    """Checks that `x` is channels of `rank` non-empty axes, or a batch of those."""
    if x.ndim not in (rank + 1, rank + 2):
        axes = ", ".join(["length"] if rank == 1 else ["depth", "height", "width"][-rank:])
        raise ShapeError(
            f"{op}: needs [batch, channels, {axes}], with or without the batch, but got {x.spec}"
        )
    for size in x.shape[-rank:]:
        x = ops.requiring(x, 1, size, f"{op}: a spatial axis of {x.spec} is empty")
    return x


def spans(sizes: Shape, dilations: Sequence[int]) -> Shape:
    """Returns how far a window reaches along each axis."""
    return tuple((size - 1) * gap + 1 for size, gap in zip(sizes, dilations, strict=True))


def fitting(op: str, x: Node, widths: Widths, reach: Shape) -> Node:
    """Checks that one window fits `x` once it is padded."""
    complaint = f"{op}: a window that spans {format_shape(reach)} does not fit {x.spec}"
    if any(width != (0, 0) for width in widths):
        complaint += " and its padding"
    for size, (before, after), span in zip(x.shape[-len(reach) :], widths, reach, strict=True):
        x = ops.requiring(x, span, before + size + after, complaint)
    return x


def windowed(
    x: Node, widths: Widths, sizes: Shape, steps: tuple[int, ...], dilations: tuple[int, ...]
) -> Node:
    """Returns the windows of `x` padded with zeros."""
    return ops.windows(zero_padded(x, widths), sizes=sizes, steps=steps, dilations=dilations)
