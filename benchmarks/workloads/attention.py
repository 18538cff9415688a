"""Causal attention, in which a good kernel skips the hidden half of the scores."""

from __future__ import annotations

from typing import Any

from benchmarks import contenders
from benchmarks.workload import Workload, normal_data


def _graphcore(gx: Any, q: Any, k: Any, v: Any) -> Any:
    from graphcore import nn

    return nn.attention(q, k, v, causal=True)


def _torch(torch: Any, q: Any, k: Any, v: Any) -> Any:
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)


def _jax(jax: Any, *heads: Any) -> Any:
    moved = (each.swapaxes(1, 2) for each in heads)
    return jax.nn.dot_product_attention(*moved, is_causal=True).swapaxes(1, 2)


def attention(name: str, heads: int, length: int, size: int) -> Workload:
    shape = 1, heads, length, size
    return Workload(
        name,
        f"causal, {heads} heads, {length} tokens, head size {size}",
        normal_data(q=shape, k=shape, v=shape),
        {
            "graphcore": contenders.graphcore(_graphcore),
            "torch": contenders.torch(_torch),
            "torch.compile": contenders.torch(_torch, compiled=True),
            "jax": contenders.jax(_jax),
        },
        flops=2 * heads * length * length * size,
    )


WORKLOADS = [attention("attention", 8, 1024, 64), attention("attention-ragged", 7, 1021, 72)]
LARGE = [attention("attention-large", 32, 4096, 64)]
