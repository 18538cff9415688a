"""Where users say how a value is computed or differentiated, in place of the built-in rules."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, TypeAlias, overload

from graphcore.errors import DTypeError, ShapeError
from graphcore.ir import Node, dtypes, ops
from graphcore.language.functions.naming import operation
from graphcore.language.functions.operands import (
    Operand,
    broadcast,
    floating,
    graph_of,
    node_of,
    own_node,
    promoted,
    result_dtype,
    unwrap,
)
from graphcore.language.tensor import Tensor

if TYPE_CHECKING:
    from graphcore.language.graph import Graph

TensorFunction: TypeAlias = Callable[..., Tensor]
Gradient: TypeAlias = Callable[..., Any]
"""`(gradient of the result, result, *operands)` to a gradient, or None, for each operand."""


@operation
def stop_gradient(x: Tensor) -> Tensor:
    """`x`, which `grad` treats as a constant."""
    node = ops.stop_gradient(unwrap("stop_gradient", x))
    return x.graph.core.wrap(node)


def custom_gradient(gradient: Gradient) -> Callable[[TensorFunction], TensorFunction]:
    """Decorates a function of tensors, so that `gradient(g, y, *operands)` is its derivative.

    `g` is the gradient of the result `y`. Keyword arguments go to both functions. A tensor that
    reaches the function other than by position keeps its ordinary gradient.
    """
    _check_callable("custom_gradient", gradient)

    def decorate(function: TensorFunction) -> TensorFunction:
        if isinstance(function, Tensor):
            raise DTypeError("custom_gradient: give it the derivative, as @custom_gradient(rule)")
        name = getattr(function, "__name__", "custom_gradient")

        @wraps(function)
        def apply(*operands: Tensor, **settings: Any) -> Tensor:
            graph = graph_of(name, operands)
            nodes = [own_node(graph, x, name) for x in operands]
            value = function(*map(stop_gradient, operands), **settings)
            result = own_node(graph, value, f"the result of {name}")
            return _attach(name, graph, result, nodes, gradient, settings)

        return apply

    return decorate


@overload
def scalar_op(
    function: Callable[..., Any], /, *, gradient: Gradient | None = None, integers: bool = False
) -> TensorFunction: ...
@overload
def scalar_op(
    *, gradient: Gradient | None = None, integers: bool = False
) -> Callable[[Callable[..., Any]], TensorFunction]: ...
def scalar_op(
    function: Callable[..., Any] | None = None,
    /,
    *,
    gradient: Gradient | None = None,
    integers: bool = False,
) -> TensorFunction | Callable[[Callable[..., Any]], TensorFunction]:
    """Decorates a function of numbers, to make an elementwise op that fuses like any other.

    Args:
        function: Takes numbers and returns one, in the Python that Numba compiles.
        gradient: Its derivative on tensors, as for `custom_gradient`.
        integers: Whether integer operands stay integers. Otherwise they become float32.
    """
    if function is None:
        return partial(scalar_op, gradient=gradient, integers=integers)
    op = ops.UserOp(function)

    @wraps(op.function)
    def apply(*operands: Operand) -> Tensor:
        if len(operands) != op.arity:
            raise DTypeError(f"{op}: takes {op.arity} operands, not {len(operands)}")
        dtype = result_dtype(op.name, operands)
        nodes = broadcast(
            op.name, promoted(op.name, operands, None if integers else floating(dtype))
        )
        graph = graph_of(op.name, operands)
        if gradient is None:
            return graph.core.wrap(op(*nodes))
        return _attach(op.name, graph, op(*map(ops.stop_gradient, nodes)), nodes, gradient)

    if gradient is not None:
        _check_callable(op.name, gradient)
    return apply


def _check_callable(op: str, gradient: object) -> None:
    if not callable(gradient):
        raise DTypeError(f"{op}: the gradient must be a function, not {gradient!r}")


def _attach(
    name: str,
    graph: Graph,
    result: Node,
    operands: Sequence[Node],
    gradient: Gradient,
    settings: Mapping[str, Any] = {},
) -> Tensor:
    """`result`, computed from stopped copies of `operands`, with `gradient` as its derivative."""

    # A tensor among the settings is an operand too, so that it follows into loops and batches.
    named = {key: own_node(graph, x, name) for key, x in settings.items() if isinstance(x, Tensor)}
    plain = {key: x for key, x in settings.items() if key not in named}
    keys, count = list(named), len(operands)

    def backward(g: Node, y: Node, inner: Node, *given: Node) -> list[Node | None]:
        nodes, tensors = given[:count], zip(keys, map(graph.core.wrap, given[count:]), strict=True)
        returned = gradient(*map(graph.core.wrap, (g, y, *nodes)), **plain, **dict(tensors))
        parts = returned if isinstance(returned, tuple | list) else [returned]
        if len(parts) != len(nodes):
            raise DTypeError(
                f"the gradient of {name} must give one value for each of its {len(nodes)} "
                f"operands, but gave {len(parts)}"
            )
        return [g, *(_fitted(name, graph, *pair) for pair in zip(parts, nodes, strict=True))]

    backward.__name__ = name
    # `result` is an operand too: through it, whatever the function captured gets its gradient.
    return graph.core.wrap(
        ops.custom_gradient(result, result, *operands, *named.values(), backward=backward)
    )


def _fitted(name: str, graph: Graph, part: Operand, operand: Node) -> Node | None:
    if part is None or not dtypes.is_float(operand.dtype):
        return None
    what = f"the gradient of {name}"
    node = ops.converted(node_of(graph, part, what, like=operand.dtype), operand.dtype)
    try:
        return ops.conformed(node, operand.shape, what)
    except ShapeError:
        raise ShapeError(f"{what} gave {node.spec} for an operand of {operand.spec}") from None
