"""`HostGraph`, the graph that PyTorch runs. It calls the stages, and does what they cannot."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from typing import Any

import torch

from graphcore.formats.pytorch.sizes import SYMBOLIC, Sizes


class HostGraph:
    def __init__(self, sizes: Sizes) -> None:
        self.graph, self._sizes = torch.fx.Graph(), sizes
        self._attributes: dict[str, Any] = {}
        self._symbols: dict[Any, Callable[[], Any]] = {}
        """For each symbol, what makes a node that has its value."""
        self._numbers: dict[Any, Any] = {}

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self.graph.call_function(function, arguments)

    def attribute(self, value: Any) -> Any:
        self._attributes[name := f"attribute_{len(self._attributes)}"] = value
        return self.graph.create_node("get_attr", name)

    def note_symbols(self, value: Any, get: Callable[[], Any]) -> None:
        """Records the symbols that a traced value shows, given what makes a node that has it."""

        def part(function: Callable[..., Any], *where: Any) -> Callable[[], Any]:
            return lambda: self.call(function, get(), *where)

        if isinstance(value, SYMBOLIC):
            self._sizes.declare(value)
            for expression in value.node.expr, value.node._expr:
                if expression.is_Symbol:
                    self._symbols.setdefault(expression, get)
        elif isinstance(value, list | tuple):
            for at, item in enumerate(value):
                self.note_symbols(item, part(operator.getitem, at))
        elif isinstance(value, torch.Tensor):
            for axis, size in enumerate(value.shape):
                self.note_symbols(size, part(torch.ops.aten.sym_size.int, axis))

    def knows(self, expression: Any) -> bool:
        return bool(expression.free_symbols <= self._symbols.keys())

    def number(self, expression: Any) -> Any:
        """Returns a node with the value of an expression that it knows."""
        if expression not in self._numbers:
            if expression.is_Symbol:
                node = self._symbols[expression]()
            else:
                symbols = tuple(expression.free_symbols)
                function = self.attribute(lru_cache(256)(partial(_evaluated, expression, symbols)))
                node = self.call(operator.call, function, *map(self.number, symbols))
            self._numbers[expression] = node
        return self._numbers[expression]

    def strided_as(self, node: Any, value: Any) -> Any:
        """Returns `node`, or a copy of it, with the strides of the traced `value`."""
        strides = (
            self.number(x.node.expr) if isinstance(x, SYMBOLIC) else x for x in value.stride()
        )
        return self.call(_with_strides, node, list(strides))

    def fill_in(self, call: Any, stage: Any, sizes: Iterable[Any], inputs: Iterable[Any]) -> None:
        """Gives its arguments to an earlier call of `operator.call`."""
        with self.graph.inserting_before(call):
            self._numbers = {}  # Those made so far may come later in the graph.
            call.args = self.attribute(stage), list(map(self.number, sizes)), *inputs

    def function(self) -> Any:
        """Returns what runs the graph, on a list of its inputs."""
        forward = torch.fx.GraphModule(self._attributes, self.graph).forward

        def run(inputs: list[Any]) -> Any:
            return forward(*inputs)

        run._boxed_call = True  # type: ignore[attr-defined]
        return run


def _with_strides(tensor: Any, strides: Sequence[int]) -> Any:
    if tensor.stride() == tuple(strides):
        return tensor
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)


def _evaluated(expression: Any, symbols: Sequence[Any], *values: Any) -> Any:
    number = expression.subs(dict(zip(symbols, values, strict=True)))
    if number.is_Boolean:
        return bool(number)
    return int(number) if number.is_Integer else float(number)
