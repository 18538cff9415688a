"""Builds the nodes of a traced graph, each by the rule for its op."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import torch

from graphcore.errors import GraphError
from graphcore.formats.errors import UnsupportedError
from graphcore.formats.importing.rules import Rule
from graphcore.formats.pytorch import tensors
from graphcore.formats.pytorch.context import Context
from graphcore.formats.pytorch.nodes import is_computed, name_of, source_of, traced
from graphcore.formats.pytorch.ops import RULES
from graphcore.formats.pytorch.sizes import SYMBOLIC, Sizes
from graphcore.ir import Node, TensorSpec, ops
from graphcore.language import functions as fn
from graphcore.language.functions import draws
from graphcore.language.functions.results import inner_steps
from graphcore.language.graph import Graph
from graphcore.language.tensor import Tensor
from graphcore.source import attributed_to

_ON_NUMBERS: dict[str, Callable[..., Tensor]] = {
    "_local_scalar_dense": lambda x: x.reshape(()),
    "python._sym_sqrt": fn.sqrt,
    "python.ceil": fn.ceil,
    "python.floor": fn.floor,
    "python.round": fn.round,
    "python.sym_float": lambda x: x,
    "python.sym_int": fn.trunc,
    "python.sym_ite": lambda test, a, b: fn.where(test != 0, a, b),
    "python.sym_max": fn.maximum,
    "python.sym_min": fn.minimum,
    "python.sym_not": fn.logical_not,
    "python.trunc": fn.trunc,
}
"""What gives a number that is no dim, beside Python's operators."""


class Importer:
    """Builds into `graph`."""

    is_differentiated = True
    """Whether graphcore may differentiate what is built. If not, PyTorch has done so."""
    device = tensors.CPU
    """Where its results are. An operand may also be on the CPU."""

    def __init__(self, sizes: Sizes) -> None:
        self.graph, self.sizes = Graph(), sizes
        self.values: dict[Any, Any] = {}
        """What each node has been built as: a tensor, or a list of them."""
        self.checks: list[Tensor] = []
        """The model's assertions, which no result depends on."""

    def missing(self, node: Any) -> Tensor:
        """Builds a node that has nothing in `values`: a constant, or arithmetic on numbers."""
        if node.op == "get_attr":
            return self.graph.constant(tensors.copied(traced(node), self.device))
        is_operator = getattr(node.target, "__module__", "") == "_operator"
        function = node.target if is_operator else _ON_NUMBERS.get(name_of(node.target))
        if function is None or (function is fn.round and len(node.args) > 1):
            raise UnsupportedError(f"it reads a number from {name_of(node.target)}")
        has_float = any(
            isinstance(traced(x), torch.SymFloat) for x in (node, *node.all_input_nodes)
        )
        dtype = "float64" if has_float else None
        operands = [
            x.astype(dtype or x.dtype) if isinstance(x, Tensor) else self.graph.constant(x, dtype)
            for x in self.read(node.args)
        ]
        result: Tensor = function(*operands)
        return result.astype(self.spec(traced(node)).dtype)

    def uniform(self, spec: TensorSpec) -> Node:
        """Returns a new draw of numbers from 0 to below 1."""
        return draws.uniform(self.graph, "uniform", spec)

    def build(self, node: Any) -> None:
        """Adds `node` to `values`, or raises `UnsupportedError`."""
        if node.target is operator.getitem:
            self.values[node] = self.values[node.args[0]][node.args[1]]
            return
        if (rule := rule_for(node.target)) is None:
            raise UnsupportedError("")
        with attributed_to(source_of(node)), inner_steps():
            try:
                self.values[node] = self._by_rule(node, rule)
            except GraphError as error:
                raise UnsupportedError(error.message) from None

    def read(self, argument: Any) -> Any:
        """Returns an argument as rules take it, with tensors and dims in place of nodes."""
        if isinstance(argument, list | tuple):
            return list(map(self.read, argument))
        if isinstance(argument, complex):
            raise UnsupportedError("a number is complex")
        if not isinstance(argument, torch.fx.Node):
            return argument
        if isinstance(value := traced(argument), torch.SymInt | int):
            if (size := self.sizes.number(value)) is not None:
                return size
        elif not isinstance(value, (torch.Tensor, *SYMBOLIC)):
            return value
        return self.values[argument] if argument in self.values else self.missing(argument)

    def spec(self, value: Any) -> TensorSpec:
        """Returns the type of a traced tensor, or of a symbolic number."""
        if isinstance(value, torch.Tensor):
            return TensorSpec(self.sizes.shape(value.shape), tensors.dtype_of(value, self.device))
        return TensorSpec((), value.node.pytype)

    def call(self, body: Any, *arguments: Any) -> list[Any]:
        """Builds a branch or the body of a loop, and returns its results."""
        given, outer, self.checks = iter(arguments), self.checks, []
        for node in body.graph.nodes:
            if node.op == "placeholder":
                self.values[node] = next(given)
            elif node.op == "call_function" and is_computed(node):
                try:
                    self.build(node)
                except UnsupportedError as error:
                    raise UnsupportedError(f"it holds {refusal(node, error)}") from None
        results = self.read(body.graph.output_node().args[0])
        checks, self.checks = [x.node for x in self.checks], outer
        return [
            self.graph.core.wrap(ops.along_with(y.node, *checks)) if checks else y
            for y in (results if isinstance(results, list) else [results])
        ]

    def _by_rule(self, node: Any, rule: Rule) -> Any:
        value = node.meta.get("val")
        is_list = isinstance(value, list | tuple)
        specs = [None if y is None else self.spec(y) for y in (value if is_list else [value])]
        positional, named = list[Any](), {}
        for name, given, is_positional in _bound(node):
            named[name] = self.read(given)
            positional += [named[name]] * is_positional
        ctx = Context(self, node, name_of(node.target), named, specs)
        results = rule(ctx, *positional)
        found = results if isinstance(results, Sequence) else [results]
        fitted = [
            self._fitted(ctx.op, y, spec) if y is not None and spec else None
            for y, spec in zip(found, specs, strict=True)
        ]
        return fitted if is_list else fitted[0]

    def _fitted(self, op: str, result: Tensor, spec: TensorSpec) -> Tensor:
        node = ops.converted(result.node, spec.dtype)
        if node.ndim == spec.ndim:
            node = ops.conformed(node, spec.shape, op)
        return self.graph.core.wrap(ops.reshaped(node, spec.shape))


@cache
def rule_for(target: Any) -> Rule | None:
    name, overload = name_of(target), getattr(target, "_overloadname", "")
    is_pure = not isinstance(target, torch._ops.OpOverload) or not target._schema.is_mutable
    return RULES.get(f"{name}.{overload}", RULES.get(name)) if is_pure else None


def refusal(node: Any, error: UnsupportedError) -> str:
    """Names an op that cannot be built, with the reason if it has a rule."""
    name = name_of(node.target)
    return (name if "." in name else f"aten.{name}") + (error.message and f" ({error.message})")


def _bound(node: Any) -> Iterator[tuple[str, Any, bool]]:
    """Yields each argument's name and value, and whether it is a positional one."""
    if not isinstance(node.target, torch._ops.OpOverload):
        yield from ((str(at), given, True) for at, given in enumerate(node.args))
        return
    for at, formal in enumerate(node.target._schema.arguments):
        default = node.kwargs.get(formal.name, formal.default_value)
        yield formal.name, node.args[at] if at < len(node.args) else default, not formal.kwarg_only
