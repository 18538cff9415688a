"""Attention. Its rarer options are left to its function."""

from __future__ import annotations

import numpy as np

from graphcore import nn
from graphcore.formats.errors import FormatError
from graphcore.formats.importing.rules import Rules
from graphcore.formats.onnx.context import Context
from graphcore.ir import Dim, dtypes
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor

RULES = Rules()


def _heads(x: Tensor, count: int | None) -> Tensor:
    if x.ndim == 4:
        return x
    if x.ndim != 3 or not count:
        raise FormatError(f"{x.spec} needs four axes, or three and a number of heads")
    return x.reshape(*x.shape[:2], count, -1).swapaxes(1, 2)


@RULES.op("Attention")
def attention(
    ctx: Context,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Tensor | None = None,
    past_keys: Tensor | None = None,
    past_values: Tensor | None = None,
    lengths: Tensor | None = None,
) -> list[Tensor] | None:
    windowed = any(ctx[f"{side}_window_size"] not in (None, -1) for side in ("left", "right"))
    if ctx["softcap"] or windowed or lengths is not None or ctx.wants(3):
        return None
    if ctx["softmax_precision"]:
        return None  # The function says where that rounds.
    q = _heads(queries, ctx["q_num_heads"])
    k, v = (_heads(x, ctx["kv_num_heads"]) for x in (keys, values))
    past = 0 if past_keys is None else past_keys.shape[2]
    if past_keys is not None or past_values is not None:
        k, v = fn.concatenate([past_keys, k], 2), fn.concatenate([past_values, v], 2)
    if q.shape[1] != k.shape[1] and isinstance(k.shape[1], Dim):
        return None  # `nn.attention` groups heads only if it can see that they divide.
    if mask is not None and (dtypes.is_integer(mask.dtype) or _is_short(mask, k)):
        return None

    # The first query follows the past, where `nn.attention` lines up the last with the last key.
    causal = bool(ctx["is_causal"])
    if causal and past + q.shape[2] != k.shape[2]:
        seen = ctx.graph.arange(k.shape[2]) <= ctx.graph.arange(q.shape[2])[:, None] + past
        hidden = False if mask is None or mask.dtype == dtypes.BOOL else -np.inf
        mask, causal = seen if mask is None else fn.where(seen, mask, hidden), False
    y = nn.attention(q, k, v, mask, causal, ctx["scale"]).astype(q.dtype)
    if queries.ndim == 3:
        y = y.swapaxes(1, 2).reshape(*queries.shape[:2], y.shape[1] * y.shape[3])
    return [y, k, v]


def _is_short(mask: Tensor, keys: Tensor) -> bool:
    """Whether the mask leaves out the last keys, which are then hidden."""
    has, needs = mask.shape[-1] if mask.ndim else None, keys.shape[2]
    return isinstance(has, int) and has != needs
