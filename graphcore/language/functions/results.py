"""What holds for the result of every function of tensors, however it was computed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar, cast

from graphcore.ir import ops
from graphcore.ir.dtypes import FLOAT32
from graphcore.language.functions import weak_types
from graphcore.language.tensor import Tensor

Result = TypeVar("Result")

is_inner: ContextVar[bool] = ContextVar("is_inner", default=False)


@contextmanager
def inner_steps() -> Iterator[None]:
    """Marks code whose intermediate tensors no user sees, so that they need not be new ones."""
    token = is_inner.set(True)
    try:
        yield
    finally:
        is_inner.reset(token)


def finished(result: Result, call: partial[Any]) -> Result:
    """Returns what `call` gives its user: new tensors, which know if their dtype is weak."""
    done: Any = result
    if isinstance(done, Tensor):
        done = _finished(done, call)
    elif isinstance(done, list | tuple) and done and isinstance(done[0], Tensor):
        rebuild = getattr(done, "_make", type(done))  # A named tuple has the former.
        done = rebuild(finished(part, call) for part in done)
    return cast(Result, done)


def _finished(result: Tensor, call: partial[Any]) -> Tensor:
    operands: list[Any] = []
    for argument in *call.args, *call.keywords.values():
        several = isinstance(argument, list | tuple) and _has_arrays(argument)
        operands += argument if several else [argument]
    # A view that changes nothing is still another tensor to `grad`, `substitute` and `keep`.
    if not is_inner.get() and any(operand is result for operand in operands):
        result = result.graph.core.wrap(ops.copy(result.node))
    weak_types.infer(result, operands, call)
    widens = result.dtype == FLOAT32 != result.graph.dtype and not is_inner.get()
    if widens and weak_types.weakness(result):  # As `ids / 3` does, in a graph of float64.
        return result.graph.core.wrap(weak_types.promoted(result.node))
    return result


def _has_arrays(items: Sequence[Any]) -> bool:
    return any(hasattr(kind, "dtype") for kind in set(map(type, items)))
