"""Takes apart the fused ops that PyTorch's own transformer layers use when they are serving."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import functional

_PADDING = 1
"""ATen's number for a mask of each sequence's keys."""


def _attention(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    qkv_weight: Any,
    qkv_bias: Any,
    weight: Any,
    bias: Any,
    mask: Any = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> Any:
    if query.is_nested:
        return NotImplemented
    q, k, v = (
        functional.linear(x, *part).unflatten(-1, (heads, width // heads)).transpose(1, 2)
        for x, *part in zip(
            (query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3), strict=True
        )
    )
    scores = q @ k.transpose(2, 3) * (width // heads) ** -0.5
    if mask is not None:
        mask = mask[:, None, None] if mask_type == _PADDING and mask.ndim == 2 else mask
        scores = scores.masked_fill(mask != 0, -torch.inf)
    shares = scores.softmax(-1)
    y = functional.linear((shares @ v).transpose(1, 2).flatten(2), weight, bias)
    if not need_weights:
        return y, y.new_empty(0)
    return y, shares.mean(1) if average_attn_weights else shares


def _encoder_layer(x: Any, *rest: Any) -> Any:
    if x.is_nested:
        return NotImplemented
    attention, (uses_gelu, norm_first, eps) = rest[:6], rest[6:9]
    first, second, up, down = (rest[at : at + 2] for at in range(9, 17, 2))
    mask, mask_type, *_ = *rest[17:], None, None
    activation = functional.gelu if uses_gelu else functional.relu

    def attended(x: Any) -> Any:
        arguments: Any = *attention, mask, False, False, mask_type
        return _attention(x, x, x, *arguments)[0]

    def mixed(x: Any) -> Any:
        return functional.linear(activation(functional.linear(x, *up)), *down)

    for block, (scale, shift) in (attended, first), (mixed, second):
        if norm_first:
            x = x + block(functional.layer_norm(x, x.shape[-1:], scale, shift, eps))
        else:
            x = functional.layer_norm(x + block(x), x.shape[-1:], scale, shift, eps)
    return x


DECOMPOSITIONS = {
    torch.ops.aten._native_multi_head_attention.default: _attention,
    torch.ops.aten._transformer_encoder_layer_fwd.default: _encoder_layer,
}
