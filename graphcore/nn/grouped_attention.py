"""The self-attention layer of Llama-family models, with their weight names."""

from __future__ import annotations

import math
from typing import Any

from graphcore.errors import DTypeError, ShapeError, UsageError
from graphcore.ir import Size
from graphcore.ir.dtypes import BOOL
from graphcore.language import functions as f
from graphcore.language.functions.arguments import count_of, integer
from graphcore.language.functions.operands import Operand, result_dtype, unwrap
from graphcore.language.graph import Graph
from graphcore.language.tensor import Tensor
from graphcore.nn.attention import attention
from graphcore.nn.construction import Layer
from graphcore.nn.kv_cache import KVCache
from graphcore.nn.linear import Linear
from graphcore.nn.multihead import head_size, merged_heads, split_heads
from graphcore.nn.normalization_layers import RMSNorm
from graphcore.nn.rotary import RotaryEmbedding

__all__ = ["GroupedQueryAttention"]

_OP = "GroupedQueryAttention"


class GroupedQueryAttention(Layer):
    """Self-attention over `([batch,] length, embed_dim)`, in which heads share keys and values.

    Args:
        num_kv_heads: How many heads the keys and values have; by default, as many as the queries.
        head_dim: The size of a head; by default, `embed_dim / num_heads`.
        bias: Whether the projections have biases.
        out_bias: Whether `o_proj` has one, if that differs.
        rotary: Rotates the queries and the keys by their positions.
        qk_norm_eps: If given, each head's queries and keys first go through an `RMSNorm`.
    """

    def __init__(
        self,
        g: Graph,
        embed_dim: int,
        num_heads: int,
        num_kv_heads: int | None = None,
        *,
        head_dim: int | None = None,
        bias: bool = False,
        out_bias: bool | None = None,
        rotary: RotaryEmbedding | None = None,
        qk_norm_eps: float | None = None,
        dtype: Any = None,
    ) -> None:
        self.embed_dim = integer(_OP, "embed_dim", embed_dim, 1)
        self.num_heads = integer(_OP, "num_heads", num_heads, 1)
        shared = num_heads if num_kv_heads is None else num_kv_heads
        self.num_kv_heads = integer(_OP, "num_kv_heads", shared, 1)
        if num_heads % shared:
            raise UsageError(f"{_OP}: num_kv_heads, {shared}, must divide num_heads, {num_heads}")
        size = head_size(_OP, embed_dim, num_heads) if head_dim is None else head_dim
        self.head_dim = integer(_OP, "head_dim", size, 1)
        if rotary is not None and not isinstance(rotary, RotaryEmbedding):
            raise DTypeError(f"{_OP}: rotary must be a RotaryEmbedding, not {rotary!r}")
        self.rotary = rotary

        self.q_proj = Linear(g, embed_dim, num_heads * size, bias, dtype)
        self.k_proj = Linear(g, embed_dim, shared * size, bias, dtype)
        self.v_proj = Linear(g, embed_dim, shared * size, bias, dtype)
        out_bias = bias if out_bias is None else out_bias
        self.o_proj = Linear(g, num_heads * size, embed_dim, out_bias, dtype)
        self.q_norm, self.k_norm = (
            None if qk_norm_eps is None else RMSNorm(g, size, qk_norm_eps, dtype=dtype)
            for _ in range(2)
        )

    def new_cache(self, capacity: int, batch: int = 1, dtype: Any = None) -> KVCache:
        """Makes a cache, by default of the weights' dtype. The layer does not keep it."""
        weight = self.k_proj.weight
        dtype = weight.dtype if dtype is None else dtype
        return KVCache(weight.graph, batch, self.num_kv_heads, capacity, self.head_dim, dtype)

    def forward(
        self,
        x: Tensor,
        cache: KVCache | None = None,
        past: Size | Tensor | None = None,
        *,
        mask: Operand = None,
        causal: bool = True,
        positions: Tensor | None = None,
    ) -> Tensor:
        """Attends from each position of `x` to those up to it, or to all unless `causal`.

        Args:
            cache: Holds the keys and values of the positions before `x`, and takes those of `x`.
            past: How many positions come before `x`. A cache needs it. In a loop it is a tensor,
                and the last axis of `mask` is then the cache's capacity.
            mask: As for `attention`: it broadcasts to `(batch, heads, length, past + length)`.
            positions: `([batch,] length)`, for `rotary`, if they do not count up from `past`.
        """
        if unwrap(_OP, x).ndim not in (2, 3):
            raise ShapeError(
                f"{_OP}: needs [batch, length, features] or one sequence, not {x.spec}"
            )
        if cache is not None and not isinstance(cache, KVCache):
            raise DTypeError(f"{_OP}: the cache must be a KVCache, not {cache!r}")
        if cache is not None and past is None:
            raise UsageError(
                f'{_OP}: say how much of the cache is filled, as in past=g.dim("past")'
            )
        if not isinstance(past, Tensor):
            past = count_of(_OP, "past", 0 if past is None else past)

        batched = x if x.ndim == 3 else x[None]
        q = split_heads(self.q_proj(batched), self.num_heads)
        k, v = (split_heads(p(batched), self.num_kv_heads) for p in (self.k_proj, self.v_proj))
        if self.q_norm is not None and self.k_norm is not None:
            q, k = self.q_norm(q), self.k_norm(k)
        if self.rotary is not None:
            places = past if positions is None else positions[..., None, :]
            q, k = self.rotary(q, places), self.rotary(k, places)
        if cache is not None:
            k, v = cache(k, v, past)
            if isinstance(past, Tensor):
                mask, causal = _up_to(past, q.shape[-2], k.shape[-2], causal, mask), False
        result: Tensor = self.o_proj(merged_heads(attention(q, k, v, mask, causal)))
        return result if x.ndim == 3 else result[0]


def _up_to(past: Tensor, length: Size, capacity: Size, causal: bool, mask: Operand) -> Tensor:
    """Returns `mask`, made to hide the positions of a cache that each query may not see."""
    g = past.graph
    last = past + (g.arange(length)[:, None] if causal else length - 1)
    visible = g.arange(capacity) <= last
    if mask is None:
        return visible
    return f.where(visible, mask, False if result_dtype(_OP, [mask]) == BOOL else -math.inf)
