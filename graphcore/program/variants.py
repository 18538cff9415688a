"""`Variants`, which serves the calls of an imported model that its one symbolic graph cannot.

A runtime that works out shapes at each call lets a dim broadcast when it is 1, or a name stand for
two sizes. A graph assumes neither, which keeps its kernels simple. So for a call that breaks such
an assumption the model is imported again, on the same variables, with more of its sizes fixed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from copy import copy
from functools import cached_property, partial
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

from graphcore.errors import GraphError, InputError
from graphcore.ir import Literal, Module, Node, Size, TensorSpec, dims, ops
from graphcore.ir.constraints import Constraint
from graphcore.ir.dims import Symbol
from graphcore.ir.signature import Extent, check_declared, solve_dims
from graphcore.language import arrays
from graphcore.language.snapshot import Outputs, flatten
from graphcore.language.tensor import Tensor
from graphcore.runtime.locks import Once, building

if TYPE_CHECKING:
    from graphcore.language.graph import Graph
    from graphcore.program.program import Program

MAX_VARIANTS = 16
"""How many a program keeps, those that failed included. The others' kernels stay on disk."""

MAX_FIXED_ELEMENTS = 16
"""A larger input is data, for each value of which it would be too slow to compile."""

Shapes = Mapping[str, tuple[int, ...]]
Specs = tuple[tuple[str, TensorSpec | Literal], ...]
Compile = Callable[["Graph", list[Tensor]], "Program"]
Result = TypeVar("Result")


class Imported(NamedTuple):
    """A model, imported again. Its other fields are as an `Origin`'s."""

    graph: Graph
    values: Mapping[str, Node]
    deciding: Set[str]


class Origin(Protocol):
    """What a graph was imported from."""

    @property
    def values(self) -> Mapping[str, Node]:
        """Its values, by the model's names for them."""

    @property
    def optional(self) -> Mapping[str, TensorSpec]:
        """The inputs for which it has a value of its own, which is what the graph holds."""

    @property
    def deciding(self) -> Set[str]:
        """The inputs on whose values a size depends."""

    def imported(self, graph: Graph, inputs: Mapping[str, TensorSpec | Literal]) -> Imported:
        """Returns the model for these types or values of its inputs, on `graph`'s variables."""


class _Needs:
    """What some outputs of a graph need of the shapes of a call."""

    def __init__(self, graph: Graph, outputs: Sequence[Node]) -> None:
        module = Module.of(outputs, None, graph.core.tensors.binders)
        self._specs, self._always = graph.core.tensors.input_specs, module.constraints
        branches = (
            x for node in module.all_nodes() if node.op is ops.cond for x in node.regions.values()
        )
        self._if_taken = [need for branch in branches for need in branch.module.constraints]

    def check(self, shapes: Shapes) -> None:
        """Raises if a program would refuse these shapes, which spares compiling one."""
        self._check(self._always, shapes)

    def explain(self, error: GraphError, shapes: Shapes) -> bool:
        """Whether `error` may be a refusal of sizes. A branch's comes as any failed check does."""
        try:
            self._check(self._if_taken, shapes)
        except GraphError:
            return True
        return error.is_about_sizes

    @GraphError.about_sizes()
    def _check(self, needs: Sequence[Constraint], shapes: Shapes) -> None:
        extents = [
            Extent(f"input {k!r}", x, shapes[k]) for k, x in self._specs.items() if k in shapes
        ]
        sizes = solve_dims(extents, {})
        for need in (need for need in needs if need.names() <= sizes.keys()):
            need.check(sizes)


class _Variant(NamedTuple):
    inputs: Set[str]
    deciding: Set[str]
    needs: _Needs
    program: Once[Program]


