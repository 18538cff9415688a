"""Keeps float32 precision between ops that a model declares in float16 or bfloat16.

Exporters write a layer norm as nine ops, whose squares overflow float16 if each result is rounded.
So an op computes in float32, and its result is rounded only for those who ask for it by name.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from graphcore.ir import Node, dtypes, ops
from graphcore.ir.dtypes import FLOAT32, DType
from graphcore.language.tensor import Tensor

AS_DECLARED = (
    "Bernoulli",
    "Cast",
    "CastLike",
    "DequantizeLinear",
    "EyeLike",
    "Identity",
    "If",
    "Loop",
    "QuantizeLinear",
    "RandomNormalLike",
    "RandomUniformLike",
    "Scan",
)
"""The ops whose rules get their inputs in the model's dtypes, which they read or pass on."""


class Upcaster:
    """Converts between the 16-bit values that a model names and the float32 that ops compute in."""

    def __init__(self, fold: Callable[[Tensor], Tensor]) -> None:
        self._fold = fold
        self._wide: dict[Node, Tensor] = {}

    @contextmanager
    def in_body(self) -> Iterator[None]:
        """Forgets afterwards the casts that are made meanwhile, which only a body can read."""
        outer = dict(self._wide)
        try:
            yield
        finally:
            self._wide = outer

    def folded(self, x: Tensor) -> Tensor:
        """Folds `x` to a constant if it is one, unless that would round an op's result."""
        return x if x.node in self._wide else self._fold(x)

    def upcast(self, x: Tensor) -> Tensor:
        """Casts a 16-bit `x` to float32. Readers share the node, so gradients add in float32."""
        if not dtypes.is_half(x.dtype):
            return x
        if x.node not in self._wide:
            self._wide[x.node] = self._fold(x.astype(FLOAT32))
        return self._wide[x.node]

    def declared(self, x: Tensor, dtype: DType) -> Tensor:
        """Undoes `upcast`, for a value that the model has in `dtype`."""
        return self.downcast(x, dtype) if dtypes.is_half(dtype) else x

    def downcast(self, x: Tensor, dtype: DType) -> Tensor:
        """Casts an op's result to the model's `dtype`. The next op reads it unrounded."""
        x = self._fold(x)
        narrow = x.astype(dtype)
        # The path leads through `narrow`, so that it can be substituted, and has a gradient.
        wide = x.graph.core.wrap(ops.cast(ops.provisional(narrow.node), dtype=FLOAT32))
        self._wide[narrow.node] = self._fold(wide)
        return narrow
