"""Fused attention, and rotary embeddings."""

from __future__ import annotations

from graphcore import nn
from graphcore.formats.errors import UnsupportedError
from graphcore.formats.onnx.context import Context
from graphcore.formats.onnx.microsoft.table import Vendors
from graphcore.ir import Size
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor

RULES = Vendors()

_SHARED = {"num_heads": None, "scale": 0.0, "mask_filter_value": -10000.0, "unidirectional": 0}
SELF_ATTENTION = {**_SHARED, "do_rotary": 0, "past_present_share_buffer": 0}


def _heads(x: Tensor, count: Size) -> Tensor:
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], count, x.shape[2] // count).swapaxes(1, 2)


def _merged(x: Tensor) -> Tensor:
    return x.swapaxes(1, 2).reshape(x.shape[0], x.shape[2], x.shape[1] * x.shape[3])


def _attended(
    ctx: Context, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, bias: Tensor | None
) -> Tensor:
    """Attends. `mask` has each sequence's length, or is 0 for the keys that are hidden."""
    if mask is not None:
        if mask.ndim == 1:
            mask = ctx.graph.arange(k.shape[2]) < mask.reshape(q.shape[0], 1)
        if mask.ndim not in (2, 3):
            raise UnsupportedError(f"the mask {mask.spec} is not supported")
        hidden = fn.where(mask != 0, 0.0, ctx["mask_filter_value"]).astype(q.dtype)
        hidden = hidden[:, None] if mask.ndim == 3 else hidden[:, None, None]
        bias = hidden if bias is None else bias + hidden
    return _merged(nn.attention(q, k, v, bias, bool(ctx["unidirectional"]), ctx["scale"] or None))


@RULES.op("Attention", **SELF_ATTENTION, qkv_hidden_sizes=None)
def attention(
    ctx: Context,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    offsets: Tensor | None = None,
) -> list[Tensor]:
    return self_attended(
        ctx, x @ weight if bias is None else x @ weight + bias, mask, past, offsets
    )


def self_attended(
    ctx: Context, rows: Tensor, mask: Tensor | None, past: Tensor | None, offsets: Tensor | None
) -> list[Tensor]:
    """Attends, on `rows` that hold the queries, the keys and the values side by side."""
    ctx.choice("do_rotary", 0)
    ctx.choice("past_present_share_buffer", 0)
    sizes = ctx["qkv_hidden_sizes"]
    parts = fn.split(rows, [sizes[0], sizes[0] + sizes[1]] if sizes else 3, -1)
    q, k, v = (_heads(part, ctx["num_heads"]) for part in parts)
    if past is not None:
        k, v = fn.concatenate([past[0], k], 2), fn.concatenate([past[1], v], 2)
    return [_attended(ctx, q, k, v, mask, offsets), *([fn.stack([k, v])] if ctx.wants(1) else [])]


@RULES.op("MultiHeadAttention", **_SHARED)
def multi_head(
    ctx: Context,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    offsets: Tensor | None = None,
    past_keys: Tensor | None = None,
    past_values: Tensor | None = None,
) -> list[Tensor]:
    if bias is not None:
        parts = fn.split(bias, [q.shape[-1], 2 * q.shape[-1]])
        q, k, v = (x + b if x.ndim == 3 else x for x, b in zip((q, k, v), parts, strict=True))
    q, k, v = (_heads(x, ctx["num_heads"]) for x in (q, k, v))
    if past_keys is not None:
        k, v = fn.concatenate([past_keys, k], 2), fn.concatenate([past_values, v], 2)
    return [_attended(ctx, q, k, v, mask, offsets), k, v]


def _rotated(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    """Turns pairs of each head's first features, by angles of `(batch, length, pairs)`."""
    pairs, cos, sin = cos.shape[-1], cos[:, None], sin[:, None]
    turning, rest = x[..., : 2 * pairs], x[..., 2 * pairs :]
    a, b = (turning[..., ::2], turning[..., 1::2]) if interleaved else fn.split(turning, 2, -1)
    both = fn.stack([a * cos - b * sin, a * sin + b * cos], -1 if interleaved else -2)
    return fn.concatenate([both.reshape(turning.shape), rest], -1)


@RULES.op("RotaryEmbedding", interleaved=0, num_heads=0, rotary_embedding_dim=0, scale=1.0)
def rotary(ctx: Context, x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    ctx.choice("scale", 1.0)
    heads = _heads(x, ctx["num_heads"] or x.shape[-1] // (2 * cos.shape[-1]))
    if positions.size == 1:  # It is that of the first.
        positions = positions.reshape(1, 1) + ctx.graph.arange(heads.shape[2])
    pairs = ctx["rotary_embedding_dim"] // 2 or heads.shape[-1] // 2
    y = _rotated(heads, cos[positions, :pairs], sin[positions, :pairs], ctx["interleaved"])
    return y if x.ndim == 4 else _merged(y)


@RULES.op(
    "GroupQueryAttention",
    **dict.fromkeys(["num_heads", "kv_num_heads"]),
    **dict.fromkeys(["do_rotary", "rotary_interleaved", "scale", "smooth_softmax", "softcap"], 0),
    local_window_size=-1,
)
def grouped(
    ctx: Context,
    q: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    past_keys: Tensor | None,
    past_values: Tensor | None,
    lasts: Tensor,
    total: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
) -> list[Tensor]:
    """Attends causally. `lasts` has the position of each sequence's last token, with its past."""
    ctx.choice("softcap", 0)
    ctx.choice("smooth_softmax", 0, -1)
    heads, shared = ctx["num_heads"], ctx["kv_num_heads"]
    if k is None or v is None:
        q, k, v = fn.split(_heads(q, heads + 2 * shared), [heads, heads + shared], 1)
    q, k, v, length = _heads(q, heads), _heads(k, shared), _heads(v, shared), q.shape[-2]
    total, lasts = total.reshape(()), lasts.reshape(-1, 1)
    # A first prompt is padded at its end. Later tokens follow each sequence's own past.
    positions = fn.where(total == length, 0, lasts + 1 - length) + ctx.graph.arange(length)
    if ctx["do_rotary"] and cos is not None and sin is not None:
        q, k = (
            _rotated(x, cos[positions], sin[positions], ctx["rotary_interleaved"]) for x in (q, k)
        )
    held = 0 if past_keys is None else past_keys.shape[2]
    room, samples = ctx.bound(fn.maximum(total, held)), ctx.graph.arange(q.shape[0])[:, None]

    def present(past: Tensor | None, new: Tensor) -> Tensor:
        old = new[:, :, :0] if past is None else past
        old = fn.pad(old, [(0, 0), (0, 0), (0, room - held), (0, 0)])
        return old.at[samples, :, positions].set(new.swapaxes(1, 2))

    k, v = present(past_keys, k), present(past_values, v)
    behind = positions[:, None, :, None] - ctx.graph.arange(k.shape[2])
    window = ctx["local_window_size"]
    seen = (behind >= 0) & (behind < window) if window > 0 else behind >= 0
    return [_merged(nn.attention(q, k, v, seen, scale=ctx["scale"] or None)), k, v]
