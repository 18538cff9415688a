"""`grad` and `vjp`, which add the gradients of tensors to their graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from typing import Literal, ParamSpec

from graphcore.compilers.autodiff import backward
from graphcore.errors import DTypeError, ShapeError, UsageError
from graphcore.ir import Node, dtypes, ops
from graphcore.language.functions.operands import Operand, graph_of, node_of, own_node, unwrap
from graphcore.language.grad_store import GradStore
from graphcore.language.graph import Graph
from graphcore.language.state import HasVariables
from graphcore.language.tensor import Tensor, is_left_over, listed

Missing = Literal["omit", "zeros", "error"]
Arguments = ParamSpec("Arguments")


def _of_tensors(transform: Callable[Arguments, GradStore]) -> Callable[Arguments, GradStore]:
    """Says what to write for JAX's `grad(f)`, before Python can miss the second argument."""

    @wraps(transform)
    def checked(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> GradStore:
        if arguments and callable(arguments[0]):
            name = transform.__name__
            raise DTypeError(
                f"{name}: differentiates a tensor, and not a function; apply the function first, "
                "as in gx.grad(f(x), x)[x]"
            )
        return transform(*arguments, **keywords)

    return checked


@_of_tensors
def grad(loss: Tensor, wrt: Tensor | Iterable[Tensor], missing: Missing = "omit") -> GradStore:
    """The gradient of the scalar `loss` with respect to each of `wrt`, as symbolic tensors.

    `missing` says what a tensor that the loss does not depend on gets: no entry, zeros or an error.
    """
    node = unwrap("grad", loss)
    if node.spec.size != 1:
        raise ShapeError(f"grad: the loss must be a scalar, but is {loss.spec}; sum it, or use vjp")
    return _gradients("grad", [(loss, ops.filled(node.spec, 1))], wrt, missing)


@_of_tensors
def vjp(
    outputs: Tensor | Sequence[Tensor],
    wrt: Tensor | Iterable[Tensor],
    cotangents: Operand | Sequence[Operand],
    missing: Missing = "omit",
) -> GradStore:
    """The gradient of `sum(output * cotangent)` over all `outputs`, with the cotangents held fixed.

    Each cotangent has the shape of its output. `wrt` and `missing` are as for `grad`.
    """
    if not isinstance(outputs, Sequence):
        outputs, cotangents = [outputs], [cotangents]
    graph = graph_of("vjp", outputs)
    if not isinstance(cotangents, list | tuple) or len(cotangents) != len(outputs):
        raise UsageError(f"vjp: needs a list of {len(outputs)} cotangents, one for each output")
    seeds = []
    for output, cotangent in zip(outputs, cotangents, strict=True):
        check_float("vjp", graph, output)
        seeds.append((output, fitted_seed("vjp", "cotangent", output, cotangent)))
    return _gradients("vjp", seeds, wrt, missing)


def fitted_seed(op: str, what: str, tensor: Tensor, given: Operand) -> Node:
    """Returns a tangent or a cotangent as a node with the spec of its tensor."""
    seed = ops.converted(node_of(tensor.graph, given, op, like=tensor.dtype), tensor.dtype)
    try:
        return ops.conformed(seed, tensor.shape, op)
    except ShapeError:
        raise ShapeError(f"{op}: the {what} of {tensor} cannot be {seed.spec}") from None


def targets_of(op: str, graph: Graph, wrt: Tensor | Iterable[Tensor]) -> list[Tensor]:
    """Returns the tensors to differentiate by."""
    if isinstance(wrt, HasVariables | Graph):
        raise DTypeError(f"{op}: needs tensors, not {type(wrt).__name__}; give its .parameters()")
    targets = list(listed(op, wrt))
    for tensor in targets:
        check_float(op, graph, tensor)
    return targets


def check_float(op: str, graph: Graph, tensor: Tensor) -> None:
    if not dtypes.is_float(own_node(graph, tensor, op).dtype):
        raise DTypeError(f"{op}: only floats have gradients, and {tensor} is not one")


def _gradients(
    op: str, seeds: Sequence[tuple[Tensor, Node]], wrt: Tensor | Iterable[Tensor], missing: Missing
) -> GradStore:
    if missing not in ("omit", "zeros", "error"):
        raise UsageError(f'{op}: missing must be "omit", "zeros" or "error", not {missing!r}')
    graph = seeds[0][0].graph
    targets = targets_of(op, graph, wrt)
    for tensor, _ in seeds:
        check_float(op, graph, tensor)

    graph.core.note_training([t.node for t in targets if t.node in graph.core.variables.slots])
    found = backward([(t.node, seed) for t, seed in seeds], [t.node for t in targets])
    if not found.keys() & {t.node for t in targets} and any(map(is_left_over, targets)):
        raise UsageError(
            f"{op}: the result depends on none of these, which are left over from an earlier run "
            "of their cell; if they are an optimizer's, make it again, of the new parameters"
        )
    store = GradStore()
    for tensor in targets:
        if tensor.node in found:
            store[tensor] = graph.core.wrap(found[tensor.node])
        elif missing == "zeros":
            store.or_insert(tensor)
        elif missing == "error":
            raise UsageError(f"{op}: the result does not depend on {tensor}")
    return store
