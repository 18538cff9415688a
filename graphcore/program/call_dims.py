"""Finds the dims of a program's call in its arguments and in the variables, and checks them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from graphcore.errors import GraphError, InputError
from graphcore.ir import Node, TensorSpec, dims
from graphcore.ir.binding import binders_among
from graphcore.ir.dtypes import Array
from graphcore.ir.signature import Extent, solve_dims
from graphcore.ir.spec import resolve_shape
from graphcore.program.build import Built
from graphcore.runtime.variables import Slot

Extras: TypeAlias = tuple[tuple[str, int | tuple[int, ...]], ...]
"""What a call gives besides the module's inputs: dims, and the shapes of other inputs."""


class CallDims:
    def __init__(
        self, built: Built, slots: Mapping[Node, Slot], other_inputs: Mapping[str, TensorSpec]
    ) -> None:
        source, self._other_inputs = built.source, other_inputs
        self._inputs, self.names = source.inputs, built.whole.dim_names()
        # The source's too, so that no pass can drop what keeps a kernel inside its buffers.
        needs = dict.fromkeys(source.constraints + built.module.constraints)
        bound = binders_among(source.checks).keys()  # Those on these wait until they are known.
        self._constraints = [x for x in needs if not bound or bound.isdisjoint(x.names())]
        self.variables = {node: slot for node, slot in slots.items() if dims.symbols(node.shape)}

    @GraphError.about_sizes()
    def of_call(self, values: Sequence[Array], extras: Extras) -> dict[str, int]:
        extents = self._extents() + [
            Extent(f"input {node.attrs['name']!r}", node.spec, value.shape)
            for node, value in zip(self._inputs, values, strict=True)
        ]
        sizes = solve_dims(extents, {name: size for name, size in extras if isinstance(size, int)})
        if not self.names <= sizes.keys():
            # An input that is otherwise ignored may be all that gives a dim, as in zeros(x.shape).
            for name, shape in extras:
                if isinstance(shape, tuple) and (spec := self._other_inputs.get(name)):
                    extents.append(Extent(f"input {name!r}", spec, shape))
            sizes = solve_dims(extents, sizes)
            sizes = solve_dims(extents, self._noted() | sizes)
        return self._checked(sizes)

    def completed(self, given: Mapping[str, int]) -> dict[str, int]:
        """Returns `given`, with the other dims as the variables have them."""
        return self._checked({**self._noted(), **self.held(), **given})

    def held(self) -> dict[str, int]:
        """Returns the dims that the variables' shapes fix."""
        return solve_dims(self._extents(), {})

    def _extents(self) -> list[Extent]:
        return [
            Extent(f"variable {node.attrs['name']!r}", node.spec, slot.shape)
            for node, slot in self.variables.items()
            if not slot.is_empty
        ]

    def _noted(self) -> dict[str, int]:
        """Returns the dims of the calls that wrote the variables which were kept tensors."""
        sizes: dict[str, int] = {}
        for node, slot in self.variables.items():
            noted = dict(slot.dims)
            if noted and not slot.is_empty and resolve_shape(node.shape, noted) == slot.shape:
                sizes |= {name: noted[name] for name in dims.symbols(node.shape)}
        return sizes

    def _checked(self, sizes: dict[str, int]) -> dict[str, int]:
        if missing := self.names - sizes.keys():
            for node, slot in self.variables.items():
                if missing & dims.symbols(node.shape):
                    slot.check()
            name = min(missing)
            raise InputError(f"no input fixes the dim {name!r}; pass it by name, as {name}=...")
        for constraint in self._constraints:
            constraint.check(sizes)
        return sizes
