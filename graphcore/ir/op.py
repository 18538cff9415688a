"""What an op is: a type rule, a reference evaluation and a derivative, kept together."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from graphcore.errors import GraphError
from graphcore.ir import dims
from graphcore.ir.constraints import Constraint
from graphcore.ir.dtypes import Array, as_dtype
from graphcore.ir.node import Node, ancestry
from graphcore.ir.spec import Literal, TensorSpec
from graphcore.source import current_source

Cotangents: TypeAlias = "Node | Sequence[Node | None]"
"""What a derivative returns: the gradient of each operand, or of the first alone."""

Function = TypeVar("Function", bound=Callable[..., Any])


class Op:
    """A primitive. Decorate its type rule, `(*specs, **attrs) -> TensorSpec`, to define one."""

    def __init__(self, type_rule: Callable[..., Any], name: str | None = None) -> None:
        self.name = name or type_rule.__name__.rstrip("_")
        self.__doc__ = type_rule.__doc__
        self.type_rule = type_rule
        parameters = inspect.signature(type_rule).parameters.values()
        self.attr_names = tuple(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)
        self.evaluator: Callable[..., Any] | None = None
        self.differentiate: Callable[..., Cotangents] | None = None
        self.requirements: Callable[..., Iterable[Constraint]] | None = None

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *operands: Any, **attrs: Any) -> Node:
        """Makes a node, checking the operands' specs."""
        if attrs:
            attrs = {name: _canonical(name, attrs[name]) for name in sorted(attrs)}
        spec, constraints = self.infer([operand.spec for operand in operands], attrs)
        return Node(self, operands, attrs, spec, current_source(), constraints)

    def infer(
        self, specs: Sequence[TensorSpec], attrs: Mapping[str, Any]
    ) -> tuple[TensorSpec, tuple[Constraint, ...]]:
        """The result's spec, and the constraints on sizes that only a call can settle."""
        if not self.requirements:
            return self.type_rule(*specs, **attrs), ()
        constraints = tuple(filter(Constraint.is_open, self.requirements(*specs, **attrs)))
        return self.type_rule(*specs, **attrs), constraints

    def evaluation(self, function: Function) -> Function:
        """Sets the reference: `(*arrays, **attrs) -> array`, with every dim given as an int."""
        self.evaluator = function
        return function

    def derivative(self, function: Function) -> Function:
        """Sets the backward rule: `(gradient, result, *operands, **attrs) -> Cotangents`."""
        self.differentiate = function
        return function

    def requires(self, function: Function) -> Function:
        """Sets what the op needs of its sizes: `(*specs, **attrs) -> Iterable[Constraint]`."""
        self.requirements = function
        return function


def _canonical(name: str, value: Any) -> Any:
    """An attribute in the one form that passes hash and backends read."""
    if name == "dtype":
        return as_dtype(value)
    return tuple(value) if isinstance(value, list) else value


class Effect(Op):
    """A primitive that reaches outside the call, and so runs on the host, between kernels.

    A module's effects each run once, in the order of their attribute `turn`, whether or not
    anything reads them. None is merged, folded or hoisted.
    """


class Composite(Op):
    """An op defined by other ops. Decorate its decomposition, `(*nodes, **attrs) -> Node`.

    It stays one node through autodiff, so it may have a derivative of its own, and is inlined
    before a backend sees it.
    """

    def __init__(self, expand: Callable[..., Node]) -> None:
        super().__init__(expand)
        self.expand = expand

    def infer(
        self, specs: Sequence[TensorSpec], attrs: Mapping[str, Any]
    ) -> tuple[TensorSpec, tuple[Constraint, ...]]:
        result = self.expand(*(Node(_placeholder, (), {}, spec, None) for spec in specs), **attrs)
        return result.spec, tuple(need for node in ancestry([result]) for need in node.constraints)


@Op
def _placeholder() -> TensorSpec:
    """Stands for an operand while a composite's type is worked out."""
    raise NotImplementedError


def evaluate(node: Node, operands: Sequence[Array], sizes: Mapping[str, int]) -> Array:
    """The reference value of a primitive's node. It may be a view of an operand."""
    assert node.op.evaluator, f"{node.op} has no reference evaluation"
    attrs = {name: _resolved(value, sizes) for name, value in node.attrs.items()}
    try:
        with np.errstate(all="ignore"):
            return np.asarray(node.op.evaluator(*operands, **attrs)).astype(node.dtype, copy=False)
    except GraphError as error:  # It is the node's line that is at fault, not the call's.
        raise type(error)(error.message, node.source) from error.__cause__


def _resolved(value: Any, sizes: Mapping[str, int]) -> Any:
    if isinstance(value, tuple):
        return tuple(_resolved(item, sizes) for item in value)
    if isinstance(value, dims.Dim):
        return dims.evaluate(value, sizes)
    return value.array if isinstance(value, Literal) else value
