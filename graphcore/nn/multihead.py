"""PyTorch's multi-head attention layer, with its weights and its conventions for masks."""

from __future__ import annotations

import math
from typing import Any

from graphcore.errors import DTypeError, ShapeError, UsageError
from graphcore.ir import Shape, dtypes, ops
from graphcore.ir.dtypes import BOOL
from graphcore.ir.spec import format_shape
from graphcore.language import functions as f
from graphcore.language.functions.arguments import flag, integer, number
from graphcore.language.functions.operands import (
    Operand,
    common_size,
    may_match,
    node_of,
    result_dtype,
    unwrap,
)
from graphcore.language.graph import Graph
from graphcore.language.tensor import Tensor
from graphcore.nn import initial
from graphcore.nn.attention import attended
from graphcore.nn.construction import Layer
from graphcore.nn.linear import Linear, linear

__all__ = ["MultiheadAttention"]

_OP = "MultiheadAttention"


def head_size(op: str, embed_dim: int, num_heads: int) -> int:
    if embed_dim % num_heads:
        raise UsageError(f"{op}: {embed_dim} features do not divide into {num_heads} heads")
    return embed_dim // num_heads


def split_heads(x: Tensor, heads: int) -> Tensor:
    """Reshapes `(batch, length, heads * size)` to `(batch, heads, length, size)`."""
    return x.reshape((*x.shape[:2], heads, x.shape[2] // heads)).swapaxes(1, 2)


def merged_heads(x: Tensor) -> Tensor:
    batch, heads, length, size = x.shape
    return x.swapaxes(1, 2).reshape((batch, length, heads * size))


class MultiheadAttention(Layer):
    """Attention between projections of `(length, batch, features)`, or of a lone sequence.

    Args:
        dropout: The probability, in training, of dropping each attention weight.
        kdim: The features of the keys, if not `embed_dim`.
        vdim: The features of the values, if not `embed_dim`.
        batch_first: Takes and gives `(batch, length, features)`.
    """

    def __init__(
        self,
        g: Graph,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        dtype: Any = None,
    ) -> None:
        self.embed_dim = width = integer(_OP, "embed_dim", embed_dim, 1)
        self.num_heads = integer(_OP, "num_heads", num_heads, 1)
        self.head_dim = head_size(_OP, width, num_heads)
        self.kdim = width if kdim is None else integer(_OP, "kdim", kdim, 1)
        self.vdim = width if vdim is None else integer(_OP, "vdim", vdim, 1)
        self.dropout = number(_OP, "dropout", dropout, 0, 1)
        self.batch_first = flag(_OP, "batch_first", batch_first)

        self.in_proj_weight: Tensor | None = None
        if self.kdim == self.vdim == width:
            self.in_proj_weight = initial.xavier(g, "attention.weight", (3 * width, width), dtype)
        else:
            self.q_proj_weight, self.k_proj_weight, self.v_proj_weight = (
                initial.xavier(g, "attention.weight", (width, features), dtype)
                for features in (width, self.kdim, self.vdim)
            )
        self.in_proj_bias: Tensor | None = None
        self.out_proj = Linear(g, width, width, False, dtype)
        if flag(_OP, "bias", bias):
            self.in_proj_bias = initial.filled(g, "attention.bias", (3 * width,), 0, dtype)
            self.out_proj.bias = initial.filled(g, "linear.bias", (width,), 0, dtype)

    def forward(
        self,
        query: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        key_padding_mask: Operand = None,
        need_weights: bool = True,
        attn_mask: Operand = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """Returns the result, and the attention weights, which cost nothing unless used.

        `key` defaults to `query`, and `value` to `key`. As in PyTorch, and unlike `attention`,
        True in a mask *hides* a key; floats are added to the scores.

        Args:
            key_padding_mask: `(batch, keys)`.
            attn_mask: `(queries, keys)` or `(batch * heads, queries, keys)`.
            is_causal: Hides later keys, with no need of a mask.
        """
        key = query if key is None else key
        q, k, v = self._projected(query, key, key if value is None else value)
        mask = self._mask(q, k, attn_mask, key_padding_mask, batched=query.ndim == 3)
        causal = flag(_OP, "is_causal", is_causal)
        p = self.dropout if self.dropout and self.training else 0
        heads, weights = attended(q, k, v, mask, causal, None, p)

        result = self.out_proj(merged_heads(heads))
        result = result[0] if query.ndim == 2 else result
        result = result.swapaxes(0, 1) if query.ndim == 3 and not self.batch_first else result
        if not need_weights:
            return result, None
        weights = weights.mean(1) if average_attn_weights else weights
        return result, weights[0] if query.ndim == 2 else weights

    def _projected(self, *inputs: Tensor) -> list[Tensor]:
        """Projects the queries, keys and values, to `(batch, heads, length, size)`."""
        query, key, value = inputs
        for x, features in zip(inputs, (self.embed_dim, self.kdim, self.vdim), strict=True):
            fits = unwrap(_OP, x).ndim in (2, 3) and x.ndim == query.ndim
            if not fits or common_size([x.shape[-1], features]) is None:
                axes = "batch, length" if self.batch_first else "length, batch"
                raise ShapeError(
                    f"{_OP}: needs [{axes}, {features}], with the batch in all its inputs or in "
                    f"none, but got {x.spec}"
                )

        def batch_first(x: Tensor) -> Tensor:
            return x[None] if x.ndim == 2 else x if self.batch_first else x.swapaxes(0, 1)

        packed, bias = self.in_proj_weight, self.in_proj_bias
        if packed is not None and query is key is value:
            parts = f.split(linear(batch_first(query), packed, bias), 3, -1)
        else:
            if packed is None:
                weights = [self.q_proj_weight, self.k_proj_weight, self.v_proj_weight]
            else:
                weights = f.split(packed, 3)
            biases = [None] * 3 if bias is None else f.split(bias, 3)
            parts = list(map(linear, map(batch_first, inputs), weights, biases))
        return [split_heads(part, self.num_heads) for part in parts]

    def _mask(
        self, q: Tensor, k: Tensor, attn_mask: Operand, padding: Operand, batched: bool
    ) -> Tensor | None:
        """Combines both masks into one that `attention` takes."""
        (batch, heads, queries, _), keys = q.shape, k.shape[2]
        masks = []
        if attn_mask is not None:
            shapes = [(queries, keys), (batch * heads, queries, keys)]
            mask = _checked_mask(q, "attn_mask", attn_mask, shapes)
            masks.append(mask.reshape((batch, heads, queries, keys)) if mask.ndim == 3 else mask)
        if padding is not None:
            shapes = [(batch, keys) if batched else (keys,)]
            mask = _checked_mask(q, "key_padding_mask", padding, shapes)
            masks.append(mask.reshape((batch, 1, 1, keys)))
        if not masks:
            return None
        if all(mask.dtype == BOOL for mask in masks):
            return ~(masks[0] | masks[1] if len(masks) == 2 else masks[0])
        first, *rest = (f.where(m, -math.inf, 0.0) if m.dtype == BOOL else m for m in masks)
        return sum(rest, first)


def _checked_mask(q: Tensor, name: str, mask: Operand, shapes: list[Shape]) -> Tensor:
    dtype = result_dtype(_OP, [mask])
    if dtypes.is_integer(dtype):
        raise DTypeError(f"{_OP}: {name} holds bools, or floats to add, not {dtype}")
    node = node_of(q.graph, mask, _OP, dtype)
    for shape in shapes:
        if may_match(node.shape, shape):
            return q.graph.core.wrap(ops.conformed(node, shape, _OP))
    wanted = " or ".join(map(format_shape, shapes))
    raise ShapeError(f"{_OP}: {name} must have the shape {wanted}, but is {node.spec}")
