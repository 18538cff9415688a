"""Samples an image at coordinates that are data."""

from __future__ import annotations

from functools import reduce

from graphcore.formats.importing.operands import along
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor

OFFSETS = {"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}
"""For each mode, the elements that it reads along an axis, from the one below the coordinate."""


def cubic_weight(distance: Tensor, a: float) -> Tensor:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return fn.where(distance <= 1, near, fn.where(distance < 2, far, 0))


def sampled(x: Tensor, grid: Tensor, mode: str, padding: str, align_corners: bool) -> Tensor:
    """Samples `x` at `grid`, whose last axis lists the spatial axes backwards, from -1 to 1.

    `padding` is "zeros", "border" or "reflection".
    """
    graph, margin = x.graph, 0 if align_corners else 0.5
    samples = along(graph.arange(x.shape[0]), 0, x.ndim - 1)
    corners: list[tuple[tuple[Tensor, ...], Tensor]] = [((samples,), graph.ones(()))]
    for coordinate, size in zip(fn.moveaxis(grid, -1, 0)[::-1], x.shape[2:], strict=True):
        last = graph.constant(size - 1, coordinate.dtype)
        at = (coordinate + 1) / 2 * (last + 2 * margin) - margin
        taps = []
        for offset in OFFSETS[mode]:
            tap = fn.rint(at) if mode == "nearest" else fn.floor(at) + offset
            distance = tap - at if offset > 0 else at - tap
            weight = cubic_weight(distance, -0.75) if mode == "cubic" else 1 - distance
            weight = fn.ones_like(at) if mode == "nearest" else weight
            if padding == "zeros":
                weight = fn.where((tap >= 0) & (tap <= last), weight, 0)
            elif padding == "reflection":
                tap = _reflected(tap, -margin, last + margin)
            taps.append((fn.clip(tap.astype("int64"), 0, size - 1), weight))
        corners = [((*index, tap), w * weight) for index, w in corners for tap, weight in taps]
    pixels = fn.moveaxis(x, 1, -1)
    terms = (_weighted(pixels[index], w[..., None]) for index, w in corners)
    return fn.moveaxis(reduce(fn.add, terms), -1, 1).astype(x.dtype)


def _weighted(pixels: Tensor, weight: Tensor) -> Tensor:
    """Multiplies. A pixel of weight 0 counts for nothing even if infinite, but has its slope."""
    is_left_out = (weight == 0) & ~fn.isfinite(pixels)
    return fn.where(is_left_out, 0, pixels) * weight.astype(pixels.dtype)


def _reflected(at: Tensor, low: float, high: Tensor) -> Tensor:
    period = fn.maximum(2 * (high - low), 1)
    phase = (at - low) % period
    return fn.minimum(low + fn.minimum(phase, period - phase), high)
