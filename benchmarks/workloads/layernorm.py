"""Layer norm along rows: a mean, a variance and a scaling, in one trip through memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from benchmarks import contenders
from benchmarks.workload import Array, Workload, normal_data

EPS = 1e-5


def _graphcore(gx: Any, x: Any, weight: Any, bias: Any) -> Any:
    from graphcore import nn

    return nn.layer_norm(x, weight, bias, EPS)


def _torch(torch: Any, x: Any, weight: Any, bias: Any) -> Any:
    return torch.nn.functional.layer_norm(x, weight.shape, weight, bias, EPS)


def _jax(jax: Any, x: Any, weight: Any, bias: Any) -> Any:
    return jax.nn.standardize(x, epsilon=EPS) * weight + bias


def _numpy(x: Array, weight: Array, bias: Array) -> Any:
    result = x - x.mean(-1, keepdims=True)
    result /= np.sqrt(np.vecdot(result, result)[:, None] / x.shape[-1] + EPS)
    result *= weight
    result += bias
    return result


def layernorm(name: str, rows: int, columns: int) -> Workload:
    return Workload(
        name,
        f"along the rows of {rows}x{columns}, with a weight and a bias",
        normal_data(x=(rows, columns), weight=(columns,), bias=(columns,)),
        {
            "graphcore": contenders.graphcore(_graphcore),
            "torch": contenders.torch(_torch),
            "torch.compile": contenders.torch(_torch, compiled=True),
            "jax": contenders.jax(_jax),
            "onnxruntime": contenders.onnxruntime("result = LayerNormalization(x, weight, bias)"),
            "numpy": contenders.numpy(_numpy),
        },
        traffic=2 * 4 * rows * columns,
    )


WORKLOADS = [layernorm("layernorm", 2048, 768), layernorm("layernorm-ragged", 2039, 773)]
LARGE = [
    layernorm("layernorm-large", 32768, 4096),
    layernorm("layernorm-large-ragged", 174763, 771),
]
