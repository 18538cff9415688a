"""Builds a graph from a `Model`: its weights become variables, and its writes state updates."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

from graphcore.formats.errors import UnsupportedError
from graphcore.formats.pytorch import formulas, importer, tensors, tracing
from graphcore.formats.pytorch.importer import Importer, name_of, traced
from graphcore.formats.pytorch.model import Input, Linear, Model, Stored
from graphcore.formats.pytorch.sizes import SYMBOLIC, Sizes
from graphcore.ir import Node, Size, dims, limits, ops
from graphcore.language import functions as fn
from graphcore.language.functions.results import inner_steps
from graphcore.language.graph import Graph
from graphcore.language.tensor import Tensor

_ON_NUMBERS = {
    "_local_scalar_dense": lambda x: x.reshape(()),
    "python._sym_sqrt": fn.sqrt,
    "python.ceil": fn.ceil,
    "python.floor": fn.floor,
    "python.sym_float": lambda x: x,
    "python.sym_max": fn.maximum,
    "python.sym_min": fn.minimum,
    "python.sym_not": fn.logical_not,
    "python.trunc": fn.trunc,
}
"""What gives a number that is no dim, beside Python's operators."""


def build_graph(model: Model) -> Graph:
    examples = _Examples(model)
    functional = tracing.functional(_function(model), examples.values)
    with inner_steps():
        return _Builder(model, functional).graph


def _function(model: Model) -> Any:
    """Returns the model as a function that makes all its writes itself."""
    run = tracing.interpreted(model.graph, model.owner)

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

    def _example(self, argument: Any) -> Any:
        if isinstance(argument, Stored):
            tensors.dtype_of(argument.tensor)
            return torch.empty(argument.tensor.shape, dtype=argument.tensor.dtype, device="cpu")
        if not isinstance(argument, Input):
            return argument
        shape = [x if isinstance(x, int) else self._size(x) for x in argument.shape]
        return (
            torch.empty(shape, dtype=argument.dtype, device="cpu") if argument.dtype else shape[0]
        )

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
    def __init__(self, model: Model, functional: Any) -> None:
        super().__init__(Sizes(names_unknowns=False))
        self._model, self._needs = model, list[tuple[Size, Size, str]]()
        self._tied: dict[Hashable, Tensor] = {}
        nodes = functional.graph.find_nodes(op="placeholder")
        writes = [
            x
            for x in functional.graph.nodes
            if x.op == "call_function" and name_of(x.target) == "copy_"
        ]
        written = {x.args[0] for x in writes}
        for node, argument in zip(nodes, model.arguments, strict=True):
            if isinstance(argument, Stored):
                self.values[node] = self._stored(argument, node in written)
            elif isinstance(argument, Input):
                self._declare(node, argument)
        self._build_all(functional.graph, writes)
        self._add_guards(nodes)

        marks = [x.node for x in self.checks]
        marks += filter(None, map(self._state_update, writes))
        names, results = filter(None, model.outputs), functional.graph.output_node().args[0]
        for name, result in zip(names, self.read(results), strict=True):
            if result is not None:
                y = result if isinstance(result, Tensor) else self.graph.constant(result)
                self.graph.outputs[name] = self._finished(y.node, marks)

    def missing(self, node: Any) -> Tensor:
        """Builds a constant, or arithmetic on numbers."""
        value, name = traced(node), node.op == "call_function" and name_of(node.target)
        if node.op == "get_attr":
            return self.graph.constant(tensors.copied(value))
        is_operator = getattr(node.target, "__module__", "") == "_operator"
        if not isinstance(value, SYMBOLIC) or not (is_operator or name in _ON_NUMBERS):
            raise _Blocked
        function: Any = node.target if is_operator else _ON_NUMBERS[str(name)]
        dtype = (
            "float64"
            if any(isinstance(traced(x), torch.SymFloat) for x in (node, *node.all_input_nodes))
            else None
        )
        operands = [
            x if isinstance(x, Tensor) else self.graph.constant(x, dtype)
            for x in self.read(node.args)
        ]
        result: Tensor = function(*(x.astype(dtype or x.dtype) for x in operands))
        return result.astype(self.spec(value).dtype)

    def _stored(self, stored: Stored, is_written: bool) -> Tensor:
        name, x, role = stored
        if role == "constant" and not is_written:
            return self.graph.constant(tensors.copied(x))
        place = (x.data_ptr(), x.shape, x.stride(), x.dtype, role) if x.numel() else name
        variables = self.graph.core.variables
        if place not in self._tied:
            is_trained = role == "parameter" and x.requires_grad
            make = self.graph.parameter if is_trained else self.graph.state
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
                # Export takes every dim to be 2 or more, and yet allows 0 and 1.
                self._needs += [(low, dim, complaint)] * (low > 2)
                self._needs += [] if high is None else [(dim, high, complaint)]
        if given.dtype:
            limits.check_spec(spec := self.spec(value))
            self.values[node] = self.graph.input(given.name, spec.shape, spec.dtype)

    def _build_all(self, graph: Any, writes: Sequence[Any]) -> None:
        """Builds every node, or raises an error that lists all the ops which cannot be."""
        refused = set()
        for node in graph.nodes:
            if node.op != "call_function" or node in writes or not importer.is_computed(node):
                continue
            try:
                self.build(node)
            except UnsupportedError as error:
                refused.add(importer.described(node, error))
            except (_Blocked, KeyError):
                if not refused:
                    raise
        if refused:
            raise UnsupportedError(
                f"these ops are not supported: {', '.join(sorted(refused))}; torch.compile with "
                'backend="graphcore" leaves such ops to PyTorch'
            )

    def _add_guards(self, nodes: Sequence[Any]) -> None:
        known = {
            f"L[{argument.name!r}]" + (f".size()[{axis}]" if argument.dtype else ""): dims.maximum(
                self.sizes.size(size), 2
            )
            for node, argument in zip(nodes, self._model.arguments, strict=True)
            if isinstance(argument, Input)
            for axis, size in enumerate(traced(node).shape if argument.dtype else [traced(node)])
        }
        for guard in self._model.guards:
            complaint = f"the model was exported for sizes at which {guard}"
            self._needs.append((1, formulas.evaluated(guard, known), complaint))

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


class _Blocked(Exception):
    """A node reads what could not be built."""
