"""Functions that bring activations to a standard scale."""

from __future__ import annotations

from graphcore.functions.arguments import number
from graphcore.functions.naming import operation
from graphcore.functions.operands import (
    Operand,
    common_size,
    floating,
    promoted,
    result_dtype,
    unwrap,
)
from graphcore.ir import Node, dtypes, ops
from graphcore.ir.errors import ShapeError
from graphcore.tensor import Tensor


@operation
def layer_norm(
    x: Tensor, weight: Operand = None, bias: Operand = None, eps: float = 1e-5
) -> Tensor:
    """`(x - mean) / sqrt(var + eps) * weight + bias`, over the last axis.

    A weight or a bias of several axes makes it that many of the last axes.
    """
    op = "layer_norm"
    unwrap(op, x)
    operands = [x, *(given for given in (weight, bias) if given is not None)]
    dtype = floating(result_dtype(op, operands))
    node, *affine = promoted(op, operands, dtypes.compute_dtype(dtype))
    rank = max([1, *(part.ndim for part in affine)])
    if rank > x.ndim:
        raise ShapeError(f"{op}: {x.spec} has too few axes to normalise the last {rank}")

    def fitted(part: Node) -> Node:
        pairs = zip(part.shape, x.shape[-rank:], strict=False)
        if part.ndim != rank or any(common_size(pair) is None for pair in pairs):
            raise ShapeError(
                f"{op}: a weight or a bias must match the last axes of {x.spec}, not {part.spec}"
            )
        return ops.broadcasted(ops.conformed(part, x.shape[-rank:], op), x.shape)

    axes = tuple(range(x.ndim - rank, x.ndim))
    node = ops.standardize(node, axes=axes, eps=number(op, "eps", eps, 0))
    if weight is not None:
        node = node * fitted(affine[0])
    if bias is not None:
        node = node + fitted(affine[-1])
    return x.graph._wrap(ops.converted(node, dtype))
