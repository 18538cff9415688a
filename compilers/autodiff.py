"""Reverse-mode differentiation. Gradients are ordinary nodes: they fuse and differentiate too."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from graphcore.functions.operands import Operand, graph_of, node_of, own_node, unwrap
from graphcore.grad_store import GradStore
from graphcore.graph import Graph
from graphcore.ir import Composite, Node, dtypes, ops
from graphcore.ir.errors import DTypeError, ShapeError, UsageError
from graphcore.ir.node import ancestry
from graphcore.ir.source import GradientSource, attributed_to
from graphcore.state import HasVariables
from graphcore.tensor import Tensor, listed

Missing = Literal["omit", "zeros", "error"]


def grad(loss: Tensor, wrt: Tensor | Iterable[Tensor], missing: Missing = "omit") -> GradStore:
    """The gradient of the scalar `loss` with respect to each of `wrt`, as symbolic tensors.

    `missing` says what a tensor that the loss does not depend on gets: no entry, zeros or an error.
    """
    node = unwrap("grad", loss)
    if node.spec.size != 1:
        raise ShapeError(f"grad: the loss must be a scalar, but is {loss.spec}; sum it, or use vjp")
    return _gradients("grad", {loss: ops.filled(node.spec, 1)}, wrt, missing)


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
    seeds: dict[Tensor, Node] = {}
    for output, cotangent in zip(outputs, cotangents, strict=True):
        _check_float("vjp", graph, output)
        seed = ops.converted(node_of(graph, cotangent, "vjp", like=output.dtype), output.dtype)
        try:
            seed = ops.conformed(seed, output.shape, "vjp")
        except ShapeError:
            raise ShapeError(f"vjp: the cotangent of {output} cannot be {seed.spec}") from None
        seeds[output] = seeds[output] + seed if output in seeds else seed
    return _gradients("vjp", seeds, wrt, missing)


def _check_float(op: str, graph: Graph, tensor: Tensor) -> None:
    if not dtypes.is_float(own_node(graph, tensor, op).dtype):
        raise DTypeError(f"{op}: only floats have gradients, and {tensor} is not one")


def _gradients(
    op: str, seeds: Mapping[Tensor, Node], wrt: Tensor | Iterable[Tensor], missing: Missing
) -> GradStore:
    if missing not in ("omit", "zeros", "error"):
        raise UsageError(f'{op}: missing must be "omit", "zeros" or "error", not {missing!r}')
    graph = next(iter(seeds)).graph
    if isinstance(wrt, HasVariables | Graph):
        raise DTypeError(f"{op}: needs tensors, not {type(wrt).__name__}; give its .parameters()")
    targets = listed(op, wrt)
    for tensor in [*seeds, *targets]:
        _check_float(op, graph, tensor)

    graph._note_training([t.node for t in targets if t.node in graph._slots])
    found = backward({t.node: seed for t, seed in seeds.items()}, [t.node for t in targets])
    store = GradStore()
    for tensor in targets:
        if tensor.node in found:
            store[tensor] = graph._wrap(found[tensor.node])
        elif missing == "zeros":
            store.or_insert(tensor)
        elif missing == "error":
            raise UsageError(f"{op}: the result does not depend on {tensor}")
    return store


def backward(seeds: Mapping[Node, Node], wrt: Sequence[Node]) -> dict[Node, Node]:
    """The gradient of each node between `wrt` and the keys of `seeds`, whose own are the values."""
    oldest = min((node.id for node in wrt), default=0)
    order = ancestry(seeds, lambda node: node.operands if node.id > oldest else ())
    active = set(wrt)
    for node in order:
        passes_gradient = dtypes.is_float(node.dtype) and node.op is not ops.stop_gradient
        if passes_gradient and not active.isdisjoint(node.operands):
            active.add(node)

    gradients = dict(seeds)
    for node in reversed(order):
        if node in gradients and not active.isdisjoint(node.operands):
            with attributed_to(GradientSource.at(node.source, node.op.name)):
                parts = _pull_back(node, gradients[node])
                for x, part in zip(node.operands, parts, strict=False):
                    if part is not None and x in active:
                        gradients[x] = gradients[x] + part if x in gradients else part
    return gradients


def _pull_back(node: Node, gradient: Node) -> Sequence[Node | None]:
    """What `node` adds to the gradient of each of its operands."""
    if node.op.differentiate:
        parts = node.op.differentiate(gradient, node, *node.operands, **node.attrs)
        return [parts] if isinstance(parts, Node) else parts
    if isinstance(node.op, Composite):
        # Fresh copies keep apart operands that are the same node, or that depend on each other.
        operands = [ops.copy(operand) for operand in node.operands]
        found = backward({node.op.expand(*operands, **node.attrs): gradient}, operands)
        return [found.get(operand) for operand in operands]
    advice = "; give `scalar_op` a `gradient=`" if isinstance(node.op, ops.UserOp) else ""
    raise UsageError(f"grad: the op {node.op.name!r} has no derivative{advice}")
