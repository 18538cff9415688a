"""Sums gradients over several calls, so that a large batch can be taken in small parts."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from graphcore.errors import DTypeError
from graphcore.ir import Dim, TensorSpec
from graphcore.ir.dtypes import FLOAT64
from graphcore.language.functions import where
from graphcore.language.grad_store import GradStore, scalar_setting
from graphcore.language.tensor import Tensor
from graphcore.optim.buffers import (
    buffer,
    buffer_for,
    checked_parameters,
    gradient_of,
    in_order_made,
)


class Accumulator:
    """A weighted mean of the gradients of `params`, kept in variables between calls."""

    def __init__(self, params: Iterable[Tensor]) -> None:
        params = checked_parameters("Accumulator", params)
        # In the order made, so that a checkpoint does not depend on how `params` is written.
        self._sums = {param: buffer_for(param, "grad_sum") for param in in_order_made(params)}
        self._weight = buffer(params[0].graph, "accumulator.weight", TensorSpec((), FLOAT64))

    def add(
        self, grads: Mapping[Tensor, Tensor], weight: float | Dim | Tensor = 1
    ) -> dict[Tensor, Tensor]:
        """Returns the updates that add a micro-batch. If sizes differ, give its own as `weight`."""
        if not isinstance(grads, Mapping):
            raise DTypeError(f"Accumulator: add takes what gx.grad returns, not {grads!r}")
        share = scalar_setting("Accumulator: weight", self._weight.graph, weight)
        updates = {self._weight: self._weight + share}
        for param, total in self._sums.items():
            part = gradient_of("Accumulator", param, grads) * share.astype(total.dtype)
            # The gradient of a mean over an empty batch can be NaN, which times 0 is NaN still.
            updates[total] = total + where(share == 0, 0, part)
        return updates

    def mean(self) -> GradStore:
        """Returns the mean of what has been added since the last reset, or zeros if nothing."""
        scale = where(self._weight == 0, 0, 1 / self._weight)
        return GradStore(
            {
                param: (total * scale.astype(total.dtype)).astype(param.dtype)
                for param, total in self._sums.items()
            }
        )

    def reset(self) -> dict[Tensor, Tensor]:
        """Returns the updates that empty it. Compile them with the optimizer's step."""
        return {v: v.graph.zeros(v.shape, v.dtype) for _, v in self.named_variables()}

    def named_variables(self) -> list[tuple[str, Tensor]]:
        """Lists its state, so that a checkpoint can hold it as it holds a module."""
        sums = [(f"sums.{at}", total) for at, total in enumerate(self._sums.values())]
        return [*sums, ("weight", self._weight)]
