"""Builds a graph from a `Model`: its weights become variables, and its writes state updates."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import reduce
from itertools import combinations
from operator import getitem
from typing import Any

import torch
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

from graphcore.formats.errors import UnsupportedError
from graphcore.formats.pytorch import formulas, tensors, tracing
from graphcore.formats.pytorch.importer import Importer, refusal, rule_for
from graphcore.formats.pytorch.interpreter import interpreted
from graphcore.formats.pytorch.model import Input, Linear, Model, Stored
from graphcore.formats.pytorch.nodes import declaring, is_computed, traced
from graphcore.formats.pytorch.sizes import Sizes
from graphcore.ir import Node, Size, dims, limits, ops
from graphcore.language.functions.results import inner_steps
from graphcore.language.graph import Graph
from graphcore.language.tensor import Tensor


def build_graph(model: Model) -> Graph:
    examples = _Examples(model)
    functional = tracing.functional(_function(model), examples.values)
    with inner_steps():
        return _Builder(model).built(functional.graph, examples.guards())


def _function(model: Model) -> Any:
    """Returns the model as a function that makes all its writes itself."""
    run = interpreted(model.graph, model.owner)

    def function(*arguments: Any) -> list[Any]:
        results = run(*arguments)
        for result, argument in model.writes.items():
            arguments[argument].copy_(results[result])
        # A result is a copy, so that PyTorch leaves none to be made afterwards from another.
        own = (y for y, name in zip(results, model.outputs, strict=True) if name is not None)
        return [y.clone() if isinstance(y, torch.Tensor) else y for y in own]

    return function


class _Examples:
    """Arguments with no data to trace a model on, whose sizes are symbolic where it allows."""

    def __init__(self, model: Model) -> None:
        self._shapes, self._ranges = ShapeEnv(), model.ranges
        self._symbols: dict[str, Any] = {}
        with FakeTensorMode(shape_env=self._shapes, allow_fallback_kernels=False):
            self.values = list(map(self._example, model.arguments))
        self._given = len(self._shapes.guards)

    def guards(self) -> list[Any]:
        """Returns what a trace has assumed of their sizes."""
        return [guard.expr for guard in self._shapes.guards[self._given :]]

    def _example(self, argument: Any) -> Any:
        if isinstance(argument, Stored):
            tensors.dtype_of(argument.tensor)
            return torch.empty(argument.tensor.shape, dtype=argument.tensor.dtype, device="cpu")
        if not isinstance(argument, Input):
            return argument
        shape = [x if isinstance(x, int) else self._size(x) for x in argument.shape]
        if argument.dtype is None:
            return shape[0]
        return torch.empty(shape, dtype=argument.dtype, device="cpu")

    def _size(self, size: Linear) -> Any:
        if size.symbol not in self._symbols:
            hint = max((size.example - size.offset) // size.slope, 2)
            source = ConstantSource(f"dim_{len(self._symbols)}")
            symbol = self._shapes.create_symbol(hint, source, DimDynamic.DYNAMIC)
            self._symbols[size.symbol] = self._shapes.create_symintnode(symbol, hint=hint)
            low, high = self._ranges.get(size.symbol, (0, None))
            torch._check(self._symbols[size.symbol] >= low)
            torch._check(high is None or self._symbols[size.symbol] <= high)
        return self._symbols[size.symbol] * size.slope + size.offset


class _Builder(Importer):
    def __init__(self, model: Model) -> None:
        super().__init__(Sizes(names_unknowns=False))
        self._model, self._needs = model, list[tuple[Size, Size, str]]()
        self._tied: dict[Hashable, Tensor] = {}

    def built(self, functional: Any, guards: Sequence[Any]) -> Graph:
        nodes = functional.find_nodes(op="placeholder")
        writes = functional.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
        written, stored = {x.args[0] for x in writes}, []
        for node, argument in zip(nodes, self._model.arguments, strict=True):
            if isinstance(argument, Stored):
                with declaring(argument.name, argument.role):
                    self.values[node] = self._stored(argument, node in written)
                stored.append((argument, node in written))
            elif isinstance(argument, Input):
                with declaring(argument.name, "input"):
                    self._declare(node, argument)
        _check_apart(stored)
        self._build_all(functional, writes)
        self._add_guards(nodes, guards)

        marks = [x.node for x in self.checks]
        marks += filter(None, map(self._state_update, writes))
        names = [name for name in self._model.outputs if name is not None]
        for name, result in zip(names, self.read(functional.output_node().args[0]), strict=True):
            if result is not None:
                with declaring(name, "output"):
                    y = result if isinstance(result, Tensor) else self.graph.constant(result)
                    self.graph.outputs[name] = self._finished(y.node, marks)
        return self.graph

    def _stored(self, stored: Stored, is_written: bool) -> Tensor:
        name, x, role = stored
        if role == "constant" and not is_written:
            return self.graph.constant(tensors.copied(x))
        place, variables = stored.place, self.graph.core.variables
        if place not in self._tied:
            make = self.graph.parameter if stored.is_trained else self.graph.state
            self._tied[place] = make(name, tensors.copied(x))
            if role in ("transient", "constant"):
                variables.make_internal(self._tied[place].node)
        elif role != "transient":
            variables.ties[name] = self._tied[place].node
        self.graph.core.tensors.named[name] = self._tied[place]
        return self._tied[place]

    def _declare(self, node: Any, given: Input) -> None:
        value = traced(node)
        sizes = value.shape if given.dtype else [value]
        for axis, (size, own) in enumerate(zip(sizes, given.shape, strict=True)):
            if isinstance(own, Linear):
                default = f"{given.name}_{axis}" if given.dtype else given.name
                self.sizes.declare(size, self._model.dim_names.get(own.symbol, default))
                dim = (self.sizes.size(size) - own.offset) // own.slope
                low, high = self._model.ranges.get(own.symbol, (0, None))
                complaint = f"the model was exported for {dim} from {low} to {high or 'any size'}"
                # Export gives 2 as the least of a dim that has no name, and yet allows 0 and 1.
                if low > (0 if own.symbol in self._model.dim_names else 2):
                    self._needs.append((low, dim, complaint))
                if high is not None:
                    self._needs.append((dim, high, complaint))
        if given.dtype:
            limits.check_spec(spec := self.spec(value))
            self.values[node] = self.graph.input(given.name, spec.shape, spec.dtype)

    def _build_all(self, graph: Any, writes: Sequence[Any]) -> None:
        """Builds every node, or raises an error that lists all the ops which cannot be."""
        refused, failed = set(), set[Any]()
        for node in graph.nodes:
            is_work = node.op == "call_function" and node not in writes and is_computed(node)
            is_blocked = not failed.isdisjoint(node.all_input_nodes)
            if is_blocked:
                failed.add(node)
            if not is_work or (is_blocked and (node.target is getitem or rule_for(node.target))):
                continue
            try:
                self.build(node)
            except UnsupportedError as error:
                refused.add(refusal(node, error))
                failed.add(node)
        if refused:
            raise UnsupportedError(
                f"these ops are not supported: {', '.join(sorted(refused))}; torch.compile with "
                'backend="graphcore" leaves such ops to PyTorch'
            )

    def _add_guards(self, nodes: Sequence[Any], retraced: Sequence[Any]) -> None:
        """Requires what export assumed, and then the second trace. Both take 0 and 1 to be 2."""
        known = {}
        for node, given in zip(nodes, self._model.arguments, strict=True):
            if isinstance(given, Input):
                for axis, size in enumerate(traced(node).shape if given.dtype else [traced(node)]):
                    term = f"{given.name}_size_{axis}" if given.dtype else given.name
                    known["_".join(re.findall(r"\w+", term))] = dims.maximum(
                        self.sizes.size(size), 2
                    )
        for guard in self._model.guards:
            complaint = f"the model was exported for sizes at which {guard}"
            self._needs.append((1, formulas.evaluated(guard, known), complaint))
        for guard in retraced:
            if (holds := self.sizes.converted(guard)) is None:
                raise UnsupportedError(f"PyTorch traces it only for sizes at which {guard}")
            names: dict[Any, Any] = {x: self.sizes.converted(x) for x in guard.free_symbols}
            text = guard.xreplace({x: type(x)(str(dim)) for x, dim in names.items()})
            holds = reduce(dims.maximum, (dims.is_less(x, 2) for x in names.values()), holds)
            self._needs.append((1, holds, f"the model was traced for sizes at which {text}"))

    def _state_update(self, write: Any) -> Node | None:
        """Returns the mark that sets a buffer. A write to an input is the caller's own affair."""
        variable, value = (x.node for x in self.read(write.args[:2]))
        if variable.op is not ops.variable:
            return None
        value = ops.broadcasted(ops.converted(value, variable.dtype), variable.shape)
        return ops.with_update(variable, variable, value)

    def _finished(self, node: Node, marks: Sequence[Node]) -> Tensor:
        node = ops.along_with(node, *marks) if marks else ops.copy(node)
        for low, high, complaint in dict.fromkeys(self._needs):
            node = ops.requiring(node, low, high, complaint)
        return self.graph.core.wrap(node)


def _check_apart(stored: Sequence[tuple[Stored, bool]]) -> None:
    """Refuses tensors that overlap, if one changes: as variables, they would drift apart."""
    storages: dict[int, dict[Hashable, tuple[Stored, bool]]] = defaultdict(dict)
    for x, is_written in stored:
        places = storages[x.tensor.untyped_storage().data_ptr()]
        places[x.place] = x, is_written or x.is_trained or places.get(x.place, (x, False))[1]
    for places in storages.values():
        for (a, a_changes), (b, b_changes) in combinations(places.values(), 2):
            if (a_changes or b_changes) and tensors.overlap(a.tensor, b.tensor):
                raise UnsupportedError(
                    f"{a.name!r} and {b.name!r} share memory but are not one tensor, and one of "
                    "them is trained or written: compute one from the other in forward"
                )
