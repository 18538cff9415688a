"""A training step of a small convolutional network. The peers run with their channels last."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from benchmarks import training
from benchmarks.training import weights
from benchmarks.workload import Array, Data, Workload

CONVOLUTIONS, CLASSES = ("first", "second"), 10


def _make_data(batch: int, side: int, channels: Sequence[int], rng: np.random.Generator) -> Data:
    x = rng.standard_normal((batch, channels[0], side, side), np.float32)
    data = training.batch(x, batch, CLASSES, rng)
    for name, (fan_in, fan_out) in zip(CONVOLUTIONS, pairwise(channels), strict=True):
        data |= training.layer(name, (fan_out, fan_in, 3, 3), rng)
    return data | training.layer("head", (CLASSES, channels[-1] * (side // 4) ** 2), rng)


def _logits(nn: Any, parameters: Mapping[str, Any], x: Any) -> Any:
    for name in CONVOLUTIONS:
        x = nn.max_pool2d(nn.relu(nn.conv2d(x, *weights(parameters, name), padding=1)), 2)
    return nn.linear(x.reshape(x.shape[0], -1), *weights(parameters, "head"))


def _graphcore(gx: Any, parameters: Mapping[str, Any], x: Any) -> Any:
    return _logits(gx.nn, parameters, x)


def _torch(torch: Any, parameters: Mapping[str, Any], x: Any) -> Any:
    return _logits(torch.nn.functional, parameters, x)


def _jax(jax: Any, parameters: Mapping[str, Any], x: Any) -> Any:
    lax, window = jax.lax, (1, 2, 2, 1)
    for name in CONVOLUTIONS:
        weight, bias = weights(parameters, name)
        x = lax.conv_general_dilated(
            x, weight, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC")
        )
        x = lax.reduce_window(jax.nn.relu(x + bias), -np.inf, lax.max, window, window, "VALID")
    weight, bias = weights(parameters, "head")
    return x.transpose(0, 3, 1, 2).reshape(len(x), -1) @ weight + bias


def _jax_layout(name: str, array: Array) -> Array:
    if array.ndim < 4:
        return training.inputs_first(name, array)
    return array.transpose((0, 2, 3, 1) if name == "x" else (2, 3, 1, 0))


def cnn(name: str, batch: int, side: int, channels: Sequence[int]) -> Workload:
    first, second = (9 * fan_in * fan_out for fan_in, fan_out in pairwise(channels))
    head = CLASSES * channels[-1] * (side // 4) ** 2
    return Workload(
        name,
        f"training step, {batch}x{channels[0]}x{side}x{side}: 3x3 convolutions to {channels[1]} "
        f"and {channels[2]} channels, each with ReLU and a 2x2 max-pool; a linear layer; RMSprop",
        partial(_make_data, batch, side, channels),
        {
            "graphcore": training.graphcore(_graphcore),
            "torch": training.torch(_torch, layout=training.channels_last),
            "torch.compile": training.torch(_torch, compiled=True, layout=training.channels_last),
            "jax": training.jax(_jax, _jax_layout),
        },
        flops=2 * batch * (2 * first * side**2 + 3 * second * (side // 2) ** 2 + 3 * head),
        checked_calls=training.LABELLINGS,
    )


WORKLOADS = [cnn("cnn-train", 64, 28, (1, 32, 64)), cnn("cnn-train-ragged", 61, 29, (1, 31, 67))]
LARGE = [cnn("cnn-train-large", 256, 64, (3, 64, 128))]
