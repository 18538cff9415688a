"""A matrix product with both operands fed, so that neither can be packed ahead of the call."""

from __future__ import annotations

from typing import Any

import numpy as np

from benchmarks import contenders
from benchmarks.workload import Workload, normal_data


def _product(library: Any, a: Any, b: Any) -> Any:
    return a @ b


def matmul(name: str, rows: int, inner: int, columns: int) -> Workload:
    return Workload(
        name,
        f"{rows}x{inner} by {inner}x{columns}, both operands fed",
        normal_data(a=(rows, inner), b=(inner, columns)),
        {
            "graphcore": contenders.graphcore(_product),
            "torch": contenders.torch(_product),
            "torch.compile": contenders.torch(_product, compiled=True),
            "jax": contenders.jax(_product),
            "onnxruntime": contenders.onnxruntime("result = MatMul(a, b)"),
            "numpy": contenders.numpy(np.matmul),
        },
        flops=2 * rows * inner * columns,
    )


WORKLOADS = [
    matmul("matmul-128", 128, 128, 128),
    matmul("matmul-128-ragged", 127, 131, 125),
    matmul("matmul-1024", 1024, 1024, 1024),
    matmul("matmul-1024-ragged", 1013, 1021, 1031),
]
LARGE = [matmul("matmul-4096", 4096, 4096, 4096), matmul("matmul-4096-ragged", 4093, 4099, 4111)]
