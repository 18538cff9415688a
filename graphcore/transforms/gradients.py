"""`grad` and `vjp`, which add the gradients of tensors to their graph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from graphcore.compilers.autodiff import backward
from graphcore.errors import DTypeError, ShapeError, UsageError
from graphcore.ir import Node, dtypes, ops
from graphcore.language.functions.operands import Operand, graph_of, node_of, own_node, unwrap
from graphcore.language.grad_store import GradStore
from graphcore.language.graph import Graph
from graphcore.language.state import HasVariables
from graphcore.language.tensor import Tensor, listed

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

    graph.core.note_training([t.node for t in targets if t.node in graph.core.variables.slots])
    found = backward({t.node: seed for t, seed in seeds.items()}, [t.node for t in targets])
    store = GradStore()
    for tensor in targets:
        if tensor.node in found:
            store[tensor] = graph.core.wrap(found[tensor.node])
        elif missing == "zeros":
            store.or_insert(tensor)
        elif missing == "error":
            raise UsageError(f"{op}: the result does not depend on {tensor}")
    return store
