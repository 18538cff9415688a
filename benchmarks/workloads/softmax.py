"""Softmax along rows: two dependent reductions, which should cost one trip through memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from benchmarks import contenders
from benchmarks.workload import Array, Workload, normal_data


def _graphcore(gx: Any, x: Any) -> Any:
    from graphcore import nn

    return nn.softmax(x)


def _torch(torch: Any, x: Any) -> Any:
    return torch.softmax(x, -1)


def _numpy(x: Array) -> Any:
    result = x - x.max(-1, keepdims=True)
    np.exp(result, out=result)
    result /= result.sum(-1, keepdims=True)
    return result


def softmax(name: str, rows: int, columns: int) -> Workload:
    return Workload(
        name,
        f"along the rows of {rows}x{columns}",
        normal_data(x=(rows, columns)),
        {
            "graphcore": contenders.graphcore(_graphcore),
            "torch": contenders.torch(_torch),
            "torch.compile": contenders.torch(_torch, compiled=True),
            "jax": contenders.jax(lambda jax, x: jax.nn.softmax(x)),
            "onnxruntime": contenders.onnxruntime("result = Softmax(x)"),
            "numpy": contenders.numpy(_numpy),
        },
        traffic=2 * 4 * rows * columns,
    )


WORKLOADS = [softmax("softmax", 2048, 1024), softmax("softmax-ragged", 2039, 1021)]
LARGE = [softmax("softmax-large", 131072, 1024)]