class Variants:
    def __init__(self, graph: Graph, outputs: Outputs, compile_: Compile) -> None:
        self._graph, self._compile = graph, compile_
        keys = dict(outputs) if isinstance(outputs, Mapping) else {}
        nodes = [x.node for x in flatten(outputs)[0]]
        is_flat = all(isinstance(x, Tensor) for x in keys.values())
        self._outputs = list(zip_longest(nodes, keys if is_flat else ()))
        self._kept: dict[Specs, Once[_Variant | GraphError]] = {}

    @cached_property
    def _names(self) -> list[list[str]]:
        """For each output, the names that it may stand for: its key, or else all of its own."""
        values = self._graph.core.origin.values if self._graph.core.origin else {}
        return [
            [key] if values.get(key) is node else [k for k, x in values.items() if x is node]
            for node, key in self._outputs
        ]

    @cached_property
    def _needs(self) -> _Needs:
        return _Needs(self._graph, [node for node, _ in self._outputs])

    def serve(
        self,
        given: Mapping[str, Any],
        refusal: GraphError,
        use: Callable[[Program, Mapping[str, Any]], Result],
    ) -> Result:
        """Has a variant's program `use` the inputs that the graph has refused, or else raises."""
        if (origin := self._graph.core.origin) is None or not all(self._names):
            raise refusal
        fed = {name: spec for name, spec in origin.optional.items() if name in given}
        declared = self._graph.core.tensors.input_specs | fed
        if not given.keys() <= declared.keys():
            raise refusal
        shapes = {name: arrays.shape_of(value) for name, value in given.items()}
        if not (fed or refusal.is_about_sizes or self._needs.explain(refusal, shapes)):
            raise refusal
        for name, shape in shapes.items():
            check_declared(Extent(f"input {name!r}", declared[name], shape))
        deciding, errors = set(origin.deciding), []
        for specs in _loosest_first(declared, given, shapes, deciding):
            if isinstance(variant := self._variant(origin, specs), GraphError):
                errors.append(copy(variant))
                continue
            try:
                variant.needs.check(shapes)
                return use(
                    variant.program.get(), {k: given[k] for k in given if k in variant.inputs}
                )
            except GraphError as error:
                if not variant.needs.explain(error, shapes):
                    raise
                errors.append(error)
            deciding |= variant.deciding
        # The graph has only refused an optional input for being given, and never looked at it.
        raise errors[0] if fed else refusal

    def _variant(self, origin: Origin, specs: Specs) -> _Variant | GraphError:
        with building:
            entry = self._kept.pop(specs, None) or Once(
                partial(_imported, origin, self._graph, specs, self._names, self._compile)
            )
            self._kept[specs] = entry
            if len(self._kept) > MAX_VARIANTS:
                del self._kept[next(iter(self._kept))]
        return entry.get()


def _imported(
    origin: Origin, first: Graph, specs: Specs, outputs: list[list[str]], compile_: Compile
) -> _Variant | GraphError:
    """Returns the variant for these inputs, or the reason why there is none."""
    try:
        graph, values, deciding = origin.imported(first, dict(specs))
    except GraphError as error:
        return copy(error)  # Without its traceback, which holds all that was built.
    for names in outputs:
        if len({values[name] for name in names}) > 1:
            listed = " and ".join(map(repr, names))
            return InputError(f"{listed} differ in this call; compile a dict that names one")
    nodes = [values[names[0]] for names in outputs]
    program = Once(partial(compile_, graph, list(map(graph.core.wrap, nodes))))
    return _Variant(graph.inputs.keys(), deciding, _Needs(graph, nodes), program)


def _loosest_first(
    declared: Mapping[str, TensorSpec], given: Mapping[str, Any], shapes: Shapes, deciding: Set[str]
) -> Iterator[Specs]:
    """Yields the inputs with ever more fixed: sizes of 0 and 1, all sizes, and some values.

    `deciding` may grow meanwhile, as when a branch that is now built has a loop in it.
    """
    loose = _loosely_fitted(declared, shapes)
    exact = {name: TensorSpec(shape, declared[name].dtype) for name, shape in shapes.items()}
    for fitted in [loose] if loose == exact else [loose, exact]:
        yield tuple({**declared, **fitted}.items())
    small = {name for name, shape in shapes.items() if math.prod(shape) <= MAX_FIXED_ELEMENTS}
    values: dict[str, TensorSpec | Literal] = {}
    while more := (small & deciding) - values.keys():
        for name in more:
            array = arrays.fit(given[name], declared[name].dtype, f"input {name!r}")
            values[name] = Literal(array.copy())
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
