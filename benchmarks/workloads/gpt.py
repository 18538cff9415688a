"""A training step of a small GPT, with pre-norm blocks and each library's own attention."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks import training
from benchmarks.training import weights
from benchmarks.workload import Data, Workload

BLOCKS, HEADS = 4, 4


class _Functions(NamedTuple):
    linear: Callable[..., Any]
    layer_norm: Callable[..., Any]
    gelu: Callable[..., Any]
    attention: Callable[..., Any]
    """Causal, on `(batch, heads, length, size)`."""


def _make_data(batch: int, length: int, width: int, tokens: int, rng: np.random.Generator) -> Data:
    def norm(name: str) -> Data:
        return {
            f"{name}.weight": np.ones(width, np.float32),
            f"{name}.bias": np.zeros(width, np.float32),
        }

    data = training.batch(rng.integers(tokens, size=(batch, length)), batch * length, tokens, rng)
    data["tokens"] = rng.standard_normal((tokens, width), np.float32)
    data["positions"] = rng.standard_normal((length, width), np.float32)
    for block in range(BLOCKS):
        data |= norm(f"{block}.before_attention") | norm(f"{block}.before_mlp")
        for name, (rows, columns) in {
            "qkv": (3, 1),
            "out": (1, 1),
            "up": (4, 1),
            "down": (1, 4),
        }.items():
            data |= training.layer(f"{block}.{name}", (rows * width, columns * width), rng)
    return data | norm("last") | training.layer("head", (tokens, width), rng)


def _logits(nn: _Functions, parameters: Mapping[str, Any], embedded: Any) -> Any:
    def linear(x: Any, name: str) -> Any:
        return nn.linear(x, *weights(parameters, name))

    def norm(x: Any, name: str) -> Any:
        return nn.layer_norm(x, *weights(parameters, name))

    x = embedded + parameters["positions"]
    batch, length, width = x.shape
    for block in range(BLOCKS):
        qkv = linear(norm(x, f"{block}.before_attention"), f"{block}.qkv")
        parts = (qkv[..., at * width : (at + 1) * width] for at in range(3))
        heads = nn.attention(
            *(part.reshape(batch, length, HEADS, -1).swapaxes(1, 2) for part in parts)
        )
        x = x + linear(heads.swapaxes(1, 2).reshape(x.shape), f"{block}.out")
        x = x + linear(
            nn.gelu(linear(norm(x, f"{block}.before_mlp"), f"{block}.up")), f"{block}.down"
        )
    return linear(norm(x, "last"), "head").reshape(batch * length, -1)


def graphcore_logits(gx: Any, parameters: Mapping[str, Any], x: Any) -> Any:
    nn = _Functions(
        gx.nn.linear, gx.nn.layer_norm, gx.nn.gelu, partial(gx.nn.attention, causal=True)
    )
    return _logits(nn, parameters, parameters["tokens"][x])


def torch_logits(torch: Any, parameters: Mapping[str, Any], x: Any) -> Any:
    f = torch.nn.functional
    nn = _Functions(
        f.linear,
        lambda x, weight, bias: f.layer_norm(x, weight.shape, weight, bias),
        f.gelu,
        lambda q, k, v: f.scaled_dot_product_attention(q, k, v, is_causal=True),
    )
    return _logits(nn, parameters, f.embedding(x, parameters["tokens"]))


def _jax(jax: Any, parameters: Mapping[str, Any], x: Any) -> Any:
    def attention(*heads: Any) -> Any:
        moved = (each.swapaxes(1, 2) for each in heads)
        return jax.nn.dot_product_attention(*moved, is_causal=True).swapaxes(1, 2)

    nn = _Functions(
        lambda x, weight, bias: x @ weight + bias,
        lambda x, weight, bias: jax.nn.standardize(x, epsilon=1e-5) * weight + bias,
        partial(jax.nn.gelu, approximate=False),
        attention,
    )
    return _logits(nn, parameters, parameters["tokens"][x])


def gpt(name: str, batch: int, length: int, width: int, tokens: int) -> Workload:
    per_token = BLOCKS * (12 * width + length) * width + tokens * width
    return Workload(
        name,
        f"training step, {batch} by {length} tokens, width {width}, {HEADS} heads, {BLOCKS} "
        f"pre-norm blocks, GELU, a vocabulary of {tokens}; RMSprop",
        partial(_make_data, batch, length, width, tokens),
        {
            "graphcore": training.graphcore(graphcore_logits),
            "torch": training.torch(torch_logits),
            "torch.compile": training.torch(torch_logits, compiled=True),
            "jax": training.jax(_jax, training.inputs_first),
        },
        flops=6 * batch * length * per_token,
        checked_calls=training.LABELLINGS,
    )


def _ours_autocast(gx: Any, parameters: Mapping[str, Any], x: Any) -> Any:
    with gx.autocast("bfloat16"):
        return graphcore_logits(gx, parameters, x)


def _torch_autocast(torch: Any, parameters: Mapping[str, Any], x: Any) -> Any:
    with torch.autocast(x.device.type, torch.bfloat16):
        return torch_logits(torch, parameters, x).float()


def _in_mixed_precision(plain: Workload) -> Workload:
    contenders = {
        "graphcore": training.graphcore(_ours_autocast),
        "torch": training.torch(_torch_autocast),
        "torch.compile": training.torch(_torch_autocast, compiled=True),
    }
    what = f"{plain.name} under each library's `autocast`, in bfloat16"
    name = f"{plain.name}-autocast"
    return replace(plain, name=name, what=what, contenders=contenders, tolerance=2**-10)


_PLAIN = gpt("gpt-train", 16, 64, 128, 256)
WORKLOADS = [_PLAIN, gpt("gpt-train-ragged", 15, 67, 132, 251), _in_mixed_precision(_PLAIN)]
LARGE = [gpt("gpt-train-large", 16, 512, 512, 8192)]
