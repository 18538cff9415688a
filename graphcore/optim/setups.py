"""An optimizer's config with its variables, which can be planned in full before it is adopted."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graphcore.ir.dtypes import Array
from graphcore.language.tensor import Tensor
from graphcore.optim.options import numbers_in
from graphcore.runtime.variables import aligned_copy

Config: TypeAlias = dict[str, Any]
Tensors: TypeAlias = dict[str, Tensor]


class Setup(NamedTuple):
    """A checked config, and the variables that it calls for."""

    config: Config
    numbers: Tensors
    """For each number of the config that can change under a program, by its dotted path."""
    steps: Tensor | None
    buffers: list[Tensors]
    """For each parameter."""

    def variables(self) -> list[Tensor]:
        state = [variable for buffers in self.buffers for variable in buffers.values()]
        return [*self.numbers.values(), *state, *([] if self.steps is None else [self.steps])]

    def values(self, options: Iterable[str]) -> dict[Tensor, Array]:
        """Returns what the config puts in the variables of some of its options."""
        return {
            self.numbers[path]: aligned_copy(np.array(number, self.numbers[path].dtype))
            for name in options
            for path, number in numbers_in(self.config[name], name)
            if path in self.numbers
        }
