"""Composites that pass a value through unchanged, and tell autodiff or a program something."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from graphcore.errors import BoundsError, ShapeError, UsageError
from graphcore.ir.constraints import Constraint
from graphcore.ir.dims import Size
from graphcore.ir.node import Node
from graphcore.ir.op import Composite, Cotangents, Op
from graphcore.ir.ops.elementwise import cast
from graphcore.ir.spec import TensorSpec


class Annotation(Composite):
    """A composite that is its first operand."""

    def infer(
        self, specs: Sequence[TensorSpec], attrs: Mapping[str, Any]
    ) -> tuple[TensorSpec, tuple[Constraint, ...]]:
        _, constraints = Op.infer(self, specs, attrs)
        return specs[0], constraints


@Annotation
def stop_gradient(x: Node) -> Node:
    """`x`, which autodiff treats as a constant."""
    return x


stop_gradient.derivative(lambda g, y, x: ())


class _LostRule:
    """Stands in a copy for a custom gradient's rule, which builds tensors of the first graph."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, *nodes: Node) -> Cotangents:
        raise UsageError(
            f"grad: this result of {self.__name__} was copied from another graph, which leaves "
            f"its gradient behind; apply {self.__name__} again, or differentiate before copying"
        )


class WithRule(Annotation):
    """An annotation whose attribute `backward` is a Python function."""

    def portable(self, attrs: Mapping[str, Any]) -> Mapping[str, Any]:
        return {"backward": _LostRule(attrs["backward"].__name__)}


@WithRule
def custom_gradient(y: Node, *operands: Node, backward: Callable[..., Cotangents]) -> Node:
    """`y`, whose gradient goes straight to `operands`, by `backward(gradient, y, *operands)`."""
    return y


custom_gradient.derivative(
    lambda g, result, y, *operands, backward: (None, *backward(g, result, *operands))
)


@Annotation
def straight_through(y: Node, smooth: Node) -> Node:
    """`y`, whose gradient goes to `smooth`: a value close to it, which is never computed."""
    if (y.shape, y.dtype) != (smooth.shape, smooth.dtype):
        raise ShapeError("straight_through: its operands need the same shape and dtype")
    return y


straight_through.derivative(lambda g, result, y, smooth: (None, g))


@Annotation
def inference_only(x: Node) -> Node:
    """`x`, whose gradient would be wrong, since passes have rewritten how it is computed."""
    return x


@inference_only.derivative
def _(g: Node, y: Node, x: Node) -> Node:
    raise UsageError(
        "grad: `graphc optimize` rewrote this graph for inference, which changes its gradients; "
        'train from its source, or from what `graphc optimize --passes ""` saves of that'
    )


class Transparent(Annotation):
    """An annotation that passes a gradient on as it is."""

    def __init__(self, expand: Callable[..., Node]) -> None:
        super().__init__(expand)
        self.derivative(lambda g, y, *operands, **attrs: g)


class Sequenced(Transparent):
    """An annotation that numbers its nodes, from 1. `Node.with_operands` keeps a node's number."""

    _numbers = itertools.count(1)

    def __call__(self, *operands: Any, **attrs: Any) -> Node:
        return super().__call__(*operands, **attrs | {"sequence": next(self._numbers)})

    @staticmethod
    def continue_after(number: int) -> None:
        """Makes new nodes come after one that another process has numbered."""
        if number >= next(Sequenced._numbers):
            Sequenced._numbers = itertools.count(number + 1)


@Sequenced
def with_update(x: Node, variable: Node, value: Node, *captured: Node, **sequence: int) -> Node:
    """`x`. A program that computes it also sets `variable` to `value`: see `state_updates`.

    `value` is a function of `variable`, in which `x` and `captured` are given from outside.
    """
    return x


@Transparent
def along_with(x: Node, *others: Node) -> Node:
    """`x`. A program that computes it, or its gradient, has the state updates of `others` too."""
    return x


along_with.derivative(lambda g, y, x, *others: along_with(g, *others))


@Transparent
def provisional(x: Node) -> Node:
    """`x`. Between a `cast` and the `cast` back, it makes a program skip the two."""
    return x


provisional.derivative(lambda g, y, x: provisional(g))


def before_rounding(node: Node) -> Node | None:
    """`x`, if `node` is `cast(provisional(cast(x)))` in the dtype of `x`."""
    if node.op is not cast or (marked := node.operands[0]).op is not provisional:
        return None
    [rounded] = marked.operands
    is_round_trip = rounded.op is cast and rounded.operands[0].dtype == node.dtype
    return rounded.operands[0] if is_round_trip else None


@Transparent
def require(x: Node, *, low: Size, high: Size, complaint: str, bounds: bool) -> Node:
    """`x`. A program that computes it refuses calls unless `low <= high`."""
    return x


@require.requires
def _(
    x: TensorSpec, *, low: Size, high: Size, complaint: str, bounds: bool
) -> Iterator[Constraint]:
    yield Constraint(low, "<=", high, complaint, BoundsError if bounds else ShapeError)


def requiring(x: Node, low: Size, high: Size, complaint: str, bounds: bool = False) -> Node:
    """Raises unless `low <= high`: now if that can be decided, else when `x` is computed."""
    node = require(x, low=low, high=high, complaint=complaint, bounds=bounds)
    return node if node.constraints else x
