"""`autocast`, under which products are built to multiply in 16 bits."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ContextDecorator
from contextvars import ContextVar
from inspect import isfunction
from typing import Any

from graphcore.errors import DTypeError
from graphcore.ir import Node, dtypes, ops
from graphcore.ir.dtypes import FLOAT32, DType

_dtypes: ContextVar[tuple[DType, ...]] = ContextVar("autocast", default=(FLOAT32,))


class Autocast(ContextDecorator):
    """It has no state of its own, so one serves any number of blocks, nested or on any thread."""

    def __init__(self, dtype: DType) -> None:
        self._dtype = dtype

    def __enter__(self) -> None:
        _dtypes.set((*_dtypes.get(), self._dtype))

    def __exit__(self, *_: object) -> None:
        _dtypes.set(_dtypes.get()[:-1])


def autocast(dtype: Any) -> Autocast:
    """Has the float32 products and convolutions that are built meanwhile round their operands.

    So do their gradients, wherever those are taken. Their sums and results stay float32, as does
    all else. `dtype` is "bfloat16" or "float16"; "float32" turns it off again.
    """
    if isfunction(dtype):
        raise DTypeError('autocast: it needs a dtype, as in @gx.autocast("bfloat16")')
    chosen = dtypes.as_dtype(dtype)
    if dtypes.compute_dtype(chosen) != FLOAT32:
        raise DTypeError(f"autocast: the dtype must be bfloat16, float16 or float32, not {chosen}")
    return Autocast(chosen)


def autocast_dtype() -> DType:
    return _dtypes.get()[-1]


def is_autocasting() -> bool:
    return autocast_dtype() != FLOAT32


def autocast_product(multiply: Callable[[Node, Node], Node], a: Node, b: Node) -> Node:
    """Returns `multiply(a, b)`, in the precision that is asked for."""
    if not is_autocasting() or a.dtype != FLOAT32:
        return multiply(a, b)
    a, b = (ops.round_to(x, half=autocast_dtype().name, backward=False) for x in (a, b))
    return ops.round_to(multiply(a, b), half=autocast_dtype().name, backward=True)
