"""Scaled dot-product attention."""

from __future__ import annotations

from graphcore.errors import DTypeError, ShapeError
from graphcore.ir import Node, Shape, Size, dims, dtypes, ops
from graphcore.ir.dtypes import BOOL
from graphcore.language.functions.arguments import flag, number
from graphcore.language.functions.naming import operation
from graphcore.language.functions.operands import (
    Operand,
    broadcast_shapes,
    common_size,
    floating,
    graph_of,
    node_of,
    result_dtype,
    size_filled,
    stretched,
)
from graphcore.language.tensor import Tensor
from graphcore.nn.dropout import dropout

__all__ = ["attention"]

_OP = "attention"


@operation
def attention(
    q: Operand,
    k: Operand,
    v: Operand,
    mask: Operand = None,
    causal: bool = False,
    scale: Operand = None,
    *,
    dropout_p: float = 0.0,
) -> Tensor:
    """Returns `softmax(q @ k.mT * scale) @ v`, for operands of `(..., heads, length, size)`.

    Args:
        q: The queries. They may have a multiple of the keys' heads: neighbours then share one.
        k: The keys.
        v: The values, one for each key.
        mask: Broadcasts to `(..., heads, queries, keys)`. True means attend; floats are added to
            the scores. False or `-inf` hides a key, which then has no effect, whatever it holds.
            A query that can attend to nothing gives zeros.
        causal: Hides later keys from each query. The last query lines up with the last key.
        scale: By default, `1 / sqrt(size)`.
        dropout_p: The probability of dropping each weight. Give it only in training.
    """
    return attended(q, k, v, mask, causal, scale, dropout_p)[0]


def attended(
    q: Operand, k: Operand, v: Operand, mask: Operand, causal: bool, scale: Operand, p: float
) -> tuple[Tensor, Tensor]:
    """Returns the result, and the weights, which cost nothing unless a program uses them."""
    (queries, keys, values, *others), lead = attention_operands(q, k, v, mask, scale)
    graph, scores = graph_of(_OP, [q, k, v, mask]), (*queries.shape[:-1], keys.shape[-2])
    if p := number(_OP, "dropout_p", p, 0, 1):
        others.append(dropout(graph.ones(scores, others[0].dtype), p, training=True).node)

    options = {"causal": flag(_OP, "causal", causal), "dropout": p > 0, "empty": 0.0}
    result = ops.attention(queries, keys, values, *others, **options)
    weights = ops.attention_weights(queries, keys, *others, **options)
    result, weights = (ops.reshaped(x, lead + x.shape[-2:]) for x in (result, weights))
    return graph.core.wrap(result), graph.core.wrap(weights)


def attention_operands(
    q: Operand, k: Operand, v: Operand, mask: Operand, scale: Operand
) -> tuple[list[Node], Shape]:
    """Returns all the operands of the op `attention`, and the leading axes of the result."""
    graph = graph_of(_OP, [q, k, v, mask])
    dtype = floating(result_dtype(_OP, [q, k, v]))
    wide = dtypes.compute_dtype(dtype)
    nodes = (ops.converted(node_of(graph, x, _OP, dtype), dtype) for x in (q, k, v))
    (queries, keys, values), lead = _aligned(*nodes)

    if scale is None:
        factor = 1 / ops.sqrt(size_filled((), dims.maximum(queries.shape[-1], 1), wide))
    elif (factor := ops.converted(node_of(graph, scale, _OP, wide), wide)).ndim:
        raise ShapeError(f"{_OP}: the scale must be a scalar, not {factor.spec}")

    masks, scores = [], (queries.shape[-2], keys.shape[-2])
    if mask is not None:
        own = result_dtype(_OP, [mask])
        if dtypes.is_integer(own):
            raise DTypeError(f"{_OP}: a mask holds bools, or floats to add, not {own}")
        like = BOOL if own == BOOL else wide
        node = stretched(_OP, ops.converted(node_of(graph, mask, _OP, like), like), lead + scores)
        masks.append(ops.reshaped(node, queries.shape[:-2] + scores))
    return [queries, keys, values, factor, *masks], lead


def _aligned(q: Node, k: Node, v: Node) -> tuple[list[Node], Shape]:
    """Returns the operands as the composite takes them, and the leading axes of the result."""
    misfit = f"{_OP}: the queries {q.spec}, keys {k.spec} and values {v.spec} do not fit"
    if min(q.ndim, k.ndim, v.ndim) < 2:
        raise ShapeError(f"{misfit}: each needs a length and a size")
    if (size := common_size([q.shape[-1], k.shape[-1]])) is None:
        raise ShapeError(f"{misfit}: queries and keys must have the same size")
    if (length := common_size([k.shape[-2], v.shape[-2]])) is None:
        raise ShapeError(f"{misfit}: each key needs one value")

    shared = broadcast_shapes([k.shape[:-2], v.shape[:-2]])
    group = _group_size(q.shape[-3], shared[-1]) if shared and q.ndim > 2 else 1
    own = q.shape[:-2] if group == 1 else (*q.shape[:-3], 1)
    if shared is None or (batch := broadcast_shapes([own, shared])) is None:
        raise ShapeError(
            f"{misfit}: the leading axes must broadcast, or the keys' heads divide the queries'"
        )
    lead = batch if group == 1 else (*batch[:-1], q.shape[-3])

    def fitted(x: Node, leading: Shape, rows: Size, columns: Size) -> Node:
        x = ops.conformed(x, (*x.shape[:-2], rows, columns), _OP)
        return stretched(_OP, x, (*leading, rows, columns))

    q = fitted(q, lead, q.shape[-2], size)
    if group != 1:
        q = ops.reshaped(q, (*batch, group, *q.shape[-2:]))
    return [q, fitted(k, batch, length, size), fitted(v, batch, length, v.shape[-1])], lead


def _group_size(query_heads: Size, key_heads: Size) -> Size:
    """Returns how many heads of the queries share one of the keys."""
    divides = key_heads != 0 and query_heads % key_heads == 0
    return query_heads // key_heads if divides else 1
