"""`autocast`, under which products are built to multiply in 16 bits."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from graphcore.errors import DTypeError
from graphcore.ir import Node, dtypes, ops
from graphcore.ir.dtypes import FLOAT32, DType

_dtype: ContextVar[DType] = ContextVar("autocast", default=FLOAT32)


@contextmanager
def autocast(dtype: Any) -> Iterator[None]:
    """Has the float32 products and convolutions that are built meanwhile round their operands.

    So do their gradients, wherever those are taken. Their sums and results stay float32, as does
    all else. `dtype` is "bfloat16" or "float16"; "float32" turns it off again.
    """
    chosen = dtypes.as_dtype(dtype)
    if dtypes.compute_dtype(chosen) != FLOAT32:
        raise DTypeError(f"autocast: the dtype must be bfloat16, float16 or float32, not {chosen}")
    token = _dtype.set(chosen)
    try:
        yield
    finally:
        _dtype.reset(token)


def is_autocasting() -> bool:
    return _dtype.get() != FLOAT32


def autocast_product(multiply: Callable[[Node, Node], Node], a: Node, b: Node) -> Node:
    """Returns `multiply(a, b)`, in the precision that is asked for."""
    if not is_autocasting() or a.dtype != FLOAT32:
        return multiply(a, b)
    a, b = (ops.round_to(x, half=_dtype.get().name, backward=False) for x in (a, b))
    return ops.round_to(multiply(a, b), half=_dtype.get().name, backward=True)
