"""Rotary position embeddings, which rotate pairs of features by their position."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from graphcore.errors import DTypeError, ShapeError, UsageError
from graphcore.ir import dtypes, ops
from graphcore.ir.dtypes import Array
from graphcore.language import functions as f
from graphcore.language.functions.arguments import choice, flag, integer, number
from graphcore.language.functions.operands import Operand, promoted, stretched, unwrap
from graphcore.language.tensor import Tensor
from graphcore.nn.construction import Layer

__all__ = ["RotaryEmbedding"]

_OP = "RotaryEmbedding"


class RotaryEmbedding(Layer):
    """Rotates the first `size` features of queries or keys, `(..., length, features)`.

    Args:
        size: How many features rotate. Any further ones pass unchanged.
        base: Pair `i` rotates by `base ** (-2 * i / size)` radians for each position.
        interleaved: Pairs neighbours, as GPT-J does. By default feature `i` pairs with feature
            `i + size / 2`, as in Llama-family checkpoints on Hugging Face.
        scaling: The `rope_scaling` of such a checkpoint's config: `"linear"` or `"llama3"`.
    """

    def __init__(
        self,
        size: int,
        base: float = 10000.0,
        interleaved: bool = False,
        scaling: Mapping[str, Any] | None = None,
    ) -> None:
        self.size = integer(_OP, "the size", size, 2)
        if size % 2:
            raise UsageError(f"{_OP}: features rotate in pairs, so the size cannot be {size}")
        self.interleaved = flag(_OP, "interleaved", interleaved)
        frequencies = number(_OP, "the base", base, 1) ** (-np.arange(0, size, 2) / size)
        if isinstance(scaling, Mapping) and (theta := scaling.get("rope_theta", base)) != base:
            raise UsageError(
                f"{_OP}: the scaling's 'rope_theta' is {theta!r}, but the base is {base!r}; "
                f"write base={theta!r}"
            )
        self.frequencies: Array = frequencies if scaling is None else _scaled(frequencies, scaling)
        """Radians for each position, by pair. Replace it for any other kind of scaling."""

    def forward(self, x: Tensor, positions: Operand = 0) -> Tensor:
        """Rotates `x`. `positions` is the first, or all of them, broadcast to `(..., length)`."""
        if not dtypes.is_float(unwrap(_OP, x).dtype):
            raise DTypeError(f"{_OP}: needs floats, but got {x.spec}")
        if x.ndim < 2 or not isinstance(features := x.shape[-1], int) or features < self.size:
            raise ShapeError(
                f"{_OP}: needs [..., length, features] with a fixed number of features, at least "
                f"{self.size}, but got {x.spec}"
            )
        g, wide = x.graph, dtypes.compute_dtype(x.dtype)
        places = g.core.wrap(promoted(_OP, [x, positions], wide)[1])
        if not places.ndim:
            places = places + g.arange(x.shape[-2], dtype=wide)
        stretched(_OP, places.node, x.shape[:-1])  # Or they could make the result larger than x.
        angles = places[..., None] * g.constant(self.frequencies, wide)

        # With the pair as an axis, the rotation is elementwise, and so it fuses.
        axis, pairs = (-1, (self.size // 2, 2)) if self.interleaved else (-2, (2, self.size // 2))
        paired = x[..., : self.size].astype(wide).reshape((*x.shape[:-1], *pairs))
        cos, sin = (f.expand_dims(wave(angles), axis) for wave in (f.cos, f.sin))
        signs = g.constant([-1, 1] if self.interleaved else [[-1], [1]], wide)
        rotated = paired * cos + f.flip(paired, axis) * (sin * signs)
        y = g.core.wrap(ops.reshaped(rotated.astype(x.dtype).node, (*x.shape[:-1], self.size)))
        return y if features == self.size else f.concatenate([y, x[..., self.size :]], -1)


def _scaled(frequencies: Array, scaling: Mapping[str, Any]) -> Array:
    """Lowers the frequencies, so that a model reaches past the context that it trained on."""
    if not isinstance(scaling, Mapping):
        raise DTypeError(f"{_OP}: the scaling must be a dict, not {scaling!r}")

    def setting(name: str) -> float:
        if (value := number(_OP, f"the scaling's {name!r}", scaling.get(name), 0)) == 0:
            raise UsageError(f"{_OP}: the scaling's {name!r} must be above 0")
        return value

    kind = scaling.get("rope_type", scaling.get("type"))
    if choice(_OP, "the scaling's 'rope_type'", kind, ["default", "linear", "llama3"]) == "default":
        return frequencies
    slowed = frequencies / setting("factor")
    if kind == "linear":
        return slowed
    # Pairs that rotated many times within the first context keep their speed.
    turns = frequencies * setting("original_max_position_embeddings") / math.tau
    kept = np.interp(turns, [setting("low_freq_factor"), setting("high_freq_factor")], [0, 1])
    return np.asarray(kept * frequencies + (1 - kept) * slowed)
