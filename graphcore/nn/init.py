"""Makes a layer's parameters. Each is filled, from a seed of its own, when it is first read."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from graphcore.graph import Graph
from graphcore.ir import TensorSpec, dtypes
from graphcore.ir.dtypes import Array
from graphcore.ir.errors import DTypeError
from graphcore.tensor import Tensor

_WEIGHT_STREAM = 0


def parameter(
    layer: str, g: Graph, name: str, spec: TensorSpec, fill: Callable[[np.random.Generator], Array]
) -> Tensor:
    if not isinstance(g, Graph):
        raise DTypeError(f"{layer}: a layer with weights takes its graph first, not {g!r}")
    if not dtypes.is_float(spec.dtype):
        raise DTypeError(f"{layer}: the weights must be floats, not {spec.dtype}")
    seed = g._next_seed(_WEIGHT_STREAM)
    return g._variable(name, spec, lambda: fill(np.random.default_rng(seed)), trainable=True)


def by_fan_in(
    layer: str, g: Graph, name: str, shape: tuple[int, ...], fan_in: int, dtype: Any
) -> Tensor:
    """PyTorch's default for weights and biases: uniform in ±1/√fan_in."""
    spec, bound = TensorSpec(shape, dtype), max(fan_in, 1) ** -0.5
    return parameter(layer, g, name, spec, lambda random: random.uniform(-bound, bound, shape))
