"""A chain of elementwise maths with a broadcast: what fusion and vector maths are for."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from benchmarks import contenders
from benchmarks.workload import Array, Call, Data, Workload, normal_data

ONNX = """
    ab = Mul(a, b)  shifted = Add(ab, c)  squashed = Tanh(shifted)
    gate = Sigmoid(a)  gated = Mul(squashed, gate)
    negated = Neg(b)  exponent = Mul(negated, b)  bell = Exp(exponent)
    result = Add(gated, bell)
"""


def _graphcore(gx: Any, a: Any, b: Any, c: Any) -> Any:
    from graphcore import nn

    return gx.tanh(a * b + c) * nn.sigmoid(a) + gx.exp(-b * b)


def _torch(torch: Any, a: Any, b: Any, c: Any) -> Any:
    return torch.tanh(a * b + c) * torch.sigmoid(a) + torch.exp(-b * b)


def _jax(jax: Any, a: Any, b: Any, c: Any) -> Any:
    return jax.numpy.tanh(a * b + c) * jax.nn.sigmoid(a) + jax.numpy.exp(-b * b)


def _numpy(a: Array, b: Array, c: Array) -> Any:
    return np.tanh(a * b + c) / (1 + np.exp(-a)) + np.exp(-b * b)


def chain(name: str, rows: int, columns: int) -> Workload:
    return Workload(
        name,
        f"`tanh(a*b+c)*sigmoid(a)+exp(-b*b)`, {rows}x{columns}, c a row",
        normal_data(a=(rows, columns), b=(rows, columns), c=(columns,)),
        {
            "graphcore": contenders.graphcore(_graphcore),
            "torch": contenders.torch(_torch),
            "torch.compile": contenders.torch(_torch, compiled=True),
            "jax": contenders.jax(_jax),
            "onnxruntime": contenders.onnxruntime(ONNX),
            "numpy": contenders.numpy(_numpy),
        },
        traffic=3 * 4 * rows * columns,
    )


def _wide(xp: Any, a: Any, b: Any) -> Any:
    return xp.tanh(a) * xp.sin(b) + xp.log1p(xp.exp(a * b))


def _wide_in_jax(data: Data) -> Call:
    """Turns float64 on for this workload alone. JAX would else round the data to float32."""
    jax = contenders.import_jax()
    with jax.enable_x64():
        arrays = [jax.numpy.array(array) for array in data.values()]
        compiled = jax.jit(partial(_wide, jax.numpy)).lower(*arrays).compile()

    def call() -> Any:
        with jax.enable_x64():
            return compiled(*arrays).block_until_ready()

    return call


def wide_chain(name: str, rows: int, columns: int) -> Workload:
    return Workload(
        name,
        f"`tanh(a)*sin(b)+log1p(exp(a*b))` in float64, {rows}x{columns}",
        lambda rng: {each: rng.standard_normal((rows, columns)) for each in "ab"},
        {
            "graphcore": contenders.graphcore(_wide),
            "torch": contenders.torch(_wide),
            "torch.compile": contenders.torch(_wide, compiled=True),
            "jax": _wide_in_jax,
            "numpy": contenders.numpy(partial(_wide, np)),
        },
        traffic=3 * 8 * rows * columns,
    )


WORKLOADS = [
    chain("chain", 1024, 1024),
    chain("chain-ragged", 1013, 1031),
    wide_chain("chain-float64", 1024, 512),
]
LARGE = [chain("chain-large", 32768, 4096), chain("chain-large-ragged", 32749, 4099)]
