"""`Variants`, which serves the calls of an imported model that its one symbolic graph cannot.

A runtime that works out shapes at each call lets a dim broadcast when it is 1, or a name stand for
two sizes. A graph assumes neither, which keeps its kernels simple. So for a call that breaks such
an assumption the model is imported again, on the same variables, with more of its sizes fixed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, Protocol

from graphcore.errors import GraphError
from graphcore.ir import Literal, Node, Size, TensorSpec, dims, ops
from graphcore.ir.dims import Symbol
from graphcore.ir.node import ancestry
from graphcore.ir.signature import Extent, check_declared, solve_dims
from graphcore.language import arrays
from graphcore.language.snapshot import Outputs, flatten, snapshot
from graphcore.language.tensor import Tensor

if TYPE_CHECKING:
    from graphcore.language.graph import Graph

MAX_VARIANTS = 16
"""How many a program keeps. The others' kernels stay in the cache on disk."""

MAX_FIXED_ELEMENTS = 16
"""A larger input is data, for each value of which it would be too slow to compile."""

Shapes = Mapping[str, tuple[int, ...]]
Specs = tuple[tuple[str, TensorSpec | Literal], ...]
Compile = Callable[["Graph", list[Tensor]], Callable[[Mapping[str, Any]], Any]]


class Origin(Protocol):
    """What a graph was imported from."""

    @property
    def values(self) -> Mapping[str, Node]:
        """Its values, by the model's names for them."""

    @property
    def optional(self) -> Mapping[str, TensorSpec]:
        """The inputs for which it has a value of its own, which is what the graph holds."""

    def imported(self, graph: Graph, inputs: Mapping[str, TensorSpec | Literal]) -> Graph:
        """Returns the model for these types or values of its inputs, on `graph`'s variables."""


class _Variant:
    def __init__(self, graph: Graph, outputs: list[Tensor], compile_: Compile) -> None:
        self._graph, self._outputs, self._compile = graph, outputs, compile_
        self._constraints = snapshot(graph, outputs, None).constraints

    def call(self, given: Mapping[str, Any]) -> list[Any]:
        given = {name: x for name, x in given.items() if name in self._graph.inputs}
        self._check({name: arrays.shape_of(x) for name, x in given.items()})
        return list(self._program(given))

    @GraphError.about_sizes()
    def _check(self, shapes: Shapes) -> None:
        """Raises if it has to refuse these shapes, which spares a compile."""
        inputs = self._graph.inputs
        sizes = solve_dims([Extent(name, inputs[name].spec, x) for name, x in shapes.items()], {})
        for need in (need for need in self._constraints if need.names() <= sizes.keys()):
            need.check(sizes)

    @cached_property
    def _program(self) -> Callable[[Mapping[str, Any]], Any]:
        return self._compile(self._graph, self._outputs)


class Variants:
    def __init__(self, graph: Graph, outputs: Outputs, compile_: Compile) -> None:
        self._graph, self._compile = graph, compile_
        keys = dict(outputs) if isinstance(outputs, Mapping) else {}
        nodes = [x.node for x in flatten(outputs)[0]]
        is_flat = all(isinstance(x, Tensor) for x in keys.values())
        self._outputs = list(zip_longest(nodes, keys if is_flat else ()))
        self._kept: dict[Specs, _Variant] = {}

    @cached_property
    def _names(self) -> list[list[str]]:
        """For each output, the names that it may stand for: its key, or else all of its own."""
        values = self._graph.core.origin.values if self._graph.core.origin else {}
        return [
            [key] if values.get(key) is node else [k for k, x in values.items() if x is node]
            for node, key in self._outputs
        ]

    def _variant(self, origin: Origin, specs: Specs) -> _Variant | None:
        """Returns None if the model cannot have these inputs, or an output is then ambiguous."""
        with suppress(GraphError):
            graph = origin.imported(self._graph, dict(specs))
            nodes = [{graph.tensor(name).node for name in names} for names in self._names]
            if all(len(each) == 1 for each in nodes):
                return _Variant(graph, [graph.core.wrap(*each) for each in nodes], self._compile)
        return None

    def call(self, given: Mapping[str, Any], refusal: GraphError) -> list[Any]:
        """Returns the outputs of a call that the graph has refused, or else raises `refusal`."""
        if (origin := self._graph.core.origin) is None or not all(self._names):
            raise refusal
        fed = {name: spec for name, spec in origin.optional.items() if name in given}
        declared = self._graph.core.tensors.input_specs | fed
        if not (fed or refusal.is_about_sizes) or not given.keys() <= declared.keys():
            raise refusal
        for name, value in given.items():
            check_declared(Extent(f"input {name!r}", declared[name], arrays.shape_of(value)))
        for specs in self._loosest_first(declared, given):
            variant = self._kept.pop(specs, None) or self._variant(origin, specs)
            if variant:
                self._kept = dict([*self._kept.items(), (specs, variant)][-MAX_VARIANTS:])
                try:
                    return variant.call(given)
                except GraphError as error:
                    if not error.is_about_sizes:
                        raise
        raise refusal

    def _loosest_first(
        self, declared: Mapping[str, TensorSpec], given: Mapping[str, Any]
    ) -> Iterator[Specs]:
        """Yields the inputs with ever more fixed: sizes of 0 and 1, all sizes, and some values."""
        shapes = {name: arrays.shape_of(value) for name, value in given.items()}
        yield tuple({**declared, **_loosely_fitted(declared, shapes)}.items())
        exact = {name: TensorSpec(shape, declared[name].dtype) for name, shape in shapes.items()}
        yield tuple({**declared, **exact}.items())
        sources = ancestry(self._graph.core.tensors.binders.values())
        deciding = {node.attrs["name"] for node in sources if node.op is ops.input_}
        values: dict[str, TensorSpec | Literal] = {
            name: Literal(arrays.fit(given[name], spec.dtype, f"input {name!r}").copy())
            for name, spec in exact.items()
            if name in deciding and math.prod(shapes[name]) <= MAX_FIXED_ELEMENTS
        }
        if values:
            yield tuple({**declared, **exact, **values}.items())


def _loosely_fitted(declared: Mapping[str, TensorSpec], shapes: Shapes) -> dict[str, TensorSpec]:
    """Fixes the sizes of 0 and 1, and makes a name that has several sizes a dim for each."""
    seen: dict[Size, list[int]] = {}

    def loose(size: Size, actual: int) -> Size:
        if isinstance(size, int) or actual <= 1:
            return actual
        if actual not in (values := seen.setdefault(size, [])):
            values.append(actual)
        at = values.index(actual)
        return Symbol(f"{min(dims.symbols([size]))}#{at + 1}").dim if at else size

    return {
        name: TensorSpec([*map(loose, spec.shape, shapes[name])], spec.dtype)
        for name, spec in declared.items()
        if name in shapes
    }
