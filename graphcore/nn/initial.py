"""Makes a layer's variables. Each is filled when it is first read, so a load skips the fill."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from graphcore.errors import DTypeError
from graphcore.ir import TensorSpec, dtypes
from graphcore.ir.dtypes import Array
from graphcore.language.graph import Graph
from graphcore.language.tensor import Tensor

Sizes = tuple[int, ...]

_WEIGHT_STREAM = 0


def _floats(g: Graph, shape: Sizes, dtype: Any) -> TensorSpec:
    spec = TensorSpec(shape, g.core.or_default(dtype))
    if not dtypes.is_float(spec.dtype):
        raise DTypeError(f"the weights must be floats, not {spec.dtype}")
    return spec


def drawn(
    g: Graph, name: str, shape: Sizes, dtype: Any, draw: Callable[[np.random.Generator], Array]
) -> Tensor:
    """Makes a parameter with its own seed, so that the order of first reads changes nothing."""
    spec, seed = _floats(g, shape, dtype), g.core.random.next_seed(_WEIGHT_STREAM)
    return g.core.variable(name, spec, lambda: draw(np.random.default_rng(seed)), trainable=True)


def uniform(g: Graph, name: str, shape: Sizes, bound: float, dtype: Any) -> Tensor:
    return drawn(g, name, shape, dtype, lambda random: random.uniform(-bound, bound, shape))


def by_fan_in(g: Graph, name: str, shape: Sizes, fan_in: int, dtype: Any) -> Tensor:
    """Makes a parameter with PyTorch's default initialisation: uniform in ±1/√fan_in."""
    return uniform(g, name, shape, max(fan_in, 1) ** -0.5, dtype)


def xavier(g: Graph, name: str, shape: tuple[int, int], dtype: Any) -> Tensor:
    return uniform(g, name, shape, (6 / sum(shape)) ** 0.5, dtype)


def filled(g: Graph, name: str, shape: Sizes, value: float, dtype: Any) -> Tensor:
    """Makes a parameter that starts as one number everywhere."""
    return g.core.filled_variable(name, _floats(g, shape, dtype), lambda: value, trainable=True)


def state(g: Graph, name: str, shape: Sizes, value: float, dtype: Any) -> Tensor:
    """Makes a variable that is not trained, and starts as one number everywhere."""
    return g.core.filled_variable(name, TensorSpec(shape, dtype), lambda: value, trainable=False)
