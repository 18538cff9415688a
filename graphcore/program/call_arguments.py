"""Reads the arguments of a program's call: which is which input, and which are dims."""

from __future__ import annotations

import operator
from collections.abc import Collection, Container, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphcore.backend import Borrower
from graphcore.errors import InputError, UsageError
from graphcore.ir import ops
from graphcore.ir.dtypes import Array
from graphcore.ir.limits import MAX_INTEGER
from graphcore.language import arrays
from graphcore.language.functions.operands import own_node
from graphcore.language.tensor import Tensor
from graphcore.program.call_dims import Extras

if TYPE_CHECKING:
    from graphcore.language.graph import Graph


class CallArguments:
    def __init__(
        self,
        inputs: Mapping[str, Tensor],
        positional: Sequence[str],
        other_inputs: Container[str],
        dim_names: Collection[str],
        optional: Collection[str],
        borrower: Borrower | None,
    ) -> None:
        """The `optional` inputs are an imported model's, which only a variant of it takes."""
        self._optional, self._borrower = optional, borrower
        self._inputs, self._positional = inputs, positional
        self._other_inputs, self._dim_names = other_inputs, dim_names

    def read(self, positional: Sequence[Any], named: dict[str, Any]) -> tuple[list[Array], Extras]:
        """An array for each input, and the rest."""
        named = self.by_name(positional, named)
        return self.arrays(named), self.extras(named)

    def arrays(self, named: Mapping[str, Any]) -> list[Array]:
        return [self.array(name, named) for name in self._inputs]

    def by_name(self, positional: Sequence[Any], named: dict[str, Any]) -> dict[str, Any]:
        if len(positional) == 1 and isinstance(positional[0], Mapping):
            given = dict(positional[0])
        elif len(positional) <= len(self._positional):
            given = dict(zip(self._positional, positional, strict=False))
        else:
            raise InputError(
                f"the program takes {len(self._positional)} inputs by position, not "
                f"{len(positional)}; name them ({', '.join(self._inputs)}), or give `inputs=`"
            )
        if named and (twice := given.keys() & named.keys()):
            raise InputError(f"the input {min(twice)!r} is given twice")
        return given | named

    def array(self, name: str, named: Mapping[str, Any]) -> Array:
        """The input `name` as a backend takes it: in its dtype, C-ordered and aligned."""
        if name not in named:
            self._extras(named)  # A misspelt name is the likelier fault.
            raise InputError(f"the input {name!r}, {self._inputs[name].spec}, is missing")
        wanted = named[name], self._inputs[name].dtype, f"input {name!r}"
        borrowed: Array | None = self._borrower.borrow(*wanted) if self._borrower else None
        if borrowed is not None:
            return borrowed
        return np.require(arrays.fit(*wanted), requirements=["C", "A"])

    def extras(self, named: Mapping[str, Any]) -> Extras:
        extras = self._extras(named)
        for name in (name for name in named if name in self._optional and name not in self._inputs):
            raise InputError(
                f"the model has its own value for {name!r}, which a call can only replace in a "
                "program of the model's own tensors, with no updates, keep, shard or dims; "
                "give it with constants="
            )
        return extras

    def _extras(self, named: Mapping[str, Any]) -> Extras:
        others = {
            k: x for k, x in named.items() if k not in self._inputs and k not in self._optional
        }
        unused = [name for name in others if name in self._other_inputs]
        shapes = [(name, arrays.shape_of(others.pop(name))) for name in unused]
        return *shapes, *self.dims(others).items()

    def dims(self, named: Mapping[str, Any]) -> dict[str, int]:
        """Arguments that all have to be dims."""
        for name, value in named.items():
            if name not in self._dim_names:
                known = (
                    ", ".join(map(repr, [*self._inputs, *self._optional, *sorted(self._dim_names)]))
                    or "none"
                )
                raise InputError(f"{name!r} is not an input or a dim; the program has {known}")
            whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
            if not whole or not 0 <= value <= MAX_INTEGER:
                raise InputError(
                    f"the dim {name!r} must be a whole number from 0 up, not {value!r}"
                )
        return {name: operator.index(value) for name, value in named.items()}


def positional_names(
    graph: Graph, inputs: Collection[str], order: Sequence[Tensor] | None
) -> list[str]:
    """The inputs that a call may give by position: those of `order`, or else a lone one."""
    if order is None:
        return list(inputs) if len(inputs) == 1 else []
    names = []
    for tensor in [order] if isinstance(order, Tensor) else order:
        node = own_node(graph, tensor, "inputs")
        if node.op is not ops.input_ or tensor.name in names:
            raise UsageError(f"inputs: {tensor} is not an input, or is listed twice")
        names.append(node.attrs["name"])
    return names
