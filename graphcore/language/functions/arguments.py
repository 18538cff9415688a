"""Reads and checks the arguments that are not tensors: axes, sizes, numbers and options."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphcore.errors import BoundsError, DTypeError, UsageError
from graphcore.ir import Dim, Node, Size, ops
from graphcore.ir.spec import as_size
from graphcore.language.scalars import flag as checked_flag
from graphcore.language.scalars import real, whole

Axes: TypeAlias = "int | Sequence[int] | None"


def is_sequence(value: Any) -> bool:
    """Whether an argument lists several values."""
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, Sequence) and not isinstance(value, str)


def as_list(value: Any) -> list[Any]:
    """An argument that is one value or several, as a list."""
    return list(value) if is_sequence(value) else [value]


def integer(op: str, what: str, value: Any, least: int | None = None) -> int:
    """A fixed integer argument. As in NumPy, a float will not do, even if it is whole."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise DTypeError(f"{op}: {what} must be an integer, not {value!r}")
    return whole(f"{op}: {what}", value, -math.inf if least is None else least, math.inf)


def size_of(op: str, what: str, value: Any) -> Size:
    """An argument that is an integer or a dim."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer | Dim):
        raise DTypeError(f"{op}: {what} must be an integer or a dim, not {value!r}")
    return value if isinstance(value, Dim) else operator.index(value)


def count_of(op: str, what: str, value: Any, least: int = 0) -> Size:
    """An argument that counts something: a dim, a dim's name, or an integer from `least` up."""
    size = as_size(value) if isinstance(value, str) else size_of(op, what, value)
    return size if isinstance(size, Dim) else integer(op, what, size, least)


def number(op: str, what: str, value: Any, low: float = -np.inf, high: float = np.inf) -> float:
    """A fixed, finite real argument."""
    return real(f"{op}: {what}", value, low, high)


def flag(op: str, what: str, value: Any) -> bool:
    """An argument that is true or false."""
    return checked_flag(f"{op}: {what}", value)


def choice(op: str, what: str, value: Any, options: Iterable[str]) -> str:
    """An argument that is one of a few words."""
    if not isinstance(value, str) or value not in options:
        known = ", ".join(f'"{option}"' for option in options)
        raise UsageError(f"{op}: {what} must be one of {known}, not {value!r}")
    return value


def one_axis(op: str, x: Node, axis: Any, ndim: int | None = None) -> int:
    """An axis of `x`, or of a result with `ndim` axes, counted from the start."""
    ndim = x.ndim if ndim is None else ndim
    if not -ndim <= integer(op, "an axis", axis) < ndim:
        raise BoundsError(f"{op}: axis {axis} is out of range for {x.spec}")
    return operator.index(axis) % ndim


def many_axes(op: str, x: Node, axes: Axes, ndim: int | None = None) -> tuple[int, ...]:
    """One axis, several or (for None) all, in the order given."""
    if axes is None:
        return tuple(range(x.ndim))
    result = tuple(one_axis(op, x, axis, ndim) for axis in as_list(axes))
    if len(set(result)) != len(result):
        raise UsageError(f"{op}: an axis is repeated in {axes}")
    return result


def or_flattened(op: str, x: Node, axis: Any) -> tuple[Node, int]:
    """`x` and its `axis`; for None, `x` flattened and its only axis."""
    return (ops.reshaped(x, (x.spec.size,)), 0) if axis is None else (x, one_axis(op, x, axis))
